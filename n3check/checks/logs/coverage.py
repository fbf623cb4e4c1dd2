"""Account for all in two logs that is not compared value by value.

Steps before the other log begins are left out, and so are those between the records of a log that
is written less often, values that are repeated, and a metric of one log where a shared loss agrees.
These could hide a difference, and are unexplained:

- a hole, an empty cell, a NaN or an end that only one log has;
- an overlap with no loss, with only counters and constants, of under half of the shorter log's
  steps, of under 10 steps and half of the longer log's, or of under a tenth of its span;
- repeated steps with other values, in unequal numbers or in another order;
- a metric of one log that has a NaN, is one of several folds or ranks, or is a result that the
  other may hold under another name.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from n3check.checks.logs.comparable import Demands
from n3check.checks.logs.matching import Kind, Leftover, Matching
from n3check.core.account import Entry, compared, left_out, unexplained
from n3check.core.words import listed
from n3check.formats.logs import names
from n3check.formats.logs.log import PRINTED, Log, Series, span

_ENOUGH = 10  # records in common, where a log has twice as many or more
_BLANK = "the other log has an empty cell there, as pandas writes for NaN"
_DOUBTS: dict[Kind, str] = {
    "alone": "the other log lacks it",
    "doubled": "only this log has it twice",
    "superseded": "it is logged twice with other values, and the later one is compared",
    "uneven": "the logs have different numbers of records there",
    "reordered": "both logs have the same values there, in another order",
    "unordered": "it comes after a later step in this log only",
    "surplus": "the log starts again, as for a fold, and the other has no such part",
}

Sides = tuple[Log, Log]


def own_account(*logs: Log) -> Iterator[Entry]:
    """What reading these logs left out. What holds for both is said once."""
    accounts = [list(_of_reading(log)) for log in logs]
    for log, account in zip(logs, accounts, strict=True):
        for entry in account:
            of_both = len(logs) > 1 and all(entry in other for other in accounts)
            yield entry if of_both else replace(entry, what=f"{log.path}: {entry.what}")


def _of_reading(log: Log) -> Iterator[Entry]:
    yield from log.account
    clocks = [name for name in log.ignored if names.is_clock(name, printed=True)]
    for ignored, why in (
        (clocks, "times, speeds and memory differ between any two runs"),
        ([name for name in log.ignored if name not in clocks], "by --metric or --ignore"),
    ):
        if ignored:
            yield left_out(f"ignored: {listed(ignored)}", why)


def account_of(logs: Sides, matchings: Mapping[str, Matching], demands: Demands) -> Iterator[Entry]:
    if demands.until is not None:
        yield left_out(f"{logs[0].unit}s after {demands.until}", "by --until")
    yield from _thin_evidence(logs, matchings, demands)
    yield from _unshared_metrics(logs, demands)
    fates = []
    for name, matching in matchings.items():
        for leftover in matching.leftovers:
            for records, entry in _fates(name, leftover, logs, demands):
                if len(steps := records.steps):
                    where = span(logs[0].unit, steps.min(), steps.max())
                    where = f"{len(steps):,} records in {where}" if len(steps) > 1 else where
                    what = f"{logs[leftover.side].path}: {where} of "
                    fates.append((name, replace(entry, what=what)))
    yield from grouped(fates, most=4)
    yield from stepless(logs, demands)
    yield from own_account(*logs)


def _is_measured(name: str, series: Series) -> bool:
    """A count or a constant is the same in two runs, whatever else differs."""
    values = series.values[np.isfinite(series.values)]
    if names.is_result(name) or names.is_setting(name):
        return names.is_result(name) and bool(len(values))
    counts = np.all(values == np.floor(values)) and np.all(np.diff(values) >= 0)
    return not counts and (len(values) == 1 or bool(np.ptp(values)))


def _thin_evidence(
    logs: Sides, matchings: Mapping[str, Matching], demands: Demands
) -> Iterator[Entry]:
    shared = {n: m.sides[0] for n, m in matchings.items() if _is_measured(n, m.sides[0])}
    losses = {name: series for name, series in shared.items() if names.is_loss(name)}
    if demands.exact:  # every record counts, and the caller knows which logs are evidence
        return
    if not shared:
        yield unexplained("the training itself", "the logs share only counters and constants")
    elif not losses:
        for log in logs:
            if alone := list(filter(names.is_loss, log.metrics)):
                yield unexplained(f"{log.path}: {listed(alone)}", "the logs share no loss")
    if not (evidence := losses or shared):
        return
    name = max(evidence, key=lambda name: len(evidence[name].steps))
    common = evidence[name].latest().steps
    few, many = sorted((log.series[name].latest().steps for log in logs), key=len)
    enough = max(len(few) / 2, min(_ENOUGH, len(many) / 2))
    if len(common) < enough or 10 * np.ptp(common) < np.ptp(many):
        unit = logs[0].unit
        what = f"most of {name}"
        yield unexplained(what, f"the logs share only {len(common)} of {len(many)} {unit}s")


def _family(name: str) -> str:
    """The same for `fold_1/loss` and `fold_2/loss`, but not for `train/loss` and `val/loss`."""
    label, _, last = name.rpartition("/")
    return f"{names.phase(label)}/{bool(label)}/{re.sub('[0-9]+', '#', last)}"


def _unshared_metrics(logs: Sides, demands: Demands) -> Iterator[Entry]:
    alone = [[n for n in a.series if n not in b.series] for a, b in (logs, logs[::-1])]
    shared = {_family(name) for name in logs[0].series if name in logs[1].series}
    renamed = all(any(map(names.is_result, own)) for own in alone)
    same_program = logs[0].format == logs[1].format == PRINTED
    for side, log in enumerate(logs):
        fates = {}
        for name in alone[side]:
            if not np.isfinite(log.series[name].values).all() and "best" not in name:
                entry = unexplained("", "only this log has it, and it holds NaN or infinity")
            elif demands.restarted and side == 0:
                entry = left_out("", "only a restart logs it")
            elif demands.exact:
                entry = unexplained("", "only one run logged it")
            elif name in logs[1 - side].blanks:
                entry = unexplained("", _BLANK)
            elif same_program and names.is_result(name):
                entry = unexplained("", "only one run printed it")
            elif _family(name) in shared and not names.is_setting(name):
                entry = unexplained("", "the other log lacks it, but has its like")
            elif renamed and names.is_result(name):
                entry = unexplained("", "the other log may have it under another name")
            else:
                entry = left_out(
                    "", "the other log does not record it, so the shared metrics judge"
                )
            fates[name] = entry
        yield from grouped(fates.items(), f"{log.path}: ")


def grouped(fates: Iterable[tuple[str, Entry]], prefix: str = "", most: int = 8) -> Iterator[Entry]:
    """Each distinct entry once, with the names that have it listed after its `what`."""
    alike: dict[Entry, list[str]] = {}
    for name, entry in fates:
        alike.setdefault(entry, []).append(name)
    for entry, own in alike.items():
        yield replace(entry, what=prefix + entry.what + listed(own, most))


def stride(series: Series) -> float:
    """The usual interval between its steps; zero if it has one."""
    intervals = np.diff(series.latest().steps)
    return float(np.median(intervals)) if len(intervals) else 0.0


def _fates(
    name: str, leftover: Leftover, logs: Sides, demands: Demands
) -> Iterator[tuple[Series, Entry]]:
    side, kind, records = leftover
    if kind == "doubled" and (not demands.exact or (demands.restarted and side == 0)):
        yield records, left_out("", "logged twice, with the same values")
        return
    if kind == "unordered" and (not demands.exact or demands.restarted):
        yield records, left_out("", "only its place in the log, since it is compared by its step")
        return
    if kind == "alone" and not demands.exact:
        finite = np.isfinite(records.values)
        yield records.at(~finite), unexplained("", "NaN or infinite, and not in the other log")
        records, other = records.at(finite), logs[1 - side]
        blank = np.isin(
            records.steps, other.blanks.get(name, other.blanks.get(name.rpartition("/")[2], ()))
        )
        yield records.at(blank), unexplained("", _BLANK)
        records = records.at(~blank)
        early = records.steps < other.steps[0]
        early &= not other.counted
        why = "the other log begins later, and a difference there would carry on"
        yield records.at(early), left_out("", why)
        records = records.at(~early)
        between = _between(records.steps, logs[side].series[name], other.series[name])
        why = "the other log is written less often, and a difference there would carry on"
        yield records.at(between), left_out("", why)
        records = records.at(~between)
        if other.cut_off:  # the check of the ends judges the step of its last line
            later = records.steps[records.steps > other.series[name].steps.max()]
            records = records.at(records.steps != later.min()) if len(later) else records
    yield records, unexplained("", _DOUBTS[kind])


def _between(steps: np.ndarray, own: Series, other: Series) -> np.ndarray:
    """Which of these steps the other series skips because it keeps another, steady interval."""
    usual, theirs = stride(other), other.latest().steps
    if not usual or usual == stride(own):
        return np.zeros(len(steps), bool)
    edges = np.concatenate([[theirs[0] - usual - 1], theirs, [theirs[-1] + usual]])
    index = np.searchsorted(edges, steps)
    inside = (index > 0) & (index < len(edges)) & (steps < edges[-1])
    index = np.clip(index, 1, len(edges) - 1)
    return np.asarray(inside & (edges[index] - edges[index - 1] <= 1.5 * usual + (index == 1)))


def stepless(logs: Sides, demands: Demands) -> Iterator[Entry]:
    """Numbers that belong to no step, and text."""
    subject, reference = logs
    for kind, ours, theirs in (
        ("numbers without a step", subject.loose, reference.loose),
        ("text", subject.texts, reference.texts),
    ):
        apart = [n for n in theirs | ours if not _alike(ours.get(n), theirs.get(n), demands)]
        if demands.exact:
            doubts = apart
        else:  # words and settings may be the run's name, its folder or its machine
            both = [name for name in apart if name in ours and name in theirs and kind != "text"]
            doubts = [name for name in both if not names.is_setting(name)]
        if doubts:
            yield unexplained(f"{kind}: {listed(doubts)}", "the runs differ in it")
        if rest := [name for name in apart if name not in doubts]:
            yield left_out(
                f"{kind}: {listed(rest)}",
                "it may name the run or its machine; the metrics judge",
            )
        if same := [name for name in theirs if name not in apart]:
            yield compared(f"{kind}: {listed(same)}")


def _alike(ours: np.ndarray | None, theirs: np.ndarray | None, demands: Demands) -> bool:
    if ours is None or theirs is None:
        return theirs is None and demands.restarted
    if demands.restarted:
        return bool(np.all(np.isin(theirs, ours) | (theirs != theirs)))
    rtol = demands.rtol or 0 if ours.dtype.kind == "f" else 0
    if not rtol or ours.shape != theirs.shape:
        return bool(np.array_equal(ours, theirs, equal_nan=True))
    return bool(np.allclose(ours, theirs, rtol, 0, equal_nan=True))
