"""The probe in the oldest Python that it supports, and beside the first release."""

import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT, command, read_report

RELEASE = "130f586"


@pytest.mark.waits
def test_the_probe_passes_its_tests_with_old_python_and_numpy():
    if not (python := os.environ.get("N3CHECK_TEST_PROBE_PYTHON")):
        pytest.skip("needs Python 3.9 with NumPy 1.23: set N3CHECK_TEST_PROBE_PYTHON")
    words = [python, "-E", "-m", "unittest", "test_alone"]
    ended = subprocess.run(
        words, cwd=Path(__file__).parent, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stderr


@pytest.mark.keras
def test_a_checkout_from_before_the_wire_is_checked(tmp_path):
    archive = subprocess.run(
        ["git", "archive", RELEASE, "n3check"], cwd=ROOT, capture_output=True, check=False
    )
    if archive.returncode:
        pytest.skip(f"needs the project's history, with commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    small = ("--checkout", tmp_path, "--replicas", "4-5", "--set", "n3check.diagnose=false")
    small += ("--set", "parameters.epochs=4", "--checks", "inputs,losses,stopping")
    ended = command(
        "run", "quick.yml", *small, "--fault", "patience-off-by-one", "--out", tmp_path / "out"
    )
    found = {name: own["status"] for name, own in read_report(tmp_path / "out")["checks"].items()}
    assert found == {"inputs": "pass", "losses": "pass", "stopping": "fail"}, ended.stdout
