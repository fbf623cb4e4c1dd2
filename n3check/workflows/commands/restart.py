"""Tell whether a restarted command resumed. One that starts over ends with the same results.

A sign of resuming is a log that goes on from a later step, or a read of a file that the killed run
saved, followed by clearly fewer writes than a whole run makes.
"""

import os
from contextlib import ExitStack
from typing import Literal

import numpy as np

from n3check.formats.logs.log import Log
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.pace import ProgressWatcher
from n3check.workflows.commands.workspace import CONSOLE, RunFiles

_MOST_WATCHED = 100
_LONG_AGO = 10**9  # in nanoseconds, as a file's time

Finding = Literal["started over", "resumed", "nothing left", "unknown"]


class RestartWatcher:
    """Watches which files of the killed run it reads, how often it writes, and if a log shrinks."""

    def __init__(self, run: RunFiles, killed: Outputs, since: int, stack: ExitStack) -> None:
        self._killed, self._read, self._shrunk = killed, False, set[str]()
        self._run, self._written = run, (written := run.written())
        logs = {name: key for key in killed.histories for name in killed.parts[key]}
        self._logs = [(key, run.path(name), written[name][0]) for name, key in logs.items()]
        saved = [n for n in written if n not in (*logs, *CONSOLE) and written[n][1] >= since]
        self._saved = {}
        self._pace = ProgressWatcher(run, before=written)
        for name in sorted(saved, key=lambda name: written[name][1])[-_MOST_WATCHED:]:
            # Held open, so that its times can be seen after another file has taken its name.
            descriptor = stack.enter_context(run.path(name).open("rb")).fileno()
            os.utime(descriptor, ns=(_LONG_AGO, written[name][1]))
            self._saved[descriptor] = written[name][1]

    def __call__(self) -> bool:
        self._pace()
        for descriptor, changed in self._saved.items():
            status = os.fstat(descriptor)
            self._read |= status.st_atime_ns != _LONG_AGO and status.st_mtime_ns == changed
        for key, path, size in self._logs:
            try:
                if path.stat().st_size < size:
                    self._shrunk.add(key)
            except OSError:
                self._shrunk.add(key)
        return False

    def finding(self, resumed: Outputs, straight: Outputs, most_writes: float) -> Finding:
        """A checkpoint can be read and not used, so a read counts only if less work followed."""
        found = {
            self._of_log(key, resumed.logs[key], log)
            for key, log in straight.histories.items()
            if key in resumed.logs
        }
        if "started over" in found:
            return "started over"
        now = self._run.written()
        idle = all(now[name] == self._written.get(name) for name in now if name not in CONSOLE)
        if found == {"nothing left"} or (idle and not found):
            return "nothing left"
        spared_work = self._read and self._pace.writes < most_writes
        return "resumed" if spared_work or "resumed" in found else "unknown"

    def _of_log(self, key: str, log: Log, straight: Log) -> Finding:
        name = max(straight.metrics, key=lambda name: len(straight.series[name].steps), default="")
        if name not in log.series or log.counted:
            return "unknown"
        whole, steps = straight.series[name].steps, log.series[name].steps
        killed = self._killed.logs.get(key)
        old = killed.series[name].steps if killed and name in killed.series else steps[:0]
        if len(old) >= len(whole):
            return "nothing left"
        if not len(old) or not np.array_equal(old, steps[: len(old)]):
            return "resumed" if steps[0] > whole.min() else "unknown"
        new = steps[len(old) :]
        if len(new) and new[0] == whole.min():
            return "started over"
        appended = key not in self._shrunk and key in self._killed.histories
        return "resumed" if appended or (len(new) and new[0] < old[-1]) else "unknown"
