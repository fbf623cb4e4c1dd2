"""The reference against fits that the real n3fit recorded."""

import os
import subprocess
import sys

import pytest
from support import ROOT

SCRIPT = ROOT / "benchmarks" / "n3fit_agreement.py"


@pytest.mark.slow
def test_the_reference_reproduces_n3fit_to_1e_8(nnpdf_folder, peer_environment, tmp_path):
    folders = [
        nnpdf_folder / "fits" / f"small_{kind}_f64_sequential" for kind in ("fixed", "trainable")
    ]
    environment = os.environ | peer_environment | {"N3CHECK_CACHE": str(tmp_path)}

    def run(*fits):
        words = [sys.executable, SCRIPT, *fits]
        return subprocess.run(words, env=environment, capture_output=True, text=True, check=False)

    result = run(*folders)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("masks 0,") == 6

    # n3fit's parallel mode shares one clipping norm among the exponents of all replicas.
    result = run(nnpdf_folder / "fits" / "small_trainable_f64_parallel")
    assert result.returncode == 1
    assert result.stdout.count("masks 0,") == 3
