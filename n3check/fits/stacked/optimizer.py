"""A stock Keras optimizer on stacked weights, with clipping and freezing for each replica."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Tensor, assign, moments_of, resetter
from n3check.fits.stacked import backend
from n3check.fits.stacked.rows import Columns, as_rows, from_rows, pieces
from n3check.probe.training import Training


def per_replica(values: Tensor, like: Tensor) -> Tensor:
    """Shape one value for each replica so that it broadcasts against a stacked tensor."""
    return ops.reshape(values, (-1,) + (1,) * (len(like.shape) - 1))


def replica_norms(gradient: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(gradient), axis=tuple(range(1, len(gradient.shape)))))


def clip(gradients: Sequence[Tensor], clipnorm: float) -> list[Tensor]:
    """Clip each replica's slice as Keras clips a whole variable, rounding and overflow alike."""
    limit = ops.convert_to_tensor(clipnorm, gradients[0].dtype)
    return [g * limit / per_replica(ops.maximum(replica_norms(g), limit), g) for g in gradients]


def clip_together(gradients: Sequence[Tensor], clipnorm: float) -> list[Tensor]:
    """Keras's `global_clipnorm`, for each replica."""
    norms = replica_norms(ops.stack([replica_norms(gradient) for gradient in gradients], axis=1))
    limit = ops.convert_to_tensor(clipnorm, norms.dtype)
    scales = limit / ops.maximum(norms, limit) + (norms - norms)  # an overflow gives NaN
    return [gradient * per_replica(scales, gradient) for gradient in gradients]


def _scalars(variables: Sequence[Any]) -> list[Any]:
    return [variable for variable in variables if variable.ndim == 0]


class StackedOptimizer:
    """The stock update rules act on each element alone, so only their clipping is replaced."""

    def __init__(self, training: Training, weights: Mapping[str, Any]) -> None:
        self._training, self._scalars_after = training, dict[int, list[np.ndarray]]()
        self._optimizer = keras.optimizers.get(training.optimizer)
        self.trainable = {name: weight for name, weight in weights.items() if weight.trainable}
        self._optimizer.build(list(self.trainable.values()))
        self.variables = list(self._optimizer.variables)
        own = zip(self.trainable, moments_of(self.trainable.values(), self._optimizer), strict=True)
        self.moments = {f"{name} {kind}": m for name, kinds in own for kind, m in kinds.items()}

    def apply(self, gradients: Sequence[Tensor], active: Tensor) -> None:
        """Update the active replicas, and leave every bit of the others.

        A zero gradient would not freeze a replica, since momentum moves it on. Nor would a
        multiplied mask, since NaN times zero is NaN.
        """
        weights = list(self.trainable.values())
        state = [*weights, *self.moments.values()]
        before = [ops.copy(variable) for variable in state]
        self._optimizer.apply(self._clipped(gradients), weights)
        for variable, old in zip(state, before, strict=True):
            variable.assign(ops.where(per_replica(active, old), ops.copy(variable), old))

    def _clipped(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        if math.isinf(self._training.clipnorm):
            return list(gradients)
        method = clip_together if self._training.global_clipnorm else clip
        return method(gradients, self._training.clipnorm)

    def skip_to(self, updates: int) -> None:
        """Set the step count, and what else belongs to no weight, as so many updates leave them."""
        if updates not in self._scalars_after:
            spare, reset, loop = self._spare
            reset()
            if updates:
                loop((), updates)
            self._scalars_after[updates] = [own.numpy() for own in _scalars(spare.variables)]
        assign(_scalars(self.variables), self._scalars_after[updates])

    @cached_property
    def _spare(self) -> tuple["StackedOptimizer", Callable[[], None], backend.Loop]:
        """Another optimizer, what resets it, and a loop in which it updates a dummy weight."""
        dtype = self._training.dtype
        dummy = keras.Variable(np.zeros((1, 1), dtype), dtype=dtype)
        spare = StackedOptimizer(self._training, {"dummy": dummy})

        def update(_: Any) -> tuple[()]:
            spare.apply([ops.zeros((1, 1), dtype)], ops.ones(1, "bool"))
            return ()

        loop = backend.compile_loop(update, [dummy, *spare.variables], [], dtype)
        return spare, resetter(spare.variables), loop


class JoinedOptimizer(StackedOptimizer):
    """For many small weights: the stock rule runs once, on all of them side by side.

    That halves the time to compile. The weights stay variables of their own, and each one's
    `moments` are columns of the joined ones.
    """

    def __init__(self, training: Training, weights: Mapping[str, Any]) -> None:
        trainable = {name: weight for name, weight in weights.items() if weight.trainable}
        own = list(trainable.values())
        self._joined = keras.Variable(as_rows(own), dtype=training.dtype, name="joined")
        super().__init__(training, {"joined": self._joined})
        (self._kinds,) = moments_of([self._joined], self._optimizer)
        self._sizes = [math.prod(weight.shape[1:]) for weight in own]
        starts = accumulate(self._sizes, initial=0)
        self.trainable, self.moments = trainable, {
            f"{name} {kind}": Columns(moment, start, tuple(weight.shape))
            for (name, weight), start in zip(trainable.items(), starts, strict=False)
            for kind, moment in self._kinds.items()
        }  # fmt: skip
        self.counters = _scalars(self.variables)

    def moment_rows(self) -> list[Tensor]:
        """In the order of `moments`."""
        by_kind = (pieces(ops.copy(moment), self._sizes) for moment in self._kinds.values())
        return [rows for of_weight in zip(*by_kind, strict=True) for rows in of_weight]

    def apply(self, gradients: Sequence[Tensor], active: Tensor) -> None:
        weights, moments = list(self.trainable.values()), list(self._kinds.values())
        rows, before = as_rows(weights), [ops.copy(moment) for moment in moments]
        self._joined.assign(rows)
        self._optimizer.apply([as_rows(self._clipped(gradients))], [self._joined])
        for moment, old in zip(moments, before, strict=True):
            moment.assign(ops.where(active[:, None], ops.copy(moment), old))
        rows = ops.where(active[:, None], ops.copy(self._joined), rows)
        updated = from_rows(rows, [weight.shape[1:] for weight in weights])
        for weight, new in zip(weights, updated, strict=True):
            if weight.constraint:
                new = ops.where(per_replica(active, new), weight.constraint(new), new)
            weight.assign(new)
