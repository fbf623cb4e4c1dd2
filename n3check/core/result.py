"""What the checks conclude, and the verdict that follows from it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:  # pytest imports this module at every start, and need not import NumPy
    from n3check.core.exhibits import Exhibits

Verdict = Literal["agree", "disagree", "untested"]
EXIT_STATUS: dict[Verdict, int] = {"agree": 0, "disagree": 1, "untested": 125}
EXIT_BAD_INPUT = 2


@dataclass(frozen=True)
class Divergence:
    """The first place where a check found the two sides apart."""

    replica: int | None
    epoch: int | None
    quantity: str
    subject: float | str | None
    reference: float | str | None
    advice: str
    difference: float | None = None
    tolerance: float | None = 0.0  # absolute; zero asks for equality, and a statistic has none
    element: int | None = None  # of an array: the flat index of the two values shown
    # What the diagnosis adds.
    stage: str | None = None  # the first that differs
    cause: str | None = None  # only if an experiment confirmed it
    meaning: str | None = None  # of the cause
    experiments: tuple[str, ...] = ()  # what each showed
    ruled_out: tuple[str, ...] = ()  # causes

    @property
    def headline(self) -> str:
        places = (("replica", self.replica), ("epoch", self.epoch))
        where = ", ".join(f"{name} {number}" for name, number in places if number is not None)
        return f"{where}: {self.quantity} differs" if where else f"{self.quantity} differs"


@dataclass(frozen=True)
class CheckResult:
    """`skip`: the check does not apply. `error`: it could not run, or could not tell."""

    name: str
    status: Literal["pass", "fail", "skip", "error"]
    summary: str
    divergence: Divergence | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def failed(cls, name: str, divergence: Divergence, **details: Any) -> Self:
        return cls(name, "fail", divergence.headline, divergence, details)


@dataclass(frozen=True)
class Report:
    """The results of all checks; `about` says what was compared, and where it ran."""

    checks: tuple[CheckResult, ...]
    about: dict[str, Any] = field(default_factory=dict)
    _exhibits: "Exhibits | None" = field(default=None, repr=False, compare=False)

    @property
    def verdict(self) -> Verdict:
        statuses = {check.status for check in self.checks}
        if "fail" in statuses:
            return "disagree"
        # `about["required"]` names the checks without which the others settle nothing.
        required = self.about.get("required", ())
        skipped = any(c.status == "skip" and c.name in required for c in self.checks)
        return "untested" if skipped or "error" in statuses or "pass" not in statuses else "agree"

    @property
    def exit_status(self) -> int:
        """A job whose report could not be written is never green."""
        lost = self.verdict == "agree" and "unwritten" in self.about
        return EXIT_STATUS["untested" if lost else self.verdict]
