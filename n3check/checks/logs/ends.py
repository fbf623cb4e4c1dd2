"""`length`: runs that stop at different steps are not the same, but a log may be unfinished."""

import re
from collections.abc import Iterator

import numpy as np

from n3check.checks.logs.comparable import Demands
from n3check.checks.logs.coverage import stride
from n3check.core.account import Entry, left_out, unexplained
from n3check.core.result import CheckResult, Divergence
from n3check.formats.logs.log import Log

NAME = "length"


def check_length(subject: Log, reference: Log, demands: Demands) -> CheckResult:
    for label in sorted(subject.stops.keys() & reference.stops.keys()):
        ours, theirs = subject.stops[label], reference.stops[label]
        if (ours.step, ours.by_nan) != (theirs.step, theirs.by_nan):
            step, advice = min(ours.step, theirs.step), "Compare the stopping rules."
            stop = Divergence(None, step, f"{label} stop".strip(), str(ours), str(theirs), advice)
            return CheckResult(NAME, "fail", f"one fit {ours}, and the other {theirs}", stop)
    for name in sorted(subject.metrics.keys() & reference.metrics.keys()):
        ends = [log.series[name].steps.max().item() for log in (subject, reference)]
        short, long = (subject, reference) if ends[0] < ends[1] else (reference, subject)
        later = long.series[name].latest().steps > min(ends)
        if not later.any():
            continue
        within = max(ends) - min(ends) < stride(short.series[name])
        if not demands.exact and (within or (short.cut_off and later.sum() == 1)):
            continue
        summary = (
            f"{name} ends at {short.unit} {min(ends)} in {short.path}, "
            f"but goes on to {max(ends)} in {long.path}"
        )
        if demands.exact or any(stop.by_nan for stop in short.stops.values()):
            advice = "Look at why one run stopped first, as by early stopping that lost its count."
            end = Divergence(None, min(ends), f"end of {name}", ends[0], ends[1], advice)
            return CheckResult(NAME, "fail", summary, end)
        hint = f"; if that run is only unfinished, compare with --until {int(min(ends))}"
        return CheckResult(NAME, "error", summary + hint)
    entries = [*_own_end(subject, reference), *_own_end(reference, subject)]
    return CheckResult(NAME, "pass", "the logs end together").given(entries)


def _own_end(log: Log, other: Log) -> Iterator[Entry]:
    for label, stop in log.stops.items():
        if label not in other.stops:
            fate = unexplained if stop.by_nan or other.stops else left_out
            yield fate(f"{log.path}: {label} {stop}", "the other log announces no such stop")
    if log.cut is None:
        return
    what = f"{log.path}: its last line"
    shared = {
        name: cell for name, cell in log.cut.items() if name in other.metrics and cell.strip()
    }
    if all(_may_be_start(name, cell, log, other) for name, cell in shared.items()):
        yield left_out(what, "it is cut off, and what it holds begins as in the other log")
    else:
        yield unexplained(what, "it looks cut off, but does not begin as in the other log")


def _may_be_start(name: str, cell: str, log: Log, other: Log) -> bool:
    """Whether this cell of a cut line may be the start of the other log's next value."""
    theirs = other.series[name].latest()
    last = log.series[name].steps.max() if name in log.series else -np.inf
    if len(following := theirs.values[theirs.steps > last]):
        wanted = repr(following[0].item())
        if not np.isfinite(following[0]):
            return wanted.startswith(cell.strip().casefold())
        if cell.strip().startswith("-") != (following[0] < 0):
            return False
        return _digits(wanted).ljust(40, "0").startswith(_digits(cell)[:6])
    twin = (other.cut or {}).get(name)
    return twin is not None and (twin.startswith(cell) or cell.startswith(twin))


def _digits(cell: str) -> str:
    """The significant ones. A cut may have taken the exponent, so the size is unknown."""
    return re.sub(r"\D", "", cell.casefold().partition("e")[0]).lstrip("0")
