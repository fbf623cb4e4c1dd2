"""`repeat` and `resume` on unchanged PyTorch scripts, and PyTorch's checkpoints."""

import os
import shutil
import sys
from importlib.util import find_spec

import pytest
from in_process import n3check
from support import DATA, ROOT, command, read_report, slow

from n3check.core.environment import available_cores
from n3check.workflows.commands import repeat

pytestmark = [
    pytest.mark.keras,  # as slow
    pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch: install the extra `torch`"),
]
SCRIPT = DATA / "torch_trainer.py"


@pytest.fixture
def check(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)

    def check(command, *habits, options=(), script=SCRIPT):
        shutil.copy(script, "train.py")
        words = (*options, "--out", tmp_path, "--", sys.executable, "train.py", *habits)
        ended = n3check(command, *words)
        return ended, read_report(tmp_path)["checks"]

    return check


def line_of(marker):
    lines = SCRIPT.read_text().splitlines()
    return f"train.py:{next(n for n, own in enumerate(lines, 1) if own.endswith(f'# {marker}'))}"


def test_a_script_that_repeats_is_run_twice_and_its_checkpoint_is_compared(
    check, tmp_path, monkeypatch
):
    monkeypatch.setenv("COUNT", str(tmp_path / "count"))
    ended, checks = check("repeat")
    assert (ended.status, (tmp_path / "count").read_text()) == (0, ".."), ended.text
    assert "last.pt: weights.2.weight" in checks["arrays"]["details"]["arrays"]


@pytest.mark.parametrize(
    ("habit", "operation", "phase", "words"),
    [
        ("draw", "aten.randn", "forward", "draws from a generator"),
        slow("set", "aten.add", "forward", "in another order"),
        slow("numpy", "aten.lift_fresh", "data", "Seed NumPy's global generator"),
        slow("threads", "aten.index_put", "backward", "another result from equal inputs"),
    ],
)
def test_the_first_operation_is_named_with_its_line(
    check, monkeypatch, habit, operation, phase, words
):
    if habit == "threads":
        if available_cores() == 1:
            pytest.skip("needs two cores")
        monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")  # a thread that must wake hardly races
    monkeypatch.setattr(repeat, "tried", lambda found, *_: found)  # test_commands.py has those
    ended, checks = check("repeat", habit, "clock", "pretrained")
    found = checks["logs"]["divergence"] or checks["arrays"]["divergence"]  # a race may be mild
    assert (ended.status, found["place"], found["phase"]) == (1, line_of(habit), phase), ended.text
    assert found["stage"].startswith(operation)
    assert "0.inner.inner.inner.inner (Innermost)" in found["experiments"][0]
    assert words in found["experiments"][0] + found["advice"]


@pytest.mark.slow
def test_a_batch_that_differs_in_a_loaders_workers_is_said_to(check, monkeypatch, tmp_path):
    (script := tmp_path / "loader.py").write_text(
        "import numpy, torch\n"
        "torch.manual_seed(0)\n"
        "model, noise = torch.nn.Linear(1, 1), numpy.random.default_rng()\n"
        "def noisy(rows): return torch.tensor(noise.normal(rows)).float()\n"
        "batches = torch.utils.data.DataLoader(range(4), collate_fn=noisy, num_workers=1)\n"
        "for step, x in enumerate(batches):\n"
        "    (loss := model(x).square().sum()).backward()\n"
        "    print(f'step {step} loss {loss.item()}')\n"
    )
    monkeypatch.setattr(repeat, "tried", lambda found, *_: found)
    ended, checks = check("repeat", script=script)
    assert "num_workers=0" in checks["logs"]["divergence"]["advice"], ended.text


def test_a_script_that_saves_everything_resumes(check):
    ended, checks = check("resume", options=("--at", 0.6))
    assert (ended.status, checks["state"]["status"]) == (0, "pass"), ended.text


@pytest.mark.parametrize(
    ("habit", "place", "item"),
    [
        ("own", "generators", "`noise`"),
        slow("weights", "weights", "parameters"),
        slow("optimizer", "optimizer", "exp_avg"),
        slow("schedule", "schedule", "StepLR"),
        slow("scaler", "scaler", "GradScaler"),
        slow("global", "generators", "PyTorch's global generator"),
        slow("late", "position in the data", "batch"),
    ],
)
def test_what_a_restart_has_lost_is_named(check, habit, place, item):
    ended, checks = check("resume", habit, "rebuilt")
    assert (ended.status, checks["state"]["divergence"]["place"]) == (1, place), ended.text
    lost = checks["state"]["details"]["lost"]
    assert item in lost.pop(place.split()[-1])
    assert list(lost) == ["schedule"] * (habit == "optimizer")  # which holds the learning rate


@pytest.mark.slow
def test_each_optimizer_must_end_alike(check):
    ended, checks = check("resume", "second", options=("--at", 0.6))
    assert [checks[name]["status"] for name in ("logs", "state")] == ["pass", "fail"], ended.text


@pytest.mark.slow
def test_a_kill_in_the_first_epoch_hides_a_fault_and_starting_over_is_no_resume(check):
    assert check("resume", "late", options=("--at", 0.3))[0].status == 0
    ended, _ = check("resume", "restarts", options=("--at", 0.5))
    assert (ended.status, "started over" in ended.text) == (125, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "command", "fault", "place"),
    [
        ("lightning", "repeat", None, None),
        ("lightning", "resume", None, None),
        ("lightning", "resume", "dropout", "generators"),
        ("lightning", "resume", "optimizer", "optimizer"),
        ("lightning", "resume", "within-epoch", "position in the data"),
        ("trainer", "repeat", None, None),
        ("trainer", "resume", None, None),
        ("trainer", "resume", "data", "position in the data"),
        ("trainer", "resume", "optimizer", "optimizer"),
    ],
)
def test_the_scripts_of_frameworks(check, script, command, fault, place):
    pytest.importorskip({"trainer": "transformers"}.get(script, script))
    path = ROOT / "examples" / "commands" / f"{script}_fit.py"
    ended, checks = check(command, *["--fault", fault] * bool(fault), script=path)
    assert ended.status == bool(fault), ended.text
    assert not fault or checks["state"]["divergence"]["place"] == place, ended.text


def test_checkpoints_are_compared_by_tensor_and_no_code_of_theirs_runs(tmp_path):
    import torch

    class Trap:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "opened"))

    def saved(name, bias, extra):
        tensors = {"weight": torch.ones(2, dtype=torch.bfloat16), "bias": torch.tensor([0, bias])}
        torch.save({"model": tensors, "extra": extra}, tmp_path / name)
        return tmp_path / name

    first = saved("a.ckpt", 1.0, Trap())
    assert n3check("compare", first, saved("b.pt", 1.0, Trap())).status == 0
    status, text = n3check("compare", first, saved("b.pt", 1.5, Trap()))
    assert (status, "model.bias differs in 1 of 2 values" in text) == (1, True), text
    assert n3check("compare", first, tmp_path / "b.pt", "--until", 3).status == 2
    assert n3check("compare", first, saved("b.pt", 1.0, "other")).status == 125
    status, text = n3check("compare", first, saved("b.pt", 1.0, os.getcwd))
    assert (status, "loader for weights refuses it" in text) == (125, True), text
    assert not (tmp_path / "opened").exists()


def test_checkpoints_without_pytorch_say_what_is_missing(tmp_path):
    import torch

    torch.save({"weight": torch.ones(2)}, tmp_path / "a.pt")
    (tmp_path / "torch.py").write_text("raise ImportError")
    hidden = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    ended = command("compare", "a.pt", "a.pt", cwd=tmp_path, env=hidden)
    assert ended.returncode == 125
    assert "a.pt is not read: no Python with PyTorch" in ended.stdout
