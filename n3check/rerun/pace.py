"""Tell how far a run has come by what it writes. Its time would be mostly start-up."""

import time
from collections import Counter, defaultdict

from n3check.rerun.outputs import Outputs, key_of
from n3check.rerun.workspace import CONSOLE, Run, Snapshot

_FEWEST_SIZES, _MOST_WAITS = 4, 5
_CHANGES = ""  # the key under which changes to any file are counted


class Pace:
    """Watches a run. Its measures are the bytes of each file, and the number of changes."""

    def __init__(self, run: Run, goal: tuple[str, float] | None = None) -> None:
        self._run, self._goal = run, goal
        self._files: Snapshot = {}
        self._seen: dict[str, list[int]] = defaultdict(list)
        self._overdue = 0  # looks since the goal was reached
        self.since = 0  # the time, in nanoseconds, before which the goal's log was empty

    def __call__(self) -> bool:
        """Take a look. Returns whether it is time for the kill."""
        now, written = time.time_ns(), self._run.written()
        sizes = Counter[str]()
        for name, (size, _, _) in written.items():
            sizes[key_of(name, events="tfevents" in name.name)] += self._run.growth(name, size)
        files = {name: status for name, status in written.items() if name not in CONSOLE}
        busy, self._files = files != self._files, files
        sizes[_CHANGES] = len(self._seen[_CHANGES]) + busy
        for key, size in sizes.items():
            if size > (self._seen[key] or [0])[-1]:
                self._seen[key].append(size)
        if self._goal is None:
            return False
        key, amount = self._goal
        self.since = self.since if sizes[key] else now
        self._overdue += sizes[key] >= max(amount, 1)
        # A checkpoint often follows a log's line. Waiting for it makes the kill repeatable.
        return self._overdue > (_MOST_WAITS if busy else 1)

    def goal(self, outputs: Outputs, share: float) -> tuple[str, float]:
        """Where a like run has done this share: by the log that grew most steadily, if any did."""
        growing = [key for key in outputs.histories if len(self._seen[key]) >= _FEWEST_SIZES]
        key = max(growing, key=lambda key: len(self._seen[key]), default=_CHANGES)
        return key, share * (self._seen[key] or [0])[-1]
