"""Statistics of two ensembles whose replicas come in pairs, one from each side.

If both sides are right, only rounding tells a pair's members apart, and either is as likely to
be the larger. Signed-rank tests need no more than that, so outliers do them no harm.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

#: Pairs this close have not parted yet. Rounding is biased, so their order means nothing.
NEGLIGIBLE = 1e-3
_MOST_EXACT = 50  # for more pairs the normal approximation serves, which errs on the safe side


class Shift(NamedTuple):
    p_value: float
    bound: float  # the largest size of a shift that the test would not reject


def differences(ours: np.ndarray, theirs: np.ndarray, of_spread: bool) -> np.ndarray:
    """Zero for a pair that has not parted.

    `of_spread`: how much further from the middle of both ensembles our member lies.
    """
    parted = abs(ours - theirs) > NEGLIGIBLE * np.maximum(abs(ours), abs(theirs))
    if of_spread:
        middle = np.median([ours, theirs])
        ours, theirs = abs(ours - middle), abs(theirs - middle)
    return np.where(parted, ours - theirs, 0)


def shift(ours: np.ndarray, theirs: np.ndarray, level: float, of_spread: bool = False) -> Shift:
    """Wilcoxon's test, with its confidence interval at the same level, on the finite pairs."""
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.any():
        return Shift(1.0, np.inf)
    values = differences(ours[finite], theirs[finite], of_spread)
    parted, p_value = values[values != 0], 1.0
    if parted.size:
        # Ties are ranked in the replicas' order, which ignores the signs, so the test stays exact.
        ranks = np.sign(parted) * stats.rankdata(abs(parted), "ordinal")
        method = "exact" if parted.size <= _MOST_EXACT else "asymptotic"
        p_value = float(stats.wilcoxon(ranks, method=method).pvalue)

    n = len(values)
    averages = np.sort(np.add.outer(values, values)[np.triu_indices(n)]) / 2
    deviation = np.sqrt(n * (n + 1) * (2 * n + 1) / 24)
    outside = max(int(len(averages) / 2 - stats.norm.isf(level / 2) * deviation) - 1, 0)
    bound = max(abs(averages[outside]), abs(averages[-1 - outside]))
    bound += NEGLIGIBLE * np.median(abs(theirs[finite]))  # which counted as no difference
    too_few = 2 * 0.5**n > level
    return Shift(p_value, np.inf if too_few else float(bound))


def distances(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NNPDF's distances between the means and between the variances of two (replicas, x) arrays.

    Each is the difference over its standard error, so about 1 for independent, equivalent fits.
    """

    def moments(sample: np.ndarray) -> tuple[np.ndarray, ...]:
        n, mean, variance = len(sample), sample.mean(axis=0), sample.var(axis=0, ddof=1)
        fourth = np.mean((sample - mean) ** 4, axis=0)
        return mean, variance / n, variance, (fourth - (n - 3) / (n - 1) * variance**2) / n

    with np.errstate(all="ignore"):
        a, b = moments(ours), moments(theirs)
        means, spreads = (
            np.where(a[k] == b[k], 0, abs(a[k] - b[k]) / np.sqrt(a[k + 1] + b[k + 1]))
            for k in (0, 2)
        )
    return means, spreads
