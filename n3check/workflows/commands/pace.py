"""Tell how far a run has come by what it writes. Elapsed time is mostly start-up."""

import time
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from n3check.workflows.commands.outputs import Outputs, key_of
from n3check.workflows.commands.workspace import CONSOLE, RunFiles, Snapshot

_FEWEST_SIZES = 4
_CHANGES = ""  # the key under which changes to any file are counted


class Goal(NamedTuple):
    key: str
    amount: float
    pause: float  # the usual time between two writes, in seconds


class ProgressWatcher:
    """Watches a run. Its measures are the bytes of each file, and the number of changes."""

    def __init__(
        self, run: RunFiles, goal: Goal | None = None, before: Snapshot | None = None
    ) -> None:
        self._run, self._goal = run, goal
        self._files = {n: status for n, status in (before or {}).items() if n not in CONSOLE}
        self._seen: dict[str, list[int]] = defaultdict(list)
        self._began: dict[str, float] = {}
        self._writes = [0.0]  # the times at which a change was seen
        self._reached: float | None = None
        self.since = 0  # the time, in nanoseconds, before which the goal's log was empty

    def __call__(self) -> bool:
        """Take a look. Returns whether it is time for the kill."""
        clock, now, written = time.time_ns(), time.monotonic(), self._run.written()
        sizes = Counter[str]()
        for name, (size, _, _) in written.items():
            sizes[key_of(name, events="tfevents" in name.name)] += self._run.growth(name, size)
        files = {name: status for name, status in written.items() if name not in CONSOLE}
        busy, self._files = files != self._files, files
        sizes[_CHANGES] = len(self._seen[_CHANGES]) + busy
        for key, size in sizes.items():
            if size > (self._seen[key] or [0])[-1]:
                self._seen[key].append(size)
                self._began.setdefault(key, now)
                busy |= self._goal is not None and key == self._goal.key
        self._writes += [now] * busy
        if self._goal is None:
            return False

        key, amount, pause = self._goal
        self.since = self.since if sizes[key] else clock
        if sizes[key] < max(amount, 1):
            return False
        # A checkpoint often follows a log's line. Waiting for it makes the kill repeatable.
        self._reached = self._reached or now
        return now - self._writes[-1] > pause / 3 or now - self._reached > 2 * pause

    @property
    def writes(self) -> int:
        """How often its files were seen to change."""
        return len(self._seen[_CHANGES])

    def goal(self, outputs: Outputs, share: float) -> Goal:
        """Where a like run has done this share: by the log that grew most steadily, if any did."""
        growing = [key for key in outputs.histories if len(self._seen[key]) >= _FEWEST_SIZES]
        key = max(growing, key=lambda key: len(self._seen[key]), default=_CHANGES)
        writes = np.array(self._writes)
        pauses = np.sort(np.diff(writes[writes >= self._began.get(key, np.inf)]))[:-2]
        # Half of the time is spent in longer pauses. The longest two are start-up and the end.
        longer = pauses[np.cumsum(pauses) >= pauses.sum() / 2]
        return Goal(key, share * (self._seen[key] or [0])[-1], longer[0] if len(longer) else 0.0)
