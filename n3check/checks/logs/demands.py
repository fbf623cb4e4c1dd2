"""How closely two logs must match."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Demands:
    rtol: float | None = None  # any larger difference fails, whatever its kind
    until: int | None = None  # the last step to compare
    #: One command wrote both, so every digit, record and word counts.
    exact: bool = False
    #: The subject was killed and started again, so it may say more, and some things twice.
    restarted: bool = False
