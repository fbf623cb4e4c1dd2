"""From two logs to a report."""

from collections.abc import Iterator

import numpy as np

from n3check.checks.logs import onset
from n3check.checks.logs.alignment import Pair, aligned
from n3check.checks.logs.comparable import Demands, made_comparable
from n3check.checks.logs.coverage import account_of, grouped
from n3check.checks.logs.ends import check_length
from n3check.checks.logs.matching import equal, match
from n3check.checks.logs.onset import Place
from n3check.checks.logs.shapes import shape_of
from n3check.checks.logs.written import as_written
from n3check.core.account import Entry, Status, assumed, compared
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Divergence, Report
from n3check.core.words import listed
from n3check.formats.logs import names
from n3check.formats.logs.log import N3FIT, N3FIT_JSON, PRINTED, Log, span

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


def compare_logs(subject: Log, reference: Log, demands: Demands) -> Report:
    about = {"subject": subject.description, "reference": reference.description}
    notes = [f"{log.path}: {log.recognised}" for log in (subject, reference)]
    logs = subject, reference = made_comparable(subject, reference, demands.until)
    shared = {
        n: (s, reference.series[n]) for n, s in subject.series.items() if n in reference.series
    }
    matchings = {name: match(*both, restarted=demands.restarted) for name, both in shared.items()}
    pairs = [
        aligned(name, matching, shared[name], exact=demands.exact)
        for name, matching in matchings.items()
        if len(matching.sides[0].steps)
    ]
    values = _check_values(pairs, subject, reference, demands)
    if values.status == "pass":
        length = check_length(subject, reference, demands)
    else:
        length = CheckResult("length", "skip", "the values are not known to agree")
    extents = grouped((pair.name, _extent(pair, subject.unit)) for pair in pairs)
    values = values.given([*extents, *account_of(logs, matchings, demands)])
    notes += [f"{log.path}: {note}" for log in logs for note in _notes(log)]
    meanings = {"disagree": "the logs are not of the same run"}
    shown = PlotData(subject.unit, {"subject": subject.curves, "reference": reference.curves})
    report = Report((values, length), about | {"notes": notes, "meanings": meanings}, shown)
    return as_written(report, subject.restarts)


def _extent(pair: Pair, unit: str) -> Entry:
    records = f"{len(pair.steps):,} record{'s' * (len(pair.steps) > 1)}"
    return compared(f"{records} in {span(unit, pair.steps[0], pair.steps[-1])} of ")


def _check_values(pairs: list[Pair], subject: Log, reference: Log, demands: Demands) -> CheckResult:
    metrics = [pair for pair in pairs if not names.is_setting(pair.name)]
    if not metrics:
        return CheckResult("values", "error", _nothing_in_common(subject, reference))
    unit, start = subject.unit, min(pair.steps[0].item() for pair in metrics)
    rtol = 0.0 if demands.exact and demands.rtol is None else demands.rtol
    first, jump = onset.first_difference(pairs), onset.first_jump(pairs)
    beyond = onset.first_difference(pairs, onset.ROUNDING if rtol is None else rtol)
    if first is None or beyond is None:
        return _agreement(pairs, metrics, unit, first, start)

    largest = onset.largest_difference(pairs)
    begins = f"{first.pair.name} differs from {unit} {first.step}"
    shape = jump and shape_of(jump, pairs, unit)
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
        if shape:
            summary, advice = f"{summary}; {shape.words}", shape.advice
    certain = jump is not None or rtol is not None
    if jump and jump.step == start and rtol is None and subject.format in (N3FIT, N3FIT_JSON):
        kind, advice, certain = "unknown", "Use `n3check run --subject n3fit`.", False
        summary = f"{begins}, the first logged; in n3fit, rounding alone grows that far by then"
        if subject.series.keys() != reference.series.keys() and subject.format == N3FIT_JSON:
            summary = (
                f"{begins}, but a parallel fit writes sums over its replicas in each one's log"
            )
    details: dict[str, object]
    details = {"kind": kind, "first_difference": first.step, "largest_difference": largest.size}
    details["shape"] = shape and shape.kind
    status: Status = "fail" if certain else "error"
    result = CheckResult("values", status, summary, _divergence(place, advice, rtol), details)
    return result.given(_assumptions(pairs, subject, reference, rtol))


def _assumptions(
    pairs: list[Pair], subject: Log, reference: Log, rtol: float | None
) -> Iterator[Entry]:
    """Guesses of the readers that could be all the difference."""
    if (subject.counted or reference.counted) and len(subject.steps) != len(reference.steps):
        what = "that records in the same place are of the same step"
        yield assumed(what, "a log has no counter, and their lengths differ")
    differing = [p.name for p in pairs if p.size.max() > (onset.ROUNDING if rtol is None else rtol)]
    known = any(names.is_result(n) or names.is_setting(n) or "norm" in n for n in differing)
    if subject.format == PRINTED and not known and any(names.is_loss(p.name) for p in pairs):
        what = f"that {listed(differing)} is no time or speed"
        yield assumed(what, "the losses agree; if it is one, leave it out with --ignore")


def _agreement(
    pairs: list[Pair], metrics: list[Pair], unit: str, first: Place | None, start: int
) -> CheckResult:
    if not any(np.isfinite(pair.subject).any() for pair in metrics):
        return CheckResult("values", "error", "neither log holds a finite value to compare")
    end = max(pair.steps[-1].item() for pair in metrics)
    if first:
        largest = onset.largest_difference(pairs).size
        how = f"to {largest:.1e}; {first.pair.name} first differs at {unit} {first.step}"
    else:
        exact = all(equal(pair.subject, pair.reference).all() for pair in pairs)
        how = "exactly" if exact else "in every digit that both write"
    compared = sorted(pair.name for pair in pairs)
    summary = f"agree on {span(unit, start, end)}, {how} ({listed(compared)})"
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
    ours, theirs = listed(subject.metrics), listed(reference.metrics)
    return f"the logs have no metric in common: one has {ours}; the other has {theirs}"


def _notes(log: Log) -> Iterator[str]:
    yield from log.notes
    if not all(np.isfinite(series.values).all() for series in log.metrics.values()):
        yield "holds NaN or infinity; see `n3check inspect`"
