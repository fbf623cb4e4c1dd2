"""Options and fixtures of the project's own tests."""

import os
import re
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["n3check.plugin", "pytester"]
# PyTorch's idle threads otherwise spin, and take the cores of the tests that run beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_addoption(parser):
    parser.addoption(
        "--nnpdf",
        default=os.environ.get("N3CHECK_TEST_NNPDF"),
        help="folder of NNPDF tables, runcards and recorded fits, with its setup-peer script",
    )
    parser.addoption(
        "--peer",
        default=os.environ.get("N3CHECK_TEST_PEER"),
        help="folder in which setup-peer has installed n3fit",
    )
    parser.addoption(
        "--gpu-tests-on",
        choices=("gpu", "cpu"),
        help="run the tests marked `gpu` there; otherwise they skip unless nvidia-smi lists a card",
    )


def pytest_ignore_collect(collection_path, config):
    """Merely to collect such a module may import Keras."""
    if "not keras" in config.option.markexpr and collection_path.suffix == ".py":
        marked = re.search(r"\npytestmark = \[?pytest.mark.keras", collection_path.read_text())
        return bool(marked) or None
    return None


@pytest.fixture(scope="session")
def device(request):
    from n3check.core.environment import cards

    if not (given := request.config.getoption("--gpu-tests-on")) and not cards():
        pytest.skip("needs a GPU; --gpu-tests-on=cpu rehearses it")
    return given or "gpu"


@pytest.fixture(scope="session")
def nnpdf_folder(request):
    folder = request.config.getoption("--nnpdf")
    if not folder:
        pytest.skip("needs NNPDF's tables and fits: pass --nnpdf=DIR")
    return Path(folder).resolve(strict=True)


@pytest.fixture(scope="session")
def peer_environment(request, nnpdf_folder):
    """The variables that select the offline n3fit installation."""
    folder = request.config.getoption("--peer")
    if not folder:
        pytest.skip("needs n3fit: run setup-peer DIR and pass --peer=DIR")
    script = Path(folder).resolve(strict=True) / "env.sh"
    listing = subprocess.check_output(["bash", "-c", '. "$0" && env -0', script], text=True)
    variables = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
    return {k: v for k, v in variables.items() if k == "PATH" or k.startswith(("NNPDF", "LHAPDF"))}
