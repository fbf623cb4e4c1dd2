"""Each replica's own loss, from the outputs and the weights of a stack."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.core.crash import users_frames
from n3check.core.errors import BadInput
from n3check.fits.keras.description import Table
from n3check.fits.model import Tensor


class ReplicaLosses:
    """Keras's own loss and regularizers of the one-replica model, mapped over the replicas.

    `head` is the last activation, if the outputs come without it. Keras takes a cross-entropy
    from the logits of a sigmoid or a softmax only where nothing lies between the two.
    """

    def __init__(self, member: keras.Model, table: Table, head: Any = None) -> None:
        self._head: Callable[[Tensor], Tensor] = head or (lambda outputs: outputs)
        self._regularizers = [weight.regularizer for weight in member.trainable_weights]
        x, y = (array[:8].astype(member.dtype) for array in (table.x, table.y))
        try:
            outputs = member(x, training=False)
            expected = float(member.compute_loss(x, y, outputs))
        except Exception as error:
            _blame_data(member, table, error)
            raise
        if not ops.is_tensor(outputs):
            raise BadInput("build: a model with several outputs is not supported")
        self._scorer = keras.Sequential([keras.Input(outputs.shape[1:]), keras.layers.Identity()])
        self._scorer.compile(loss=member.loss)
        weights = [weight[None] for weight in member.trainable_weights]
        found = self._scorer.compute_loss(y=y, y_pred=outputs) + self._penalties(weights)
        if not np.allclose(found, expected, rtol=1e-5, atol=0, equal_nan=True):
            raise BadInput(
                "build: the loss may hold only the compiled loss and regularizers of weights, "
                "and no activity_regularizer, add_loss or loss_weights"
            )

    def __call__(self, y: Tensor, outputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """`y` and `outputs` are (batch, replicas, ...); trainable `weights` lead with replicas."""

        def loss(pair: list[Tensor]) -> Tensor:
            return self._scorer.compute_loss(y=pair[0], y_pred=self._head(pair[1]))

        by_replica = [ops.swapaxes(y, 0, 1), ops.swapaxes(outputs, 0, 1)]
        return ops.vectorized_map(loss, by_replica) + self._penalties(weights)

    def _penalties(self, weights: Sequence[Tensor]) -> Tensor:
        return sum(
            ops.vectorized_map(regularizer, ops.convert_to_tensor(weight))
            for regularizer, weight in zip(self._regularizers, weights, strict=True)
            if regularizer
        )


def _blame_data(member: keras.Model, table: Table, error: Exception) -> None:
    shape = getattr(member, "input_shape", None)
    if isinstance(shape, list | dict):
        raise BadInput("build: a model with several inputs is not supported") from None
    if shape and (
        len(shape) != table.x.ndim
        or any(n not in (None, m) for n, m in zip(shape[1:], table.x.shape[1:], strict=True))
    ):
        raise BadInput(f"x has shape {table.x.shape}, but the model takes {shape}") from error
    if not users_frames(error) and (outputs := getattr(member, "output_shape", None)):
        cause = next(filter(None, str(error).splitlines()), "").strip()[:200]
        shapes = f"y has shape {table.y.shape}, and the model's output {outputs}"
        raise BadInput(f"the loss cannot be computed: {shapes} ({cause})") from error


def for_each_replica(array: Tensor, replicas: int) -> Tensor:
    """(batch, ...) as (batch, replicas, ...)."""
    return ops.repeat(ops.expand_dims(array, 1), replicas, axis=1)
