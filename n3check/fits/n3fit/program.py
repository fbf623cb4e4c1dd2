"""Run n3fit's two commands in this process, in a folder of our own."""

import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from types import ModuleType

from ruamel.yaml import YAML

from n3check.core.crash import crash_of
from n3check.core.errors import BadInput, CouldNotRun, N3CheckError
from n3check.fits.n3fit import hooks
from n3check.fits.n3fit.problem import N3fitProblem
from n3check.probe.plan import Progress


class Program:
    """One runcard in one of n3fit's modes. Nothing is downloaded."""

    def __init__(self, problem: N3fitProblem, parallel: bool, progress: Progress) -> None:
        self._problem, self._progress = problem, progress
        self._mode = "parallel" if parallel else "sequential"
        folder = Path(tempfile.mkdtemp(prefix=self._mode, dir=problem.scratch))
        self._runcard, self._output = folder / f"{problem.name}.yml", folder / problem.name
        yaml = YAML(typ="safe", pure=True)
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.dump(problem.content | {"parallel_models": parallel}, self._runcard)
        self._options = [str(self._runcard), "--output", str(self._output), "--no-net"]
        if problem.checkout:
            _use_checkout(problem.checkout)
        progress("running vp-setupfit", 0, 0)
        with _as_command("vp-setupfit"):
            hooks.set_up_fit(self._options)

    def build(self, replicas: Sequence[int], *, fresh: bool) -> hooks.Models:
        """Run n3fit until it would train. `fresh`: as if this process had built nothing before."""
        self._progress(f"{self._mode} n3fit is building its model", 0, 0)
        with _as_command("n3fit"):
            _forget("n3fit" if fresh else "n3fit.scripts")
            return hooks.run_fit(self._options, replicas, None)

    def finish(self, replicas: Sequence[int], train: Callable[[hooks.Models], None]) -> None:
        """Run n3fit to its end, with `train` around its training, and keep what it writes."""
        assert self._problem.keep
        shutil.rmtree(self._output / "nnfit", ignore_errors=True)  # of other stacks
        with _as_command("n3fit"):
            _forget("n3fit")
            hooks.run_fit(self._options, replicas, train)
        shutil.copytree(self._output, self._problem.keep)


def _forget(package: str) -> None:
    """n3fit changes its modules' globals as it runs. validphys stays, with its cached tables."""
    for name in [name for name in sys.modules if f"{name}.".startswith(f"{package}.")]:
        del sys.modules[name]


def _use_checkout(checkout: Path) -> None:
    """Git ignores the version files that an installation writes, so a checkout may lack them."""
    for package in (checkout / "validphys2/src/validphys", checkout / "nnpdf_data/nnpdf_data"):
        if package.is_dir() and not (package / "_version.py").exists():
            version = ModuleType(f"{package.name}._version")
            version.__version__ = "0.0.0"  # type: ignore[attr-defined]
            sys.modules.setdefault(version.__name__, version)
    if not hooks.location().is_relative_to(checkout):
        raise CouldNotRun(f"n3fit was imported from {hooks.location()}, not from {checkout}")


@contextmanager
def _as_command(name: str) -> Iterator[None]:
    """Both commands end with `sys.exit` on any error, which is then its context."""
    root, excepthook, logged = logging.getLogger(), sys.excepthook, BufferingHandler(1000)
    handlers = list(root.handlers)
    logged.setLevel(logging.ERROR)
    root.addHandler(logged)
    try:
        yield
    except SystemExit as ending:
        error = ending.__context__
        if isinstance(error, N3CheckError):
            raise error from None
        if error is None:
            last = "".join(f": {record.getMessage()}" for record in logged.buffer[-1:])
            raise CouldNotRun(f"{name} ended with status {ending.code}{last}") from None
        if hooks.is_refusal(error):
            raise BadInput(f"{name} refuses the runcard: {' '.join(str(error).split())}") from None
        raise crash_of(error) from None
    finally:
        root.handlers[:], sys.excepthook = handlers, excepthook
