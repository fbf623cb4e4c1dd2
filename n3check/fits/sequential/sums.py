"""`Dense` layers that add up their gradients in other ways, for the twins that measure that noise.

A running sum drops the terms below its last place, which a sum in blocks keeps. Where the rows
cancel, as under a sum rule, that is most of the rounding error. No nudge of an input shows it,
since the rows cancel for any input. Either side may be the one that drops them. So one twin adds
row by row, and another is more precise than the reference. In a float64 fit, that one carries the
error of each addition along, by Knuth's two-sum.
"""

from collections.abc import Callable
from functools import partialmethod
from typing import Any, Literal
from unittest.mock import patch

import keras
from keras import ops

from n3check.fits.model import Tensor
from n3check.probe.plan import Twin

Sums = Literal["plain", "running", "compensated"]


def sums_of(twin: Twin | None, dtype: str) -> Sums:
    """`dtype` is the fit's."""
    if twin and twin.float64 and dtype == "float64":
        return "compensated"
    return "running" if twin and twin.running_sums else "plain"


def with_sums(sums: Sums, function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function in exact arithmetic."""

    def in_order(*arguments: Any) -> Any:
        with patch.object(keras.layers.Dense, "call", partialmethod(_dense, sums)):
            return function(*arguments)

    return function if sums == "plain" else in_order


def _dense(layer: Any, sums: Sums, inputs: Tensor, training: bool | None = None) -> Tensor:
    kernel = ops.convert_to_tensor(layer.kernel)
    rows = ops.reshape(ops.cast(inputs, kernel.dtype), (-1, kernel.shape[0]))
    if layer.bias is not None:
        rows = ops.concatenate([rows, ops.ones_like(rows[:, :1])], axis=1)
        kernel = ops.concatenate([kernel, ops.expand_dims(layer.bias, 0)])
    outputs = ops.reshape(_product(sums)(rows, kernel), (*ops.shape(inputs)[:-1], layer.units))
    return layer.activation(outputs) if layer.activation else outputs


def _product(sums: Sums) -> Any:
    @ops.custom_gradient
    def product(rows: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            upstream = ops.convert_to_tensor(upstream)

            def add(index: Tensor, so_far: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
                (before, lost), term = so_far, rows[index][:, None] * upstream[index]
                total = before + term
                if sums == "compensated":
                    kept = total - before
                    lost += (before - (total - kept)) + (term - kept)
                return total, lost

            zero = ops.zeros_like(kernel)
            total, lost = ops.fori_loop(0, ops.shape(rows)[0], add, (zero, zero))
            return ops.matmul(upstream, ops.transpose(kernel)), total + lost

        return ops.matmul(rows, kernel), gradients

    return product
