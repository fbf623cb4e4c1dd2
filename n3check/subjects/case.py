"""What a comparison needs to know of the thing that it checks."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from n3check.core.account import Entry
from n3check.core.job import Job, Problem
from n3check.core.result import Divergence
from n3check.diagnose.shrink import Changes
from n3check.run.pool import Pool
from n3check.runcard.options import Options
from n3check.subjects.source import Source

Notify = Callable[[str], None]


def quiet(message: str) -> None:
    """Say nothing."""


class Jobs(NamedTuple):
    subject: Job
    reference: Job
    stock: Job  # a reference that runs in the subject's worker


class Case(Protocol):
    @property
    def path(self) -> Path | None:
        """The runcard."""

    @property
    def options(self) -> Options: ...

    @property
    def about(self) -> dict[str, Any]:
        """For the report."""

    @property
    def flags(self) -> list[str] | None:
        """Those that make `n3check run` check this subject; None if none do."""

    def problem(self, pool: Pool, notify: Notify) -> Problem:
        """This may read data, or start a worker."""

    def jobs(self, problem: Problem) -> Jobs: ...

    def account(self, check: str, subject: dict[str, Any]) -> list[Entry]:
        """What the keys that were ignored mean for a check, given the subject's environment."""

    def cuts(self, divergence: Divergence) -> Sequence[Sequence[Changes]]:
        """Ways to be smaller, other than by fewer replicas, each from its smallest option on."""

    def at(self, source: Source) -> "Case":
        """With the subject from another checkout, or in another environment."""

    def changed(self, changes: Changes) -> "Case":
        """With other values for these runcard keys."""

    @property
    def content(self) -> dict[str, Any]:
        """A runcard that gives this case from any folder."""
