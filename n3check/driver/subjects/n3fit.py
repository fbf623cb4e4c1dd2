"""The real n3fit, on any runcard that it takes."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np

from n3check.core.account import Entry
from n3check.core.check_names import RUN_CHECKS
from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.job import Changes, Interpreter, Job, Problem
from n3check.core.result import Divergence
from n3check.core.rounding import FLOOR
from n3check.driver.request import Request
from n3check.driver.subjects.case import Case, Jobs, Notify, one_of, read_runcard
from n3check.driver.subjects.stacked import fewer_epochs, read_data
from n3check.fits.n3fit.problem import N3fitProblem
from n3check.fits.pdf.installation import find_interpreter
from n3check.fits.pdf.problem import PdfProblem
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.other_keys import hyperopt_keys, review
from n3check.formats.runcard.reader import LoadedRuncard, blaming, overridden
from n3check.formats.runcard.schema import TrainingKeys
from n3check.formats.runcard.section import Section
from n3check.launch.pool import Pool
from n3check.launch.settings import default_backend, find_python, package_alone
from n3check.launch.source import Source

ReferenceKind = Literal["n3fit", "independent"]
#: Where a checkout keeps its packages.
_SOURCES = ("n3fit/src", "validphys2/src", "nnpdf_data")
_PROBE = (
    "import sys, importlib.util as u; print(sys.version_info >= (3, 11), "
    "*[name for name in ('n3fit', 'tensorflow') if not u.find_spec(name)])"
)


class _Keys(Section):
    """The few that n3check reads. n3fit judges the others."""

    parameters: TrainingKeys
    double_precision: bool = False
    n3check: Options = Options()


@dataclass(frozen=True)
class Installation:
    """Where n3fit is. Both are options, and never runcard keys."""

    python: str | None = None
    checkout: Path | None = None

    @cached_property
    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """n3fit's folders. It goes with the last case that uses it, or at exit."""
        return tempfile.TemporaryDirectory(prefix="n3check-", ignore_cleanup_errors=True)

    @cached_property
    def interpreter(self) -> Interpreter:
        """Its path offers this n3check, and no other package of our environment."""
        python, sources = self._executable(), self._sources()
        try:
            answer = subprocess.run([python, "-c", _PROBE], capture_output=True, text=True, cwd="/")
            recent, *missing = answer.stdout.split() if answer.returncode == 0 else []
        except (OSError, ValueError):
            raise BadInput(f"--n3fit-python: {python} does not run as a Python") from None
        if lacking := [name for name in missing if name != "n3fit" or not sources]:
            raise BadInput(f"{python} has no {lacking[0]}; name n3fit's Python with --n3fit-python")
        if recent != "True":
            raise CouldNotRun(
                f"n3fit's Python, {python}, is older than the 3.11 that n3check needs"
            )
        return Interpreter(python, (*sources, package_alone()))

    def _executable(self) -> str:
        if self.python is None:
            try:
                return find_interpreter()
            except BadInput:
                remedy = "put its commands on the PATH, or name its Python with --n3fit-python"
                raise BadInput(f"--subject n3fit: no n3fit was found; {remedy}") from None
        if not (found := find_python(self.python)):
            raise BadInput(
                f"--n3fit-python: {self.python} is no Python and no environment's folder"
            )
        return found

    def _sources(self) -> list[str]:
        if self.checkout and not (self.checkout / _SOURCES[0] / "n3fit").is_dir():
            raise BadInput(f"--n3fit-checkout: {self.checkout} has no folder n3fit/src/n3fit")
        return [str(self.checkout / folder) for folder in _SOURCES] if self.checkout else []


@dataclass
class N3fit(Case):
    path: Path
    content: dict[str, Any]
    reference: ReferenceKind
    installation: Installation
    out: Path | None = None
    _keys: _Keys = field(init=False)

    @classmethod
    def of(cls, request: Request, overrides: dict[str, Any]) -> Self:
        path, content = read_runcard(request)
        with blaming(path):
            content = overridden(content, overrides, any_key=True)
        python, checkout = request.n3fit_python, request.n3fit_checkout
        installation = Installation(
            None if python is None else str(python),
            None if checkout is None else Path(checkout).resolve(),
        )
        with blaming("--reference"):
            reference = one_of(request.reference or "n3fit", get_args(ReferenceKind))
        out = None if request.out is None else Path(request.out)
        return cls(path, content, reference, installation, out)

    def __post_init__(self) -> None:
        with blaming(self.path):
            list(review({"n3check": self.content.get("n3check")}))
            self._keys = _Keys.model_validate(self.content)
            if self.content.get("trial_specs"):
                raise BadInput("trial_specs: replicas with their own settings are not supported")
            if self.options.data:
                raise BadInput("n3check.data: n3fit reads only its own installation's data")
            if self.options.backend == "jax":
                raise BadInput("n3check.backend: n3fit is checked on tensorflow only")

    @property
    def options(self) -> Options:
        return self._keys.n3check

    @property
    def flags(self) -> list[str]:
        given = {
            "--subject": "n3fit",
            "--reference": self.reference if self.reference != "n3fit" else None,
            "--n3fit-python": self.installation.python and self.installation.interpreter.executable,
            "--n3fit-checkout": self.installation.checkout,
        }
        return [word for flag, value in given.items() if value for word in (flag, str(value))]

    def problem(self, pool: Pool, notify: Notify) -> N3fitProblem:
        name = re.sub(r"[^\w-]", "_", self.path.stem, flags=re.ASCII)
        independent = self._independent(notify) if self.reference == "independent" else None
        self.installation.interpreter  # noqa: B018 (so that a wrong one is refused at once)
        return N3fitProblem(
            content={key: value for key, value in self.content.items() if key != "n3check"},
            training=self._keys.parameters.training(self._keys.double_precision),
            name=name,
            scratch=Path(self.installation.scratch.name),
            checkout=self.installation.checkout,
            keep=self.out and _unused(self.out.absolute(), name),
            independent=independent,
        )

    def _independent(self, notify: Notify) -> PdfProblem:
        with blaming(f"{self.path}: with --reference independent"):
            runcard = LoadedRuncard.of(self.path, self.content)
            if runcard.card.diagonal_basis and runcard.card.threshold > 0:
                raise BadInput("threshold: n3fit's model keeps no data for the modes that it drops")
        data = read_data(runcard, notify, self.installation.interpreter.executable)
        problem = PdfProblem.of(runcard, data)
        for values in (g.eigenvalues for g in problem.groups if g.eigenvalues is not None):
            gap = np.diff(values).min(initial=np.inf)  # rounding turns eigenvectors by eps / gap
            if np.finfo(float).eps * values.max() > gap * FLOOR[problem.training.dtype]:
                raise CouldNotRun(
                    "the covariance has nearly equal eigenvalues, so n3fit and the independent "
                    "reference may choose other modes; set diagonal_basis=false"
                )
        return problem

    def jobs(self, problem: Problem) -> Jobs:
        assert isinstance(problem, N3fitProblem)
        subject = Job(
            replace(problem, independent=None),
            "parallel",
            "tensorflow",
            self.options.device,
            fit="n3check.fits.n3fit.fits:ParallelN3fit",
            python=self.installation.interpreter,
        )
        stock = replace(subject, mode="sequential", fit="n3check.fits.n3fit.fits:SequentialN3fit")
        if problem.independent:
            return Jobs(subject, Job(problem.independent, "sequential", default_backend()), stock)
        return Jobs(subject, replace(stock, device="cpu"), stock)

    def account(self, check: str, subject: dict[str, Any]) -> list[Entry]:
        if self.reference == "n3fit" or check in (*RUN_CHECKS, "baseline"):  # n3fit against itself
            return [key.on_both_sides() for key in hyperopt_keys(self.content)]
        released = subject.get("program") == "n3fit 4.1.5" and not self.installation.checkout
        idle = ("hyperopt", "dropped") if released else ("hyperopt",)
        return [
            key.on_both_sides() if key.kind in idle else key.in_the_reference()
            for key in LoadedRuncard.of(self.path, self.content).ignored
        ]

    def at(self, source: Source) -> Self:
        """Both of n3fit's modes come from there."""
        own = self.installation
        checkout = source.checkout or own.checkout
        moved = Installation(source.python or own.python, checkout)
        return replace(self, installation=moved)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, content=overridden(self.content, changes, any_key=True), out=None)

    def cuts(self, divergence: Divergence) -> list[list[Changes]]:
        """Each trial builds n3fit's models anew, so there is one option for each way."""
        entries = self.content.get("dataset_inputs", [])
        datasets: list[Changes] = [{"dataset_inputs": entries[:1]}] if len(entries) > 1 else []
        return [datasets, list(fewer_epochs(self._keys.parameters, divergence))[:1]]


def _unused(folder: Path, name: str) -> Path:
    """A folder for n3fit's output that replaces no earlier one."""
    parents = (folder / ("n3fit" if n == 1 else f"n3fit-{n}") for n in count(1))
    return next(parent / name for parent in parents if not (parent / name).exists())
