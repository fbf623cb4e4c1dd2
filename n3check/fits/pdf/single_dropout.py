"""The reference's dropout masks. They depend on nothing but a replica's seed and the epoch."""

import numpy as np


def kept(seed: int, epoch: int, rate: float, points: int, units: int) -> np.ndarray:
    """(points, units), boolean. Entries are numbered row by row, and each number is hashed."""
    key = _hashed(_hashed(np.array([epoch], np.uint32)) ^ np.uint32(seed))
    entries = np.arange(points * units, dtype=np.uint32).reshape(points, units)
    return np.asarray(_hashed(key ^ _hashed(entries)) >= int(rate * 2**32))


def _hashed(n: np.ndarray) -> np.ndarray:
    """The last stage of MurmurHash3, on unsigned integers of 32 bits."""
    n = (n ^ (n >> 16)) * np.uint32(0x85EBCA6B)
    n = (n ^ (n >> 13)) * np.uint32(0xC2B2AE35)
    return np.asarray(n ^ (n >> 16))
