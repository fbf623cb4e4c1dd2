"""What one run of a fit is asked to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

#: Called with what is being done, how much of it is done, and how much there is (0 if unknown).
Progress = Callable[[str, int, int], None]


class Poison(NamedTuple):
    """Set a replica's first weight to NaN once this many updates have been made."""

    replica: int
    updates: int


class Twin(NamedTuple):
    """The reference with its weights, inputs and tables moved by rounding-sized amounts.

    The seed picks a direction for each number; negative `ulps` go the opposite way.
    A `float64` twin moves nothing and computes in double precision; in a fit that has that already,
    it adds up the gradients of `Dense` layers more precisely. One with `running_sums` moves nothing
    and adds them up in another order.
    """

    seed: int = 0
    ulps: float = 0.0
    float64: bool = False
    running_sums: bool = False


class Resumable(Protocol):
    """A checkpoint, as a fit uses it."""

    def load(self) -> dict[str, np.ndarray]: ...

    def save_if_due(self, arrays: Callable[[], Mapping[str, np.ndarray]]) -> None: ...


@dataclass(frozen=True)
class Plan:
    """One run of a fit."""

    replicas: tuple[int, ...]
    until: int | None = None  # leave off after this many epochs; the schedule is unchanged
    checkpoint: Resumable | None = None  # go on from it if it exists, and write it now and then

    # For a subject.
    poison: Poison | None = None
    past_stops: bool = False  # keep a replica's losses after its stop too, if it has any
    #: Keep the steps of these epochs. n3check's own fit adds each replica's best and last,
    #: and screens the others, of which it keeps those that look odd.
    audit: Mapping[int, frozenset[int]] | None = None

    # For a reference.
    twins: tuple[Twin, ...] = ()  # train these beside each replica, up to the horizon
    until_horizon: bool = False  # and leave off there
    update_bias: float = 0.0  # relative error that the twins add to each update
    weights: Mapping[int, np.ndarray] = field(default_factory=dict)  # start from these
