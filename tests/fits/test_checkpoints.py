"""The checkpoints of `n3check fit`."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import DATA, command, problem_of, refusal

from n3check.fits.sequential.fit import SequentialFit
from n3check.fits.stacked.fit import StackedFit
from n3check.formats.checkpoint import Checkpoint
from n3check.formats.files import replacing
from n3check.formats.trace import read_trace
from n3check.probe.plan import Plan, Twin

pytestmark = pytest.mark.keras


class Interrupted(Exception):
    pass


@dataclass
class Fatal(Checkpoint):
    """It saves at every chance, and ends the fit after some."""

    writes: int = 1

    def save_if_due(self, arrays):
        self.save(arrays())
        self.writes -= 1
        if not self.writes:
            raise Interrupted


@pytest.mark.parametrize(("kind", "writes"), [(StackedFit, 1), (SequentialFit, 60)])
def test_a_resumed_fit_gives_the_same_trace(kind, writes, tmp_path):
    keys = {"parameters.epochs": 140, "parameters.stopping_patience": 0.6}
    fit, plan = kind(problem_of("quick.yml", keys)), Plan((4, 5), twins=(Twin(0, 1e3),))
    straight, interruptions = fit.run(plan), 0
    while True:
        try:
            resumed = fit.run(replace(plan, checkpoint=Fatal(tmp_path / "c.h5", {}, writes)))
            break
        except Interrupted:
            interruptions += 1
    assert 1 <= interruptions <= 4
    for ours, theirs in zip(resumed.replicas.values(), straight.replicas.values(), strict=True):
        for name in ("history", "digests", "outcome", "weights", "results", "twin_noise"):
            np.testing.assert_equal(getattr(ours, name), getattr(theirs, name), name)


def stored(folder):
    """A copy of a checkpoint of format 1, and the command that wrote it."""
    path = Path(shutil.copy(DATA / "checkpoint-1.h5", folder))
    keys = ("--set", "parameters.epochs=70", "--set", "parameters.stopping_patience=1")
    return path, ("fit", "quick.yml", "--mode", "parallel", *keys, "--out", folder / "t.h5")


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    path, words = stored(tmp_path)
    with h5py.File(path, "r+") as file:
        file["arrays/replicas/4/history/training"][3] = 12345  # so that a new start would show
    assert "resuming from" in command(*words, "--checkpoint", path).stderr
    history = read_trace(tmp_path / "t.h5").replicas[4].history
    assert (history.epochs, history.training[3]) == (70, 12345)


def test_a_checkpoint_of_another_fit_is_refused_and_kept(tmp_path):
    path, words = stored(tmp_path)
    content = path.read_bytes()
    assert "differs in nnseed;" in refusal(*words, "--checkpoint", path, "--set", "nnseed=9")
    assert path.read_bytes() == content
    path.write_bytes(content[:-40])
    assert "truncated or damaged" in refusal(*words, "--checkpoint", path)


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    program = (
        "import os, pathlib; from n3check.formats.files import replacing\n"
        "with replacing(pathlib.Path('file')) as partial: partial.write_text('ha'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False)
    assert len(list(tmp_path.iterdir())) == 1
    with replacing(tmp_path / "file") as partial:
        partial.write_text("whole")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]
