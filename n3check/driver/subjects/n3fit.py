"""The real n3fit, on any runcard that it takes."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self, cast, get_args

import numpy as np

from n3check.core.account import Entry, assumed, left_out, unexplained
from n3check.core.check_names import RUN_CHECKS, SCAN_CHECKS
from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.fit import Fit, ahead
from n3check.core.folds import Fold
from n3check.core.job import Backend, Changes, Job, Problem
from n3check.core.result import Divergence
from n3check.core.rounding import FLOOR
from n3check.core.words import ranges
from n3check.driver.request import Request
from n3check.driver.subjects.case import Case, Jobs, Notify, one_of, read_runcard
from n3check.driver.subjects.n3fit_installation import Installation
from n3check.driver.subjects.stacked import fewer_epochs, read_data
from n3check.fits.n3fit.problem import N3fitProblem, Preparing, Scanning
from n3check.fits.pdf.problem import PdfProblem
from n3check.fits.pdf.trials import with_trials
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.other_keys import hyperopt_keys, review
from n3check.formats.runcard.reader import LoadedRuncard, blaming, overridden
from n3check.formats.runcard.section import Section
from n3check.launch.pool import Pool
from n3check.launch.settings import default_backend
from n3check.launch.source import Source
from n3check.probe.training import StoppingRule, Training

ReferenceKind = Literal["n3fit", "independent"]
#: Stands for a replica's settings until n3fit has built it.
_UNKNOWN = Training("float32", {}, np.inf, StoppingRule(epochs=1, patience=1))
_UNSTACKABLE = (
    "parameters.layer_type: n3fit cannot stack dense_per_flavour, so it trains such replicas only "
    "one at a time, and there is no stacked fit to check"
)
_SINGLE = (
    "on this backend Keras computes in float32 all the same, unless KERAS_X64_MODE=explicit_x64 "
    "and, for JAX, JAX_ENABLE_X64=1 are set"
)


class _Keys(Section):
    """n3fit judges the others."""

    parameters: dict[str, Any]
    n3check: Options = Options()


@dataclass
class N3fit(Case):
    path: Path
    content: dict[str, Any]
    reference: ReferenceKind
    installation: Installation
    out: Path | None = None
    hyperopt: int | None = None
    _keys: _Keys = field(init=False)
    # What building the fit has shown.
    _rule: StoppingRule = field(init=False, default=_UNKNOWN.rule)
    _folds: list[Fold] = field(init=False, default_factory=list)
    _needs_reference: bool = field(init=False, default=True)
    _checks_folds: bool = field(init=False, default=True)
    _lacks_float64: bool = field(init=False, default=False)
    _has_dropout: bool = field(init=False, default=False)
    _other_draws: set[int] = field(init=False, default_factory=set)

    @classmethod
    def of(cls, request: Request, overrides: dict[str, Any]) -> Self:
        path, content = read_runcard(request)
        with blaming(path):
            content = overridden(content, overrides, any_key=True)
        python, checkout = request.python or request.n3fit_python, request.n3fit_checkout
        installation = Installation(
            None if python is None else str(python),
            None if checkout is None else Path(checkout).resolve(),
            "--python" if request.python else "--n3fit-python",
        )
        with blaming("--reference"):
            reference = one_of(request.reference or "n3fit", get_args(ReferenceKind))
        out, trials = None if request.out is None else Path(request.out), request.hyperopt
        if trials is not None and not re.fullmatch(r"0*[1-9][0-9]{0,5}", str(trials)):
            raise BadInput(f"--hyperopt: must be a number of trials, not {trials!r}")
        return cls(path, content, reference, installation, out, int(trials) if trials else None)

    def __post_init__(self) -> None:
        with blaming(self.path):
            list(review({"n3check": self.content.get("n3check")}))
            self._keys = _Keys.model_validate(self.content)
            if self.options.data:
                raise BadInput("n3check.data: n3fit reads only its own installation's data")
            given = {key.path.rpartition(".")[2] for key in hyperopt_keys(self.content)}
            if self.hyperopt and (absent := {"kfold", "hyperscan_config"} - given):
                raise BadInput(f"{min(absent)}: is missing, and --hyperopt needs it")
        if self.hyperopt and self.reference != "n3fit":
            raise BadInput("--hyperopt: the independent reference has no folds; leave one out")
        if self.reference == "independent":
            self._read_independently()
        self.notes = (_UNSTACKABLE,) if self._unstackable else ()

    @property
    def _unstackable(self) -> bool:
        return self._keys.parameters.get("layer_type") == "dense_per_flavour"

    @property
    def options(self) -> Options:
        options = self._keys.n3check
        if self.hyperopt and "checks" not in options.model_fields_set:
            return options.model_copy(update={"checks": [*options.checks, *SCAN_CHECKS]})
        return options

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
        if self._unstackable:
            raise BadInput(f"{self.path}: {_UNSTACKABLE}")
        name = re.sub(r"[^\w-]", "_", self.path.stem, flags=re.ASCII)
        independent = self._independent(notify) if self.reference == "independent" else None
        dtype = "float64" if self.content.get("double_precision") else "float32"
        return N3fitProblem(
            content={key: value for key, value in self.content.items() if key != "n3check"},
            training=independent.training if independent else replace(_UNKNOWN, dtype=dtype),
            name=name,
            scratch=Path(self.installation.scratch.name),
            checkout=self.installation.checkout,
            keep=self.out and _unused(self.out.absolute(), name),
            independent=independent,
            backend=self._backend(),
            hyperopt=self.hyperopt,
        )

    def built(self, pool: Pool, problem: Problem, checks: Collection[str]) -> N3fitProblem:
        assert isinstance(problem, N3fitProblem)
        self._needs_reference = not (problem.independent or set(checks) <= set(RUN_CHECKS))
        self._checks_folds = "folds" in checks
        if not self.hyperopt:
            return self._built(pool, problem)
        with pool.fit(self.jobs(problem).subject, Scanning) as subject:
            self._folds = subject.scan(tuple(self.options.replicas))
        return problem

    def _backend(self) -> Backend:
        """Without other word, the one that n3fit would use."""
        python, held = self.installation.interpreter.executable, self.installation.packages
        usual: list[Any] = [os.environ.get("KERAS_BACKEND"), *held, "tensorflow"]
        backend = self.options.backend or next(n for n in usual if n in get_args(Backend))
        if backend not in held:
            raise CouldNotRun(f"n3fit's Python, {python}, lacks the backend {backend}")
        return cast(Backend, backend)

    def _built(self, pool: Pool, problem: N3fitProblem) -> N3fitProblem:
        """Both modes build their models at once, and the sequential ones tell their settings."""
        if problem.independent and self.content.get("trial_specs"):
            with pool.fit(self.jobs(problem).reference, Fit) as own:
                trainings = {n: problem.independent.training_of(n) for n in self.options.replicas}
                problem = replace(problem, layout=own.layout(), trainings=trainings)
        jobs, replicas = self.jobs(problem), tuple(self.options.replicas)
        with pool.fit(jobs.subject, Preparing) as subject:
            stacked, alone = ahead(subject.prepare, replicas), None
            if self._needs_reference:
                with pool.fit(jobs.reference, Preparing) as reference:
                    problem, alone = reference.prepare(replicas)
            of_stack, seeds = stacked()
        if problem.training.dtype == "float64" and not of_stack.has_float64:
            if problem.independent or problem.fold:
                raise CouldNotRun(f"double_precision: {_SINGLE}")
            self._lacks_float64 = True
            return self._built(pool, problem.in_float32())
        told = problem if self._needs_reference or problem.independent else of_stack
        self._rule, self._has_dropout = told.training.rule, self._has_dropout or bool(seeds)
        self._other_draws |= {n for n, seed in seeds.items() if alone and alone.get(n) != seed}
        return replace(
            problem,
            training=told.training,
            has_float64=of_stack.has_float64,
            stopping_delta=of_stack.stopping_delta,
            has_dropout=of_stack.has_dropout,
            separate_draws=of_stack.separate_draws,
        )

    def parts(self, pool: Pool, problem: Problem) -> Iterator[tuple[str, Problem]] | None:
        assert isinstance(problem, N3fitProblem)
        folds = (replace(problem, fold=fold, keep=None) for fold in self._folds)
        built = ((own.fold.label, self._built(pool, own)) for own in folds if own.fold)
        return built if self.hyperopt else None

    def _read_independently(self, scan: bool = False) -> LoadedRuncard:
        with blaming(f"{self.path}: with --reference independent"):
            runcard = LoadedRuncard.of(self.path, self.content)
        if scan:
            runcard = with_trials(runcard, self.installation.interpreter.executable)
        with blaming(f"{self.path}: with --reference independent"):
            if any(own.dropout_after is not None for own in runcard.card.networks):
                raise BadInput(
                    "dropout: the independent reference cannot repeat n3fit's masks; "
                    "use --reference n3fit"
                )
            if runcard.card.diagonal_basis and runcard.card.threshold > 0:
                raise BadInput("threshold: n3fit's model keeps no data for the modes that it drops")
        return runcard

    def _independent(self, notify: Notify) -> PdfProblem:
        runcard = self._read_independently(scan=True)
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
            cast(Backend, problem.backend),
            self.options.device,
            fit="n3check.fits.n3fit.fits:ParallelN3fit",
            python=self.installation.interpreter,
        )
        stock = replace(subject, mode="sequential", fit="n3check.fits.n3fit.fits:SequentialN3fit")
        if problem.independent:
            return Jobs(subject, Job(problem.independent, "sequential", default_backend()), stock)
        # Only one backend can draw the same dropout masks.
        usual = "tensorflow" in self.installation.packages and not problem.has_dropout
        reference = replace(stock, device="cpu", backend="tensorflow" if usual else stock.backend)
        return Jobs(subject, reference, stock)

    def account(self, check: str, subject: dict[str, Any]) -> list[Entry]:
        entries = self._ignored_keys(check, subject)
        if self._other_draws and check not in RUN_CHECKS:
            why = (
                f"they follow no replica's seed, and replica {ranges(self._other_draws)} got "
                "others in the stack than alone; so n3check gave both sides the same ones"
            )
            entries.append(left_out("n3fit's own dropout draws", why))
        if (
            self._has_dropout
            and subject.get("device") == "gpu"
            and check in ("losses", "trajectory")
        ):
            entries.append(assumed("that the GPU draws the CPU's masks", "try --device cpu"))
        if self.hyperopt and not self._checks_folds:
            why = "each was built again alone; the check `folds` compares the two"
            entries.append(left_out("the scan's own folds", why))
        if self._lacks_float64:
            entries.append(unexplained("double_precision", f"{_SINGLE}; that fit was checked"))
        if lost := subject.get("lost_output"):
            entries.append(left_out("n3fit's own files", f"it failed after the training: {lost}"))
        return entries

    def _ignored_keys(self, check: str, subject: dict[str, Any]) -> list[Entry]:
        if self.reference == "n3fit" or check in (*RUN_CHECKS, "baseline"):  # n3fit against itself
            idle_keys = [] if self.hyperopt else hyperopt_keys(self.content)
            return [key.on_both_sides() for key in idle_keys]
        released = subject.get("program") == "n3fit 4.1.5" and not self.installation.checkout
        idle = ("hyperopt", "dropped") if released else ("hyperopt",)
        return [
            key.on_both_sides() if key.kind in idle else key.in_the_reference()
            for key in LoadedRuncard.of(self.path, self.content).ignored
        ]

    @property
    def executable(self) -> str:
        return self.installation.interpreter.executable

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
        epochs = fewer_epochs(self._rule, divergence) if "epochs" in self._keys.parameters else ()
        return [datasets, list(epochs)[:1]]


def _unused(folder: Path, name: str) -> Path:
    """A folder for n3fit's output that replaces no earlier one."""
    parents = (folder / ("n3fit" if n == 1 else f"n3fit-{n}") for n in count(1))
    return next(parent / name for parent in parents if not (parent / name).exists())
