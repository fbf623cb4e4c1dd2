"""Each reader goes through the table of upgrades, as a pretend format 2 of each kind shows."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from interface import DATA, command_line

from n3check.formats.upgrades import UPGRADES, current_format

FIT = ("--set", "parameters.epochs=70", "--set", "parameters.stopping_patience=1")
#: For each kind, a command that reads a file without starting a fit.
READERS = {
    "trace": lambda path: ("compare", path, DATA / "parallel-1.h5", "--out", "out"),
    "bundle": lambda path: ("bundle", "sgd.yml", f"--set=n3check.data={path}", "--out", "new.h5"),
    "checkpoint": lambda path: (
        "fit", "quick.yml", "--mode", "parallel", *FIT, "--checkpoint", path, "--out", "new.h5",
    ),
    "baseline": lambda path: blame(path),
    "report": lambda path: blame(path),
    "history": lambda path: ("nightly", "missing.yml", "--history", path, "--out", "out"),
}  # fmt: skip


def blame(path):
    """It reads the releases of packages from the file."""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q", "repo"], check=True)
    subprocess.run([*git, "-C", "repo", "commit", "-qm", "start", "--allow-empty"], check=True)
    return (
        "blame", "HEAD", "HEAD", "--repo", "repo", "--subject", "absent:fit",
        "--old-env", path, "--new-env", "no-such-environment",
    )  # fmt: skip


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sample(kind, version=1):
    (path,) = DATA.glob(f"{kind}-{version}.*")
    return Path(shutil.copy(path, "."))


def in_about(change):
    """An upgrade of an HDF5 file that changes its JSON."""

    def upgrade(file):
        change(about := json.loads(file["about"][()].tobytes()))
        del file["about"]
        file["about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)

    return upgrade


@pytest.fixture
def read_upgraded(monkeypatch):
    def read(kind, *upgrades):
        monkeypatch.setitem(UPGRADES, kind, [*UPGRADES[kind], *upgrades])
        before = (path := sample(kind)).read_bytes()
        ended = command_line(*READERS[kind](path))
        after = path.read_bytes()
        assert after.startswith(before) if kind == "history" else after == before
        return ended

    return read


@pytest.mark.parametrize("kind", UPGRADES)
def test_each_version_of_a_format_has_a_sample(kind):
    for version in range(1, current_format(kind) + 1):
        if (path := sample(kind, version)).suffix == ".h5":
            with h5py.File(path) as file:
                assert dict(file.attrs) == {"n3check": kind, "format": version}
        else:
            assert json.loads(path.read_text())["format"] == version


@pytest.mark.parametrize("kind", UPGRADES)
def test_a_later_format_is_refused_by_name(kind):
    known = current_format(kind)
    if (path := sample(kind)).suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["format"] = known + 1
    else:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": known + 1}))
    before = path.read_bytes()
    status, text = command_line(*READERS[kind](path))
    assert f"{path}: 'format' is {known + 1}, but this n3check reads {kind} format {known};" in text
    assert (status, path.read_bytes()) == (2, before)


def test_the_upgrades_of_a_trace_run_in_order(read_upgraded):
    def add(letter):
        def change(about):
            about["environment"]["trail"] = about["environment"].get("trail", "") + letter

        return in_about(change)

    assert read_upgraded("trace", add("a"), add("b")).status == 0
    report = json.loads(Path("out/report.json").read_text())
    assert report["subject"]["trail"] == report["reference"]["trail"] == "ab"


def test_a_bundle_is_upgraded_once(read_upgraded):
    def double(file):
        file["datasets/0/central"][:] *= 2

    assert read_upgraded("bundle", double).status == 0
    Path("new.h5").rename("second.h5")
    assert command_line(*READERS["bundle"]("second.h5")).status == 0
    with h5py.File(DATA / "bundle-1.h5") as old, h5py.File("new.h5") as new:
        assert new.attrs["format"] == current_format("bundle") > 1
        np.testing.assert_array_equal(new["datasets/0/central"], 2 * old["datasets/0/central"][()])


def test_a_checkpoint_is_upgraded(read_upgraded):
    ended = read_upgraded("checkpoint", in_about(lambda about: about["fit"].update(nnseed=9)))
    assert "another fit, which differs in nnseed;" in ended.text


def test_a_baseline_is_upgraded(read_upgraded):
    ended = read_upgraded("baseline", in_about(lambda about: about["environment"].clear()))
    assert "baseline-1.h5: records no versions of packages" in ended.text


def test_a_report_is_upgraded(read_upgraded):
    ended = read_upgraded("report", lambda report: report["subject"].clear())
    assert "report-1.json: records no versions of packages" in ended.text


def test_an_earlier_nightly_report_is_upgraded_to_find_its_folders(monkeypatch):
    upgrade = [lambda report: report["runcards"][0].update(runcard="renamed")]
    monkeypatch.setitem(UPGRADES, "report", UPGRADES["report"] + upgrade)
    (inner := Path("out/reports/renamed")).mkdir(parents=True)
    shutil.copy(DATA / "report-1-nightly.json", "out/report.json")
    shutil.copy(DATA / "report-1.json", inner / "report.json")
    command_line("inspect", DATA / "logs/keras/straight.csv", "--out", "out")
    assert not inner.exists()
    assert json.loads(Path("out/report.json").read_text())["format"] == current_format("report") > 1


def test_each_line_of_a_history_is_upgraded(read_upgraded):
    read_upgraded("history", lambda row: row.update(runcard="missing.yml"))
    assert "130f586" in Path("out/report.html").read_text().partition("2026-12-29T04:22:57")[2][:80]
    lines = Path("history-1.jsonl").read_text().splitlines()
    assert [json.loads(line)["format"] for line in lines] == [1, current_format("history")]
