"""Run n3fit's two commands in this process, in a folder of our own."""

import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count
from logging.handlers import BufferingHandler
from pathlib import Path
from types import ModuleType
from typing import Any

from n3check.core.crash import crash_of
from n3check.core.errors import BadInput, CouldNotRun, N3CheckError
from n3check.core.folds import Fold
from n3check.fits.n3fit import hooks, hyperopt
from n3check.fits.n3fit.memory import remembering
from n3check.fits.n3fit.models import N3fitModels
from n3check.fits.n3fit.problem import N3fitProblem
from n3check.formats.runcard.scopes import in_force
from n3check.formats.runcard.yaml_text import as_yaml
from n3check.probe.plan import Progress

#: By runcard, the folder that `vp-setupfit` has made. It takes longer than all else.
_FOLDERS: dict[str, Path] = {}
#: Models that were built ahead of their fit. Each is handed over once.
_PREPARED: dict[str, N3fitModels] = {}


class Program:
    """One runcard in one of n3fit's modes. Nothing is downloaded."""

    def __init__(self, problem: N3fitProblem, parallel: bool, progress: Progress) -> None:
        self._problem, self._progress = problem, progress
        self._mode = "parallel" if parallel else "sequential"
        content = in_force(problem.content, {"parallel_models": parallel})
        self._key = repr((content, problem.name, problem.scratch))
        known = _FOLDERS.get(self._key)
        folder = known or Path(tempfile.mkdtemp(prefix=self._mode, dir=problem.scratch))
        runcard, self._output = folder / f"{problem.name}.yml", folder / problem.name
        self._options = [str(runcard), "--output", str(self._output), "--no-net"]
        if known:
            return
        runcard.write_text(as_yaml(content), "utf-8")
        if problem.checkout:
            _use_checkout(problem.checkout)
        progress("running vp-setupfit", 0, 0)
        with self._as_command("vp-setupfit", "n3fit.scripts"):
            hooks.set_up_fit(self._options)
        _FOLDERS[self._key] = folder

    def build(self, replicas: Sequence[int], *, fresh: bool, ahead: bool = False) -> N3fitModels:
        """Run n3fit until it would train. `fresh`: as if this process had built nothing before."""
        fold = self._problem.fold
        key = repr((self._key, tuple(replicas), fold and (fold.trial, fold.index, fold.changes)))
        if key in _PREPARED:
            return _PREPARED.pop(key)
        self._progress(f"{self._mode} n3fit is building its model", 0, 0)
        built: list[N3fitModels] = []

        def keep(pending: hooks.Pending) -> None:
            if fold:
                built.append(hyperopt.FoldModels(pending, replicas, fold.index))
                raise hooks.Leave
            built.append(N3fitModels(pending, replicas))

        def around(trainer: Any, params: dict[str, Any], proceed: Callable[..., Any]) -> None:
            if fold:
                with hyperopt.alone(trainer, fold) as own:
                    proceed(own)
            else:
                proceed(params)
            raise hooks.Leave

        self._run(replicas, keep, around, fresh)
        if ahead:
            _PREPARED[key] = built[0]
        return built[0]

    def finish(self, replicas: Sequence[int], train: Callable[[N3fitModels], None]) -> None:
        """Run n3fit to its end, with `train` around its training, and keep what it writes."""
        self._run(
            replicas,
            lambda pending: train(N3fitModels(pending, replicas)),
            lambda _, params, proceed: proceed(params),
        )
        self._keep()

    def scan(self, replicas: Sequence[int]) -> list[Fold]:
        scan = hyperopt.Scan(replicas, self._progress)
        self._run(replicas, scan.train, scan.around)
        self._keep()
        return scan.folds

    def _keep(self) -> None:
        if self._problem.keep:
            shutil.copytree(self._output, self._problem.keep)

    def _keep_log(self, records: list[logging.LogRecord]) -> Path | None:
        """Beside the output that would have been kept, under a name that is still free."""
        if not (keep := self._problem.keep):
            return None
        keep.parent.mkdir(parents=True, exist_ok=True)
        paths = (keep.with_name(f"{keep.name}-{self._mode}-{n}.log") for n in count(1))
        path = next(own for own in paths if not own.exists())
        with closing(logging.FileHandler(path, encoding="utf-8")) as file:
            file.setFormatter(logging.Formatter("[%(levelname)s] %(message)s"))
            for record in records:
                file.handle(record)
        return path

    def _run(
        self,
        replicas: Sequence[int],
        train: Callable[[hooks.Pending], Any],
        around: hooks.Around,
        fresh: bool = True,
    ) -> None:
        # Another stack's files would be kept, and a scan would go on from them.
        shutil.rmtree(self._output / "nnfit", ignore_errors=True)
        scan = ["--hyperopt", str(self._problem.hyperopt)] if self._problem.hyperopt else []
        if scan:  # it writes there, whichever replicas it is given
            (self._output / "nnfit" / "replica_1").mkdir(parents=True)
        with self._as_command("n3fit", "n3fit" if fresh else "n3fit.scripts"):
            hooks.run_fit([*self._options, *scan], replicas, train, around)

    @contextmanager
    def _as_command(self, name: str, anew: str) -> Iterator[None]:
        """Both commands end with `sys.exit` on any error, which is then its context.

        n3fit changes its globals as it runs, so the package `anew` is imported again. validphys
        stays, with its cached tables.
        """
        for module in [own for own in sys.modules if f"{own}.".startswith(f"{anew}.")]:
            del sys.modules[module]
        root, excepthook = logging.getLogger(), sys.excepthook
        handlers, logged = list(root.handlers), BufferingHandler(sys.maxsize)
        root.addHandler(logged)
        try:
            with remembering(self._key):
                yield
        except SystemExit as ending:
            error = ending.__context__
            if isinstance(error, N3CheckError):
                raise error from None
            if error and hooks.is_refusal(error):
                words = " ".join(str(error).split())
                raise BadInput(f"{name} refuses the {self._mode} fit: {words}") from None
            if error:
                failure = hooks.missing_package(error) or crash_of(error)
            else:
                errors = [own.getMessage() for own in logged.buffer if own.levelno >= logging.ERROR]
                last = "".join(f": {message}" for message in errors[-1:])
                failure = CouldNotRun(f"{name} ended with status {ending.code}{last}")
            root.error("%s failed", name, exc_info=error)
            with suppress(OSError):  # the failure matters more than its log
                if path := self._keep_log(logged.buffer):
                    failure.add_note(f"The log of {name} is in {path}")
            raise failure from None
        finally:
            root.handlers[:], sys.excepthook = handlers, excepthook


def _use_checkout(checkout: Path) -> None:
    """Git ignores the version files that an installation writes, so a checkout may lack them."""
    for package in (checkout / "validphys2/src/validphys", checkout / "nnpdf_data/nnpdf_data"):
        if package.is_dir() and not (package / "_version.py").exists():
            version = ModuleType(f"{package.name}._version")
            version.__version__ = "0.0.0"  # type: ignore[attr-defined]
            sys.modules.setdefault(version.__name__, version)
    hooks.find("n3fit")
    if not hooks.location().is_relative_to(checkout):
        raise CouldNotRun(f"n3fit was imported from {hooks.location()}, not from {checkout}")
