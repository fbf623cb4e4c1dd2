"""From two logs to a report."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from n3check.core.exhibits import Exhibits
from n3check.core.result import CheckResult, Divergence, Report
from n3check.logs import names, onset
from n3check.logs.alignment import Pair, aligned, by_epoch
from n3check.logs.console import N3FIT
from n3check.logs.log import Log, Series, span
from n3check.logs.onset import Place

_AT_START = "Compare the seeds, the data, the initial weights and the settings of the two runs."
_AT_JUMP = (
    "Look at what happened there: a resume that lost the optimizer, the data order or a random "
    "state, a schedule, or another batch."
)
_AT_ROUNDING = (
    "Another machine, another number of threads or a nondeterministic operation does this, and "
    "so may a very small fault. `n3check repeat` shows whether the run repeats on one machine, "
    "and `n3check spread` whether the results differ by more than seeds do."
)


@dataclass(frozen=True)
class Demands:
    rtol: float | None = None  # any larger difference fails, whatever its kind
    until: int | None = None  # the last step to compare
    exact: bool = False  # one program wrote both on one machine: every digit, and the end, count


def compare_logs(subject: Log, reference: Log, demands: Demands) -> Report:
    about = {"subject": subject.description, "reference": reference.description}
    if subject.unit != reference.unit:
        subject, reference = by_epoch(subject), by_epoch(reference)
    if demands.until is not None:
        subject, reference = _until(subject, demands.until), _until(reference, demands.until)
    pairs = [
        aligned(name, series, reference.series[name], exact=demands.exact)
        for name, series in subject.series.items()
        if name in reference.series
    ]
    values = _check_values([pair for pair in pairs if len(pair.steps)], subject, reference, demands)
    if values.status == "pass":
        length = _check_length(subject, reference, demands)
    else:
        length = CheckResult("length", "skip", "the values are not known to agree")
    notes = [*_notes(subject, reference), *_notes(reference, subject)]
    meanings = {"disagree": "the logs are not of the same run"}
    shown = Exhibits(subject.unit, {"subject": subject.curves, "reference": reference.curves})
    return Report((values, length), about | {"notes": notes, "meanings": meanings}, shown)


def _until(log: Log, step: int) -> Log:
    early = {name: series.at(series.steps <= step) for name, series in log.series.items()}
    return replace(
        log,
        series={name: series for name, series in early.items() if len(series.steps)},
        stops={label: stop for label, stop in log.stops.items() if stop.step <= step},
    )


def _check_values(pairs: list[Pair], subject: Log, reference: Log, demands: Demands) -> CheckResult:
    metrics = [pair for pair in pairs if not names.is_setting(pair.name)]
    if not metrics:
        return CheckResult("values", "error", _nothing_in_common(subject, reference))
    unit, start = subject.unit, min(int(pair.steps[0]) for pair in metrics)
    rtol = 0.0 if demands.exact and demands.rtol is None else demands.rtol
    first, jump = onset.first_difference(pairs), onset.first_jump(pairs)
    beyond = onset.first_difference(pairs, onset.ROUNDING if rtol is None else rtol)
    if first is None or beyond is None:
        return _agreement(pairs, metrics, unit, first, start)

    largest = onset.largest_difference(pairs)
    begins = f"{first.pair.name} differs from {unit} {first.step}"
    if jump is None:
        kind, place, advice = "rounding", first if rtol is None else beyond, _AT_ROUNDING
        small = "rounding" if first.size <= onset.FIRST else "a small difference, perhaps rounding,"
        how = f"{small} of {first.size:.1e}"
        if largest.size > 10 * first.size:
            how += f" that grows to {largest.size:.1e} by {unit} {largest.step}"
        summary = f"{begins}: {how}, with no jump"
    else:
        kind, place = "jump", beyond if rtol and beyond.step > jump.step else jump
        advice = _AT_START if jump.step == start else _AT_JUMP
        size = f"of {100 * jump.size:.3g}%" if np.isfinite(jump.size) else "to NaN or infinity"
        summary = f"{jump.pair.name} differs from {unit} {jump.step}: a jump {size}, not rounding"
        if first.step < jump.step:
            summary += f"; smaller differences begin at {unit} {first.step}"
    certain = jump is not None or rtol is not None
    if jump and jump.step == start and rtol is None and subject.format == N3FIT:
        kind, advice, certain = "unknown", "Use `n3check run --subject n3fit`.", False
        summary = f"{begins}, the first logged; in n3fit, rounding alone grows that far by then"
    details = {"kind": kind, "first_difference": first.step, "largest_difference": largest.size}
    status: Literal["fail", "error"] = "fail" if certain else "error"
    return CheckResult("values", status, summary, _divergence(place, advice, rtol), details)


def _agreement(
    pairs: list[Pair], metrics: list[Pair], unit: str, first: Place | None, start: int
) -> CheckResult:
    if not any(np.isfinite(pair.subject).any() for pair in metrics):
        return CheckResult("values", "error", "neither log holds a finite value to compare")
    end = max(int(pair.steps[-1]) for pair in metrics)
    if first:
        largest = onset.largest_difference(pairs).size
        how = f"to {largest:.1e}; {first.pair.name} first differs at {unit} {first.step}"
    else:
        how = "exactly" if all(pair.exact for pair in pairs) else "in every digit that both write"
    compared = sorted(pair.name for pair in pairs)
    summary = f"agree on {span(unit, start, end)}, {how} ({names.listed(compared)})"
    summary += f"; the logs have {max(len(pair.steps) for pair in metrics)} {unit}s in common"
    details = {"metrics": compared, "steps": [start, end], "first_difference": first and first.step}
    return CheckResult("values", "pass", summary, details=details)


def _divergence(place: Place, advice: str, rtol: float | None) -> Divergence:
    ours, theirs = (float(v[place.record]) for v in (place.pair.subject, place.pair.reference))
    tolerance = None if rtol is None else rtol * max(abs(ours), abs(theirs))
    difference = abs(ours - theirs)
    return Divergence(
        None, place.step, place.pair.name, ours, theirs, advice, difference, tolerance
    )


def _nothing_in_common(subject: Log, reference: Log) -> str:
    if subject.metrics.keys() & reference.metrics.keys():
        held = (span(log.unit, log.steps[0], log.steps[-1]) for log in (subject, reference))
        return f"the logs have no {subject.unit} in common: {' and '.join(held)}"
    ours, theirs = names.listed(subject.metrics), names.listed(reference.metrics)
    return f"the logs have no metric in common: one has {ours}; the other has {theirs}"


def _check_length(subject: Log, reference: Log, demands: Demands) -> CheckResult:
    """Runs that stop at different steps are not the same, but a log may just be unfinished."""
    for label in sorted(subject.stops.keys() & reference.stops.keys()):
        ours, theirs = subject.stops[label], reference.stops[label]
        if (ours.step, ours.by_nan) != (theirs.step, theirs.by_nan):
            step, advice = min(ours.step, theirs.step), "Compare the stopping rules."
            stop = Divergence(None, step, f"{label} stop".strip(), str(ours), str(theirs), advice)
            return CheckResult("length", "fail", f"one fit {ours}, and the other {theirs}", stop)
    for name in sorted(subject.metrics.keys() & reference.metrics.keys()):
        ends = [int(log.series[name].steps.max()) for log in (subject, reference)]
        short, long = (subject, reference) if ends[0] < ends[1] else (reference, subject)
        if max(ends) - min(ends) < _stride(short.series[name]):
            continue
        summary = (
            f"{name} ends at {short.unit} {min(ends)} in {short.path}, "
            f"but goes on to {max(ends)} in {long.path}"
        )
        if demands.exact or any(stop.by_nan for stop in short.stops.values()):
            advice = "Look at why one run stopped first, as by early stopping that lost its count."
            end = Divergence(None, min(ends), f"end of {name}", ends[0], ends[1], advice)
            return CheckResult("length", "fail", summary, end)
        if short.cut_off and 2 * min(ends) >= max(ends) + long.steps[0]:
            return CheckResult("length", "skip", f"{short.path} is cut off")
        hint = f"; if that run is only unfinished, compare with --until {min(ends)}"
        return CheckResult("length", "error", summary + hint)
    return CheckResult("length", "pass", "the logs end together")


def _stride(series: Series) -> int:
    return int(np.diff(series.latest().steps[-4:]).max(initial=1))


def _notes(log: Log, other: Log) -> Iterator[str]:
    shared = {name: series for name, series in log.metrics.items() if name in other.series}
    notes = list(log.notes)
    if log.ignored:
        notes.append(f"ignored: {names.listed(log.ignored)}")
    if shared and (alone := [name for name in log.series if name not in other.series]):
        notes.append(f"not in the other log, and not compared: {names.listed(alone)}")
    unmatched = {
        name: count
        for name, series in shared.items()
        if (
            count := int(
                np.isin(series.latest().steps, other.series[name].steps, invert=True).sum()
            )
        )
    }
    if unmatched:
        counts = names.listed(f"{count} of {name}" for name, count in unmatched.items())
        notes.append(f"{log.unit}s that the other log lacks are not compared: {counts}")
    if any(series.repeats and not other.series[name].repeats for name, series in shared.items()):
        notes.append(f"of a {log.unit} that is logged twice, the later value is compared")
    if not all(np.isfinite(series.values).all() for series in shared.values()):
        notes.append("holds NaN or infinity; see `n3check inspect`")
    yield from (f"{log.path}: {note}" for note in notes)
