"""Wait for as long as the other party shows signs of life, and otherwise say so and give up."""

import io
import math
import os
import select
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self

from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.fit import no_progress
from n3check.probe.plan import Progress

_QUIET_SECONDS = 5
_POLL_SECONDS = 0.5


class GivenUp(CouldNotRun):
    """A worker or a cluster showed no sign of life for the whole of the limit."""


@dataclass(frozen=True)
class WaitLimit:
    """The user's `--wait-limit`, if there is one, and where to say that n3check is waiting."""

    seconds: float | None = None
    progress: Progress = no_progress

    @classmethod
    def of(cls, given: Any) -> Self:
        if given is None:
            return cls()
        with suppress(ValueError):
            if 0 < (seconds := float(str(given))) <= math.inf:
                return cls(seconds)
        raise BadInput(f"--wait-limit: must be a number of seconds above 0, or inf, not {given!r}")


DEFAULT_LIMIT = WaitLimit()


class Silence:
    """How long `signs` has given the same answer. `problem` says what that means."""

    def __init__(
        self, limit: WaitLimit, default: float, signs: Callable[[], object], problem: str
    ) -> None:
        self._limit, self._progress = limit.seconds or default, limit.progress
        self._signs, self._problem = signs, problem
        self._latest: object = None
        self._seconds = 0.0

    def add(self, seconds: float) -> None:
        """The waits are summed and no clock is read, so a job that was suspended whole goes on."""
        earlier, self._latest = self._latest, self._signs()
        self._seconds = self._seconds + seconds if self._latest == earlier else 0.0
        if self._seconds >= self._limit:
            raise GivenUp(f"{self._problem}; gave up at --wait-limit {self._limit:g} seconds")
        if self._seconds >= min(_QUIET_SECONDS, self._limit / 2):
            label = f"{self._problem}; seconds waited, of --wait-limit {self._limit:g}"
            self._progress(label, math.ceil(self._seconds), 0)


def activity(pid: int) -> list[object]:
    """What changes whenever a process or one of its descendants computes, or merely wakes."""
    import psutil

    found: list[object] = []
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            with suppress(psutil.Error):
                found.append((process.pid, process.cpu_times(), process.num_ctx_switches()))
    return found


class WatchedPipe(io.RawIOBase):
    """A worker's pipe. Each wait is counted in a new `silence()`, which raises at its limit."""

    def __init__(self, pipe: IO[bytes], silence: Callable[[], Silence]) -> None:
        self._pipe, self._silence = pipe, silence
        os.set_blocking(pipe.fileno(), False)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        self._wait(select.POLLIN)
        return os.readv(self._pipe.fileno(), [buffer])

    def write(self, content: Any, /) -> int:
        """Writes all of it, unlike other raw files."""
        rest = whole = memoryview(content)
        while rest:
            self._wait(select.POLLOUT)
            rest = rest[os.write(self._pipe.fileno(), rest) :]
        return len(whole)

    def close(self) -> None:
        self._pipe.close()
        super().close()

    def _wait(self, event: int) -> None:
        poll, silence = select.poll(), self._silence()
        poll.register(self._pipe, event)
        while not poll.poll(1000 * _POLL_SECONDS):
            silence.add(_POLL_SECONDS)
