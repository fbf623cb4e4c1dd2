"""Read a run's log from a file, or from a folder that holds it in parts."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.logs import names
from n3check.logs.events import is_event_file
from n3check.logs.file import blaming, first_bytes, read_file
from n3check.logs.log import Log, NotALog, Reading, Series

#: The part of a name that changes when a run is started again: Lightning's version, or a time.
_RESTART = re.compile(r"version_\d+|\d{8,}([-_T]\d{4,6})?|\d{2,4}([-_:.T]\d\d){2,}")


def read_log(path: Path, reading: Reading) -> Log:
    with blaming(path):
        folder, file = path.is_dir(), path.is_file()
        if not folder and not file:
            raise BadInput("is not an ordinary file" if path.exists() else "no such log")
    log = _read_folder(path, reading) if folder else read_file(path, reading)
    if reading.metrics and not log.series:
        raise BadInput(
            f"{path}: has no metric {names.listed(reading.metrics)}; "
            f"it has {names.listed(log.ignored)}"
        )
    return log


def is_hdf5(path: Path) -> bool:
    return os.path.isfile(path) and first_bytes(path).startswith(b"\x89HDF")  # noqa: PTH113


def may_be_a_log(path: Path) -> bool:
    """Any file may be one. A folder must hold one."""
    if not os.path.isdir(path):  # noqa: PTH112 (`Path` raises on a name that is too long)
        return os.path.exists(path)  # noqa: PTH110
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


def natural(path: Path) -> list[tuple[str, int]]:
    """A key that sorts `version_9` before `version_10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]


def timeless(name: Path) -> str:
    """What the name of a file has in common with that of its successor after a restart."""
    return _RESTART.sub("*", name.as_posix())


def joined(path: Path, parts: Sequence[Log]) -> Log:
    """The parts of one run, in the order in which they were written."""
    series = defaultdict(list)
    for part in parts:
        for name, one in part.series.items():
            series[name].append(one)
    units = {part.unit for part in parts if part.series}
    return Log(
        path,
        parts[0].format,
        "epoch" if units == {"epoch"} else "step",
        {name: Series.joined(pieces) for name, pieces in series.items()},
        tuple(f"{part.path.name}: {note}" for part in parts for note in part.notes),
        tuple(dict.fromkeys(name for part in parts for name in part.ignored)),
        parts[-1].cut_off,
        {label: stop for part in parts for label, stop in part.stops.items()},
        parts[-1].blank_from,
    )


def _read_folder(folder: Path, reading: Reading) -> Log:
    files = sorted(_files(folder), key=natural)
    if events := [file for file in files if is_event_file(first_bytes(file))]:
        inner = _inner_folders(event.parent.relative_to(folder) for event in events)
        parts = [read_file(event, reading, name) for event, name in zip(events, inner, strict=True)]
    else:
        parts = []
        for file in files:
            with suppress(NotALog):
                parts.append(read_file(file, reading))
        if not parts:
            raise NotALog(f"{folder}: holds no event file, and no other log that n3check knows")
        found = [part.path.relative_to(folder) for part in parts]
        if len(set(map(timeless, found))) > 1:
            raise BadInput(
                f"{folder}: is ambiguous: it holds several logs "
                f"({names.listed(map(str, found))}); name one"
            )
    log = joined(folder, parts)
    starts = dict.fromkeys(
        match[0]
        for part in parts
        if (match := _RESTART.search(str(part.path.parent.relative_to(folder))))
    )
    note = f"{names.listed(starts)} are read as one run, in that order"
    return replace(log, notes=(note, *log.notes)) if len(starts) > 1 else log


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
