"""Make two logs comparable: the same counter, the same spelling of names, the same sums."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from n3check.core.account import unexplained
from n3check.formats.logs import names
from n3check.formats.logs.counting import counted_alike, epochs_at
from n3check.formats.logs.log import Log, Series, Stop


@dataclass(frozen=True)
class Demands:
    """How closely two logs must match."""

    rtol: float | None = None  # any larger difference fails, whatever its kind
    until: int | None = None  # the last step to compare
    #: One command wrote both, so every digit, record and word counts.
    exact: bool = False
    #: The subject was killed and started again, so it may say more, and some things twice.
    restarted: bool = False


def made_comparable(subject: Log, reference: Log, until: int | None) -> tuple[Log, Log]:
    subject, reference = _summed_like(subject, reference), _summed_like(reference, subject)
    reference = _spelled_like(reference, subject)
    if subject.unit != reference.unit:
        subject, reference = _by_epoch(subject, reference), _by_epoch(reference, subject)
    subject, reference = counted_alike((subject, reference))
    if until is not None:
        subject, reference = _until(subject, until), _until(reference, until)
    return subject, reference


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


def _by_epoch(log: Log, other: Log) -> Log:
    """For a log that counts both steps and epochs: the metrics that it writes once an epoch."""
    if log.unit == "epoch" or not (log.restarts or "epoch" in log.series):
        return log
    series, account = {}, log.account
    for name, own in log.series.items():
        when = epochs_at(log, own.steps)
        once = np.all(np.diff(epochs_at(log, own.latest().steps)) > 0)
        if name != "epoch" and once and np.all(when % 1 == 0):
            series[name] = Series(when.astype(int), own.values)
        elif name in other.metrics:
            why = "this log has it for each step, and the other for each epoch"
            account += (unexplained(name, why),)
    return replace(log, unit="epoch", series=series, account=account, restarts=None)


def _until(log: Log, step: int) -> Log:
    """Numbers without a step are dropped too, since they may come from later steps."""
    early = {name: series.at(series.steps <= step) for name, series in log.series.items()}
    return replace(
        log,
        series={name: series for name, series in early.items() if len(series.steps)},
        stops={label: stop for label, stop in log.stops.items() if stop.step <= step},
        cut=None if len(log.steps) and log.steps[-1] >= step else log.cut,
        blank_from={name: first for name, first in log.blank_from.items() if first <= step},
        loose={},
    )
