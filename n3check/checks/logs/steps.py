"""Find steps that go back, repeat or are missing."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from n3check.checks.logs.matching import equal
from n3check.formats.logs.log import Restarts, Series, span

_MOST = 100  # findings of one kind
_NEIGHBOURS = 5


def recur_regularly(steps: np.ndarray) -> bool:
    """Whether these come at equal intervals, as epochs do, or at doubling ones, as restarts do."""
    intervals = np.diff(steps)
    if len(intervals) < 2 or not intervals.all():
        return False
    ratios = intervals[1:] / intervals[:-1]
    return any(np.allclose(ratios, factor, rtol=0.02) for factor in (1, 2))


def step_findings(
    series: Series, unit: str, restarts: Restarts | None
) -> Iterator[tuple[int, str]]:
    """Each finding's step, and its words."""
    steps, values = series
    if (
        len(steps) > 2
        and steps[-1] < steps[-2]
        and values[-1] in values[:-1][steps[:-1] == steps[-1]]
    ):
        series = series.at(slice(-1))  # the best record, printed again at the end
    steps = series.steps
    for i in np.flatnonzero(np.diff(steps) < 0)[:_MOST]:
        yield steps[i + 1].item(), f"the {unit} goes back from {steps[i]} to {steps[i + 1]}"
    if steps.dtype.kind == "i":  # fractions of an epoch are rounded, so they repeat and skip
        yield from _repeats(series, unit)
        yield from _gaps(series.latest().steps, unit, restarts)


def _repeats(series: Series, unit: str) -> Iterator[tuple[int, str]]:
    steps, values = series.in_order()
    distinct, counts = np.unique(steps, return_counts=True)
    changed = steps[1:][(np.diff(steps) == 0) & ~equal(values[1:], values[:-1])]
    habit = len(counts) > 2 and np.all(counts[1:-1] == counts[1]) and counts[1] == counts.max()
    habit |= np.median(counts) > 2
    if habit and len(changed) > len(counts) / 2 and np.all(np.diff(series.steps) >= 0):
        return  # one record for each batch, under the number of its epoch or its update
    edges = np.flatnonzero(np.diff(counts, prepend=0, append=0))
    stretches = [(start, end) for start, end in pairwise(edges) if counts[start] > 1]
    for start, end in stretches[:_MOST]:
        first, last = int(distinct[start]), int(distinct[end - 1])
        times = "twice" if counts[start] == 2 else f"{counts[start]} times"
        which = "other" if np.any((changed >= first) & (changed <= last)) else "the same"
        verb = "is" if first == last else "are"
        yield first, f"{span(unit, first, last)} {verb} logged {times}, with {which} values"


def _gaps(steps: np.ndarray, unit: str, restarts: Restarts | None) -> Iterator[tuple[int, str]]:
    """Only a metric that is logged at a steady interval can be said to miss a step."""
    intervals = np.diff(steps)
    if len(intervals) < 3:
        return
    usual = np.median(intervals)
    if restarts:  # the length of an epoch is only a guess
        intervals = np.where(np.diff(restarts.written(steps)[0]) == 1, usual, intervals)
    if np.mean(abs(intervals - usual) <= 0.1 * usual) < 0.6:
        return
    gaps = []
    # An interval that changes for good is no gap.
    whole = abs(intervals / usual - np.round(intervals / usual)) <= 0.1 * intervals / usual - 0.05
    for i in np.flatnonzero((intervals >= 1.8 * usual) & whole):
        sides = intervals[max(i - _NEIGHBOURS, 0) : i], intervals[i + 1 : i + 1 + _NEIGHBOURS]
        if all(intervals[i] >= 1.8 * np.median(side) for side in sides if len(side)):
            gaps.append(i)
        if len(gaps) == _MOST:
            break
    if len(gaps) >= 5 and len(set(intervals[gaps])) == 1 and recur_regularly(steps[gaps]):
        return  # as where validation takes a step in each epoch
    for i in gaps:
        first, last = int(steps[i] + usual), int(max(steps[i + 1] - usual, steps[i] + usual))
        yield first, f"{span(unit, first, last)} {'is' if first == last else 'are'} missing"
