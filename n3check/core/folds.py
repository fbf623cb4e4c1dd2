"""One fold of one trial of a scan over hyperparameters, and what its checks ask of the sides."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from n3check.core.job import Problem
from n3check.probe.plan import Twin
from n3check.probe.trace import Start

#: By replica and name. A figure of the whole ensemble has no replica.
Figures = dict[tuple[int | None, str], float]
MERIT = "figure of merit"


class Fold(NamedTuple):
    """As the subject's own scan trained it."""

    trial: int  # counted from 1
    index: int  # type: ignore[assignment]  # counted from 0
    parameters: bytes  # the trial's, which only a worker can read
    starts: dict[int, Start]
    first_settings: dict[str, Any]  # those of the trial's first fold
    weights: dict[int, np.ndarray]  # that it returned
    best_epochs: dict[int, int]
    figures: Figures  # by which the scan judged it
    changes: dict[str, Any]  # that an experiment makes to the parameters

    @property
    def label(self) -> str:
        return f"fold {self.index + 1} of trial {self.trial}"


class FoldProblem(Problem, Protocol):
    @property
    def fold(self) -> Fold: ...

    def in_data_basis(self) -> "FoldProblem":
        """The same with a χ² over data points, and not over eigenmodes."""

    def with_first_positivity(self, multiplier: float) -> "FoldProblem": ...


class FoldSubject(Protocol):
    def held_out_effects(self, replicas: tuple[int, ...]) -> dict[int, float]:
        """The training χ² that an error in the held-out points alone gives.

        It is empty if the fold is meant to fit them.
        """


class FoldReference(Protocol):
    def merit(self, twin: Twin | None) -> Figures:
        """At the fold's weights, one replica at a time."""
