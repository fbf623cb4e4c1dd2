"""How far the free fit of one replica has come, in a form that a checkpoint can hold."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from n3check.formats.checkpoint import Arrays, under, within
from n3check.probe.trace import Losses


@dataclass
class PartialFit:
    state: np.ndarray
    history: list[Losses] = field(default_factory=list)
    digests: list[np.uint64] = field(default_factory=list)
    best_weights: np.ndarray | None = None
    twin_noise: np.ndarray | None = None
    first_noise: np.ndarray | None = None

    def saved(self, replica: int) -> Arrays:
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        arrays |= under("history", Losses.stack(self.history)._asdict())
        return under(f"replicas/{replica}", arrays | {"digests": np.array(self.digests, np.uint64)})

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        history = Losses(**within("history", arrays))
        return cls(
            arrays["state"],
            list(map(history.at, range(history.epochs))),
            list(arrays["digests"]),
            arrays.get("best_weights"),
            arrays.get("twin_noise"),
            arrays.get("first_noise"),
        )
