"""Take each seed's result from its log."""

import glob
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from n3check.core.errors import BadInput, suggest
from n3check.logs import names
from n3check.logs.file import blaming
from n3check.logs.log import Log, NotALog, Reading, Series
from n3check.logs.reader import natural, read_log
from n3check.spread.setting import Sample, Seed, Setting, diverges

_TAKE: dict[str, Callable[[np.ndarray], float]] = {
    "last": lambda values: values[-1],
    "min": np.nanmin,
    "max": np.nanmax,
}


def read_sample(
    sources: Mapping[str, str], reading: Reading, metric: str | None, take: str, paired: bool
) -> Sample:
    """`sources`: by the setting's name, a folder with a log for each seed, or a wildcard."""
    notes: list[str] = []
    logs = {name: _logs(source, reading, notes) for name, source in sources.items()}
    every = [log for own in logs.values() for log in own]
    metric = _metric(every, metric)
    if paired and len({len(own) for own in logs.values()}) > 1:
        counts = ", ".join(f"{name} has {len(own)}" for name, own in logs.items())
        raise BadInput(f"--paired: each setting needs the same number of logs, but {counts}")
    settings = tuple(
        Setting(name, tuple(_seed(log, metric, take) for log in own)) for name, own in logs.items()
    )
    unit = every[0].unit
    notes += [f"{log.path}: {note}" for log in every for note in log.notes]
    notes += _uneven_ends(settings, unit)
    return Sample(f"{take} {metric}", settings, paired, (unit, metric), tuple(notes))


def _logs(source: str, reading: Reading, notes: list[str]) -> list[Log]:
    if os.path.isdir(source):  # noqa: PTH112 (`Path` raises on a name that is too long)
        with blaming(Path(source)):
            paths = [path for path in Path(source).iterdir() if not path.name.startswith(".")]
    else:
        paths = list(map(Path, glob.glob(source)))  # noqa: PTH207 (it may be absolute)
        if not paths:
            raise BadInput(f"{source}: no such folder, and no file matches it")
    logs, refused = [], []
    for path in sorted(paths, key=natural):
        try:
            logs.append(read_log(path, reading))
        except NotALog as error:
            refused.append(str(error))
    if len(logs) < 2:
        hint = "give a folder with a log for each seed, or a wildcard in quotes"
        cause = refused[0] if refused else hint
        raise BadInput(f"{source}: a setting needs two logs or more, not {len(logs)}; {cause}")
    notes += [f"left out {reason.partition(': neither')[0]}" for reason in refused]
    return logs


def _metric(logs: Sequence[Log], chosen: str | None) -> str:
    """By default the validation loss, or else the only loss."""
    known = list(dict.fromkeys(name for log in logs for name in log.metrics))
    if chosen:
        if names.canonical(chosen) not in known:
            raise BadInput(f"--metric: no log has '{chosen}'; {suggest(chosen, known)}")
        return names.canonical(chosen)
    losses = [name for name in known if names.is_loss(name)]
    candidates = [name for name in losses if "val" in name] or losses or known
    if len(candidates) != 1:
        raise BadInput(f"choose a metric with --metric; the logs have {names.listed(known, 20)}")
    return candidates[0]


def _seed(log: Log, metric: str, take: str) -> Seed:
    if log.blank_from is not None:
        raise BadInput(f"{log.path}: {log.blank_words} Write nan there, or remove those rows")
    losses = [series.latest().values for name, series in log.metrics.items() if names.is_loss(name)]
    # A log with several losses has terms among them, which may rightly grow from nothing.
    largest = max(losses, key=lambda values: np.nan_to_num(values[0], nan=np.inf), default=None)
    diverged = (
        any(stop.by_nan for stop in log.stops.values())
        or not all(np.isfinite(values[-1]) for values in losses)
        or (largest is not None and diverges(largest))
    )
    if metric not in log.series:
        if not diverged:
            raise BadInput(f"{log.path}: has no {metric}; it has {names.listed(log.series)}")
        return Seed(str(log.path), math.nan, True, Series(np.empty(0, int), np.empty(0)))
    curve = log.series[metric].latest()
    if not np.isfinite(curve.values[-1]):
        return Seed(str(log.path), math.nan, True, curve)
    return Seed(str(log.path), float(_TAKE[take](curve.values)), bool(diverged), curve)


def _uneven_ends(settings: Sequence[Setting], unit: str) -> Iterator[str]:
    for setting in settings:
        ends = {int(seed.curve.steps[-1]) for seed in setting.seeds if not seed.diverged}
        if len(ends) > 1:
            yield f"{setting.name}: the logs end between {unit}s {min(ends)} and {max(ends)}"
