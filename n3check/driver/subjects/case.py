"""What a run needs to know of the thing that it checks, and the parts that all kinds share."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from n3check.core.account import Entry
from n3check.core.environment import available_cores
from n3check.core.errors import BadInput, suggest
from n3check.core.job import Backend, Changes, Job, Problem, Swap
from n3check.core.result import CheckResult, Divergence
from n3check.driver.request import Request
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.reader import blaming, find_runcard, read_content
from n3check.launch.pool import Pool
from n3check.launch.settings import default_backend
from n3check.launch.source import Source
from n3check.probe.training import Mode

Notify = Callable[[str], None]


def quiet(message: str) -> None:
    """Say nothing."""


class Jobs(NamedTuple):
    subject: Job
    reference: Job
    stock: Job  # a reference that runs in the subject's worker


def own_backend(options: Options) -> Backend:
    if options.backend == "torch":
        raise BadInput("torch applies only to --subject n3fit; choose from: tensorflow, jax")
    return options.backend or default_backend()


def job_of(problem: Problem, options: Options, mode: Mode, fault: Swap | None) -> Job:
    backend = own_backend(options)
    if mode == "sequential":
        return Job(problem, mode, backend)
    return Job(problem, mode, backend, options.device, fault, available_cores())


def with_reference(subject: Job) -> Jobs:
    """The subject's job, beside those of n3check's own reference."""
    reference = Job(subject.problem, "sequential", default_backend())
    return Jobs(subject, reference, replace(subject, mode="sequential", fault=None, fit=None))


def one_of(name: Any, known: Sequence[str]) -> Any:
    if name not in known:
        raise BadInput(f"'{name}' is unknown; {suggest(str(name), known)}")
    return name


def read_runcard(request: Request) -> tuple[Path, dict[str, Any]]:
    if request.runcard is None:
        raise BadInput(f"the subject '{request.subject}' needs a runcard")
    path = find_runcard(request.runcard)
    with blaming(path):
        return path, read_content(path)


class Case(ABC):
    """One kind of subject, with its settings. A new kind need define only the abstract methods."""

    path: Path | None  # of the runcard
    content: dict[str, Any]  # a runcard that gives this case from any folder
    notes: tuple[str, ...] = ()
    fault: Swap | None = None

    @property
    @abstractmethod
    def options(self) -> Options: ...

    @abstractmethod
    def problem(self, pool: Pool, notify: Notify) -> Problem:
        """This may read data, or start a worker."""

    @abstractmethod
    def jobs(self, problem: Problem) -> Jobs: ...

    @abstractmethod
    def at(self, source: Source) -> "Case":
        """With the subject from another checkout, or in another environment."""

    @property
    def executable(self) -> str:
        """The Python in which the subject runs."""
        return sys.executable

    def built(self, pool: Pool, problem: Problem, checks: Collection[str]) -> Problem:
        """With what only slow work can tell of it. This is put off until the first check."""
        return problem

    def parts(self, pool: Pool, problem: Problem) -> Iterator[tuple[str, Problem]] | None:
        """If the problem is several fits, such as the folds of a scan: each, with its name."""
        return None

    def account(self, check: str, subject: dict[str, Any]) -> list[Entry]:
        """What the keys that were ignored mean for a check, given the subject's environment."""
        return []

    def assumptions(self, result: CheckResult, subject: dict[str, Any]) -> list[Entry]:
        """What n3check had to assume that could have caused this result's divergence."""
        return []

    @property
    def flags(self) -> list[str] | None:
        """Those that make `n3check run` check this subject. Without any, it gets no reproducer."""
        return None

    def changed(self, changes: Changes) -> "Case":
        """With other values for these runcard keys. Only a reproducer needs this."""
        raise NotImplementedError

    def cuts(self, divergence: Divergence) -> Sequence[Sequence[Changes]]:
        """Ways to be smaller, other than by fewer replicas, each from its smallest option on."""
        return []
