"""`n3check run` and `n3check.check`, with real workers."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import BASIC, COMMAND, command, read_report, refusal, slow, statuses

import n3check
from n3check.core.check_names import DEFAULT_CHECKS
from n3check.formats.runcard.reader import SHIPPED

pytestmark = pytest.mark.keras

SHORT = ("--set", "parameters.epochs=20")


def test_a_shared_clipping_norm_fails_losses_at_the_first_update(tmp_path):
    options = ("--fault", "shared-clip-norm", "--checks", "inputs,losses")
    result = command("run", "basic.yml", *options, *SHORT, "--out", tmp_path)
    report = read_report(tmp_path)
    assert (result.returncode, report["format"], report["verdict"]) == (1, 1, "disagree")
    assert report["checks"]["inputs"]["divergence"] is None
    divergence = report["checks"]["losses"]["divergence"]
    assert (divergence["epoch"], divergence["quantity"]) == (0, "update dense_0/kernel")
    for word in ("replica 1, epoch 0", "subject", "reference", "tolerance", "cause"):
        assert word in result.stdout
    assert "tensorflow/" not in result.stderr
    assert "oneDNN" not in result.stderr
    assert (divergence["stage"], divergence["cause"]) == ("clipping", "shared-clip-norm")

    case = report["reproducer"]
    assert (case["replicas"], case["datasets"], case["epochs"]) == (2, 1, 1)
    assert case["command"] in result.stdout
    again = command(*shlex.split(case["command"])[1:], "--out", tmp_path / "again", cwd="/")
    assert again.returncode == 1
    assert read_report(tmp_path / "again")["checks"]["losses"]["divergence"]["epoch"] == 0


def test_a_nan_that_stops_all_fails_nan_alone():
    report = n3check.check(
        "quick.yml", fault="nan-stops-all", overrides={"n3check.diagnose": False}
    )
    assert (report.verdict, report.exit_status) == ("disagree", 1)
    assert [check.name for check in report.checks if check.status != "pass"] == ["nan"]


@pytest.mark.parametrize(
    ("runcard", "backend"),
    [
        slow("float64.yml", "tensorflow"),
        ("float64.yml", "jax"),
        ("quick.yml", "jax"),
    ],
)
def test_a_right_fit_agrees(runcard, backend):
    report = n3check.check(runcard, backend=backend, overrides={"parameters.epochs": 20})
    assert [(c.name, c.status) for c in report.checks] == [
        (name, "pass") for name in DEFAULT_CHECKS
    ]
    assert report.about["subject"]["backend"] == backend
    assert report.about["reference"]["backend"] == "tensorflow"


@pytest.mark.slow
def test_jax_catches_a_fault_where_tensorflow_is_absent(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    options = ("--fault", "shared-clip-norm", "--checks", "inputs,losses,stopping")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    options += ("--set", "n3check.diagnose=false", "--out", tmp_path)
    result = command("run", "quick.yml", *options, env=environment)
    assert result.returncode == 1, result.stdout + result.stderr
    assert statuses(tmp_path) == {"inputs": "pass", "losses": "fail", "stopping": "pass"}
    assert read_report(tmp_path)["reference"]["backend"] == "jax"


def test_a_missing_gpu_is_untested(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    result = command("run", "basic.yml", "--device", "gpu", "--out", tmp_path, env=environment)
    assert result.returncode == 125
    assert "finds none" in result.stdout
    assert set(statuses(tmp_path).values()) == {"error"}


def start(*arguments):
    """A running command and its workers."""
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `&` ignores it
    )
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    while len(workers := children.read_text().split()) < 2:
        assert process.poll() is None
        time.sleep(0.05)
    time.sleep(1)
    return process, [int(worker) for worker in workers]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


linux = pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")


@linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_worker_and_keeps_a_file_that_is_not_ours(tmp_path, number):
    (tmp_path / "report.json").write_text("old")
    process, workers = start("run", "basic.yml", "--out", tmp_path)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert process.returncode in (128 + number, -number)
    deadline = time.monotonic() + 30
    while any(map(alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@linux
def test_a_dead_worker_is_untested(tmp_path):
    process, workers = start("run", "basic.yml", "--out", tmp_path)
    os.kill(workers[0], signal.SIGKILL)
    assert "killed by SIGKILL" in process.communicate(timeout=120)[0]
    assert (process.returncode, read_report(tmp_path)["verdict"]) == (125, "untested")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "basci.yml"), "did you mean 'basic.yml'"),
        (("run", "basic.yml", "--set", "epochs"), "expected KEY=VALUE"),
        (("run", "basic.yml", "--subject", "other"), "--subject"),
        (("run", "basic.yml", "--out", os.devnull), "is not a folder"),
        (("run", "basic.yml", "--out", "x" * 300), "too long"),
        (("compare", "x" * 300, "y"), "no such trace"),
        (("run", "basic.yml", "--device", "tpu"), "--device"),
        (("fit", "basic.yml", "--mode", "parallel", "--out", "."), "is a folder"),
    ],
)
def test_bad_input_exits_2(arguments, message):
    assert message in refusal(*arguments)


@pytest.mark.parametrize("arguments", [("--help",), ("run", "basic.yml", "--set", "nnseed=-1")])
def test_help_and_errors_import_no_backend(arguments):
    result = command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"keras", "tensorflow", "jax"}


def test_faults_are_listed_for_programs():
    listed = {fault["name"]: fault for fault in json.loads(command("faults", "--json").stdout)}
    assert listed["shared-clip-norm"]["cause"] == "shared-clip-norm"
    assert len(listed) == 41
    assert all((SHIPPED / fault["runcard"]).is_file() for fault in listed.values())


@pytest.mark.slow
def test_a_closed_pipe_changes_no_verdict(tmp_path):
    words = [*COMMAND, "run", "quick.yml", "--checks", "inputs", "--out", tmp_path]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (process.returncode, read_report(tmp_path)["verdict"]) == (0, "agree")


def test_no_command_writes_over_its_runcard(tmp_path):
    (card := tmp_path / "card.yml").write_text(BASIC)
    for words in (("bundle", card), ("fit", card, "--mode", "parallel")):
        assert "is an input" in refusal(*words, "--out", card)
    assert card.read_text() == BASIC
