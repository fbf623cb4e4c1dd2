"""Read a run's log from a file, or from a folder that holds it in parts."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

import numpy as np

from n3check.core import limits
from n3check.core.account import left_out
from n3check.core.errors import BadInput
from n3check.core.words import listed
from n3check.formats.logs import names
from n3check.formats.logs.counting import counted_alike
from n3check.formats.logs.events import EVENTS, is_event_file
from n3check.formats.logs.file import blaming, first_bytes, read_file
from n3check.formats.logs.log import Log, NotALog, Reading, Series

T = TypeVar("T")
#: The part of a name that changes when a run is started again: Lightning's version, or a time.
_RESTART = re.compile(
    r"version_\d+|\b[\da-f]{32}\b|"
    r"(?<!\d)(20\d{6}([-_T]?\d{4,6})?|[12]\d{9}(\d{3})*)(?!\d)|\d{2,4}([-_:.T]\d\d){2,}"
)


def read_log(path: Path, reading: Reading) -> Log:
    with blaming(path):
        folder, file = path.is_dir(), path.is_file()
        if not folder and not file:
            raise BadInput("is not an ordinary file" if path.exists() else "no such log")
    log = _read_folder(path, reading) if folder else read_file(path, reading)
    if reading.metrics and not log.series:
        raise BadInput(
            f"{path}: has no metric {listed(reading.metrics)}; it has {listed(log.ignored)}"
        )
    return log


def is_hdf5(path: Path) -> bool:
    return os.path.isfile(path) and first_bytes(path).startswith(b"\x89HDF")  # noqa: PTH113


def may_be_a_log(path: Path) -> bool:
    """Any file may be one. A folder must hold one."""
    if not os.path.isdir(path):  # noqa: PTH112 (`Path` raises on a name that is too long)
        return os.path.exists(path)  # noqa: PTH110
    if path.name == "nnfit":  # its replicas have logs, but the fit's folder was meant
        return False
    with suppress(NotALog):
        return any(_is_log(file) for file in _files(path))
    return False


def _is_log(file: Path) -> bool:
    try:
        if not is_event_file(first_bytes(file)):
            read_file(file, Reading())
    except BadInput as error:
        return not isinstance(error, NotALog)
    return True


def natural_order(path: Path) -> list[tuple[str, int]]:
    """A key that sorts `version_9` before `version_10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]


def without_times(name: Path) -> str:
    """What the name of a file has in common with that of its successor after a restart."""
    return _RESTART.sub("*", name.as_posix())


def joined(path: Path, parts: Sequence[Log]) -> Log:
    """The parts of one run, in the order in which they were written."""
    if len(parts) == 1:
        return replace(parts[0], path=path)
    parts = counted_alike([_purged(part, parts[n + 1 :]) for n, part in enumerate(parts)])
    units = {part.unit for part in parts if part.series}
    series = _gathered(part.series for part in parts)
    return Log(
        path,
        parts[0].format,
        "epoch" if units == {"epoch"} else "step",
        {name: Series.joined(pieces) for name, pieces in series.items()},
        tuple(f"{part.path.name}: {note}" for part in parts for note in part.notes),
        tuple(dict.fromkeys(name for part in parts for name in part.ignored)),
        {label: stop for part in parts for label, stop in part.stops.items()},
        tuple(replace(e, what=f"{p.path.name}: {e.what}") for p in parts for e in p.account),
        parts[-1].cut,
        parts[-1].blank_from,
        {n: np.concatenate(own) for n, own in _gathered(part.loose for part in parts).items()},
        {n: np.concatenate(own) for n, own in _gathered(part.texts for part in parts).items()},
        {n: np.concatenate(own) for n, own in _gathered(part.blanks for part in parts).items()},
        parts[-1].restarts,
        any(part.counted for part in parts),
    )


def _purged(log: Log, later: Sequence[Log]) -> Log:
    beside = (own.purged_from for own in later if own.path.parent == log.path.parent)
    if (end := min((step for step in beside if step is not None), default=None)) is None:
        return log
    kept = {name: own.at(own.steps < end) for name, own in log.series.items()}
    return replace(log, series={name: own for name, own in kept.items() if len(own.steps)})


def _gathered(parts: Iterable[Mapping[str, T]]) -> dict[str, list[T]]:
    gathered = defaultdict(list)
    for part in parts:
        for name, piece in part.items():
            gathered[name].append(piece)
    return gathered


def _read_folder(folder: Path, reading: Reading) -> Log:
    files = sorted(_files(folder), key=natural_order)
    events = [file for file in files if is_event_file(first_bytes(file))]
    logs, finals, unread = [], [], []
    for file in (file for file in files if file not in events):
        try:
            logs.append(read_file(file, reading))
        except BadInput as error:
            if not (events or isinstance(error, NotALog)):
                raise
            try:
                finals.append(read_file(file, replace(reading, finals=True)))
            except BadInput:
                unread.append(str(file.relative_to(folder)))
    if events:
        inner = _inner_folders(event.parent.relative_to(folder) for event in events)
        parts = [read_file(event, reading, name) for event, name in zip(events, inner, strict=True)]
    else:
        parts = _one_run(folder, logs)
    log = joined(folder, _told_apart(folder, parts))

    # The other logs are not read by step, but two folders that differ in them must not agree.
    others = {
        without_times(own.path.relative_to(folder)): own
        for own in logs + finals
        if own not in parts
    }
    loose = {
        f"{file}: {n}": s.values for file, own in others.items() for n, s in own.metrics.items()
    }
    account = [left_out(listed(unread), "no log that n3check reads")] * bool(unread)
    starts = dict.fromkeys(
        match[0]
        for part in parts
        if (match := _RESTART.search(str(part.path.parent.relative_to(folder))))
    )
    notes = [f"{listed(starts)} are read as one run, in that order"] * (len(starts) > 1)
    return replace(
        log, notes=(*notes, *log.notes), account=(*log.account, *account), loose=log.loose | loose
    )


def _one_run(folder: Path, logs: Sequence[Log]) -> list[Log]:
    """The logs that hold the run's history, without its settings, summaries and earlier copies."""
    if not logs:
        raise NotALog(f"{folder}: holds no event file, and no other log that n3check knows")
    kinds = _gathered({without_times(log.path.relative_to(folder)): log} for log in logs)
    chosen = [own for own in kinds.values() if sum(len(log.steps) for log in own) > 1]
    chosen = chosen or [own for own in kinds.values() if any(map(names.is_result, own[0].series))]
    parts = [log for own in chosen or kinds.values() for log in own]
    if len(chosen or kinds) == 1:
        return parts
    sizes = [sum(len(own.steps) for own in part.series.values()) for part in parts]
    fullest = parts[np.argmax(sizes)]
    numbered = len({re.sub(r"\d+", "", str(part.path)) for part in parts}) == 1
    if (len(set(sizes)) > 1 or not numbered) and all(_holds(fullest, part) for part in parts):
        return [fullest]  # as each checkpoint has the log so far
    if numbered or (not _share_a_metric(parts) and len({part.format for part in parts}) == 1):
        return parts  # a file for each rank, metric or phase
    found = (str(part.path.relative_to(folder)) for part in parts)
    raise BadInput(f"{folder}: is ambiguous: it holds several logs ({listed(found)}); name one")


def _share_a_metric(parts: Sequence[Log]) -> bool:
    held = [name for part in parts for name in part.metrics]
    return len(set(held)) < len(held)


def _told_apart(folder: Path, parts: Sequence[Log]) -> Sequence[Log]:
    """Files with the same metrics that are no restarts, as of ranks, keep their names."""
    kinds = {without_times(part.path.relative_to(folder)) for part in parts}
    if len(kinds) == 1 or not _share_a_metric(parts) or parts[0].format == EVENTS:
        return parts
    titles = (names.canonical(str(part.path.relative_to(folder).with_suffix(""))) for part in parts)
    return [
        replace(part, series={f"{title}/{name}": own for name, own in part.series.items()})
        for title, part in zip(titles, parts, strict=True)
    ]


def _holds(log: Log, other: Log) -> bool:
    """Whether each of the other's series is the start of its own."""
    return all(
        name in log.series
        and all(
            np.array_equal(ours[: len(theirs)], theirs, equal_nan=True)
            for ours, theirs in zip(log.series[name], series, strict=True)
        )
        for name, series in other.series.items()
    )


def _inner_folders(folders: Iterable[Path]) -> list[str]:
    """What tells these folders apart, other than restarts: such as `train` and `validation`."""
    kept = [[part for part in f.parts if not _RESTART.search(part)] for f in folders]
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*kept, strict=False))))
    if all(parts == kept[0] for parts in kept) and kept[0][-1:] == ["train"]:
        shared -= 1  # Keras without validation data
    return [names.canonical("/".join(parts[shared:])) for parts in kept]


def _files(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if (count := count + len(files)) > limits.LOG_FILES.most:
            raise NotALog(f"{folder}: is past {limits.LOG_FILES}; name one run's log")
        paths = (Path(parent, name) for name in files if not name.startswith("."))
        yield from filter(Path.is_file, paths)
