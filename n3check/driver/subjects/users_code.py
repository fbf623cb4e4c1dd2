"""A user's own Keras models or loops. Their code runs in the workers alone."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle

from n3check.core.account import Entry, assumed
from n3check.core.check_names import RUN_CHECKS
from n3check.core.errors import BadInput
from n3check.core.job import Backend, Changes, Interpreter, Job, Problem
from n3check.core.result import CheckResult
from n3check.driver.request import Request
from n3check.driver.subjects.case import Case, Jobs, Notify, job_of, with_reference
from n3check.fits.keras.problem import (
    PLAIN_FIT,
    RESCHEDULED,
    UNDESCRIBED,
    Describing,
    ModelsProblem,
)
from n3check.fits.loops.description import Loops
from n3check.fits.loops.problem import UNLIKE_DRAWS, LoopsProblem, Surveying, switches
from n3check.fits.users import UsersFit
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.other_keys import review
from n3check.formats.runcard.reader import blaming, find_runcard, overridden, read_content
from n3check.formats.runcard.section import Section
from n3check.launch.pool import Pool
from n3check.launch.pythons import packages_of, require_python
from n3check.launch.settings import default_backend, import_path
from n3check.launch.source import HERE, Source

_REFERENCE = "n3check.fits.keras.reference:KerasReference"
_FLAG = "--python"
_OF_LOOPS = "inputs", "losses", "nan", "trajectory"
_OF_TRAINING = "losses", "trajectory", "ensemble"


class _Keys(Section):
    n3check: Options = Options()


def _usual_backend() -> str | None:
    keras = sys.modules.get("keras")
    return keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")


@dataclass
class UsersCode(Case):
    source: str | bytes
    path: Path | None
    content: dict[str, Any]  # only its `n3check` section
    notes: tuple[str, ...] = ()
    origin: Source = HERE
    is_loop: bool = False  # of a `module:name`, only a worker can tell
    python: str | None = None  # of both sides, unless `origin` has another for the subject

    @classmethod
    def of(cls, request: Request, overrides: dict[str, Any]) -> Self:
        subject, runcard = request.subject, request.runcard
        path = None if runcard is None else find_runcard(runcard)
        if key := next((key for key in overrides if key.partition(".")[0] != "n3check"), None):
            raise BadInput(f"cannot set {key}: your own models take only n3check keys")
        with blaming(path or "the options"):
            content = overridden(read_content(path) if path else {}, overrides)
            section = {"n3check": content.get("n3check") or {}}
            list(review(section))
            if _Keys.model_validate(section).n3check.data:
                raise BadInput("n3check.data: your own models bring their own data")
        unread = set(content) - {"n3check", "description"}
        notes = (f"{path}: only its n3check section applies to your own models",) if unread else ()
        source = subject if isinstance(subject, str) else _pickled(subject)
        python = None if request.python is None else require_python(str(request.python), _FLAG)
        is_loop = isinstance(subject, Loops)
        return cls(source, path, section, notes, Source(python=python), is_loop, python)

    @property
    def _backends(self) -> list[Backend]:
        """Those on which the user's Python can run Keras, with the usual one first."""
        if not self.python:
            return [default_backend()]
        if "numpy" not in (held := packages_of(self.python, _FLAG)):
            raise BadInput(f"{_FLAG}: {self.python} has no NumPy, which n3check needs there")
        known: list[Backend] = ["tensorflow", "jax"]
        return [own for own in known if own in held and "keras" in held]

    @property
    def options(self) -> Options:
        """The user's code is written for the backend that it has without n3check."""
        options = _Keys.model_validate(self.content).n3check
        theirs = self._backends[0] if self.python and self._backends else None
        usual = "jax" if _usual_backend() == "jax" else theirs
        return options.model_copy(update={"backend": options.backend or usual})

    @property
    def executable(self) -> str:
        return self.python or sys.executable

    @property
    def flags(self) -> list[str] | None:
        if not isinstance(self.source, str):
            return None
        python = [_FLAG, self.python] if self.python else []
        return ["--subject", self.source, *python, *self.origin.flags]

    def problem(self, pool: Pool, notify: Notify) -> ModelsProblem | LoopsProblem:
        """Without other word, it checks a replica for each seed."""
        for note in self.notes:
            notify(note)
        described = None if self.is_loop or not self._backends else self._described(pool)
        problem = described or self._surveyed(pool)
        if self.content["n3check"].get("replicas") is None:
            self.content = overridden(self.content, {"n3check.replicas": f"1-{len(problem.seeds)}"})
        if self.content["n3check"].get("checks") is None and problem.abilities.is_loop:
            self.content = overridden(self.content, {"n3check.checks": list(_OF_LOOPS)})
        if self.content["n3check"].get("checks") is None and not problem.abilities.stacks:
            able = problem.abilities
            checks = compress(
                (*RUN_CHECKS, "stopping"),
                (able.repeats, able.resumes, able.accumulates, able.repeats),
            )
            self.content = overridden(self.content, {"n3check.checks": list(checks)})
        return problem

    def _described(self, pool: Pool) -> ModelsProblem | None:
        keras = sys.modules.get("keras")
        floatx = keras.config.floatx() if keras and isinstance(self.source, bytes) else "float32"
        jobs = self.jobs(ModelsProblem(self.source, replace(UNDESCRIBED, dtype=floatx)))
        describer = replace(jobs.reference, fit="n3check.fits.keras.fit:Describer")
        pool.progress("building the model", 0, 0)
        with pool.fit(describer, Describing) as worker:
            return worker.describe()

    def _surveyed(self, pool: Pool) -> LoopsProblem:
        if self.content["n3check"].get("backend"):
            raise BadInput("--backend: does not apply to Loops, which import their own framework")
        self.is_loop = True
        jobs = self.jobs(
            LoopsProblem(self.source, switches() if isinstance(self.source, bytes) else {})
        )
        surveyor = replace(jobs.reference, fit="n3check.fits.loops.survey:Surveyor")
        with pool.fit(surveyor, Surveying) as worker:
            return worker.survey(self.options.device == "gpu")

    def jobs(self, problem: Problem) -> Jobs:
        if isinstance(problem, LoopsProblem):
            return self._loop_jobs(problem)
        if isinstance(problem, ModelsProblem):  # an older commit's worker would refuse this field
            problem = replace(problem, seeds=())
        if not problem.abilities.stacks:
            return self._plain_jobs(problem)
        subject = job_of(problem, self.options, "parallel", None)
        jobs = with_reference(replace(subject, fit="n3check.fits.keras.models_fit:ModelsFit"))
        # Code that is written for JAX may need it, and each backend draws its own numbers.
        tied = problem.abilities.draws or _usual_backend() == "jax"
        backend, origin = subject.backend if tied else self._backends[0], self.origin
        alone = replace(jobs.reference, fit=_REFERENCE, backend=backend)
        reference = origin._replace(python=self.python).judge(alone, model=True)
        stock = origin.judge(replace(jobs.stock, fit=_REFERENCE), model=True)
        return Jobs(origin.subject(jobs.subject), reference, stock)

    def _plain_jobs(self, problem: Problem) -> Jobs:
        """Such a fit must repeat with the settings that it has without n3check."""
        job = Job(
            problem,
            "parallel",
            self.options.backend or default_backend(),
            self.options.device,
            fit=PLAIN_FIT,
            python=Interpreter(sys.executable, import_path()),
        )
        return Jobs(*[self.origin.subject(job)] * 3)

    def _loop_jobs(self, problem: Problem) -> Jobs:
        """The user's code decides where each side runs, so neither hides a GPU unless asked to."""
        subject = replace(self._plain_jobs(problem).subject, imports_backend=False)
        alone = replace(
            subject, mode="sequential", fit="n3check.fits.loops.reference:LoopReference"
        )
        return Jobs(replace(subject, fit="n3check.fits.loops.fit:LoopsFit"), alone, alone)

    def assumptions(self, result: CheckResult, subject: dict[str, Any]) -> list[Entry]:
        found, first = result.divergence, subject.get(RESCHEDULED)
        if found and result.name in _OF_TRAINING and (generator := subject.get(UNLIKE_DRAWS)):
            why = (
                f"the stack draws other numbers from {generator} than a member alone; keep a "
                "generator or a key for each member in the state"
            )
            return [assumed("that random draws are not the cause", why)]
        if result.name not in _OF_TRAINING or not found or first is None:
            return []
        why = (
            f"a callback changes the stack's in epoch {first}; if it follows a fixed schedule, "
            "give that to `build`'s optimizer, and if it follows the loss, it couples the members"
        )
        doubt = assumed("that a member alone keeps its learning rate", why)
        return [doubt] if found.epoch is None or found.epoch >= first else []

    def at(self, source: Source) -> Self:
        """Both sides get their model from that checkout. Only the subject changes its packages."""
        name = source.moved(self.source) if isinstance(self.source, str) else self.source
        origin = source._replace(python=source.python or self.python)
        return replace(self, source=name, origin=origin)

    def changed(self, changes: Changes) -> Self:
        return replace(self, content=overridden(self.content, changes))


def _pickled(models: UsersFit) -> bytes:
    """The user's own modules go whole, with their globals as they are now.

    If that fails, those that a worker can import go by name.
    """
    functions = (getattr(function, "func", function) for function in models.functions.values())
    homes = {getattr(function, "__module__", "") for function in functions}
    known = {"__main__", *cloudpickle.list_registry_pickle_by_value(), *sys.stdlib_module_names}
    modules = [sys.modules[name] for name in homes - known if name in sys.modules]
    own = [m for m in modules if "-packages" not in (getattr(m, "__file__", None) or "-packages")]
    with suppress(Exception):
        return _dumps(models, own)
    try:
        return _dumps(models, [module for module in modules if not _importable(module)])
    except Exception as error:
        raise BadInput(
            f"the subject cannot be sent to a worker ({error}); define its functions at the top of "
            "a module, and let them build whatever they use"
        ) from None


def _dumps(models: UsersFit, whole: list[ModuleType]) -> bytes:
    """A class that goes whole is not registered with Keras again, so the registry goes too."""
    keras, names = sys.modules.get("keras"), {"__main__", *(module.__name__ for module in whole)}
    registry = keras.saving.get_custom_objects() if keras else {}
    classes = {k: v for k, v in registry.items() if getattr(v, "__module__", "") in names}
    for module in whole:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps((models, classes)))
    finally:
        for module in whole:
            cloudpickle.unregister_pickle_by_value(module)


def _importable(module: ModuleType) -> bool:
    file, parts = getattr(module, "__file__", None), module.__name__.split(".")
    stem = file and Path(file).absolute().with_suffix("")
    places = (Path(entry, *parts) for entry in sys.path if entry)
    return not stem or any(stem in (place, place / "__init__") for place in places)
