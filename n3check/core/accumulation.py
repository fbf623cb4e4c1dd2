"""The interface of a fit that accumulates gradients."""

from typing import Literal, NamedTuple, Protocol

import numpy as np

from n3check.probe.plan import Twin

#: For each update, the number of rows in each of its micro-batches.
Windows = tuple[tuple[int, ...], ...]
#: By the name of a quantity: `update <weight>`, and `optimizer <weight> <moment>`.
Updates = dict[str, np.ndarray]


class Mistakes(NamedTuple):
    """Suspected faults, which the reference commits on purpose."""

    #: What a micro-batch's gradient is divided by: the window's number of them, or a full one's.
    divisor: Literal["window", "full window"] | None = None
    drops_short_window: bool = False
    # For each micro-batch: clipping before or after it is weighted, decay, and the step count.
    clips: Literal["before", "after"] | None = None
    decays: bool = False
    counts: bool = False
    splits: bool = False  # no fault: it goes micro-batch by micro-batch, as all the others do


class Accumulator(Protocol):
    def accumulation(self) -> tuple[dict[str, Windows], str]:
        """The cases to try, by name, and words on whether clipping and decay take part."""

    def accumulated(self, windows: Windows) -> Updates:
        """What the subject's accumulation does to a new model."""

    def whole(
        self, windows: Windows, mistakes: Mistakes, twin: Twin | None
    ) -> tuple[Updates, Updates]:
        """What a stock optimizer does with one batch a window, and the weights of each update."""
