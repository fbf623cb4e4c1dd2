"""`n3check fit --folder`, from the command to NNPDF's readers."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from in_process import n3check
from scipy.integrate import simpson
from scipy.interpolate import make_interp_spline
from support import ROOT, read_report

from n3check.fits.pdf.source import load_data
from n3check.formats.bundle_file import write_bundle
from n3check.formats.folders.folder import read_folder
from n3check.formats.runcard.reader import load_runcard, read_content
from n3check.formats.trace import read_trace

FIT = ("fit", "quick.yml", "--out", "trace.h5")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("N3CHECK_CACHE", str(tmp_path / "cache"))


def write_bundle_of_theory(theory):
    bundle = load_data(load_runcard("quick.yml"), print)
    write_bundle(replace(bundle, origin=bundle.origin | {"theoryid": theory}), Path("data.h5"))


def summary_of(fit, replica):
    return json.loads(Path(fit, "nnfit", f"replica_{replica}", f"{fit}.json").read_text())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--folder mine", "mine: is not empty"),
        ("--folder fit --out fit/trace.h5", "must lie apart"),
        ("--folder fit --checkpoint fit/saved.h5", "must lie apart"),
        ("--folder fit --theory-card absent.yaml", "absent.yaml: cannot be read"),
        ("--folder fit --theory-card mine/notes", "not a theory card"),
        ("--folder fit --theory-card mine/notes --out mine/notes", "is an input"),
        ("--folder fit --set n3check.data=data.h5", "the bundle names no theory"),
        ("--folder fit --set use_t0=false", "use_t0 changes the fit in n3fit"),
        ("--theory-card mine/notes", "applies only with --folder"),
    ],
)
def test_bad_input_is_refused_before_training(monkeypatch, words, message):
    monkeypatch.setattr("n3check.launch.card.Worker", lambda *_: pytest.fail("a worker started"))
    Path("mine").mkdir()
    Path("mine/notes").write_text("mine")
    write_bundle_of_theory(None)
    status, text = n3check(*FIT, "--mode", "parallel", *words.split())
    assert status == 2
    assert message in text
    assert sorted(map(str, Path().rglob("*"))) == ["data.h5", "mine", "mine/notes"]
    assert Path("mine/notes").read_text() == "mine"


@pytest.mark.keras
def test_the_folder_holds_the_pdf_that_was_fitted():
    write_bundle_of_theory(31)
    thresholds = {"mc": 1.5, "mb": 5, "mt": 170, "kcThr": 1, "kbThr": 1, "ktThr": 1}
    Path("theory.yaml").write_text(yaml.safe_dump({"ID": 31, "Q0": 1.7, "IC": 1} | thresholds))
    keys = ("n3check.data=data.h5", "double_precision=true", "parameters.epochs=100")
    words = [f"--set={key}" for key in keys]
    ended = n3check(*FIT, "--mode=parallel", "--folder=fit", "--theory-card=theory.yaml", *words)
    assert ended.status == 0, ended.text

    trace, folder = read_trace(Path("trace.h5")), read_folder(Path("fit"))
    assert (list(folder.finished), folder.stacked) == ([4, 5, 6], True)
    for number, replica in trace.replicas.items():
        grid, summary = folder.finished[number].grid, summary_of("fit", number)
        f = dict(zip(grid.labels, grid.values.T, strict=True))
        # The trace has the stacked model's own values, at the tables' nodes.
        t3, x = f["U"] + f["UBAR"] - f["D"] - f["DBAR"], replica.curves["x"]
        for name, values in (("g", f["GLUON"]), ("t3", t3)):
            between = make_interp_spline(np.log(grid.x), values, k=5)(np.log(x[x < 0.8]))
            np.testing.assert_allclose(between, replica.curves[name][x < 0.8], 0, 1e-6)
        assert simpson(grid.values.sum(axis=1), x=grid.x) == pytest.approx(1, abs=1e-3)
        assert summary["stop_epoch"] == replica.history.epochs
        assert summary["chi2"] == replica.results["experimental chi2"]
    assert f"q20: {1.7**2!r}\n" in Path("fit/nnfit/replica_4/fit.exportgrid").read_text()

    again = load_runcard("fit/filter.yml").card
    assert (again.theory.theoryid, again.parameters.epochs) == (31, 100)
    assert again.n3check.data == str(Path("data.h5").absolute())


@pytest.mark.keras
@pytest.mark.slow
def test_the_folders_of_the_two_modes_agree():
    for mode in ("parallel", "sequential"):
        assert n3check(*FIT, "--mode", mode, "--replicas=1-20", "--folder", mode).status == 0
    assert n3check("compare", "sequential", "parallel", "--out", "report").status == 0
    report = read_report(Path("report"))
    assert (report["subject"]["folder"], report["subject"]["mode"]) == ("parallel", "parallel")
    assert "fixed exponents are the same" in report["checks"]["inputs"]["summary"]


@pytest.mark.keras
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["parallel", "sequential"])
def test_a_replica_that_diverges_is_vetoed(mode):
    rate = "--set=parameters.optimizer.learning_rate=1e38"
    assert n3check(*FIT, "--mode", mode, "--folder", "fit", rate).status == 0
    assert read_folder(Path("fit")).vetoed == [4, 5, 6]
    assert [summary_of("fit", number)["status"] for number in (4, 5, 6)] == ["nan"] * 3


@pytest.mark.keras
@pytest.mark.slow
def test_the_folder_equals_n3fits_and_nnpdf_reads_it(nnpdf_folder, peer_environment):
    card = read_content(nnpdf_folder / "fits" / "small_trainable_f64_sequential" / "filter.yml")
    card["parameters"] |= {"epochs": 30, "stopping_patience": 0.05, "threshold_chi2": 1e4}
    card["parameters"]["positivity"]["threshold"] = 1e3
    card["parameters"]["optimizer"]["learning_rate"] = 1e-2  # so that one replica stops early
    Path("short.yml").write_text(yaml.safe_dump(card))
    environment = os.environ | peer_environment | {"KERAS_BACKEND": "tensorflow"}
    for words in (
        ["vp-setupfit", "short.yml"],
        ["n3fit", "short.yml", "1", "-r", "3"],
        [sys.executable, ROOT / "benchmarks" / "fit_folder.py", "short"],
    ):
        ended = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stdout + ended.stderr
    print(ended.stdout)
    assert ended.stdout.count("epochs run: [30, 30, 4]") == 2
