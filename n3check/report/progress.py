"""Show that long work goes on: one changing line on a terminal, or a line now and then in a log."""

import os
import time
from contextlib import suppress
from typing import TextIO

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 15.0
_SAVE_CURSOR, _RESTORE_CURSOR, _CLEAR = "\x1b7", "\x1b8", "\x1b[K"


class StatusLine:
    """It leaves the cursor where it was, so it can follow the start of another program's line."""

    def __init__(self, stream: TextIO, *, mid_line: bool = False) -> None:
        self._stream, self._mid_line = stream, mid_line
        self._live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._shown = 0.0 if self._live else time.monotonic()

    def __call__(self, label: str, done: int, total: int) -> None:
        wait = _LOG_SECONDS if not self._live else _REDRAW_SECONDS if done else 0
        if time.monotonic() < self._shown + wait:
            return
        self._shown = time.monotonic()
        count = f"{done} of {total}" if total else done
        text = f"{label}: {count}" if count else f"{label}..."
        if self._live:  # with wrapping off, so that a narrow window does not scroll
            self._write(f"{_SAVE_CURSOR}\x1b[?7l{_CLEAR} {text}\x1b[?7h{_RESTORE_CURSOR}")
        else:
            self._write(f"\n[working] {text} " if self._mid_line else f"[working] {text}\n")

    def clear(self) -> None:
        if self._live:
            self._write(_CLEAR)

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not end a fit
            self._stream.write(text)
            self._stream.flush()
