"""Read an n3fit output folder: its runcard, and which of its replicas came to an end."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.formats.folders import runcards
from n3check.formats.folders.replica import Replica, Unfinished, read_replica, visible_files
from n3check.formats.runcard.reader import blaming, read_content

#: The files of a replica that may be read.
_READ = ("*.exportgrid", "*.json", "*pseudodata*.csv")


@dataclass(frozen=True, eq=False)
class FitFolder:
    path: Path
    settings: dict[str, Any]
    asks_for_parallel: bool
    checksums: dict[str, str]  # of the FK tables, by name
    started: dict[int, Path]  # n3fit makes a replica's folder before it trains
    finished: dict[int, Replica]
    unfinished: dict[int, str]  # with the reason

    @property
    def stacked(self) -> bool:
        """`parallel_models` does nothing where each replica is a job of its own."""
        timings = [replica.timing for replica in self.finished.values()]
        one_by_one = len(timings) > 1 and all(timings) and len(set(timings)) == len(timings)
        return self.asks_for_parallel and not one_by_one

    @property
    def nan(self) -> list[int]:
        return [number for number, replica in self.finished.items() if not replica.finite]

    @property
    def vetoed(self) -> list[int]:
        return [number for number, replica in self.finished.items() if not replica.passed]

    def versions(self, package: str) -> list[str]:
        found = (replica.versions.get(package) for replica in self.finished.values())
        return sorted({version for version in found if version})


def is_fit_folder(path: Path) -> bool:
    """Whether this is meant as one. It may still lack a part, which reading it names."""
    return any(os.path.exists(path / name) for name in ("nnfit", "filter.yml"))  # noqa: PTH110


def read_folder(path: Path) -> FitFolder:
    try:
        started = _replica_folders(path)
    except OSError as error:
        raise BadInput(f"{error.filename or path}: cannot be read: {error.strerror}") from None
    files = (
        f for folder in started.values() for kind in _READ for f in visible_files(folder, kind)
    )
    for file in (path / "filter.yml", path / "md5fk", *files):
        _require_bounded(file)
    with blaming(path / "filter.yml"):
        content = read_content(path / "filter.yml")
        if "fitting" not in content:
            raise BadInput("not a whole runcard of n3fit: it has no 'fitting' section")
        settings = runcards.training_settings(content)
    finished, unfinished, name = {}, {}, path.resolve().name
    for number, folder in started.items():
        try:
            finished[number] = read_replica(folder, name)
        except Unfinished as reason:
            unfinished[number] = str(reason)
    parallel = runcards.asks_for_parallel(content)
    return FitFolder(path, settings, parallel, _checksums(path), started, finished, unfinished)


def _require_bounded(file: Path) -> None:
    """One that is absent or unreadable is left to its reader, which says what that means."""
    with suppress(OSError), blaming(file):
        status = file.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            raise BadInput("is not an ordinary file")
        limit = limits.RUNCARD_SIZE if file.name == "filter.yml" else limits.FIT_FILE_SIZE
        limit.require(status.st_size)


def _replica_folders(path: Path) -> dict[int, Path]:
    """Those under `nnfit`. The ones under `postfit` are a selection, with other numbers."""
    if not path.is_dir():
        cause = "is a file; a fit's folder is compared only with another such folder"
        raise BadInput(f"{path}: {cause if path.exists() else 'no such folder'}")
    if not is_fit_folder(path):
        near = [*path.absolute().parents[:2], *sorted(path.iterdir())]
        hint = next((f"; did you mean {other}?" for other in near if is_fit_folder(other)), "")
        raise BadInput(f"{path}: not a folder of n3fit: it has no filter.yml and no nnfit/{hint}")
    if not (path / "filter.yml").exists():
        raise BadInput(f"{path}: has no filter.yml; copy the fit's runcard there under that name")
    entries = (path / "nnfit").iterdir() if (path / "nnfit").is_dir() else ()
    folders = {
        int(match[1]): entry
        for entry in entries
        if (match := re.fullmatch(r"replica_([1-9][0-9]{0,5})", entry.name))
    }
    if not folders:
        raise BadInput(f"{path}: has no replicas: there is no folder nnfit/replica_<number>")
    return dict(sorted(folders.items()))


def _checksums(path: Path) -> dict[str, str]:
    try:
        text = (path / "md5fk").read_text("utf-8-sig", errors="replace")
    except OSError:  # older versions write none
        return {}
    return dict(re.findall(r"^(\S+) ([0-9a-f]{32})$", text, flags=re.MULTILINE))
