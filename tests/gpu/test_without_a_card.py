"""What n3check does about a GPU that `nvidia-smi` lists. A script stands in for that program."""

import os
import subprocess

import psutil
import pytest
from support import COMMAND, command, read_report

from n3check.core.environment import cards

pytestmark = [pytest.mark.keras, pytest.mark.skipif(bool(cards()), reason="there is a real card")]

SHORT = "quick.yml", "--set", "parameters.epochs=3"


def listing(folder, mode):
    (script := folder / "nvidia-smi").write_text(f"#!/bin/sh\necho 'A Card, 580.1, {mode}'\n")
    script.chmod(0o755)
    variables = {name: value for name, value in os.environ.items() if "CUDA" not in name}
    return variables | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize(("backend", "reason"), [("tensorflow", "CUDA"), ("jax", "Platforms")])
def test_a_missing_gpu_comes_with_the_backends_reason(tmp_path, backend, reason):
    pytest.importorskip(backend)
    options = "--device", "gpu", "--backend", backend, "--checks", "inputs", "--out", tmp_path
    result = command("run", *SHORT, *options)
    assert result.returncode == 125
    assert reason.lower() in result.stdout.partition("finds none")[2].lower()


@pytest.mark.slow
def test_an_exclusive_card_has_one_process_at_a_time_and_is_named_if_unused(tmp_path):
    words = [*COMMAND, "run", *SHORT, "--checks", "inputs,repeat,losses", "--out", tmp_path]
    variables, seen, most = listing(tmp_path, "Exclusive_Process"), set(), 0
    process = psutil.Popen(words, env=variables, stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        try:
            workers = [own for own in process.children() if "n3check.probe" in own.cmdline()]
            on_card = {own.pid for own in workers if "CUDA_VISIBLE_DEVICES" not in own.environ()}
            seen, most = seen | on_card, max(most, len(on_card))
            process.wait(0.2)
        except psutil.Error:
            continue
    text = process.stdout.read()
    assert read_report(tmp_path)["verdict"] == "agree", text
    assert (most, len(seen) >= 3) == (1, True)
    subject, reference = next(line for line in text.splitlines() if "subject:" in line).split(";")
    assert "cannot use the A Card" in subject
    assert "Card" not in reference
