"""All that a user of release 0.1.0 could rely on still works. The interface may only grow."""

import json
import shutil
import subprocess
import sys

import h5py
import interface
import numpy as np
import pytest
import yaml
from interface import DATA, command_line, key_paths

RELEASED = yaml.safe_load((DATA / "interface-0.1.0.yml").read_text())
KERAS_NAMES = ("Ensemble", "MultiDense")
#: n3check refuses this after it has read the runcard and before it starts a fit.
STOP = ("--xfail", "last-word")
STOPPED = "there is no cause 'last-word'"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


def assert_name_is_kept(name):
    then, now = RELEASED["names"][name], interface.public_name(name)
    assert set(then["attributes"]) <= set(now["attributes"])
    assert set(then["bases"]) <= set(now["bases"])
    for call, old in then["calls"].items():
        new = now["calls"][call]
        assert new["positional"][: len(old["positional"])] == old["positional"], call
        for key, default in old["defaults"].items():
            assert key in new["defaults"], (call, key)
            assert default in ("required", new["defaults"][key]), (call, key)
        for key, default in new["defaults"].items():
            assert default != "required" or old["defaults"].get(key) == "required", (call, key)


@pytest.mark.parametrize("name", [name for name in RELEASED["names"] if name not in KERAS_NAMES])
def test_a_public_name(name):
    assert_name_is_kept(name)


@pytest.mark.keras
@pytest.mark.parametrize("name", KERAS_NAMES)
def test_a_public_name_that_needs_keras(name):
    assert_name_is_kept(name)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command(command):
    then, now = RELEASED["commands"][command], interface.commands()[command]
    assert set(then) <= set(now)
    for name, old in then.items():
        new = now[name]
        assert set(old["choices"].split()) <= set(new["choices"].split()), name
        assert [new[key] for key in ("values", "repeatable", "default")] == [
            old[key] for key in ("values", "repeatable", "default")
        ], name
    for name, new in now.items():
        assert not new["required"] or then.get(name, {}).get("required"), name


def test_the_options_of_the_plugin(pytester):
    values = {"--runcard=": "quick.yml", "--fault=": "tf32"}
    words = [flag + values.get(flag, "1") * flag.endswith("=") for flag in RELEASED["plugin"]]
    pytester.parseconfig(*words)
    with pytest.raises(pytest.UsageError, match="--n3check-absent"):
        pytester.parseconfig(*words, "--n3check-absent")


def test_the_names_of_the_plugins_tests(pytester):
    listed = pytester.runpytest("--runcard", "quick.yml", "--collect-only", "-q").stdout.str()
    for check in ("inputs", "losses", "stopping", "nan", "trajectory"):
        assert f"quick.yml::{check}\n" in listed


@pytest.mark.parametrize("runcard", RELEASED["runcards"])
def test_a_shipped_runcard(runcard):
    assert STOPPED in command_line("run", runcard, *STOP).text


@pytest.mark.waits
@pytest.mark.parametrize("runcard", RELEASED["settings"]["accepted"])
def test_each_runcard_key_takes_its_values(runcard):
    for setting in RELEASED["settings"]["accepted"][runcard]:
        assert STOPPED in command_line("run", runcard, "--set", setting, *STOP).text, setting


@pytest.mark.parametrize("runcard", RELEASED["settings"]["refused"])
def test_no_runcard_key_has_come_to_be_ignored(runcard):
    for setting in RELEASED["settings"]["refused"][runcard]:
        key = setting.partition("=")[0]
        stop = () if key == "n3check.xfail" else STOP  # The flag would override the key.
        status, text = command_line("run", runcard, "--set", setting, *stop)
        assert (status, f"{runcard}: {key}" in text) == (2, True), (setting, text)


def test_the_faults():
    listed = {fault["name"]: fault for fault in json.loads(command_line("faults", "--json").text)}
    for name, released in RELEASED["faults"].items():
        assert released.items() <= listed[name].items()


def test_the_causes():
    flags = [f"--xfail={cause}" for cause in RELEASED["causes"]]
    assert STOPPED in command_line("run", "quick.yml", *flags, *STOP).text


@pytest.mark.waits
@pytest.mark.parametrize("line", RELEASED["reports"])
def test_the_status_and_the_keys_of_a_report(tmp_path, line):
    command, *words = (word.replace("DATA", str(DATA)) for word in line.split())
    status, text = command_line(command, "--out", "out", *words)
    assert status == RELEASED["reports"][line]["status"], text
    assert set(RELEASED["reports"][line]["keys"]) <= key_paths(report_in(tmp_path / "out"))


def test_a_released_bundle_is_read_whole_and_written_alike():
    sample = DATA / "bundle-1.h5"
    words = ("bundle", "sgd.yml", "--set", f"n3check.data={sample}", "--out", "copy.h5")
    assert command_line(*words).status == 0
    with h5py.File(sample) as old, h5py.File("copy.h5") as new:
        np.testing.assert_equal(content_of(new), content_of(old) | {"format": 2})


def content_of(item):
    if isinstance(item, h5py.Dataset):
        return item[()]
    return dict(item.attrs) | {name: content_of(inner) for name, inner in item.items()}


@pytest.mark.keras
def test_a_fit_passes_a_released_baseline():
    words = ("--baseline", DATA / "baseline-1.h5", "--checks", "baseline")
    status, text = command_line("run", "quick.yml", *words)
    assert status == 0, text


@pytest.mark.keras
def test_a_fit_resumes_from_a_released_checkpoint():
    with h5py.File(shutil.copy(DATA / "checkpoint-1.h5", "saved.h5"), "r+") as file:
        file["arrays/replicas/4/history/training"][3] = 12345  # A new start would lose this.
    keys = ("--set", "parameters.epochs=70", "--set", "parameters.stopping_patience=1")
    files = ("--checkpoint", "saved.h5", "--out", "trace.h5")
    status, text = command_line("fit", "quick.yml", "--mode", "parallel", *keys, *files)
    assert (status, "resuming from" in text) == (0, True), text
    with h5py.File("trace.h5") as file:
        losses = file["replicas/4/history/training"]
        assert (len(losses), losses[3]) == (70, 12345)


@pytest.mark.waits
def test_a_users_program(tmp_path):
    words = [sys.executable, DATA / "user_program.py"]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    assert result.stdout.splitlines() == [
        "disagree 1 pass shared-clip-norm",
        "replica 4, epoch 0: update dense_0/kernel differs clipping shared-clip-norm",
        "refused",
        "(5, 3, 4) True",
        "4 [1, 2, 3] True 3",
        "['best_epoch', 'loss', 'status', 'stop_epoch', 'val_loss'] good True",
        "[1, 2] (None, 2, 1) (None, 1)",
    ], result.stderr
    released = json.loads((DATA / "report-1.json").read_text())
    assert key_paths(released) <= key_paths(report_in(tmp_path / "results"))
