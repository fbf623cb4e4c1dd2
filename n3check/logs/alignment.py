"""Lay one metric of two logs side by side, step by step."""

from dataclasses import dataclass, replace

import numpy as np

from n3check.logs.log import Log, Series
from n3check.logs.precision import equal, last_digit, same_as_written

_SCALE_STEPS = 4


@dataclass(frozen=True, eq=False)
class Pair:
    """All arrays have shape (steps,), and are in the order of the steps."""

    name: str
    steps: np.ndarray
    subject: np.ndarray
    reference: np.ndarray
    size: np.ndarray  # of the difference, relative; zero if there is none, infinite for a NaN
    digit: np.ndarray  # the last one that both logs write, relative

    @property
    def exact(self) -> bool:
        return bool(equal(self.subject, self.reference).all())


def aligned(name: str, subject: Series, reference: Series, *, exact: bool) -> Pair:
    """`exact`: one program wrote both, so that equal values have equal digits."""
    shorter, longer = sorted((subject, reference), key=lambda series: len(series.steps))
    start, rest = np.split(longer.steps, [len(shorter.steps)])
    if shorter.repeats and np.array_equal(start, shorter.steps) and np.all(rest >= start[-1]):
        ours = theirs = np.argsort(shorter.steps, kind="stable")
    else:
        subject, reference = subject.latest(), reference.latest()
        _, ours, theirs = np.intersect1d(subject.steps, reference.steps, True, True)
    steps, a, b = subject.steps[ours], subject.values[ours], reference.values[theirs]

    same = equal(a, b)
    if same.all():
        return Pair(name, steps, a, b, np.zeros(len(a)), np.zeros(len(a)))
    digit = np.maximum(last_digit(subject.values)[ours], last_digit(reference.values)[theirs])
    if not exact:
        same = same_as_written(a, b, digit)
    with np.errstate(all="ignore"):
        scale = _scale(a, b)
        size = np.where(same, 0, np.nan_to_num(abs(a - b) / scale, nan=np.inf, posinf=np.inf))
        return Pair(name, steps, a, b, size, np.nan_to_num(digit / scale, posinf=0))


def _scale(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A metric that changes sign is measured by its recent size, as it is near zero by chance."""
    scale = np.nan_to_num(np.maximum(abs(a), abs(b)), posinf=0)
    if (a < 0).any() and (a > 0).any():
        for _ in range(_SCALE_STEPS):
            scale[1:] = np.maximum(scale[1:], scale[:-1])
    return np.asarray(scale)


def by_epoch(log: Log) -> Log:
    """For a log that counts both steps and epochs: the metrics that it writes once an epoch."""
    if log.unit == "epoch" or "epoch" not in log.series:
        return log
    steps, epochs = log.series["epoch"].latest()
    series = {}
    for name, one in log.series.items():
        one = one.latest()
        when = epochs[np.maximum(np.searchsorted(steps, one.steps, "right") - 1, 0)]
        if name != "epoch" and np.all(np.diff(when) > 0) and np.all(when % 1 == 0):
            series[name] = Series(when.astype(int), one.values)
    return replace(log, unit="epoch", series=series)
