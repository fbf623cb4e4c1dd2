"""One process's part of a fit that may be killed and resumed."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import NamedTuple

from .names import RECORDS
from .record import Record
from .wire import Message


class Kill(NamedTuple):
    """The process dies at this batch or, if `writing`, in the first large write after it."""

    epoch: int
    batch: int = 0
    writing: bool = False


class Segment(NamedTuple):
    folder: Path  # for checkpoints; the fit resumes from what is there
    replicas: tuple[int, ...]
    saves: frozenset[int] = frozenset()  # a fit that can be told saves before these epochs
    kill: Kill | None = None
    landmarks: dict[tuple[int, int, bytes], int] | None = None  # of the uninterrupted `Record`

    @property
    def record_file(self) -> Path:
        """Where a process leaves its record, for its parent alone, before it dies."""
        return self.folder.with_suffix(".record")

    def leave(self, record: Record) -> None:
        with self.record_file.open("wb") as file:
            RECORDS.encode(record).write(file)

    def left(self) -> Record | None:
        if not self.record_file.exists():
            return None
        with self.record_file.open("rb") as file:
            record: Record = RECORDS.decode(Message.read(file))
        self.record_file.unlink()
        return record

    def files(self) -> frozenset[tuple[str, int, int]]:
        """Each with its time and its size."""
        found = ((file, file.stat()) for file in self.folder.rglob("*") if file.is_file())
        return frozenset((str(file), own.st_mtime_ns, own.st_size) for file, own in found)

    def was_cut(self, record: Record) -> bool:
        """Whether the fit died while it wrote in its folder, and not a log elsewhere."""
        return bool(self.files() - record.files)

    def die_in_next_write(self, record: Record) -> None:
        """The kernel ends the process, as abruptly as SIGKILL, once a file is half written."""
        import resource  # which only Unix has

        record.files = self.files()
        half = max((size for _, _, size in record.files), default=2) // 2
        self.leave(record)
        for stream in (1, 2):  # they go to a file too
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (half, half))


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
