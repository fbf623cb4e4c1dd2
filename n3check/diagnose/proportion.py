"""What two arrays show by themselves: a constant factor, or digits that one lacks."""

import numpy as np

from n3check.diagnose.finding import Finding

#: A factor must explain all but this share of the difference.
_REST = 0.01
#: Fewer numbers could be in proportion by chance.
FEWEST = 3
#: Half precision, and anything coarser, leaves these bits of a float32 empty.
_LOW_BITS = 0x1FFF


def factor_between(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    ours, theirs = (np.ravel(array).astype(float) for array in (ours, theirs))
    if np.count_nonzero(theirs) < FEWEST or not np.isfinite([ours, theirs]).all():
        return None
    if np.ptp(abs(theirs)) < _REST * abs(theirs).max() and np.ptp(np.sign(theirs)) == 0:
        return None  # all are one number
    factor = float(ours @ theirs / (theirs @ theirs))
    rest, difference = (np.linalg.norm(ours - scale * theirs) for scale in (factor, 1))
    return factor if rest < _REST * min(difference, np.linalg.norm(ours) or np.inf) else None


def describe(finding: Finding, name: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    if _is_coarse(ours) and not _is_coarse(theirs) and np.allclose(ours, theirs, 0, _near(theirs)):
        finding.shows("precision", True, f"the {name} is close, but has only half precision")
    elif (factor := factor_between(ours, theirs)) == 0:
        finding.experiments.append(f"the {name} is zero")
    elif factor is not None:
        digits = 4 + max(0, -int(np.log10(abs(factor - 1))))
        evidence = f"every element of the {name} is {factor:.{digits}g} times the reference's"
        finding.shows("constant factor", True, evidence)


def _near(array: np.ndarray) -> float:
    """A few last places of the coarsest format."""
    return float(abs(array).max()) / 32


def _is_coarse(array: np.ndarray) -> bool:
    bits = np.ravel(array).astype(np.float32).view(np.uint32)
    return len(np.unique(bits)) >= FEWEST and not (bits & _LOW_BITS).any()
