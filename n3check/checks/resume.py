"""`resume`: killed again and again, and resumed in fresh processes, a fit keeps every bit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from n3check.checks.kills import SegmentEnd, choose_kills, ends
from n3check.checks.numerics.bits import BitDifference, differing, first_difference
from n3check.checks.repeat import difference_between, record, uninterrupted
from n3check.checks.sides import Sides
from n3check.core.errors import CouldNotRun
from n3check.core.fit import Recording
from n3check.core.result import CheckResult, Divergence
from n3check.probe.record import EPOCH, ORDER, RATE, VALIDATED, Key, Moment, Record
from n3check.probe.segment import Kill

NAME = "resume"
NEEDS = "resumes", "this fit has no checkpoints; a KerasFit's `train` brings its own"
_ADVICE = "A checkpoint must hold all that the next update depends on."
_UNREPEATED = "the fit does not repeat itself, so what a resume changes is hidden; check `repeat`"


class Failure(NamedTuple):
    """One thing that went wrong after a kill."""

    divergence: Divergence
    killed: SegmentEnd  # the process before the one that differs
    # These are None if the fit did not go on.
    resumed: Record | None = None
    difference: BitDifference | None = None
    loaded: Moment | None = None  # the first state of that call of `fit`
    saved: Moment | None = None  # the same in the uninterrupted fit


@dataclass
class Interruptions:
    """A fit's uninterrupted run, and the kills that it has been put through."""

    sides: Sides
    straight: Record
    kills: dict[Kill, str]
    made: list[Kill] = field(default_factory=list)
    resumed: int = 0
    failures: list[Failure] = field(default_factory=list)  # of the check itself

    @property
    def saves(self) -> frozenset[int]:
        return frozenset(kill.epoch for kill in self.kills)

    @property
    def _first_state(self) -> int:
        return next(i for i, moment in enumerate(self.straight.moments) if moment.kind == "state")

    def until_failure(self, kills: Sequence[Kill]) -> list[Failure]:
        """Kill a new fit at these places. Returns what is wrong with the first process that is."""
        killed: SegmentEnd | None = None
        for ended in ends(self.sides, self.straight, kills, self.saves):
            if killed and (failures := self._after(killed, ended.record)):
                return failures
            if not killed:
                if isinstance(ended.record, Exception):
                    raise ended.record
                self.require_repeats(ended.record)
            killed = ended
            self.made += [ended.kill] if ended.kill else []
        return []

    def require_repeats(self, again: Record) -> None:
        if difference_between(again, self.straight):
            raise CouldNotRun(_UNREPEATED)

    def _after(self, killed: SegmentEnd, resumed: Record | Exception) -> list[Failure]:
        assert killed.kill
        found, skips, expected = "", False, self._first_state
        if isinstance(resumed, Exception):
            found = str(resumed)
        else:
            for call in _calls(resumed):
                start = _alignment(call[0], self.straight, expected, killed.kill)
                skips, expected = skips or start > expected, start + len(call)
                if failures := list(self._of_call(killed, resumed, call, start)):
                    return failures
            if skips or not self.resumed:
                self.resumed += skips
                return []
            found = "the fit begins anew"
        quantity, epoch = "checkpoint after the kill", killed.kill.epoch
        place = next(iter(killed.ruined + killed.begun), "checkpoint")
        divergence = Divergence(
            None, epoch, quantity, found, "the fit goes on", _ADVICE, place=place, phase="loading"
        )
        return [Failure(divergence, killed)]

    def _of_call(
        self, killed: SegmentEnd, resumed: Record, call: Sequence[Moment], start: int
    ) -> Iterator[Failure]:
        straight, loaded, saved = self.straight, call[0], self.straight.moments[start]
        for difference in _independent(call, straight.moments[start:], straight.idle_generators):
            if start > self._first_state and difference.theirs is saved:
                divergence = difference.divergence(straight, _ADVICE, " as loaded", "loading")
            else:
                divergence = difference.divergence(straight, _ADVICE)
            yield Failure(divergence, killed, resumed, difference, loaded, saved)


def run(sides: Sides) -> CheckResult:
    straight = uninterrupted(sides)
    if not straight.writes:
        return CheckResult(NAME, "skip", "this fit writes nothing in its folder")
    kills = choose_kills(straight)
    trial = sides.evidence[NAME] = Interruptions(sides, straight, kills)
    if straight.replicas:  # a stack shows its whole state only where it saves
        trial.straight = record(sides.subject_as(Recording), sides.replicas, trial.saves)
    trial.failures = trial.until_failure(list(kills))
    made = trial.made
    if trial.failures:
        trial.require_repeats(record(sides.subject_as(Recording), sides.replicas, trial.saves))
        divergence = trial.failures[0].divergence
        summary = f"{divergence.headline}, after a kill {kills.get(made[-1], 'in a write')}"
        return CheckResult(NAME, "fail", summary, divergence)
    if not trial.resumed:
        return CheckResult(NAME, "error", "after each kill the fit began anew, and loaded nothing")
    summary = f"bit for bit after kills {', '.join(kills[kill] for kill in made if kill in kills)}"
    if missed := [kills[kill] for kill in kills if kill not in made]:
        summary += f"; but no kill came {missed[0]}. Let it write large files only in its folder"
    details = {"kills": [kill._asdict() for kill in made], "resumed": trial.resumed}
    return CheckResult(NAME, "error" if missed else "pass", summary, details=details)


def _calls(run: Record) -> list[list[Moment]]:
    """The moments of each call of `fit`, from its first state on. Any may load a checkpoint."""
    states = [index for index, moment in enumerate(run.moments) if moment.kind == "state"]
    starts = [call.moment for call in run.calls] or states[:1] or [0]
    return [run.moments[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


def _alignment(first: Moment, straight: Record, expected: int, kill: Kill) -> int:
    """The straight run's moment that a call goes on from. It is `expected` if none was skipped.

    The weights tell, since the epoch may be what was lost.
    """
    states = {i: m for i, m in enumerate(straight.moments) if m.kind == "state" and i >= expected}
    if first.kind != "state" or not states:
        return len(straight.moments) - 1

    def position(state: Moment) -> tuple[int, int]:
        return straight.own_epoch(state), state.batch

    unlike = {i: [key[0] for key in differing(first, state)] for i, state in states.items()}
    alike = [i for i in states if "weights" not in unlike[i]]
    claimed = [i for i, state in states.items() if position(state) == position(first)]
    trained = [index for index in alike if index != min(states)]
    reached = [i for i, state in states.items() if state.epoch <= kill.epoch] or [min(states)]
    choices = [i for i in claimed if i in alike] or trained[-1:] or claimed or reached[-1:]
    return min(choices, key=lambda index: (len(unlike[index]), index not in reached, -index))


def _independent(
    ours: Sequence[Moment], theirs: Sequence[Moment], idle: set[Key]
) -> list[BitDifference]:
    """The first difference, and those that cannot follow from it.

    These are in the other parts of the loaded state, and in the data, which no weight changes.
    """
    first = theirs[0]

    def counts(moment: Moment, key: Key) -> bool:
        """Not a running mean in an epoch that is resumed halfway, nor what a start shows."""
        if key[0] == "tensor" and moment[1:3] == first[1:3]:
            return key in moment.tensors
        halfway = first.batch and moment.epoch == first.epoch
        return not (halfway and key[0] == "loss term") and key not in idle

    if not (earliest := first_difference(ours, theirs, counts)):
        return []
    if not earliest.key or ours[0].batch != first.batch:
        return [earliest]
    keys = [key for key in differing(ours[0], first) if counts(first, key)]
    by_stage: dict[str, BitDifference] = {} if keys else {earliest.stage: earliest}
    for key in sorted(keys, key=RATE.__eq__):
        if key != RATE or EPOCH not in keys:  # a schedule and a shuffler may read the epoch
            by_stage.setdefault(key[0], BitDifference(ours[0], first, key))
    for key in (ORDER, VALIDATED) if EPOCH not in keys else ():
        later = first_difference(ours, theirs, lambda _, own, key=key: own == key)  # type: ignore[misc]
        if later and later.key:
            by_stage.setdefault(key[0], later)
    return list(by_stage.values())
