"""Decide which record of one series goes with which of another, and name those left over."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from n3check.formats.logs.log import Series

Kind = Literal[
    "alone",  # the other series lacks the step
    "doubled",  # it repeats the step and the value of a record that is matched
    "superseded",  # the run went back, and logged another value at this step
    "uneven",  # the two series have different numbers of records at this step
    "reordered",  # both have the same values at this step, in another order
    "unordered",  # it comes after a later step, and is matched all the same
    "surplus",  # it is of a pass from the first step, such as a fold, that the other series lacks
]


class Leftover(NamedTuple):
    side: int  # 0 for the first series, 1 for the second
    kind: Kind
    records: Series


class Matching(NamedTuple):
    """Both series have the same steps, in order."""

    sides: tuple[Series, Series]
    leftovers: list[Leftover]


def equal(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return np.asarray((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))


def match(first: Series, second: Series, *, restarted: bool = False) -> Matching:
    """`restarted`: a series that starts again is known to be one run, and not several folds."""
    passes = [first.passes(), second.passes()]
    few, many = sorted(passes, key=len)
    abandoned = len(few) == 1 and all(len(own.steps) < len(few[0].steps) for own in many[:-1])
    if len(few) < len(many) and (restarted or abandoned):
        passes = [[first], [second]]
    parts = [_match_once(*pair) for pair in zip(*passes, strict=False)]
    leftovers = [leftover for part in parts for leftover in part.leftovers]
    for side, own in enumerate(passes):
        leftovers += [Leftover(side, "surplus", surplus) for surplus in own[len(parts) :]]
    ours, theirs = (Series.joined([part.sides[side] for part in parts]) for side in (0, 1))
    leftovers = [leftover for leftover in leftovers if len(leftover.records.steps)]
    return Matching((ours.in_order(), theirs.in_order()), leftovers)


def _match_once(first: Series, second: Series) -> Matching:
    sides, leftovers = [first, second], list[Leftover]()

    def drop(kind: Kind, find: Callable[[Series, Series], np.ndarray]) -> None:
        """Set aside the records that `find` marks in each side, while the steps still differ."""
        if np.array_equal(sides[0].in_order().steps, sides[1].in_order().steps):
            return
        for side, mask in enumerate((find(*sides), find(*sides[::-1]))):
            leftovers.append(Leftover(side, kind, sides[side].at(mask)))
            sides[side] = sides[side].at(~mask)

    drop("alone", lambda own, other: ~np.isin(own.steps, other.steps))
    drop("doubled", _doubled)
    drop("superseded", _superseded)
    drop("uneven", _uneven)
    for side, own in enumerate(() if np.array_equal(sides[0].steps, sides[1].steps) else sides):
        leftovers.append(
            Leftover(side, "unordered", own.at(np.append(False, np.diff(own.steps) < 0)))
        )
    ours, theirs = map(Series.in_order, sides)
    if (swapped := _swapped(ours, theirs)).any():
        leftovers.append(Leftover(0, "reordered", ours.at(swapped)))
        ours, theirs = ours.at(~swapped), theirs.at(~swapped)
    return Matching((ours, theirs), leftovers)


def _count(steps: np.ndarray, series: Series) -> np.ndarray:
    """How many records the series has at each of these steps."""
    ordered = series.in_order().steps
    return np.searchsorted(ordered, steps, "right") - np.searchsorted(ordered, steps)


def _doubled(own: Series, other: Series) -> np.ndarray:
    """No more are taken at a step than the other series lacks, since values may rightly recur."""
    order = np.lexsort((own.values, own.steps))
    steps, values = own.at(order)
    again = np.append(False, (steps[1:] == steps[:-1]) & equal(values[1:], values[:-1]))
    so_far = np.cumsum(again)
    within_step = so_far - so_far[np.searchsorted(steps, steps)]
    found = np.zeros(len(steps), bool)
    found[order] = again & (within_step <= _count(steps, own) - _count(steps, other))
    return found


def _superseded(own: Series, other: Series) -> np.ndarray:
    counts, intervals = _count(own.steps, own), np.diff(own.steps)
    one_a_step = 2 * np.sum(intervals == 0) < len(intervals)
    attempt = np.append(0, np.cumsum(intervals <= 0 if one_a_step else intervals < 0))
    latest = Series(own.steps, attempt).latest()
    earlier = attempt < latest.values[np.searchsorted(latest.steps, own.steps)]
    return np.asarray(earlier & (counts > _count(own.steps, other)))


def _uneven(own: Series, other: Series) -> np.ndarray:
    """One log may end within its last step, so the first records of that step are still matched."""
    theirs, last = _count(own.steps, other), own.steps == own.steps.max(initial=0)
    ends_within = len(own.steps) and theirs[last].min(initial=2) > 1 and last.sum() > 1
    begun = last & (np.cumsum(last) <= theirs) & bool(ends_within)
    return np.asarray((_count(own.steps, own) != theirs) & ~begun)


def _swapped(ours: Series, theirs: Series) -> np.ndarray:
    """The records of steps at which both have the same values, but in another order."""
    differs = ~equal(ours.values, theirs.values)
    if not differs.any() or np.all(np.diff(ours.steps) > 0):
        return np.zeros(len(differs), bool)
    a, b = (own.values[np.lexsort((own.values, own.steps))] for own in (ours, theirs))
    steps = np.setdiff1d(ours.steps[differs], ours.steps[~equal(a, b)])
    return np.isin(ours.steps, steps)
