"""`state`: a restarted PyTorch script goes on from the state that an uninterrupted one has."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from n3check.core.account import left_out
from n3check.core.result import CheckResult, Divergence
from n3check.core.words import listed

NAME = "state"
_UPDATED, _RATE = ("weights", "optimizer"), "schedule: learning rate"
_BATCH, _PARAMETERS = "data: batch", "weights: parameters"
#: Each part's name and advice. One that is lost often changes those after it too.
_PARTS = {
    "weights": ("weights", "Save and load the model's whole state_dict, with its buffers."),
    "optimizer": ("optimizer", "Save and load the optimizer's state_dict."),
    "schedule": ("schedule", "Save the scheduler after its step, and load it with the optimizer."),
    "scaler": ("scaler", "Save and load the scaler's state_dict."),
    "generators": ("generators", "Save their states, and set them just before the first step."),
    "data": ("position in the data", "Go on with the next batch, in that epoch's own order."),
}
_UNSEEN = "Look for other state that a step reads, such as a second model, and save it too."


class Update(NamedTuple):
    """One line of the probe's, with checksums."""

    state: dict[str, int]  # by `part: which`
    drawn: list[str]  # the generators that it drew from
    result: int  # of the parameters after it
    optimizer: int  # tells it from the others of its process


def read_updates(path: Path) -> list[Update]:
    """None if the command makes none with PyTorch, or if the probe has given up."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    rows = list(map(json.loads, lines))
    return [] if any("error" in row for row in rows) else [Update(**row) for row in rows]


def ends(updates: list[Update]) -> set[int]:
    """The last result of each optimizer."""
    return set({own.optimizer: own.result for own in updates}.values())


def _unlike(ours: Update, theirs: Update) -> list[str]:
    return [n for n in theirs.state | ours.state if ours.state.get(n) != theirs.state.get(n)]


class Restart:
    """The updates after a restart, beside those of an uninterrupted run."""

    def __init__(self, straight: list[Update], killed: list[Update], after: list[Update]) -> None:
        self._straight = straight
        same = [ours.result == theirs.result for ours, theirs in zip(after, straight, strict=False)]
        self.started_over = len(after) >= len(straight) and same[0]
        # A script may make some updates at every start, as a search for the learning rate does.
        repeated = 0 if self.started_over or all(same) else same.index(False)
        self._after = after[repeated:]
        # What differs between any two runs, as an unused generator does, has not been lost.
        self._noise = set(_unlike(killed[0], straight[0])) if killed else set()
        by_count, first = max(len(straight) - len(self._after), 0), self._after[0]
        weights = first.state[_PARAMETERS]
        self.start = min(
            (n for n, own in enumerate(straight) if n and own.state[_PARAMETERS] == weights),
            key=lambda n: (len(_unlike(first, straight[n])), abs(n - by_count)),
            default=by_count,
        )

    def check(self) -> CheckResult:
        straight, after = self._straight[self.start :], self._after
        if after[-1].result == straight[-1].result and ends(after) <= ends(straight):
            summary = f"from update {self.start} on, it ends with the same parameters"
            return CheckResult(NAME, "pass", summary)
        for number, (ours, theirs) in enumerate(zip(after, straight, strict=False), self.start):
            if ours.result != theirs.result:
                return self._failure(number, ours, theirs)
        counts = self.start + len(after), len(self._straight)
        advice = "Save and load the count of steps and epochs, and the state of early stopping."
        found = Divergence(None, min(counts), "number of updates", *counts, advice, phase="loading")
        return CheckResult(
            NAME, "fail", "it makes {} updates in all, not {}".format(*counts), found
        )

    def _failure(self, number: int, ours: Update, theirs: Update) -> CheckResult:
        lost = self._lost(ours, theirs)
        # Every update changes these two. If they were right after loading, another part did that.
        loaded = self._lost(self._after[0], self._straight[self.start])
        causes = {p: own for p, own in lost.items() if p in loaded or p not in _UPDATED}
        lost = causes or lost
        parts, notes = [part for part in _PARTS if part in lost], []
        batches = [own.state.get(_BATCH) for own in self._straight]
        if "data" in lost and ours.state.get(_BATCH) in batches:
            notes.append(f"its batch is that of update {batches.index(ours.state.get(_BATCH))}")
            parts.sort(key=lambda part: part == "generators")
        words = [f"the {_PARTS[part][0]} ({listed(lost[part], 4)})" for part in parts]
        if same := [
            _PARTS[p][0] for p in _PARTS if p not in lost and self._is_equal(p, ours, theirs)
        ]:
            notes.append(f"these are the same: {', '.join(same)}")
        if not parts and (unlike := set(_unlike(ours, theirs)) - self._noise):
            names = listed(sorted(name.partition(": ")[2] for name in unlike), 4)
            notes.append(f"these differ too, but were not seen to act in that update: {names}")
        unseen = "parameters", _UNSEEN
        place, advice = _PARTS[parts[0]] if parts else unseen
        found = Divergence(
            None, number, place, "as resumed", "as uninterrupted", advice, tolerance=None,
            phase="loading", experiments=tuple(notes),
        )  # fmt: skip
        what = f"with another state of {' and '.join(words)}" if parts else "for no reason it sees"
        summary = f"resumed at update {self.start}; update {number} differs, {what}"
        return CheckResult(NAME, "fail", summary, found, {"lost": lost})

    @staticmethod
    def _is_equal(part: str, ours: Update, theirs: Update) -> bool:
        own = [name for name in theirs.state if name.startswith(part)]
        return bool(own) and not set(own) & set(_unlike(ours, theirs))

    def _lost(self, ours: Update, theirs: Update) -> dict[str, list[str]]:
        """A generator counts if the update draws from it, or if it could have made the batch.

        A scheduler counts if it has set another rate, since a rebuilt one has other bookkeeping.
        """
        items = [name for name in _unlike(ours, theirs) if name not in self._noise]
        items = [name for name in items if _RATE in items or not name.startswith("schedule")]
        others = [name for name in items if not name.startswith("generators")]
        lost = defaultdict(list)
        for name in items:
            is_used = len({own.state.get(name) for own in self._straight}) > 1
            acts = name in theirs.drawn or _BATCH in others
            if name in others or (is_used and acts):
                lost[name.partition(": ")[0]].append(name.partition(": ")[2])
        return dict(lost)


def within_tolerance(result: CheckResult) -> CheckResult:
    """Checksums cannot tell how large a difference is."""
    skipped = CheckResult(NAME, "skip", result.summary)
    return skipped.given([left_out("the live state", "it is compared exactly, and --rtol is set")])
