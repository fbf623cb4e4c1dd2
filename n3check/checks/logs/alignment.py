"""Lay one metric of two logs side by side, and compare no finer than they are written."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from n3check.checks.logs.matching import Matching, equal
from n3check.formats.logs.log import Series

_SCALE_STEPS = 4
_SAMPLE = 1000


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
    digit = np.maximum(_last_digit(a, whole[0].values), _last_digit(b, whole[1].values))
    if not exact:
        same = _same_as_written(a, b, digit)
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


def _last_digit(values: np.ndarray, column: np.ndarray) -> np.ndarray:
    """The size of the last written digit of these values of a column; zero if it looks exact."""
    distinct = np.unique(abs(column[np.isfinite(column) & (column != 0)]))
    sample = distinct[:: len(distinct) // _SAMPLE + 1].tolist() + distinct[-1:].tolist()
    written = [Decimal(repr(value)).normalize().as_tuple() for value in sample]
    digits = max((len(number.digits) for number in written), default=0)
    # A learning rate of 0.001 is not 0.0014 rounded.
    if digits < (2 if len(distinct) >= 5 else 4) or digits > 15:
        return np.zeros(len(values))
    decimal = 10.0 ** min(int(number.exponent) for number in written)
    with np.errstate(all="ignore"):
        significant = 10 ** (np.floor(np.log10(abs(values))) - digits + 1)
    return np.maximum(decimal, np.nan_to_num(significant, posinf=0))


def _same_as_written(ours: np.ndarray, theirs: np.ndarray, digit: np.ndarray) -> np.ndarray:
    """Where one value may be the other, written with fewer digits or in single precision."""
    with np.errstate(all="ignore"):
        same = equal(ours, theirs) | ((digit > 0) & (abs(ours - theirs) <= 0.6 * digit))
        singles = ours.astype(np.float32), theirs.astype(np.float32)
    if equal(singles[0], ours).all() or equal(singles[1], theirs).all():
        same |= singles[0] == singles[1]
    return np.asarray(same)
