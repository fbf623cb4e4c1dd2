"""One setting's runs, wherever they come from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from n3check.logs.log import Series

_EXPLODED = 10  # times the loss at the start
_FEW = 3  # records, so that one odd batch decides nothing


class Seed(NamedTuple):
    label: str
    value: float
    diverged: bool
    curve: Series


@dataclass(frozen=True)
class Setting:
    name: str
    seeds: tuple[Seed, ...]

    @property
    def all_values(self) -> np.ndarray:
        """NaN for a seed that diverged."""
        return np.array([math.nan if seed.diverged else seed.value for seed in self.seeds])

    @property
    def values(self) -> np.ndarray:
        return self.all_values[np.isfinite(self.all_values)]

    @property
    def divergences(self) -> tuple[int, int]:
        """How many of how many."""
        return len(self.seeds) - len(self.values), len(self.seeds)


@dataclass(frozen=True)
class Sample:
    """The first setting is the baseline."""

    metric: str
    settings: tuple[Setting, ...]
    paired: bool  # the settings share their seeds, in order
    axes: tuple[str, str]  # of the seeds' curves
    notes: tuple[str, ...] = ()


def diverges(loss: np.ndarray) -> bool:
    """Whether it ends as NaN or infinite, or far above where it began."""
    if not np.isfinite(loss[-1:]).all():
        return True
    finite = loss[np.isfinite(loss)]
    start, end = finite[:_FEW], finite[-_FEW:]
    return bool(len(finite) > _FEW and 0 < _EXPLODED * np.median(start) < np.median(end))
