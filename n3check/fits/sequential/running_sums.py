"""`Dense` layers that add up their gradients row by row, as some matrix kernels do.

A running sum drops the terms below its last place, which a sum in blocks keeps. Where the rows
cancel, as under a sum rule, that is most of the rounding error. No nudge of an input shows it,
since the rows cancel for any input.
"""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import keras
from keras import ops

from n3check.fits.model import Tensor


def with_running_sums(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function in exact arithmetic."""

    def in_order(*arguments: Any) -> Any:
        with patch.object(keras.layers.Dense, "call", _dense):
            return function(*arguments)

    return in_order


def _dense(layer: Any, inputs: Tensor, training: bool | None = None) -> Tensor:
    kernel = ops.convert_to_tensor(layer.kernel)
    rows = ops.reshape(ops.cast(inputs, kernel.dtype), (-1, kernel.shape[0]))
    if layer.bias is not None:
        rows = ops.concatenate([rows, ops.ones_like(rows[:, :1])], axis=1)
        kernel = ops.concatenate([kernel, ops.expand_dims(layer.bias, 0)])
    outputs = ops.reshape(_product(rows, kernel), (*ops.shape(inputs)[:-1], layer.units))
    return layer.activation(outputs) if layer.activation else outputs


@ops.custom_gradient
def _product(rows: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Any]]:
    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        upstream = ops.convert_to_tensor(upstream)

        def add(index: Tensor, total: Tensor) -> Tensor:
            return total + rows[index][:, None] * upstream[index]

        total = ops.fori_loop(0, ops.shape(rows)[0], add, ops.zeros_like(kernel))
        return ops.matmul(upstream, ops.transpose(kernel)), total

    return ops.matmul(rows, kernel), gradients
