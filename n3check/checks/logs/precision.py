"""A log holds only the digits that were written. Tell how many, and compare no finer."""

from decimal import Decimal

import numpy as np

_SAMPLE = 1000


def last_digit(values: np.ndarray, column: np.ndarray) -> np.ndarray:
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


def equal(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.asarray((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))


def same_as_written(ours: np.ndarray, theirs: np.ndarray, digit: np.ndarray) -> np.ndarray:
    """Where one value may be the other, written with fewer digits or in single precision."""
    with np.errstate(all="ignore"):
        same = equal(ours, theirs) | ((digit > 0) & (abs(ours - theirs) <= 0.6 * digit))
        singles = ours.astype(np.float32), theirs.astype(np.float32)
    if equal(singles[0], ours).all() or equal(singles[1], theirs).all():
        same |= singles[0] == singles[1]
    return np.asarray(same)
