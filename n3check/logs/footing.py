"""Put two logs on one footing: the same counter, the same spelling of names, the same sums."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from n3check.core.account import unexplained
from n3check.logs import names
from n3check.logs.log import Log, Restarts, Series, Stop


def on_one_footing(subject: Log, reference: Log, until: int | None) -> tuple[Log, Log]:
    subject, reference = _summed_like(subject, reference), _summed_like(reference, subject)
    reference = _spelled_like(reference, subject)
    if subject.unit != reference.unit:
        subject, reference = _by_epoch(subject, reference), _by_epoch(reference, subject)
    subject, reference = counted_alike((subject, reference))
    if until is not None:
        subject, reference = _until(subject, until), _until(reference, until)
    return subject, reference


def counted_alike(logs: Sequence[Log]) -> list[Log]:
    """Logs whose step restarts in each epoch need not show the same length of an epoch."""
    if not (known := [log.restarts for log in logs if log.restarts]):
        return list(logs)
    first = min(own.first_step for own in known)
    end = max(own.first_step + own.period for own in known)
    shared = Restarts(min(own.first_epoch for own in known), first, end - first)
    return [_recounted(log, shared) for log in logs]


def _spelled_like(log: Log, other: Log) -> Log:
    """`train/loss` is `train_loss`, where neither log has both."""
    counts = Counter(map(names.words, (*log.series, *other.series)))
    theirs = {names.words(name): name for name in other.series if name not in log.series}
    return replace(
        log,
        series={
            theirs.get(names.words(name), name) if counts[names.words(name)] == 2 else name: own
            for name, own in log.series.items()
        },
    )


def _summed_like(log: Log, other: Log) -> Log:
    """A parallel n3fit prints the sum over its replicas, and stops with the last of them."""
    labels = [f"replica_{number}" for number in other.summed]
    series, notes = dict(log.series), log.notes
    for name in other.series if labels else ():
        if all(f"{label}/{name}" in series for label in labels):
            parts = [series.pop(f"{label}/{name}").latest() for label in labels]
            steps = min((part.steps for part in parts), key=len)
            if all(np.array_equal(part.steps[: len(steps)], steps) for part in parts):
                series[name] = Series(
                    steps, np.sum([part.values[: len(steps)] for part in parts], 0)
                )
                notes += (f"{name} is summed over replicas {', '.join(other.summed)}",)
    stops = log.stops
    if labels and all(label in stops for label in labels):
        step, _, planned = max((stops[label] for label in labels), key=lambda stop: stop.step)
        stops = {"": Stop(step, any(stops[label].by_nan for label in labels), planned)}
    return replace(log, series=series, notes=notes, stops=stops)


def _epochs(log: Log, steps: np.ndarray) -> np.ndarray:
    if log.restarts:
        return log.restarts.written(steps)[0]
    known, epochs = log.series["epoch"].latest()
    return np.asarray(epochs[np.maximum(np.searchsorted(known, steps, "right") - 1, 0)])


def _by_epoch(log: Log, other: Log) -> Log:
    """For a log that counts both steps and epochs: the metrics that it writes once an epoch."""
    if log.unit == "epoch" or not (log.restarts or "epoch" in log.series):
        return log
    series, account = {}, log.account
    for name, own in log.series.items():
        when = _epochs(log, own.steps)
        once = np.all(np.diff(_epochs(log, own.latest().steps)) > 0)
        if name != "epoch" and once and np.all(when % 1 == 0):
            series[name] = Series(when.astype(int), own.values)
        elif name in other.metrics:
            why = "this log has it for each step, and the other for each epoch"
            account += (unexplained(name, why),)
    return replace(log, unit="epoch", series=series, account=account, restarts=None)


def _recounted(log: Log, restarts: Restarts) -> Log:
    """A log of one epoch shows no restart, but the other log tells that its step would."""
    if not log.restarts and ("epoch" not in log.series or np.ptp(log.series["epoch"].values)):
        return log
    series = {}
    for name, (steps, values) in log.series.items():
        written = log.restarts.written(steps)[1] if log.restarts else steps
        series[name] = Series(restarts.counted(_epochs(log, steps).astype(int), written), values)
    return replace(log, series=series, restarts=restarts)


def _until(log: Log, step: int) -> Log:
    """What belongs to no step may be of the later ones."""
    early = {name: series.at(series.steps <= step) for name, series in log.series.items()}
    return replace(
        log,
        series={name: series for name, series in early.items() if len(series.steps)},
        stops={label: stop for label, stop in log.stops.items() if stop.step <= step},
        cut=None if len(log.steps) and log.steps[-1] >= step else log.cut,
        blank_from={name: first for name, first in log.blank_from.items() if first <= step},
        loose={},
    )
