"""A pipe to or from a worker, which never blocks for longer than its caller allows."""

import io
import os
import select
from collections.abc import Callable
from typing import IO, Any

from n3check.launch.waiting import Silence

_POLL_SECONDS = 0.5


class WatchedPipe(io.RawIOBase):
    """Each wait is counted in a new `silence()`, which raises at its limit."""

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
