"""Stacked tensors as one matrix, with a row for each replica."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from n3check.fits.model import Tensor


def as_rows(tensors: Sequence[Tensor]) -> Tensor:
    rows = [ops.reshape(t, (t.shape[0], math.prod(t.shape[1:]))) for t in tensors]
    return ops.concatenate(rows, axis=1)


def pieces(rows: Tensor, sizes: list[int]) -> list[Tensor]:
    """Split the columns. Unlike slices, the pieces' gradients need no padding."""
    return list(ops.split(rows, np.cumsum(sizes)[:-1].tolist(), axis=1)) if sizes[1:] else [rows]


def from_rows(rows: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    parts = pieces(rows, [math.prod(shape) for shape in shapes])
    return [ops.reshape(p, (rows.shape[0], *s)) for p, s in zip(parts, shapes, strict=True)]


class Columns:
    """Some columns of a variable. To the host they are a stacked variable of this shape."""

    def __init__(self, variable: Any, start: int, shape: tuple[int, ...]) -> None:
        self._variable, self.shape = variable, shape
        self._where = np.s_[:, start : start + math.prod(shape[1:])]

    def numpy(self) -> np.ndarray:
        return self._variable.numpy()[self._where].reshape(self.shape)

    def assign(self, values: np.ndarray) -> None:
        rows = np.array(self._variable.numpy())
        rows[self._where] = np.reshape(values, (len(rows), -1))
        self._variable.assign(rows)
