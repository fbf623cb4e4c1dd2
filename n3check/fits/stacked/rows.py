"""Stacked tensors as one matrix, with a row for each replica."""

import math
from collections.abc import Sequence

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
