"""Find where a loss leaps out of its own noise."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n3check.logs.steps import recur_regularly

_LEAST, _TOWERING, _LARGE, _HUGE = np.log([3, 6, 10, 100])  # rises
_LEVEL, _NOISE, _TAIL = 9, 101, 401  # records over which each is measured
_NEGLIGIBLE = 1e-3  # of the level at the start
_RARITY = 1000  # noise with an exponential tail passes the limit in one of this many logs
_GAUSSIAN = 1.9  # its 90th percentile over its median size


class Spike(NamedTuple):
    record: int
    level: float  # the median of the records before it


def find_spikes(steps: np.ndarray, values: np.ndarray) -> list[Spike]:
    """The first record of each spike in a series of finite values.

    A rise is measured on a logarithmic scale, from the median of the records before it. Its limit
    is extrapolated from the other rises, with a tail heavier than that of minibatch noise.
    """
    count = len(values)
    if count < 3:
        return []
    heights = np.log(np.maximum(_positive(values), np.finfo(float).tiny))
    rises = heights - _level(heights)
    limits = _limit_by_size(heights, rises)
    if count >= _NOISE:  # a long explosion would hide in its own tail, hence the cap
        limits = np.minimum(_limit_by_tail(rises), np.maximum(limits, _HUGE))
    least = np.where(np.arange(count) <= _LEVEL // 2, _LARGE, _LEAST)
    starts = _starts(rises > np.maximum(np.minimum(limits, _limit_by_rank(rises)), least))
    for most in (np.inf, _LARGE):
        alike = rises[starts] < most
        if alike.any() and _is_habit(steps, np.where(rises < most, rises, 0), starts[alike]):
            starts = starts[~alike]
    return [Spike(int(i), float(np.median(values[max(i - _LEVEL, 0) : i]))) for i in starts]


def _limit_by_size(heights: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """From the usual size of the noise. A steep fall is no noise, so bends bound it."""
    window = min(_NOISE, len(rises))
    bends = np.pad(abs(np.diff(heights, 2)), 1, mode="edge")
    size = np.minimum(_around(abs(rises), 50, window), _around(bends, 50, window))
    return np.asarray(_GAUSSIAN * size * np.log10(_RARITY * len(rises)) * (1 + 10 / window))


def _limit_by_tail(rises: np.ndarray) -> np.ndarray:
    """From the upper tail alone, which for minibatches is far shorter than the lower one."""
    high_again = (rises > _LEAST) & (np.roll(rises, 1) > _LEAST)
    rises = np.where(high_again, 0, rises)  # a spike that lasts counts once
    low, high = (np.maximum(_around(rises, percentile, _TAIL), 0) for percentile in (75, 95))
    return np.asarray(high + (high - low) / np.log(5) * np.log(0.05 * _RARITY * len(rises)))


def _limit_by_rank(rises: np.ndarray) -> float:
    """However wide the noise, one rise that towers over all the others is none of it."""
    top = int(rises.argmax())
    others = np.delete(rises, slice(top, top + _LEVEL))
    enough = len(rises) >= _NOISE // 2 and top >= _LEVEL
    return float(others.max() + _TOWERING) if enough else np.inf


def _is_habit(steps: np.ndarray, rises: np.ndarray, starts: np.ndarray) -> bool:
    """A hard batch in each epoch, or the restarts of a schedule. Not all pass the limit."""
    largest = rises[starts].max()
    records = _starts(rises > largest / 2)
    regular = recur_regularly(steps[records]) or recur_regularly(records)
    return regular and (largest < _LARGE or len(records) >= 8)


def _positive(values: np.ndarray) -> np.ndarray:
    """Shifted, so that a ratio of two values means something."""
    lowest = values.min()
    if lowest < 0:
        return np.asarray(values - lowest + np.percentile(values - lowest, 90, method="lower"))
    if lowest == 0 and values.any():
        return np.asarray(values + np.median(values[values > 0]))
    return np.asarray(values + _NEGLIGIBLE * values[:_LEVEL].min())


def _level(heights: np.ndarray) -> np.ndarray:
    """The median of the records before each one."""
    levels = _around(np.append(np.zeros(_LEVEL), heights), 50, _LEVEL)[_LEVEL // 2 :]
    for i in range(min(_LEVEL, len(heights))):
        levels[i] = np.median(heights[: i or 1])
    return levels[: len(heights)]


def _around(series: np.ndarray, percentile: float, window: int) -> np.ndarray:
    if window >= len(series):
        return np.full(len(series), np.percentile(series, percentile))
    return np.asarray(ndimage.percentile_filter(series, percentile, window, mode="mirror"))


def _starts(high: np.ndarray) -> np.ndarray:
    """Records that follow closely on each other are one spike."""
    records = np.flatnonzero(high)
    return np.asarray(records[np.diff(records, prepend=-_LEVEL) > _LEVEL // 2])
