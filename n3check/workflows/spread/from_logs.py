"""Take each seed's result from its log."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from n3check.checks.logs import departures
from n3check.core.account import Entry, assumed, unexplained
from n3check.core.errors import BadInput, suggest
from n3check.core.words import listed
from n3check.formats.logs import names
from n3check.formats.logs.log import Log, Reading, Series, span
from n3check.workflows.spread.setting import Sample, Seed, Setting, diverges
from n3check.workflows.spread.sources import SeedLog, find_runs

_TAKE: dict[str, Callable[[np.ndarray], float]] = {
    "last": lambda values: values[-1],
    "min": np.nanmin,
    "max": np.nanmax,
}


def read_sample(
    sources: Mapping[str, str], reading: Reading, metric: str | None, take: str, paired: bool
) -> Sample:
    """`sources`: by the setting's name, a folder of logs, a wildcard, one log or one table."""
    account: list[Entry] = []
    reading = replace(reading, finals=True, by=(*reading.by, *names.RUNS))
    runs = find_runs(sources, reading, account, by_column=metric is None)
    logs = [run.log for own in runs.values() for run in own]
    metric = _metric(logs, metric)
    settings = tuple(
        Setting(name, tuple(_seed(run, metric, take) for run in own)) for name, own in runs.items()
    )
    notes = [f"{log.path}: {note}" for log in logs for note in log.notes]
    if paired:
        settings = _with_partners(settings, notes)
    unit = logs[0].unit
    notes += _uneven_ends(settings, unit)
    account += (entry for log in logs for entry in _doubts(log, take))
    account += (entry for setting in settings for entry in _unfinished(setting, unit))
    title = metric if all(len(log.steps) < 2 for log in logs) else f"{take} {metric}"
    return Sample(title, settings, paired, (unit, metric), tuple(notes), tuple(account))


def _results(log: Log) -> dict[str, Series]:
    """Its metrics, and the final figures in the other files of its folder."""
    finals = {
        name.rpartition(": ")[2]: values for name, values in log.loose.items() if ": " in name
    }
    last = log.steps[-1:]
    return {name: Series(last, values[-1:]) for name, values in finals.items()} | log.metrics


def _metric(logs: Sequence[Log], chosen: str | None) -> str:
    """By default the validation loss, or else the only loss."""
    if chosen:
        known = list(dict.fromkeys(name for log in logs for name in _results(log)))
        if names.canonical(chosen) not in known:
            raise BadInput(f"--metric: no log has '{chosen}'; {suggest(chosen, known)}")
        return names.canonical(chosen)
    known = list(dict.fromkeys(name for log in logs for name in log.metrics))
    losses = [name for name in known if names.is_loss(name)]
    scores = [name for name in known if names.is_score(name)]
    held_out = [name for name in losses if names.is_validation(name) and not names.is_test(name)]
    candidates = held_out or losses or scores or known
    if len(candidates) != 1:
        raise BadInput(f"choose a metric with --metric; the logs have {listed(known, 20)}")
    return candidates[0]


def _seed(run: SeedLog, metric: str, take: str) -> Seed:
    log, results = run.log, _results(run.log)
    for name, step in log.blank_from.items():
        raise BadInput(
            f"{log.path}: {name} is empty from {log.unit} {step}: NaN, or not logged? "
            "Write nan there, or remove those rows"
        )
    diverged = _has_diverged(log, metric)
    if metric not in results:
        if not diverged:
            raise BadInput(f"{log.path}: has no {metric}; it has {listed(log.series)}")
        return Seed(str(log.path), math.nan, True, Series(np.empty(0, int), np.empty(0)), run.key)
    curve = results[metric].latest()
    if not np.isfinite(curve.values[-1]):
        return Seed(str(log.path), math.nan, True, curve, run.key)
    return Seed(str(log.path), float(_TAKE[take](curve.values)), diverged, curve, run.key)


def _has_diverged(log: Log, metric: str) -> bool:
    """Of several losses some are terms, which may rightly grow from nothing, or fall to it."""
    losses = {n: series.latest().values for n, series in log.metrics.items() if names.is_loss(n)}
    largest = max(losses, key=lambda name: np.nan_to_num(losses[name][0], nan=np.inf), default="")
    scale = abs(losses[largest][0]) if losses else 0.0

    def runs_away(name: str) -> bool:
        validation, own = names.is_validation(name), losses[name]
        found = departures.has_diverged(own, validation=validation, scale=scale)
        return found or (name == largest and diverges(own))

    return (
        any(stop.by_nan for stop in log.stops.values())
        or not all(np.isfinite(values[-1]) for values in losses.values())
        or any(map(runs_away, {largest, metric} & losses.keys()))
    )


def _with_partners(settings: Sequence[Setting], notes: list[str]) -> tuple[Setting, ...]:
    """Seeds are paired by name. Where no name is shared, --paired says that the order tells."""
    baseline, *others = settings
    keys = [seed.key for seed in baseline.seeds]
    paired = [baseline]
    for setting in others:
        own = [seed.key for seed in setting.seeds]
        numbered = all(key.startswith("seed ") for key in (*keys, *own))
        if len(set(own)) < len(own) or len(set(keys)) < len(keys) or not set(own) & set(keys):
            if numbered:
                raise BadInput(f"--paired: {baseline.name} and {setting.name} share no seed")
            notes.append(f"{setting.name}: its logs are paired in the order of their names")
            own, numbered = keys[: len(own)], False
        if len(setting.seeds) != len(keys) and not numbered:
            counts = ", ".join(f"{one.name} has {len(one.seeds)}" for one in settings)
            raise BadInput(
                f"--paired: each setting needs the same number of logs, but {counts}; "
                "or name them as in seed1.csv"
            )
        seeds = (seed._replace(key=key) for seed, key in zip(setting.seeds, own, strict=True))
        paired.append(replace(setting, seeds=tuple(seeds)))
    return tuple(paired)


def _doubts(log: Log, take: str) -> Iterator[Entry]:
    for entry in log.account:
        if entry.fate != "left out":
            yield replace(entry, what=f"{log.path}: {entry.what}")
    if log.cut_off:
        what, why = f"the {take} value of {log.path}", "its last line is cut off"
        yield from (unexplained(what, why), assumed(what, why))


def _unfinished(setting: Setting, unit: str) -> Iterator[Entry]:
    """Early stopping makes ends vary, but not while most seeds run on to one and the same end."""
    ends = [seed.curve.steps[-1].item() for seed in setting.healthy]
    usual = max(ends, default=0)
    for seed, end in zip(setting.healthy, ends, strict=True):
        limit = usual / 2 if 2 * ends.count(usual) > len(ends) else np.median(ends) / 10
        if end < limit and any(len(own.curve.steps) > 1 for own in setting.seeds):
            what, why = seed.label, f"it ends at {unit} {end}, and others at {usual}: unfinished?"
            yield from (unexplained(what, why), assumed(what, why))


def _uneven_ends(settings: Sequence[Setting], unit: str) -> Iterator[str]:
    curves = {own.name: [s.curve.steps for s in own.healthy] for own in settings}
    ends = {
        name: {steps[-1].item() for steps in own if steps[1:].size} for name, own in curves.items()
    }
    if len(set().union(*ends.values())) > 1:
        for name, own in ends.items():
            if own:
                yield f"{name}: the logs end at {span(unit, min(own), max(own))}"
