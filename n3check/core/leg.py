"""One process's part of a fit that may be killed and resumed."""

import os
import pickle
import signal
from pathlib import Path
from typing import NamedTuple

from n3check.core.record import Record


class Kill(NamedTuple):
    """The process dies at this batch or, if `writing`, in the first large write after it."""

    epoch: int
    batch: int = 0
    writing: bool = False


class Leg(NamedTuple):
    folder: Path  # for checkpoints; the fit resumes from what is there
    replicas: tuple[int, ...]
    saves: frozenset[int] = frozenset()  # a fit that can be told saves before these epochs
    kill: Kill | None = None

    @property
    def testament(self) -> Path:
        """Where a process leaves its record, for its parent alone, before it dies."""
        return self.folder.with_suffix(".record")

    def leave(self, record: Record) -> None:
        self.testament.write_bytes(pickle.dumps(record))

    def left(self) -> Record | None:
        if not self.testament.exists():
            return None
        record: Record = pickle.loads(self.testament.read_bytes())
        self.testament.unlink()
        return record

    @property
    def files(self) -> list[Path]:
        return [file for file in self.folder.rglob("*") if file.is_file()]

    def was_cut(self, record: Record) -> bool:
        """Whether the fatal write was to a file in the folder, and not to a log, say."""
        return any(file.stat().st_size == record.cut_at for file in self.files)

    def die_in_next_write(self, record: Record) -> None:
        """The kernel ends the process, as abruptly as SIGKILL, once a file is half written."""
        import resource  # which only Unix has

        record.cut_at = max((file.stat().st_size for file in self.files), default=2) // 2
        self.leave(record)
        for stream in (1, 2):  # they go to a file too
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (record.cut_at, record.cut_at))


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
