"""From one log to a report of what is wrong in it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from n3check.core.exhibits import Exhibits
from n3check.core.result import CheckResult, Divergence, Report
from n3check.logs import names
from n3check.logs.log import Log, Series, span
from n3check.logs.spikes import find_spikes
from n3check.logs.steps import step_findings

_SHOWN, _STORED = 3, 100
_FEWEST_FOR_SPIKES = 3
_ADVICE = {
    "spike": "Look at the batch, the learning rate and the gradient norm there.",
    "infinity": "Look for an overflow, a division by zero or the logarithm of zero.",
    "nan": "Look for an overflow just before it, or a root or logarithm of a negative number.",
    "steps": "If the run was resumed there, `n3check resume` shows whether it loses anything.",
}


class Finding(NamedTuple):
    step: int
    metric: str
    words: str
    value: float | None = None
    usual: float | None = None


def inspect_log(log: Log) -> Report:
    spikes = _result("spike", _spikes(log), f"no spike in {names.listed(sorted(log.losses))}")
    if all(len(series.steps) < _FEWEST_FOR_SPIKES for series in log.losses.values()):
        spikes = CheckResult("spike", "skip", "no loss, or too few records")
    nan = _result("nan", [*_not_finite(log, nan=True), *_stops(log)], "no value is NaN")
    if nan.status == "pass" and log.blank_from is not None:
        nan = CheckResult("nan", "error", log.blank_words)
    count = f"{len(log.steps)} {log.unit}{'s' * (len(log.steps) != 1)}"
    checks: tuple[CheckResult, ...] = (
        spikes,
        _result("infinity", _not_finite(log, nan=False), "no value is infinite"),
        nan,
        _result("steps", _steps(log), f"{count}; none goes back, repeats or is missing"),
    )
    if not log.metrics and all(check.status != "fail" for check in checks):
        checks = (CheckResult("values", "error", "the log holds no metric"),)
    notes = [*log.notes, *([f"ignored: {names.listed(log.ignored)}"] if log.ignored else [])]
    about = {
        "subject": log.description,
        "notes": [f"{log.path}: {note}" for note in notes],
        "meanings": {"agree": "nothing found", "disagree": "this is not the log of a healthy run"},
    }
    return Report(checks, about, Exhibits(log.unit, {"subject": log.curves}))


def _result(name: str, findings: Iterable[Finding], otherwise: str) -> CheckResult:
    found = sorted(findings, key=lambda f: (f.step, not names.is_loss(f.metric), f.metric))
    if not found:
        return CheckResult(name, "pass", otherwise)
    sentences = list(dict.fromkeys(finding.words for finding in found))
    more = [f"and {len(sentences) - _SHOWN} more"] if len(sentences) > _SHOWN else []
    step, metric, _, value, usual = found[0]
    divergence = Divergence(None, step, metric, value, usual, _ADVICE[name], tolerance=None)
    details = {"findings": [finding._asdict() for finding in found[:_STORED]]}
    return CheckResult(name, "fail", "; ".join(sentences[:_SHOWN] + more), divergence, details)


def _spikes(log: Log) -> Iterator[Finding]:
    rates = [series.latest() for name, series in log.series.items() if names.is_rate(name)]
    for name, series in log.losses.items():
        series = series.latest() if np.any(np.diff(series.steps) < 0) else series
        steps, values = series.at(np.isfinite(series.values))
        for record, level in find_spikes(steps, values):
            step, value = int(steps[record]), float(values[record])
            if not (value < 10 * level and any(_restarts(rate, step) for rate in rates)):
                words = f"a spike at {log.unit} {step}: {name} goes from {level:.4g} to {value:.4g}"
                yield Finding(step, name, words, value, level)


def _restarts(rate: Series, step: int) -> bool:
    """Whether the schedule has just raised the learning rate, which a loss follows."""
    recent = rate.values[: np.searchsorted(rate.steps, step, "right")][-4:]
    return bool(np.any(recent[1:] > 2 * recent[:-1]))


def _not_finite(log: Log, *, nan: bool) -> Iterator[Finding]:
    for name, (steps, values) in log.series.items():
        bad = np.isnan(values) if nan else np.isinf(values)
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
        yield Finding(int(steps[first]), name, words, float(values[first]))


def _stops(log: Log) -> Iterator[Finding]:
    for label, stop in log.stops.items():
        if stop.by_nan:
            metric = f"{label}/loss".lstrip("/")
            yield Finding(stop.step, metric, f"{label} {stop}".strip(), np.nan)


def _steps(log: Log) -> Iterator[Finding]:
    """A metric that is logged less often shows the same restart again, and is not listed."""
    seen: list[Finding] = []
    for name, series in sorted(log.metrics.items(), key=lambda item: -len(item[1].steps)):
        reach = np.diff(series.latest().steps).max(initial=0)
        earlier = np.array([finding.step for finding in seen], int)
        for step, words in step_findings(series, log.unit):
            if not np.any((earlier <= step) & (step <= earlier + reach)):
                seen.append(Finding(step, name, f"{words} in {name}" if len(earlier) else words))
    yield from seen
