"""Find where a loss leaves its course for good. Each function takes finite values.

- It *rises and stays* if it steps up by `LEAST_RISE`, quickly beside the time before and after, in
  a log of 10 records or more. Overfitting is gradual, and a term that is switched on is no rise.
- It *runs away upward* if it ends 10 times above its start and 30 times above its lowest level (a
  validation loss, 100). So does a training loss that climbs 100 times back to near its start, and
  its log's only one if it ends at 3 times its start, or at 5 times its lowest level and above its
  start.
- It *drops to 0* with exact zeros in its last two records or more. A decay that rounds or
  underflows to 0 does not, nor does a hinge loss that reaches it.
- It *runs away below zero* if it falls without slowing down, to between 10 and 100 times the size
  of its start. A log-likelihood or a critic's loss slows down or settles.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n3check.checks.logs.noise import (
    FEWEST,
    START,
    first_of_last,
    log_heights,
    noise_of,
    outline,
    resolution,
)

#: The smallest rise that counts. A validation loss steps up by much when the model overfits.
LEAST_RISE = {False: np.log(1.3), True: np.log(2)}
_STAYS = 3  # records
_SURE = np.log(1e5)  # a rise that no noise explains
_BLOCKS = 100  # in the outline of a long curve
_RECENT = 20  # records
_NEGLIGIBLE = 1e-6  # of the level at the start


class Departure(NamedTuple):
    record: int  # the first that is off course
    before: float
    after: float


def has_diverged(values: np.ndarray, *, validation: bool = False, scale: float = 0.0) -> bool:
    """Whether a loss ends as NaN or infinite, has run away, or has collapsed.

    `values` are in the order of their steps. A `validation` loss may overfit. `scale` is the
    largest start among the run's other training losses, up to which a term may grow from nothing.
    """
    if not np.isfinite(values[-1:]).all():
        return True
    values = values[np.isfinite(values)].astype(float)
    if len(values) < 2:
        return False
    with np.errstate(all="ignore"):
        return any(
            (
                drop_to_zero(values),
                runaway_below_zero(values),
                runaway_upward(values, validation=validation, scale=scale),
                lasting_rise(values, validation=validation),
            )
        )


def drop_to_zero(values: np.ndarray) -> Departure | None:
    """Exact zeros to the end, which neither the trend, the noise nor rounding leads to."""
    record = first_of_last(values == 0)
    zeros, recent = len(values) - record, abs(values[max(record - _RECENT, 0) : record])
    if zeros < 2 or not record or np.mean(recent == 0) > 0.1:
        return None
    # The last record may be a mean over steps of which some were zero already.
    mixed = len(recent) > 5 and recent[-1] < 0.8 * recent[-5:-1].min()
    course = recent[:-1] if mixed else recent
    falls = -np.diff(course[-5:]) if len(course) > 1 else np.zeros(1)
    fall = max(min(np.median(falls), falls[-2:].mean()), 0)
    level = np.median(course[-3:])
    ahead = course[-1] - fall * (1 + 2 * mixed)
    negligible = max(3 * resolution(values[:record]), 10 * _NEGLIGIBLE * abs(values[:START]).max())
    if ahead <= max(negligible, 0.2 * level):
        return None
    noise = course[-1] * noise_of(np.log(course[course > 0]))
    quiet = ahead > (2 if zeros >= _STAYS else 4) * noise
    long = zeros >= START and course.min() > level / 4
    lasting = len(recent) == _RECENT and zeros >= 2 * _STAYS and level > np.median(recent) / 5
    if quiet or long or lasting:
        return Departure(record, float(np.median(values[max(record - 3, 0) : record])), 0.0)
    return None


def runaway_below_zero(values: np.ndarray) -> Departure | None:
    """A fall far below zero that does not slow down, as that of a log-likelihood does."""
    if len(values) < 4 or values[-1] >= 0:
        return None
    width = len(values) // _BLOCKS + 1
    curve = outline(values, width)
    start = float(np.median(values[: min(width, START)]))
    quarter, half, late, end = np.interp([1, 2, 3, 4], np.linspace(0, 4, len(curve)), curve)
    noise = noise_of(values[: max(len(values) // 2, 4)][: 5 * _RECENT])
    goes_on = late - end > max(0.7 * (half - late), 0.1 * -end)
    speeds_up = late - end > 1.5 * max(half - late, quarter - half, start - quarter)
    if goes_on and start > 3 * noise:
        limit = 10 * start
    elif goes_on and speeds_up:
        limit = 20 * max(abs(start), min(noise, abs(quarter)))
    else:
        limit = (100 if goes_on else 1e6) * max(abs(start), 1)
    if end > -limit or curve[-2] >= 0:
        return None
    usual = half if 1.5 * quarter < half < 0 else start  # it may have settled first
    record = first_of_last(values < min(2 * usual, 0))
    return Departure(min(record, len(values) - 1), float(usual), float(values[-1]))


def runaway_upward(values: np.ndarray, *, validation: bool, scale: float) -> Departure | None:
    """A rise by orders of magnitude, however slow, to a level that no overfitting explains."""
    if len(values) < _STAYS:
        return None
    width = len(values) // _BLOCKS + 1
    curve = outline(values, width)
    smooth = ndimage.median_filter(curve, _STAYS, mode="nearest")
    first = abs(values[: np.clip(len(values) // 3, 1, _STAYS)])
    start, end, low = first.max(), curve[-2:].min(), smooth.min()
    if values.min() <= 0:
        low = max(start, -low) or np.inf
    far = end > 10 * start and end > (100 if validation else 30) * low
    undone = not validation and end > start / 2 and end > 100 * low
    # One of several terms may rightly grow at the cost of the others, as a generator's does.
    alone, origin = not validation and not scale and values.min() > 0, max(values[0], curve[0])
    undone |= alone and end > 1.2 * origin and end > 5 * low
    worse = alone and end > max(3 * origin, 2 * values[1], 0.7 * smooth.max())
    if not (far or undone or worse) or end < scale / 2:
        return None
    heights = log_heights(curve, _NEGLIGIBLE)
    noise = noise_of(heights)
    steady = np.all(np.diff(curve[-4:]) > 0) and curve[-1] > 300 * start
    if not steady and np.log(end / (low if far or undone else origin)) < min(6 * noise, _SURE):
        return None
    lowest = ndimage.median_filter(heights, _STAYS, mode="nearest").min()
    block = first_of_last(heights > lowest + np.clip(3 * noise, LEAST_RISE[False], np.log(3)))
    block = min(max(block, 1), len(curve) - 1)
    record = len(values) % width + block * width
    return Departure(record, float(curve[block - 1]), float(values[-1]))


def lasting_rise(values: np.ndarray, *, validation: bool) -> Departure | None:
    """A step up, far out of the noise, that is quick beside the time before and after it.

    Noise can hide a step in single records and the outline can miss a late one, so the curve
    is searched at several widths.
    """
    if len(values) < FEWEST:
        return None
    heights = log_heights(values, _NEGLIGIBLE)
    width = 1
    while len(values) // width >= (_RECENT if width > 1 else 0):
        first = max(len(values) - 4 * _BLOCKS * width, len(values) % width)
        curve = outline(heights[first:], width)
        if found := _step_up(curve, validation, LEAST_RISE[validation]):
            left, arrived = (first + block * width for block in found)
            record = _first_above(heights, left, arrived + width, width)
            before = float(np.median(values[max(record - START * width, 0) : record]))
            after = float(np.median(values[arrived:]))
            # A term that is switched on starts from 0, and rounding makes steps of its own.
            least = max(4 * resolution(values), before * np.expm1(LEAST_RISE[validation]))
            if before != 0 and after - before > least:
                return Departure(record, before, after)
        width *= 4
    return None


def _step_up(heights: np.ndarray, validation: bool, least: float) -> tuple[int, int] | None:
    """The first record off the old level, and the first of those that stay beyond halfway."""
    smooth = ndimage.median_filter(heights, _STAYS, mode="nearest")
    lows = np.minimum.accumulate(smooth)
    stays = np.minimum.accumulate(smooth[::-1])[::-1]
    end = np.median(heights[-_STAYS:])
    low = lows[np.argmax(stays - lows)]
    for _ in range(2):  # the lowest level only leads to the step, beside which the level is taken
        arrived = first_of_last(smooth > np.logaddexp(low, end) - np.log(2))
        if not _STAYS < arrived <= len(heights) - _STAYS:
            return None
        low = max(low, smooth[arrived * 3 // 4 - 1 : arrived].min())
    noise = noise_of(heights[:arrived][-5 * _RECENT :], heights[arrived:][: 5 * _RECENT])
    margin = max(3 * noise, 0.1 * (end - low))
    left = min(first_of_last(smooth > low + margin), arrived)
    if left <= _STAYS:
        return None
    rise = np.median(heights[arrived:]) - np.median(heights[left - _STAYS : left])
    ramp = arrived - left
    quick = ramp <= (max(left / 20, 1) if validation else left / 4)
    holds = len(heights) - arrived >= max(4 * ramp, _STAYS)
    # Waves, restarts and a drifting noise have risen like this before.
    calm = ndimage.median_filter(heights[:left], 5 if left > _RECENT else 3, mode="nearest")
    earlier = (calm - np.minimum.accumulate(calm)).max()
    if quick and holds and rise > max(least, 6 * noise * np.sqrt(1 + ramp), 2.5 * earlier):
        return left, arrived
    return None


def _first_above(heights: np.ndarray, left: int, last: int, width: int) -> int:
    """The record at which the step between records `left` and `last` most likely begins."""
    if width == 1:
        return left
    first = left - width
    earlier = heights[first - 2 * width : first]
    old = np.median(earlier)
    rise = np.median(heights[last - width : last + width]) - old
    excess = heights[first:last] - old - np.clip(2 * noise_of(earlier), rise / 10, rise / 2)
    return first + int(np.cumsum(np.append(0, excess)).argmin())
