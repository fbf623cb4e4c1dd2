"""Read and write each replica's state in a model that keeps it in its own way."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from n3check.fits.model import Tensor, moments_of
from n3check.probe.trace import Layout


class Holder(NamedTuple):
    """The variables that hold one weight: one for each replica, or one with a replica axis."""

    variables: Sequence[Any]
    shape: tuple[int, ...]  # of one replica's weight
    axis: int | None = None

    def rows(self, tensors: Sequence[Tensor], replicas: int) -> Tensor:
        """Tensors that are shaped like the variables, as (replicas, values)."""
        if self.axis is None:
            return ops.stack([ops.ravel(tensor) for tensor in tensors])
        return ops.reshape(ops.moveaxis(tensors[0], self.axis, 0), (replicas, -1))

    def assign(self, rows: Tensor) -> None:
        if self.axis is None:
            for variable, row in zip(self.variables, ops.unstack(rows), strict=True):
                variable.assign(ops.reshape(row, variable.shape))
            return
        shape = list(self.variables[0].shape)
        leading = ops.reshape(rows, (shape.pop(self.axis), *shape))
        self.variables[0].assign(ops.moveaxis(leading, 0, self.axis))


class StackState:
    """`optimizer` was built for `trained`, in order. `read` and `write` can be compiled."""

    def __init__(
        self, weights: Mapping[str, Holder], optimizer: Any, trained: Sequence[Any], replicas: int
    ) -> None:
        self.weights, self.replicas = dict(weights), replicas
        own = dict(zip(map(id, trained), moments_of(trained, optimizer), strict=True))
        self.trainable = {n: held for n, held in weights.items() if id(held.variables[0]) in own}
        self.moments = {
            f"{name} {kind}": held._replace(variables=[own[id(v)][kind] for v in held.variables])
            for name, held in self.trainable.items()
            for kind in own[id(held.variables[0])]
        }

    def layout(self, training_terms: Sequence[str]) -> Layout:
        return Layout(
            weights={name: held.shape for name, held in self.weights.items()},
            moments={name: held.shape for name, held in self.moments.items()},
            trainable=tuple(self.trainable),
            training_terms=tuple(training_terms),
            validation_terms=tuple(training_terms),
        )

    def read(self) -> Tensor:
        holders = (self.weights | self.moments).values()
        return ops.concatenate([h.rows(h.variables, self.replicas) for h in holders], axis=1)

    def write(self, rows: Tensor) -> None:
        """Set the states, or their weights alone, from one row for each replica."""
        start = 0
        for held in (self.weights | self.moments).values():
            stop = start + int(np.prod(held.shape))
            if stop <= rows.shape[1]:
                held.assign(rows[:, start:stop])
            start = stop
