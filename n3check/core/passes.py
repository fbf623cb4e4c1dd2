"""The interface of a subject whose updates can be taken apart."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from n3check.probe.plan import Twin

#: One replica's tensors by pass and by layer or variable, in the order in which they are computed.
#: The pass `moved` has each weight's whole change, and `setting` the optimizer's numbers.
Passes = dict[tuple[str, str], np.ndarray]
States = Mapping[int, np.ndarray]
#: In the forward pass, this stands for the model as a whole.
OUTPUT = "output of the model"
#: The pass `data` has the input with which a step calls the model, and the output without that.
INPUT = "input of the model"


class Dissected(Protocol):
    """Without a `batch`, only the forward pass is taken, on the first batch that validates."""

    def dissect(
        self, replica: int, states: States, epoch: int, batch: int | None
    ) -> tuple[Passes, States]:
        """One update of the stack, and the states after it."""

    def dissect_alone(
        self, replica: int, states: States, epoch: int, batch: int | None, twin: Twin | None
    ) -> Passes:
        """The same update by the replica's own model."""

    def set_by_callbacks(self, replica: int, stack: Sequence[int], epoch: int) -> dict[str, int]:
        """The variables that callbacks change before this epoch's end, each with the last epoch."""
