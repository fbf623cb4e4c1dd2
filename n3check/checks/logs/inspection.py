"""From one log to a report of what is wrong in it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n3check.checks.logs import departures
from n3check.checks.logs.coverage import own_account
from n3check.checks.logs.overflows import is_gradient_norm, rare_overflows
from n3check.checks.logs.spikes import find_spikes
from n3check.checks.logs.steps import step_findings
from n3check.checks.logs.written import as_written
from n3check.core.account import Entry, assumed, compared, left_out, unexplained
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Divergence, Report
from n3check.core.words import listed
from n3check.formats.logs import names
from n3check.formats.logs.cells import is_number, number
from n3check.formats.logs.log import Log, Series, span

_SHOWN, _STORED = 3, 100
_FEWEST_FOR_SPIKES = 3
_ADVICE = {
    "spike": "Look at the batch, the learning rate and the gradient norm there.",
    "collapse": "Look for a NaN that is logged as 0, and at the labels and the sign of the loss.",
    "infinity": "Look for an overflow, a division by zero or the logarithm of zero.",
    "nan": "Look for an overflow just before it, or a root or logarithm of a negative number.",
    "steps": "If the run was resumed there, `n3check resume` shows whether it loses anything.",
}


class Anomaly(NamedTuple):
    step: int
    metric: str
    words: str
    value: float | None = None
    usual: float | None = None


def inspect_log(log: Log) -> Report:
    overflows = _overflows(log)
    excuses = [entry for name in overflows for entry in _excuses(log, name, overflows[name])]
    nans = [*_not_finite(log, overflows, nan=True), *_stops(log)]
    other = "other " * bool(excuses)
    nan = _result("nan", nans, f"no {other}value is NaN")
    nan = nan.given([compared(f"each value of {listed(log.series)}"), *_gaps_in_reading(log)])
    infinities = _not_finite(log, overflows, nan=False)
    infinity = _result("infinity", infinities, f"no {other}value is infinite")
    if excuses:
        account = [compared("every other value"), *excuses]
        nan, infinity = nan.given(account), infinity.given(account)
    count = f"{len(log.steps)} {log.unit}{'s' * (len(log.steps) != 1)}"
    steps = _result("steps", _steps(log), f"{count}; none goes back, repeats or is missing")
    apart = _by_pass(log)
    if steps.status == "fail" and not any(_steps(apart)):
        why = "it may hold several fits, as for folds, and each has sound steps"
        steps = steps.given([assumed("that the log is of one run", why)])
    with np.errstate(all="ignore"):  # a loss that explodes comes close to the largest float
        spike, collapse = _loss_checks(apart)
    checks = tuple(sorted((spike, infinity, nan, collapse, steps), key=_first_step))
    if not log.metrics and all(check.status != "fail" for check in checks):
        checks = (CheckResult("values", "error", "the log holds no metric"),)
    notes = [*map(str, excuses), log.recognised, *log.notes]
    about = {
        "subject": log.description,
        "notes": [f"{log.path}: {note}" for note in notes],
        "meanings": {"agree": "nothing found", "disagree": "this is not the log of a healthy run"},
    }
    report = Report(checks, about, PlotData(log.unit, {"subject": log.curves}))
    return as_written(report, log.restarts)


def _by_pass(log: Log) -> Log:
    """Each time that a metric starts again from its first step, it is another curve."""
    series = {}
    for name, whole in log.series.items():
        passes = whole.passes() if name in log.metrics else [whole]
        for index, own in enumerate(passes, 1):
            series[f"pass_{index}/{name}" if passes[1:] else name] = own
    return replace(log, series=series)


def _gaps_in_reading(log: Log) -> Iterator[Entry]:
    yield from (entry for entry in own_account(log) if entry.fate != "assumed")
    for name, values in log.loose.items():
        if names.is_result(name) and np.isnan(values).any():
            yield unexplained(name, "it is NaN, outside the records")
    for name, step in log.blank_from.items():
        why = f"NaN, or no longer logged? If that is right, leave it out with --ignore {name}"
        yield unexplained(f"{name} is empty from {log.unit} {step}", why)
    for name, cell in (log.cut or {}).items():
        if name in log.losses and names.is_loss(name) and _looks_wrong(cell, log.series[name]):
            yield unexplained(f"{name} in the last line", f"it is cut off, but reads '{cell}'")
    if log.cut_off:
        yield left_out(f"{log.path}: its last line", "it is cut off, so its numbers are not whole")


def _looks_wrong(cell: str, series: Series) -> bool:
    """Whether the start of a number may be that of a NaN, or lies far above the latest values."""
    if cell.strip().casefold().lstrip("-").startswith(("n", "i")):
        return True
    return is_number(cell, ".") and (number(cell) or 0) > 10 * max(abs(series.values[-9:]).max(), 1)


def _result(name: str, findings: Iterable[Anomaly], otherwise: str) -> CheckResult:
    found = sorted(findings, key=lambda f: (f.step, not names.is_loss(f.metric), f.metric))
    if not found:
        return CheckResult(name, "pass", otherwise)
    sentences = list(dict.fromkeys(finding.words for finding in found))
    more = [f"and {len(sentences) - _SHOWN} more"] if len(sentences) > _SHOWN else []
    step, metric, _, value, usual = found[0]
    divergence = Divergence(None, step, metric, value, usual, _ADVICE[name], tolerance=None)
    details = {"findings": [finding._asdict() for finding in found[:_STORED]]}
    return CheckResult(name, "fail", "; ".join(sentences[:_SHOWN] + more), divergence, details)


def _first_step(check: CheckResult) -> float:
    """The earliest finding comes first, since the later ones may follow from it."""
    step = check.divergence.epoch if check.divergence and check.status == "fail" else None
    return np.inf if step is None else step


def _loss_checks(log: Log) -> tuple[CheckResult, CheckResult]:
    """`spike` for what goes up, and `collapse` for what goes down."""
    if all(len(series.steps) < _FEWEST_FOR_SPIKES for series in log.losses.values()):
        why = "no loss, or too few records"
        return CheckResult("spike", "skip", why), CheckResult("collapse", "skip", why)
    losses = {name: _finite(series) for name, series in log.losses.items()}
    losses = {name: series for name, series in losses.items() if len(series.steps)}
    # Of several metrics without a telling name, one may be a count that rightly grows or ends.
    sure = {name: s for name, s in losses.items() if names.is_loss(name) or len(log.losses) == 1}
    starts = {name: abs(s.values[0]) for name, s in sure.items() if not names.is_validation(name)}
    scales = {
        name: max((start for other, start in starts.items() if other != name), default=0.0)
        for name in sure
    }
    rates = [series.latest() for name, series in log.series.items() if names.is_rate(name)]
    rises = (
        finding
        for name, series in losses.items()
        for finding in _rises(name, series, log.unit, scales.get(name))
        if not _follows_schedule(finding, rates)
    )
    spike = _result("spike", rises, f"no spike or lasting rise in {listed(sorted(losses))}")
    if not sure:
        return spike, CheckResult("collapse", "skip", "no metric is known to be a loss")
    fine = f"no drop to 0 or runaway below it in {listed(sorted(sure))}"
    return spike, _result("collapse", _collapses(sure, log.unit), fine)


def _finite(series: Series) -> Series:
    series = series.latest() if np.any(np.diff(series.steps) < 0) else series
    return series.at(np.isfinite(series.values))


def _rises(name: str, series: Series, unit: str, scale: float | None) -> Iterator[Anomaly]:
    """`scale` is None for a metric that may be no loss, in which only spikes count."""
    validation = names.is_validation(name)
    if drop := departures.drop_to_zero(series.values):
        series = series.at(slice(drop.record))
    steps, values = series
    lasting, course = None, "stays there"
    if scale is not None:
        lasting = departures.lasting_rise(values, validation=validation)
        if not lasting:
            lasting = departures.runaway_upward(values, validation=validation, scale=scale)
            course = "runs away"
    for record, level in find_spikes(steps, values, validation=validation).items():
        step, value = steps[record].item(), float(values[record])
        words = f"a spike at {unit} {step}: {name} goes from {level:.4g} to {value:.4g}"
        if lasting and 0 <= record - lasting.record <= 1 and value > 3 * level:
            words, lasting = f"{words} and {course}", None
        if not lasting or abs(record - lasting.record) > 4:
            yield Anomaly(step, name, words, value, level)
    if lasting:
        step, (_, before, after) = steps[lasting.record].item(), lasting
        words = f"{name} rises at {unit} {step} and {course}: from {before:.4g} to {after:.4g}"
        yield Anomaly(step, name, words, after, before)


def _collapses(losses: dict[str, Series], unit: str) -> Iterator[Anomaly]:
    nothing_else = not any(series.values.any() for series in losses.values())
    for name, (steps, values) in losses.items():
        if nothing_else and len(values) >= _FEWEST_FOR_SPIKES and names.is_loss(name):
            yield Anomaly(steps[0].item(), name, f"{name} is exactly 0 throughout", 0.0)
        elif (found := departures.drop_to_zero(values)) and not _is_term(name, losses):
            step = steps[found.record].item()
            words = f"{name} drops from {found.before:.4g} to exactly 0 at {unit} {step} and stays"
            yield Anomaly(step, name, words, found.after, found.before)
        elif found := departures.runaway_below_zero(values):
            step = steps[found.record].item()
            words = f"{name} runs away below zero from {unit} {step}, to {found.after:.4g}"
            yield Anomaly(step, name, words, found.after, found.before)


def _is_term(name: str, losses: dict[str, Series]) -> bool:
    """A small part of a larger training loss that goes on may be switched off on purpose."""
    own = abs(losses[name].values).max()
    larger = (s for n, s in losses.items() if n != name and not names.is_validation(n))
    return not names.is_validation(name) and any(abs(s.values[-1]) > 2 * own for s in larger)


def _follows_schedule(finding: Anomaly, rates: list[Series]) -> bool:
    modest = (finding.value or 0) < 10 * (finding.usual or 0)
    return modest and any(_restarts(rate, finding.step) for rate in rates)


def _restarts(rate: Series, step: int) -> bool:
    """Whether the schedule has just raised the learning rate, which a loss follows."""
    recent = rate.values[: np.searchsorted(rate.steps, step, "right")][-4:]
    return bool(np.any(recent[1:] > 2 * recent[:-1]))


def _overflows(log: Log) -> dict[str, np.ndarray]:
    """For each gradient norm, the records that overflow rarely and while a loss goes on."""
    norms = {n: s for n, s in log.series.items() if is_gradient_norm(n) and not names.is_loss(n)}
    if not norms:
        return {}
    losses = (series for name, series in log.losses.items() if name not in norms)
    alive = [steps[np.isfinite(values) & (values != 0)] for steps, values in losses]
    last = max((steps.max() for steps in alive if len(steps)), default=-np.inf)
    return {name: rare_overflows(norm) & (norm.steps <= last) for name, norm in norms.items()}


def _excuses(log: Log, name: str, overflows: np.ndarray) -> Iterator[Entry]:
    steps = log.series[name].steps
    if len(passed := steps[:-1][overflows[:-1]]):
        yield left_out(
            f"{name} overflows at {log.unit} {listed(passed, 1)}",
            "it recovers and the loss goes on, as when a loss scaler skips a step",
        )
    if overflows[-1:].any():
        yield unexplained(
            f"{name} overflows at {log.unit} {steps[-1]}", "the log ends before it could recover"
        )


def _not_finite(log: Log, overflows: dict[str, np.ndarray], *, nan: bool) -> Iterator[Anomaly]:
    for name, (steps, values) in log.series.items():
        bad = np.isnan(values) if nan else np.isinf(values)
        if name in overflows:
            bad &= ~overflows[name]
        if not bad.any() or ("best" in name and not nan):  # the best loss so far starts infinite
            continue
        first, count = int(bad.argmax()), int(bad.sum())
        if count > 1 and bad[first:].all():
            where = f"from {log.unit} {steps[first]}"
        elif bad[first : first + count].all():
            where = f"at {span(log.unit, steps[first], steps[first + count - 1])}"
        else:
            where = f"at {log.unit} {steps[first]} and {count - 1} more"
        words = f"{name} is {'NaN' if nan else 'infinite'} {where}"
        yield Anomaly(steps[first].item(), name, words, float(values[first]))


def _stops(log: Log) -> Iterator[Anomaly]:
    for label, stop in log.stops.items():
        if stop.by_nan:
            metric = f"{label}/loss".lstrip("/")
            yield Anomaly(stop.step, metric, f"{label} {stop}".strip(), np.nan)


def _steps(log: Log) -> Iterator[Anomaly]:
    """A metric that is logged less often shows the same restart again, and is not listed."""
    seen: list[Anomaly] = []
    for name, series in sorted(
        log.losses.items() or log.metrics.items(), key=lambda i: -len(i[1].steps)
    ):
        reach = np.diff(series.latest().steps).max(initial=0)
        earlier = np.array([finding.step for finding in seen])
        for step, words in step_findings(series, log.unit, log.restarts):
            if not np.any((earlier <= step) & (step <= earlier + reach)):
                seen.append(Anomaly(step, name, f"{words} in {name}" if len(earlier) else words))
    yield from seen
