"""Tell the overflows that a loss scaler causes and skips from gradients that are broken.

Overflows are harmless while a loss goes on, if they last up to 3 records each and number up to 2
and one more for each 25 records, or if they fill the scaler's first steps. A single one in the last
record cannot be judged.
"""

import re

import numpy as np

from n3check.formats.logs.log import Series

_GRADIENT = re.compile(r"grad.*norm|norm.*grad|(^|[\W_])(g_?norm|total_norm)($|[\W_])", re.I)
_LONGEST = 3  # records in a row
_CALIBRATION = 32  # steps; a scaler starts at 2^32 at most, and halves until the gradient fits


def is_gradient_norm(name: str) -> bool:
    return bool(_GRADIENT.search(name))


def rare_overflows(norm: Series) -> np.ndarray:
    """Which records are NaN or infinite only briefly; none, if that happens often."""
    bad = ~np.isfinite(norm.values)
    starts, ends = np.flatnonzero(np.diff(bad, prepend=False, append=False)).reshape(-1, 2).T
    lengths, count = ends - starts, len(bad)
    # Two in a row at the end are the start of a norm that stays so.
    brief = lengths <= np.where(ends == count, 1, min(_LONGEST, count / 4))
    first = (starts == 0) & (lengths <= count / 2)
    calibrating = first & (norm.steps[ends - 1] - norm.steps[0] < _CALIBRATION)
    frequent = lengths[brief & ~first].sum() > 2 + count / 25
    rare = np.zeros(count, bool)
    rare[bad] = np.repeat((brief | calibrating) & (not frequent), lengths)
    return rare
