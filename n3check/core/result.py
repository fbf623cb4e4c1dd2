"""What the checks conclude, and the verdict that follows from it."""

from collections.abc import Iterable
from dataclasses import InitVar, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from n3check.core.account import Entry, Fate, Status, status_given, unexplained
from n3check.core.quantity import Kind, Phase, Quantity

if TYPE_CHECKING:  # pytest imports this module at every start, and need not import NumPy
    from n3check.core.plot_data import PlotData

Verdict = Literal["agree", "disagree", "untested"]
#: What experiments show of a difference: the first four are what it depends on.
Trait = Literal["neighbours", "slot", "earlier fit", "precision", "constant factor", "lag"]
EXIT_STATUS: dict[Verdict, int] = {"agree": 0, "disagree": 1, "untested": 125}
EXIT_BAD_INPUT = 2
_FATES: dict[Status, Fate] = {
    "pass": "compared",
    "fail": "compared",
    "skip": "left out",
    "error": "unexplained",
}


@dataclass(frozen=True)
class Divergence:
    """The first place where a check found the two sides apart.

    Args:
        replica, epoch: Where it is. Replicas count from 1, and epochs from 0.
        quantity: What differs, such as `"update dense_0/kernel"`.
        subject, reference: The two values; of an array, those at the flat index `element`.
        advice: What to do next.
        difference, tolerance: Both are absolute.
        place, phase: The layer, variable or input that differs first, and the pass.
        stage, cause, meaning: What the diagnosis has confirmed, if anything.
        experiments, ruled_out, traits: What its experiments showed, and the causes they refuted.
        seed: The replica's, in your own ensemble.
        others: Further divergences that do not follow from this one.

    Example:
        >>> n3check.Divergence(2, 7, "training loss", 1.5, 1.0, "Look at the mask.").epoch
        7
    """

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
    # The first two come from the quantity, until the diagnosis finds an earlier difference.
    place: str | None = None  # the layer, variable or input
    phase: Phase | None = None  # the pass
    traits: tuple[Trait, ...] = ()
    seed: int | None = None  # the user's, of this replica
    others: tuple["Divergence", ...] = ()  # of the same check, and independent of this one
    # This is no field, so that `asdict` and `==` see only the text. `replace` carries it over.
    _typed: InitVar[Quantity | None] = None

    def __post_init__(self, _typed: Quantity | None) -> None:
        current = _typed if _typed and str(_typed) == self.quantity else None
        vars(self)["_typed"] = current or Quantity(Kind.OTHER, self.quantity)
        vars(self)["place"] = self.place or self.typed.place or None
        vars(self)["phase"] = self.phase or self.typed.phase

    @classmethod
    def of(
        cls, replica: int | None, epoch: int | None, quantity: Quantity, *values: Any, **named: Any
    ) -> Self:
        """Like the constructor, but from a typed quantity, which the diagnosis needs."""
        return cls(replica, epoch, "", *values, **named).about(quantity)

    @property
    def typed(self) -> Quantity:
        """The quantity to decide by. One that was given as text is of the kind `OTHER`."""
        typed: Quantity = vars(self)["_typed"]
        return typed

    def about(self, quantity: Quantity) -> Self:
        return replace(self, quantity=str(quantity), _typed=quantity)

    @property
    def headline(self) -> str:
        """Such as `replica 2, epoch 7: training loss differs`."""
        replica = self.replica if self.seed is None else f"{self.replica} (seed {self.seed})"
        places = (("replica", replica), ("epoch", self.epoch))
        where = ", ".join(f"{name} {number}" for name, number in places if number is not None)
        return f"{where}: {self.quantity} differs" if where else f"{self.quantity} differs"


@dataclass(frozen=True)
class CheckResult:
    """What one check has found.

    Args:
        name: The check's.
        status: `"pass"` or `"fail"`; `"skip"` if it does not apply; `"error"` if it could not tell.
        summary: The line that the command prints.
        divergence: Where a failure begins.
        details: Figures that are particular to the check.
        account: What was compared, and what was not.

    Example:
        >>> n3check.CheckResult("nan", "skip", "no NaN arose").divergence is None
        True
    """

    name: str
    status: Status
    summary: str
    divergence: Divergence | None = None
    details: dict[str, Any] = field(default_factory=dict)
    account: tuple[Entry, ...] = ()  # set it with `given`

    @classmethod
    def failed(cls, name: str, divergence: Divergence, **details: Any) -> Self:
        return cls(name, "fail", divergence.headline, divergence, details)

    @classmethod
    def missed(cls, name: str, why: str) -> Self:
        """A check that is listed as skipped, though the verdict cannot be `agree` without it."""
        return cls(name, "skip", why, account=(unexplained(f"the check {name}", why),))

    def given(self, entries: Iterable[Entry]) -> Self:
        """This result with these entries in its account, and the status that they allow."""
        account = tuple(dict.fromkeys((*self.account, *entries)))
        status, doubts = status_given(self.status, account)
        summary = self.summary
        if doubts:
            more = f", and {len(doubts) - 1} more" if doubts[1:] else ""
            summary += f"; but this is {doubts[0].fate}: {doubts[0]}{more}"
        return replace(self, status=status, summary=summary, account=account)


@dataclass(frozen=True)
class Report:
    """The results of all checks, and the verdict that follows from them.

    Args:
        checks: A `CheckResult` for each.
        about: What was compared, and where it ran, under the keys of `report.json`.

    Example:
        >>> report = n3check.Report((n3check.CheckResult("nan", "skip", "no NaN arose"),))
        >>> report.verdict, report.exit_status
        ('untested', 125)
    """

    checks: tuple[CheckResult, ...]
    about: dict[str, Any] = field(default_factory=dict)
    _plot_data: "PlotData | None" = field(default=None, repr=False, compare=False)

    @property
    def account(self) -> list[tuple[str, Entry]]:
        """Each entry once, with its check's name. A check that lists none as compared is one."""
        found: dict[Entry, str] = {}
        for check in self.checks:
            whole = Entry(_FATES[check.status], f"the check {check.name}", check.summary)
            itemised = any(e.fate == "compared" or e.what == whole.what for e in check.account)
            for entry in check.account if itemised else (whole, *check.account):
                found.setdefault(entry, check.name)
        return [(name, entry) for entry, name in found.items()]

    @property
    def verdict(self) -> Verdict:
        """`disagree` if a check fails; else `untested` if one could not tell, or none passes."""
        statuses = {status_given(check.status, check.account)[0] for check in self.checks}
        if "fail" in statuses:
            return "disagree"
        return "untested" if "error" in statuses or "pass" not in statuses else "agree"

    @property
    def exit_status(self) -> int:
        """A job whose report could not be written is never green."""
        lost = self.verdict == "agree" and "unwritten" in self.about
        return EXIT_STATUS["untested" if lost else self.verdict]
