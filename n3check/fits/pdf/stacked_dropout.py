"""Dropout for all replicas at once, from a hash of each one's seed, the epoch and the entry.

It has no state to save, gives the same masks on every backend and device, and never lets a
replica's mask depend on its neighbours.

As in n3fit, the tables' nodes, the sum rules' grid and each subtraction at x = 1 have their own
masks. Unlike there, a node that two grids have in common has one mask.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from n3check.fits.model import Data, Tensor

#: The shifts and factors of MurmurHash3's finaliser.
_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))


def seeds_of(seeds: Sequence[int]) -> Tensor:
    return _unsigned(seeds)


def entries(units: int, points: int) -> Tensor:
    """The hash of each entry's number: (units, points)."""
    return _mixed(_unsigned(np.arange(units)[:, None] + units * np.arange(points)))


def dropped(values: Tensor, data: Data, epoch: Tensor, rate: float) -> Tensor:
    """`values` are (1, replicas, units, points)."""
    keys = _mixed(ops.bitwise_xor(data["dropout seeds"], _mixed(ops.cast(epoch, "uint32"))))
    bits = _mixed(ops.bitwise_xor(keys[:, None, None], data["dropout entries"]))
    return values * (ops.cast(bits >= _unsigned(int(rate * 2**32)), values.dtype) / (1 - rate))


def _mixed(bits: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        bits = ops.bitwise_xor(bits, ops.right_shift(bits, _unsigned(shift))) * _unsigned(factor)
    return bits


def _unsigned(numbers: int | Sequence[int] | np.ndarray) -> Tensor:
    return ops.convert_to_tensor(np.asarray(numbers, np.uint32), "uint32")
