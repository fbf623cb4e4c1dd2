"""Find the seeds of each setting: a log for each, or a table with a row for each."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n3check.core.account import Entry, left_out, unexplained
from n3check.core.errors import BadInput
from n3check.formats.logs import names
from n3check.formats.logs.file import blaming
from n3check.formats.logs.log import Log, NotALog, Reading
from n3check.formats.logs.reader import natural_order, read_log

_SEED = re.compile(r"seed\D{0,2}(\d+)", re.IGNORECASE)
_SUMMARIES = ("mean", "avg", "average", "median", "std", "stdev", "sd", "min", "max", "total")
_LONG = 8  # rows, which hardly ever fall in order if they are seeds
COLUMN = "value"  # the metric of a table that has a column for each setting


class SeedLog(NamedTuple):
    key: str  # the same for its partner in another setting
    log: Log


def find_runs(
    sources: Mapping[str, str], reading: Reading, account: list[Entry], *, by_column: bool
) -> dict[str, list[SeedLog]]:
    """By setting. `by_column`: the columns of a single table may be its settings."""
    found = {name: _logs(source, reading, account) for name, source in sources.items()}
    all_single = all(len(logs) == 1 for logs in found.values())
    runs = {}
    for name, logs in found.items():
        if len(logs) > 1 or not _has_rows(logs[0], may_be_unlabelled=all_single):
            plain = (
                read_log(log.path, replace(reading, by=())) if log.parts else log for log in logs
            )
            runs[name] = list(map(SeedLog, _keys([log.path for log in logs]), plain))
            continue
        settings = _rows(logs[0], account)
        if len(sources) == 1 and len(settings) == 1 and by_column:
            settings = _columns(next(iter(settings.values()))) or settings
        for label, rows in settings.items():
            runs[label if label and len(sources) == 1 else f"{name} {label}".strip()] = rows
    name, baseline = next(iter(runs.items()))
    if len(baseline) < 2:
        raise BadInput(
            f"{name}: the first setting needs two seeds or more, not {len(baseline)}; give a "
            "folder with a log for each seed, a wildcard in quotes, or a table with a column 'seed'"
        )
    return runs


def _logs(source: str, reading: Reading, account: list[Entry]) -> list[Log]:
    # `Path` raises on a name that is too long.
    if is_folder := os.path.isdir(source):  # noqa: PTH112
        with blaming(Path(source)):
            paths = [path for path in Path(source).iterdir() if not path.name.startswith(".")]
    elif os.path.exists(source):  # noqa: PTH110
        paths = [Path(source)]
    elif not (paths := list(map(Path, glob.glob(source)))):  # noqa: PTH207 (it may be absolute)
        raise BadInput(f"{source}: no such folder, and no file matches it")
    logs, refused = [], {}
    for path in sorted(paths, key=natural_order):
        try:
            logs.append(read_log(path, reading))
        except NotALog as error:
            refused[path] = str(error).removeprefix(f"{path}: ")
    if not logs:
        cause = next((f"{path}: {why}" for path, why in refused.items()), "it is empty")
        raise BadInput(f"{source}: a setting needs a log; {cause}")
    if is_folder and len(logs) > 1 and _is_one_run(logs):
        return [read_log(Path(source), reading)]
    # A file of settings holds numbers too, but none of the results that the logs hold.
    if any(map(_has_result, logs)):
        refused |= {log.path: "holds no loss or score" for log in logs if not _has_result(log)}
        logs = list(filter(_has_result, logs))
    usual = {_outline(log.path) for log in logs}
    for path, why in refused.items():
        if _outline(path) in usual:
            account.append(unexplained(str(path), f"it is named like a seed, but {why:.60}"))
        else:
            account.append(left_out(str(path), "it is no log, and is not named like a seed"))
    return logs


def _has_result(log: Log) -> bool:
    return bool(log.stops or log.blank_from) or any(map(names.is_result, log.series))


def _is_one_run(logs: Sequence[Log]) -> bool:
    """The seeds of a setting have the same metrics, unlike the files of one run."""
    results = [frozenset(filter(names.is_result, log.series)) for log in logs if _has_result(log)]
    named_alike = len({_outline(log.path) for log in logs}) < len(logs)
    return not named_alike and len(set(results)) == len(results) > 1


def _outline(path: Path) -> str:
    return re.sub(r"\d+", "#", path.name)


def _keys(paths: Sequence[Path]) -> list[str]:
    """The seed that each path names, or else the parts of it in which they differ."""
    seeds = [f"seed {int(found[-1])}" for path in paths if (found := _SEED.findall(str(path)))]
    if len(set(seeds)) == len(paths):
        return seeds
    parts = [re.findall(r"\d+|[^\W\d_]+", str(path)) for path in paths]
    shared = [len(set(level)) == 1 for level in zip(*parts, strict=False)]
    own = [[p for i, p in enumerate(each) if i >= len(shared) or not shared[i]] for each in parts]
    return [" ".join(each) for each in own]


def _has_rows(log: Log, *, may_be_unlabelled: bool) -> bool:
    labelled = any(name in names.RUNS for labels in log.parts.values() for name in labels)
    return labelled or (
        log.counted and may_be_unlabelled and (len(log.steps) > 1 or bool(log.parts))
    )


def _rows(log: Log, account: list[Entry]) -> dict[str, list[SeedLog]]:
    """By setting: labels that several rows share tell the setting, and the others the seed."""
    parts = log.parts or {"": {}}
    values = defaultdict(set)
    for labels in parts.values():
        for name, word in labels.items():
            values[name].add(word)
    seeds = [name for name in values if name in names.RUNS][:1]
    shared = [name for name in values if name not in seeds and len(values[name]) < len(parts)]
    settings = defaultdict(list)
    for prefix, labels in parts.items():
        start = f"{prefix}/" if prefix else ""
        series = {n.removeprefix(start): s for n, s in log.series.items() if n.startswith(start)}
        own = replace(log, series=series, parts={}, blank_from={}, notes=(), account=(), cut=None)
        if seeds and labels.get(seeds[0]) in _SUMMARIES:
            account.append(left_out(f"{log.path}: {prefix}", "it sums up the other rows"))
            continue
        setting = " ".join(labels[name] for name in shared if name in labels)
        for key, part in _seeds_of(own, labels.get(seeds[0]) if seeds else None):
            title = Path(f"{log.path}, {f'{setting} {key}'.strip()}")
            settings[setting].append(SeedLog(key, replace(part, path=title, counted=False)))
    return settings


def _seeds_of(log: Log, seed: str | None) -> Iterator[tuple[str, Log]]:
    """Rows without a seed's number are a seed each, unless they count steps."""
    several = len(log.steps) > 1 and log.counted
    if several and seed is not None:
        raise BadInput(
            f"{log.path}: is ambiguous: seed {seed} has several rows; name the column that tells "
            "the settings apart with --by, or the one that counts steps with --step"
        )
    if not several:
        yield f"seed {seed}" if seed else "row 1", log
        return
    falls = (np.diff(own.values) <= 0 for name, own in log.metrics.items() if names.is_loss(name))
    if len(log.steps) >= _LONG and any(own.mean() > 0.85 for own in falls):
        raise BadInput(
            f"{log.path}: is ambiguous: its rows look like the steps of one run; if they are "
            "seeds, add a column 'seed'"
        )
    for step in log.steps:
        series = {n: s.at(s.steps == step) for n, s in log.series.items() if step in s.steps}
        yield f"row {step + 1}", replace(log, series=series)


def _columns(rows: list[SeedLog]) -> dict[str, list[SeedLog]]:
    """Such as `base,new` or `base_acc,new_acc`, but not `loss,accuracy` or `loss,val_loss`."""
    columns = list(dict.fromkeys(name for row in rows for name in row.log.metrics))
    words = [set(names.words(name).split("_")) for name in columns]
    one_kind = not any(map(names.is_result, columns)) or set.intersection(*words)
    if len(columns) < 2 or not one_kind or len(set(map(names.phase, columns))) > 1:
        return {}

    def only(log: Log, name: str) -> Log:
        return replace(log, series={COLUMN: log.series[name]} if name in log.series else {})

    return {name: [SeedLog(key, only(log, name)) for key, log in rows] for name in columns}
