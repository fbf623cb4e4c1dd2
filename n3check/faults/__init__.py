"""Faults that can be planted in the subject, to see the checks catch them.

Each swaps one part of the stacked fit while the subject's worker runs it. The fit has no flag
for any of them.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from n3check.core.errors import BadInput, suggest


@dataclass(frozen=True)
class Fault:
    name: str
    cause: str
    runcard: str  # a shipped runcard that shows it
    description: str

    def planted(self) -> AbstractContextManager[Any]:
        """Swap the part for the duration of a block. This imports Keras."""
        return resolve_name(f"n3check.faults.swaps:{self.name.replace('-', '_')}")()


FAULTS = (
    Fault(
        "shared-clip-norm",
        "shared-clip-norm",
        "basic.yml",
        "all replicas of a stacked variable are clipped by one norm",
    ),
    Fault("nan-stops-all", "nan-stops-all", "basic.yml", "one replica's NaN stops every replica"),
)


def find_fault(name: str) -> Fault:
    known = {fault.name: fault for fault in FAULTS}
    if name not in known:
        raise BadInput(f"--fault: there is no fault '{name}'; {suggest(name, known)}")
    return known[name]
