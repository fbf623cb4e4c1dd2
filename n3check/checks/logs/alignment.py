"""Lay one metric of two logs side by side, step by step."""

from dataclasses import dataclass

import numpy as np

from n3check.checks.logs.matching import Matching
from n3check.checks.logs.precision import equal, last_digit, same_as_written
from n3check.formats.logs.log import Series

_SCALE_STEPS = 4


@dataclass(frozen=True, eq=False)
class Pair:
    """All arrays have shape (steps,), and are in the order of the steps."""

    name: str
    steps: np.ndarray
    subject: np.ndarray
    reference: np.ndarray
    size: np.ndarray  # of the difference, relative; zero if there is none, infinite for a NaN
    digit: np.ndarray  # the last one that both logs write, relative


def aligned(name: str, matching: Matching, whole: tuple[Series, Series], *, exact: bool) -> Pair:
    """`exact`: one program wrote both `whole` series, so that equal values have equal digits."""
    (steps, a), (_, b) = matching.sides
    same = equal(a, b)
    if same.all():
        return Pair(name, steps, a, b, np.zeros(len(a)), np.zeros(len(a)))
    digit = np.maximum(last_digit(a, whole[0].values), last_digit(b, whole[1].values))
    if not exact:
        same = same_as_written(a, b, digit)
    with np.errstate(all="ignore"):
        scale = _scale(a, b)
        size = np.where(same, 0, np.nan_to_num(abs(a - b) / scale, nan=np.inf, posinf=np.inf))
        return Pair(name, steps, a, b, size, np.nan_to_num(digit / scale, posinf=0))


def _scale(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A metric that changes sign is measured by its recent size, as it is near zero by chance."""
    scale = np.nan_to_num(np.maximum(abs(a), abs(b)), posinf=0)
    if (a < 0).any() and (a > 0).any():
        for _ in range(_SCALE_STEPS):
            scale[1:] = np.maximum(scale[1:], scale[:-1])
    return np.asarray(scale)
