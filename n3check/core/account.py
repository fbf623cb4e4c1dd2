"""The account of a check: what became of each thing that the two sides produced.

docs/commands.md explains the rule, which `status_given` holds for every command.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "fail", "skip", "error"]
Fate = Literal["compared", "left out", "unexplained", "assumed"]

#: The fate that a status cannot stand beside.
_UNDERMINED_BY: dict[Status, Fate] = {
    "pass": "unexplained",
    "skip": "unexplained",
    "fail": "assumed",
}


@dataclass(frozen=True)
class Entry:
    fate: Fate
    what: str
    why: str = ""

    def __str__(self) -> str:
        return f"{self.what} ({self.why})" if self.why else self.what


def compared(what: str) -> Entry:
    return Entry("compared", what)


def left_out(what: str, why: str) -> Entry:
    """It was not compared, and `why` says how we know that it hides no difference."""
    return Entry("left out", what, why)


def unexplained(what: str, why: str) -> Entry:
    """It was not compared and could hide a difference, so the check cannot pass."""
    return Entry("unexplained", what, why)


def assumed(what: str, why: str) -> Entry:
    """n3check guessed or ignored it and that could cause a difference, so the check cannot fail."""
    return Entry("assumed", what, why)


def status_given(status: Status, account: Iterable[Entry]) -> tuple[Status, list[Entry]]:
    """The status that the account supports, and the entries that overturned the check's own."""
    doubts = [entry for entry in account if entry.fate == _UNDERMINED_BY.get(status)]
    return "error" if doubts else status, doubts
