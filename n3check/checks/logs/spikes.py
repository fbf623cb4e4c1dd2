"""Find where a loss leaps out of its own noise.

A spike is 3 times the median of the 9 records before it. On a quiet curve of 10 records or more,
1.3 times is enough (for a validation loss, 2) if that is at least 10 times the noise. A rise below
10 times that recurs at regular intervals is no spike, nor is one below 2 times that fades slowly.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from n3check.checks.logs.departures import LEAST_RISE
from n3check.checks.logs.noise import FEWEST, log_heights, noise_of, outline, resolution
from n3check.checks.logs.steps import recur_regularly

_DOUBLE, _LEAST, _TOWERING, _LARGE, _HUGE = np.log([2, 3, 6, 10, 100])  # rises
_LEVEL, _NOISE, _TAIL = 9, 101, 401  # records over which each is measured
_NEGLIGIBLE = 1e-3  # of the level at the start
_RARITY = 1000  # noise with an exponential tail passes the limit in one of this many logs
_GAUSSIAN = 1.9  # its 90th percentile over its median size
_MOST = 100  # small rises that are examined, the highest first


def find_spikes(steps: np.ndarray, values: np.ndarray, *, validation: bool) -> dict[int, float]:
    """By the first record of each spike in a series of finite values, the level before it.

    A rise is measured on a logarithmic scale, from the median of the records before it.
    """
    if len(values) < 3:
        return {}
    heights = log_heights(values, _NEGLIGIBLE)
    levels = _level(heights)
    rises = heights - levels
    starts = _starts(_large(heights, rises) | _small(values, heights, levels, validation))
    for most in (np.inf, _LARGE):
        alike = rises[starts] < most
        if alike.any() and _is_habit(steps, values, rises, most, starts[alike]):
            starts = starts[~alike]
    # On a steep fall the median is no measure of where a small spike came from.
    firsts = np.where(rises[starts] > LEAST_RISE[False], np.maximum(starts - _LEVEL, 0), starts - 1)
    spikes = {int(i): float(np.median(values[j:i])) for j, i in zip(firsts, starts, strict=True)}
    # No ratio measures a rise from 0, so it must pass what the loss has been before.
    return {i: level for i, level in spikes.items() if level != 0 or values[i] > values[:i].max()}


def _large(heights: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """Rises beyond a limit that the others give, with a tail heavier than minibatch noise has."""
    count = len(rises)
    large = rises > np.where(np.arange(count) <= _LEVEL // 2, _LARGE, _LEAST)
    if not large.any():
        return large
    records = np.flatnonzero(large)
    if count < _NOISE:
        limits = _limit_by_size(heights, rises, records)
    else:  # a long explosion would hide in its own tail, hence the cap
        cap = np.maximum(_limit_by_size(heights, rises, records), _HUGE)
        limits = np.minimum(_limit_by_tail(rises, records), cap)
    large[records] = rises[records] > np.minimum(limits, _limit_by_rank(rises))
    return large


def _small(
    values: np.ndarray, heights: np.ndarray, levels: np.ndarray, validation: bool
) -> np.ndarray:
    """Rises of a quiet curve, which must pass even a noise whose tail is a fourth power."""
    count, least = len(heights), LEAST_RISE[validation]
    # On a steep fall the median lags far above the curve.
    levels = np.minimum(levels, np.r_[np.inf, np.inf, np.maximum(heights[:-2], heights[1:-1])])
    rises = heights - levels
    rises[:3][rises[:3] < _DOUBLE] = 0  # many a healthy run stumbles in its first steps
    small, starts = np.zeros(count, bool), _starts(rises > least)
    if count < FEWEST or not len(starts):
        return small
    peaks = ndimage.maximum_filter1d(rises, 5, origin=-2)[starts]
    plain = log_heights(values, 0)  # flattened noise would look quiet
    if count > _NOISE:  # a rough measure of the noise spares most of the exact ones
        rough = outline(abs(np.diff(plain, 2)), _NOISE // 2)
        peaks[peaks < 4 * rough[np.minimum(starts // (_NOISE // 2), len(rough) - 1)]] = 0
    if not peaks.any():
        return small
    by_rank, digit = _limit_by_peaks(rises), resolution(values)
    for i in np.argsort(-peaks)[: min(_MOST, np.count_nonzero(peaks))]:
        start, peak = starts[i], peaks[i]
        ahead = heights[start : start + max(_LEVEL, count // 20)]
        back = np.flatnonzero(ahead[1:] < levels[start] + least / 2) + 1
        end = start + (back[0] if len(back) else 1)
        noise = noise_of(plain[:start][-_NOISE // 2 :], plain[end:][: _NOISE // 2])
        limit = max(10 * noise, min(noise * (3 * _RARITY * count) ** 0.25, by_rank))
        written = values[start : start + 5].max() - values[start - 1] > 4 * digit
        # A schedule's restart and an overfitting fade slowly, or never.
        sharp = not validation and start > 2 and rises[start] > _DOUBLE
        if peak > limit and written and values[start - 1] != 0:
            brief = len(ahead) < 3 or (len(back) > 0 and (start > 2 or back[0] == 1))
            small[start] = (brief or sharp) and not _moves_by_steps(heights, start, peak)
    return small


def _moves_by_steps(heights: np.ndarray, start: int, rise: float) -> bool:
    """Whether a flat top follows a like step down, as when the size of the images alternates."""
    top = heights[start : start + _LEVEL // 2 + 1]
    falls = -np.diff(heights[max(start - _NOISE // 2, _LEVEL // 2) : start])
    return bool(len(top) > 2 and np.ptp(top) < rise / 5 and falls.max(initial=0) > rise / 2)


def _limit_by_peaks(rises: np.ndarray) -> float:
    """From the fourth highest peak, since the three above it may be spikes themselves."""
    tops = np.sort(rises[rises == ndimage.maximum_filter1d(rises, _LEVEL)])[::-1]
    if len(tops) < 4:
        return 0.0
    by_tail = tops[3] + 12 * (tops[3] - tops[39]) if len(tops) >= 80 else np.inf
    return float(min(5 * tops[3], by_tail))


def _limit_by_size(heights: np.ndarray, rises: np.ndarray, records: np.ndarray) -> np.ndarray:
    """From the usual size of the noise. A steep fall is no noise, so bends bound it."""
    window = min(_NOISE, len(rises))
    bends = np.pad(abs(np.diff(heights, 2)), 1, mode="edge")
    size = np.minimum(*(_around(series, 50, window, records) for series in (abs(rises), bends)))
    return np.asarray(_GAUSSIAN * size * np.log10(_RARITY * len(rises)) * (1 + 10 / window))


def _limit_by_tail(rises: np.ndarray, records: np.ndarray) -> np.ndarray:
    """From the upper tail alone, which for minibatches is far shorter than the lower one."""
    high_again = (rises > _LEAST) & (np.roll(rises, 1) > _LEAST)
    rises = np.where(high_again, 0, rises)  # a spike that lasts counts once
    low, high = (np.maximum(_around(rises, share, _TAIL, records), 0) for share in (75, 95))
    return np.asarray(high + (high - low) / np.log(5) * np.log(0.05 * _RARITY * len(rises)))


def _limit_by_rank(rises: np.ndarray) -> float:
    """However wide the noise, one rise that towers over all the others is none of it."""
    top = int(rises.argmax())
    others = np.delete(rises, slice(top, top + _LEVEL))
    enough = len(rises) >= _NOISE // 2 and top >= _LEVEL
    return float(others.max() + _TOWERING) if enough else np.inf


def _is_habit(
    steps: np.ndarray, values: np.ndarray, rises: np.ndarray, most: float, starts: np.ndarray
) -> bool:
    """A hard batch in each epoch, or the restarts of a schedule. Not all pass the limit.

    A steep fall hides a rise from the median, but not from the record before it.
    """
    largest = rises[starts].max()
    leaps = np.append(0, np.diff(log_heights(values, 0)))
    by_median = _starts((rises > largest / 2) & (rises < most))
    by_neighbour = np.flatnonzero((leaps > leaps[starts].max() / 2) & (leaps < most))
    return any(
        _recurs(steps, records, largest)
        for records in (by_median, by_neighbour)
        if np.isin(starts, records).any()
    )


def _recurs(steps: np.ndarray, records: np.ndarray, rise: float) -> bool:
    intervals = np.diff(records)
    # A period need not be a whole number of records.
    nearly = len(intervals) >= 3 and intervals.min() > 4 and np.ptp(intervals) <= 1
    regular = nearly or recur_regularly(steps[records]) or recur_regularly(records)
    return bool(regular and (rise < _LARGE or len(records) >= 8))


def _level(heights: np.ndarray) -> np.ndarray:
    """The median of the records before each one."""
    levels = ndimage.median_filter(np.append(np.zeros(_LEVEL), heights), _LEVEL)[_LEVEL // 2 :]
    for i in range(min(_LEVEL, len(heights))):
        levels[i] = np.median(heights[: i or 1])
    return levels[: len(heights)]


def _around(series: np.ndarray, percentile: float, window: int, records: np.ndarray) -> np.ndarray:
    """The percentile in the window around each of these records."""
    if window >= len(series):
        return np.full(len(records), np.percentile(series, percentile))
    if len(records) * window > 4 * len(series):
        return ndimage.percentile_filter(series, percentile, window, mode="mirror")[records]
    windows = sliding_window_view(np.pad(series, window // 2, "reflect"), window)[records]
    rank = int(window * percentile / 100)
    return np.partition(windows, rank)[:, rank]


def _starts(high: np.ndarray) -> np.ndarray:
    """Records that follow closely on each other are one spike."""
    records = np.flatnonzero(high)
    return np.asarray(records[np.diff(records, prepend=-_LEVEL) > _LEVEL // 2])
