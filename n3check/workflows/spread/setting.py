"""One setting's runs, wherever they come from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from n3check.core.account import Entry
from n3check.formats.logs.log import Series

_EXPLODED = 10  # times the loss at the start
_FEW = 3  # records, so that one odd batch decides nothing


class Seed(NamedTuple):
    label: str
    value: float
    diverged: bool
    curve: Series
    key: str  # the same for its partner in a paired setting


@dataclass(frozen=True)
class Setting:
    name: str
    seeds: tuple[Seed, ...]

    @property
    def healthy(self) -> list[Seed]:
        return [seed for seed in self.seeds if not seed.diverged and math.isfinite(seed.value)]

    @property
    def values(self) -> np.ndarray:
        return np.array([seed.value for seed in self.healthy])

    @property
    def divergences(self) -> tuple[int, int]:
        """How many of how many."""
        return len(self.seeds) - len(self.values), len(self.seeds)


@dataclass(frozen=True)
class Sample:
    """The first setting is the baseline."""

    metric: str
    settings: tuple[Setting, ...]
    paired: bool  # the settings share their seeds
    axes: tuple[str, str]  # of the seeds' curves
    notes: tuple[str, ...] = ()
    account: tuple[Entry, ...] = ()  # of what is no seed of any setting


def diverges(loss: np.ndarray) -> bool:
    """Whether it ends as NaN or infinite, or far above where it began."""
    if not np.isfinite(loss[-1:]).all():
        return True
    finite = loss[np.isfinite(loss)]
    start, end = finite[:_FEW], finite[-_FEW:]
    return bool(len(finite) > _FEW and 0 < _EXPLODED * np.median(start) < np.median(end))
