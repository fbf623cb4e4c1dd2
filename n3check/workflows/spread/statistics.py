"""Intervals, tests and sample sizes for a few seeds. All intervals are two-sided, at 95%."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

LEVEL, POWER = 0.05, 0.8
MOST_SEEDS = 1_000_000


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class MeanDifference(NamedTuple):
    interval: Interval
    p_value: float
    deviation: float  # of the difference of one run from each side
    paired: bool


def mean(values: np.ndarray) -> Interval:
    n = len(values)
    return _student(values.mean(), values.std(ddof=1) / math.sqrt(n), n - 1)


def noise(values: np.ndarray) -> Interval:
    """The standard deviation over seeds. Its interval holds for Gaussian noise only."""
    freedom, deviation = len(values) - 1, float(values.std(ddof=1))
    quantiles = stats.chi2.ppf([1 - LEVEL / 2, LEVEL / 2], freedom)
    return Interval(deviation, *(deviation * np.sqrt(freedom / quantiles)).tolist())


def difference(values: np.ndarray, baseline: np.ndarray, *, paired: bool) -> MeanDifference:
    """Of the means: by Welch's t, or by Student's on the pairs.

    A single run is taken to have the baseline's noise, which gives its prediction interval.
    """
    samples = [values - baseline] if paired else [values, baseline]
    sizes = np.array([len(sample) for sample in samples])
    variances = np.array([(own if len(own) > 1 else baseline).var(ddof=1) for own in samples])
    shift, error = float(values.mean() - baseline.mean()), math.sqrt(sum(variances / sizes))
    if not error:
        return MeanDifference(Interval(shift, shift, shift), float(shift == 0), 0.0, paired)
    if len(values) == 1:
        freedom = len(baseline) - 1.0
    else:
        freedom = 1 / sum((variances / sizes / error**2) ** 2 / (sizes - 1))
    p_value = float(2 * stats.t.sf(abs(shift) / error, freedom))
    return MeanDifference(
        _student(shift, error, freedom), p_value, math.sqrt(sum(variances)), paired
    )


def _student(estimate: float, error: float, freedom: float) -> Interval:
    half = float(stats.t.isf(LEVEL / 2, freedom) * error)
    return Interval(float(estimate), float(estimate - half), float(estimate + half))


def rate(count: int, total: int) -> Interval:
    """Clopper and Pearson's interval, which never covers less than it claims."""
    low = stats.beta.ppf(LEVEL / 2, count, total - count + 1) if count else 0
    high = stats.beta.isf(LEVEL / 2, count + 1, total - count) if count < total else 1
    return Interval(count / total, float(low), float(high))


def rates_p_value(first: tuple[int, int], second: tuple[int, int]) -> float:
    """Fisher's exact test of two counts, each with its total."""
    return float(stats.fisher_exact([[k, n - k] for k, n in (first, second)]).pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted, so that the level holds for all of them together."""
    order = np.argsort(p_values)
    scaled = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in scaled[np.argsort(order)]]


def seeds_needed(effect: float, deviation: float, *, paired: bool) -> int:
    """For each setting, to find a true difference of this size with a chance of `POWER`."""

    def enough(n: int) -> bool:
        freedom = n - 1 if paired else 2 * n - 2
        shift = min(abs(effect) * math.sqrt(n) / deviation, 100)  # SciPy fails on a huge one
        return bool(stats.nct.sf(stats.t.isf(LEVEL / 2, freedom), freedom, shift) >= POWER)

    return 2 + bisect_left(range(2, MOST_SEEDS), True, key=enough) if deviation else 2
