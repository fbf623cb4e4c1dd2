"""Find which of a log's counters is its axis, and give each row its step.

The `steps` of a *column* are the numbers of its rows, unlike those of a log's series.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n3check.core.errors import BadInput
from n3check.formats.logs import names
from n3check.formats.logs.log import Log, Reading, Restarts, Series

_LARGEST_STEP = 2**53


class Axis(NamedTuple):
    name: str
    rows: np.ndarray
    steps: np.ndarray
    restarts: Restarts | None = None

    def latest(self, rows: np.ndarray) -> np.ndarray:
        """The index of the last counter at or before each of these rows; -1 if there is none."""
        if self.rows[-1] - self.rows[0] == len(self.rows) - 1:  # as in a table, and much faster
            return np.clip(rows - self.rows[0], -1, len(self.rows) - 1)
        return np.searchsorted(self.rows, rows, "right") - 1

    @property
    def unit(self) -> str:
        return "epoch" if self.name.startswith("epoch") else "step"


def find_axis(columns: Mapping[str, Series], reading: Reading) -> Axis | None:
    counters = [name for name in reading.step_names if name in columns]
    if not counters:
        return None
    name = _best(counters, columns)
    rows, values = columns[name]
    fractions = name.startswith("epoch") and np.isfinite(values).all()
    if not (whole := _whole(values)).all() and not fractions:
        raise BadInput(
            f"line {rows[whole.argmin()]}: the {name} {values[whole.argmin()]:g} is not a "
            "whole number; name another column with --step"
        )
    axis = Axis(name, rows, values.astype(int) if whole.all() else values)
    epochs = columns.get("epoch")
    if axis.unit == "epoch" or epochs is None or not _whole(epochs.values).all():
        return axis
    if np.all(axis.steps[1:] >= axis.steps[:-1]) and axis.steps[0] < axis.steps[-1]:
        return axis
    own = epochs.values[np.maximum(np.searchsorted(epochs.steps, rows, "right") - 1, 0)].astype(int)
    # Rows of validation may count their own batches, so those of the main result decide.
    results = [column.steps for key, column in columns.items() if names.is_result(key)]
    main = np.isin(rows, max(results, key=len, default=rows))
    if not _restarts(*(one[main if main.any() else ~main] for one in (own, axis.steps))):
        return axis
    intervals = np.diff(axis.steps)
    stride = int(np.median(intervals[intervals > 0])) if np.any(intervals > 0) else 1
    first = int(axis.steps.min())
    restarts = Restarts(min(int(own.min()), 1), first, int(axis.steps.max()) - first + stride)
    return axis._replace(steps=restarts.counted(own, axis.steps), restarts=restarts)


def _whole(values: np.ndarray) -> np.ndarray:
    return np.asarray((abs(values) < _LARGEST_STEP) & (values == np.floor(values)))


def _best(counters: Sequence[str], columns: Mapping[str, Series]) -> str:
    """The preferred one, unless it stands still, is fractional or is in far fewer rows."""
    usable = [n for n in counters if n.startswith("epoch") or _whole(columns[n].values).all()]
    moving = [name for name in usable if np.any(columns[name].values != columns[name].values[0])]
    counters = moving or usable or counters
    most = max(len(columns[name].steps) for name in counters)
    return next(name for name in counters if 2 * len(columns[name].steps) >= most)


def _restarts(epochs: np.ndarray, steps: np.ndarray) -> bool:
    """A step restarts if most epochs begin among the steps of the epoch before."""
    starts = np.flatnonzero(np.diff(epochs, prepend=epochs[0] - 1))
    low, high = np.minimum.reduceat(steps, starts), np.maximum.reduceat(steps, starts)
    onward = np.diff(epochs[starts]) > 0
    again = (low[1:] < high[:-1]) | (low[1:] == low[:-1])
    return bool(2 * np.sum(again & onward) > onward.sum())


def counter_trails(axis: Axis, columns: Mapping[str, Series]) -> bool:
    """Whether records end with their counter, as in a JSON document with sorted keys."""
    results = [column.steps for name, column in columns.items() if names.is_result(name)]
    before = any(rows[0] < axis.rows[0] for rows in results)
    return before and all(rows[-1] <= axis.rows[-1] for rows in results)


def locate(rows: np.ndarray, axis: Axis, *, trails: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each of a metric's rows: its index in the axis, or -1, and whether it has a counter.

    A row without a counter belongs to the latest one, or to the next where counters come last.
    """
    latest = axis.latest(rows)
    own = axis.rows[latest] == rows
    in_each_record = len(rows) == len(axis.rows) > 1 and rows[0] < axis.rows[0]
    if not own.any() and rows[-1] < axis.rows[-1] and (trails or in_each_record):
        return latest + 1, own
    return latest, own


def counted_alike(logs: Sequence[Log]) -> list[Log]:
    """Logs whose step restarts in each epoch need not show the same length of an epoch."""
    if not (known := [log.restarts for log in logs if log.restarts]):
        return list(logs)
    first = min(own.first_step for own in known)
    end = max(own.first_step + own.period for own in known)
    shared = Restarts(min(own.first_epoch for own in known), first, end - first)
    return [_recounted(log, shared) for log in logs]


def epochs_at(log: Log, steps: np.ndarray) -> np.ndarray:
    if log.restarts:
        return log.restarts.written(steps)[0]
    known, epochs = log.series["epoch"].latest()
    return np.asarray(epochs[np.maximum(np.searchsorted(known, steps, "right") - 1, 0)])


def _recounted(log: Log, restarts: Restarts) -> Log:
    """A log of one epoch shows no restart, but the other log tells that its step would."""
    if not log.restarts and ("epoch" not in log.series or np.ptp(log.series["epoch"].values)):
        return log
    series = {}
    for name, (steps, values) in log.series.items():
        written = log.restarts.written(steps)[1] if log.restarts else steps
        series[name] = Series(restarts.counted(epochs_at(log, steps).astype(int), written), values)
    return replace(log, series=series, restarts=restarts)
