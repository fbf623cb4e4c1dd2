"""Whether two arrays differ by a constant factor."""

import numpy as np

from n3check.diagnose.finding import Finding

#: A factor must explain all but this share of the difference.
_REST = 0.01
#: Fewer numbers could be in proportion by chance.
_FEWEST = 3


def factor_between(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    ours, theirs = (np.ravel(array).astype(float) for array in (ours, theirs))
    if np.count_nonzero(theirs) < _FEWEST or not np.isfinite([ours, theirs]).all():
        return None
    if np.ptp(abs(theirs)) < _REST * abs(theirs).max() and np.ptp(np.sign(theirs)) == 0:
        return None  # all are one number
    factor = float(ours @ theirs / (theirs @ theirs))
    rest, difference = (np.linalg.norm(ours - scale * theirs) for scale in (factor, 1))
    return factor if rest < _REST * min(difference, np.linalg.norm(ours) or np.inf) else None


def constant_factor(finding: Finding, name: str, ours: np.ndarray, theirs: np.ndarray) -> bool:
    if (factor := factor_between(ours, theirs)) is None:
        return False
    digits = 4 + max(0, -int(np.log10(abs(factor - 1))))
    evidence = f"every element of the {name} is {factor:.{digits}g} times the reference's"
    return finding.shows("constant factor", True, evidence)
