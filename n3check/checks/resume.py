"""`resume`: killed again and again, and resumed in fresh processes, a fit keeps every bit."""

import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from n3check.checks.numerics.bits import BitDifference, differing, first_difference
from n3check.checks.repeat import difference_between, record
from n3check.checks.sides import Sides
from n3check.core.errors import BadInput, CouldNotRun, Crashed
from n3check.core.fit import Recording
from n3check.core.result import CheckResult, Divergence
from n3check.probe.record import Key, Moment, Record
from n3check.probe.segment import Kill, Segment

NAME = "resume"
NEEDS = "resumes", "this fit has no checkpoints; a KerasFit's `train` brings its own"
_ADVICE = (
    "A checkpoint must hold all that the next update depends on: weights, optimizer, epoch, the "
    "stopper, random state and the order of the data."
)
_UNREPEATED = "the fit does not repeat itself, so what a resume changes is hidden; check `repeat`"


class FailedResume(NamedTuple):
    straight: Record
    kill: Kill  # the one before the segment that differs
    segment: Record | None = None  # None if it crashed
    difference: BitDifference | None = None
    batch: int = 0  # before which the weights that it loaded were saved


def run(sides: Sides) -> CheckResult:
    sides.progress("the uninterrupted fit", 0, 0)
    straight = record(sides.subject_as(Recording), sides.replicas)
    sides.about.setdefault("subject", straight.environment)
    if not straight.writes:
        return CheckResult(NAME, "skip", "this fit writes nothing in its folder")
    kills = choose_kills(straight)
    saves = frozenset(kill.epoch for kill in kills)
    if straight.replicas:  # a stack shows its whole state only where it saves
        straight = record(sides.subject_as(Recording), sides.replicas, saves)

    def require_repeats(again: Record) -> None:
        if difference_between(again, straight):
            raise CouldNotRun(_UNREPEATED)

    made: list[Kill] = []
    resumed = 0
    for segment, kill in _segments(sides, list(kills), saves):
        if not made:
            if isinstance(segment, Exception):
                raise segment
            require_repeats(segment)
        else:
            start = 0 if isinstance(segment, Exception) else _alignment(segment, straight, made[-1])
            if divergence := _divergence(sides, straight, segment, start, made[-1], bool(resumed)):
                require_repeats(record(sides.subject_as(Recording), sides.replicas, saves))
                summary = f"{divergence.headline}, after a kill {kills.get(made[-1], 'in a write')}"
                return CheckResult(NAME, "fail", summary, divergence)
            resumed += start > 0
        made += [kill] if kill else []
    if not resumed:
        return CheckResult(NAME, "error", "after each kill the fit began anew, and loaded nothing")
    summary = f"bit for bit after kills {', '.join(kills[kill] for kill in made if kill in kills)}"
    if missed := [kills[kill] for kill in kills if kill not in made]:
        summary += f"; but no kill came {missed[0]}. Let it write large files only in its folder"
    details = {"kills": [kill._asdict() for kill in made], "resumed": resumed}
    return CheckResult(NAME, "error" if missed else "pass", summary, details=details)


def choose_kills(straight: Record) -> dict[Kill, str]:
    """In order, each with where it hurts. All come after the first checkpoint."""
    first, last = max(straight.writes[0], 1), straight.epochs - 1
    batches = 1 + max(moment.batch for moment in straight.moments)
    rewrites = [epoch - 1 for epoch in straight.writes[1:]]  # each ends with a write
    reasons: dict[Kill, list[str]] = {}
    for epoch, reason in (
        (straight.waiting, "inside the patience window"),
        (straight.schedule_step, "at a schedule step"),
    ):
        if epoch and first <= epoch <= last:
            reasons.setdefault(Kill(epoch), []).append(reason)
    # A full batch is always killed inside its update, so any other kill will do for this one.
    middle = Kill(max(last // 4, first), batches // 2)
    if batches == 1 and reasons and min(reasons).epoch < last - 1:
        middle = min(reasons)
    reasons.setdefault(middle, []).append("mid-epoch")
    taken = {kill.epoch for kill in reasons}
    later = [epoch for epoch in rewrites if epoch > min(taken)]
    if not later:
        raise CouldNotRun("the fit is too short to interrupt; let it save three times or more")
    epoch = next((epoch for epoch in later if epoch not in taken), later[0])
    reasons[Kill(epoch, batches - 1, writing=True)] = ["during the write"]
    return {kill: f"{' and '.join(reasons[kill])} (epoch {kill.epoch})" for kill in sorted(reasons)}


def _segments(
    sides: Sides, kills: list[Kill], saves: frozenset[int]
) -> Iterator[tuple[Record | Exception, Kill | None]]:
    """Each process's record, and the kill that ended it. The next process starts up meanwhile.

    A kill that was meant for the write of a checkpoint, but cut another, is given as a plain one.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="n3check-")), "fit")
        folder.mkdir()
        ready: deque[Recording] = deque([stack.enter_context(sides.fresh_subject())])
        for number, kill in enumerate([*kills, None]):
            sides.progress("killing and resuming", number, len(kills) + 1)
            if kill:
                ready.append(stack.enter_context(sides.fresh_subject()))
            segment = Segment(folder, sides.replicas, saves, kill)
            try:
                whole = ready.popleft().record(segment)
            except (CouldNotRun, BadInput) as error:
                if left := segment.left():
                    spared = kill and kill.writing and not segment.was_cut(left)
                    yield left, kill._replace(writing=False, batch=-1) if kill and spared else kill
                    continue
                if not isinstance(error, Crashed | BadInput):
                    raise
                yield error, None
            else:
                if not whole.moments:
                    raise CouldNotRun("after a kill, the fit returned without a watched update")
                yield whole, None
            return


def _states(run: Record) -> Iterator[tuple[int, Moment]]:
    return ((index, moment) for index, moment in enumerate(run.moments) if moment.kind == "state")


def _alignment(segment: Record, straight: Record, kill: Kill) -> int:
    """The straight run's moment that a segment resumed from, or 0 for a new start.

    The weights tell, since the epoch may be what was lost.
    """
    first = next((moment for _, moment in _states(segment)), None)
    if first is None:
        return len(straight.moments) - 1
    states = dict(_states(straight))
    alike = [i for i, state in states.items() if "weights" not in dict(differing(first, state))]
    claimed = [i for i, state in states.items() if state[1:3] == first[1:3]]
    trained = [index for index in alike if index != min(states)]
    index = next(iter([*(i for i in claimed if i in alike), *trained[-1:], *claimed]), None)
    if index is None:
        index = max(i for i, state in states.items() if state.epoch <= kill.epoch)
    return 0 if index == min(states) else index


def _divergence(
    sides: Sides,
    straight: Record,
    segment: Record | Exception,
    start: int,
    kill: Kill,
    had_saved: bool,
) -> Divergence | None:
    if isinstance(segment, Exception) or (had_saved and not start):
        sides.evidence[NAME] = FailedResume(straight, kill)
        quantity = "checkpoint after the kill"
        found = str(segment) if isinstance(segment, Exception) else "the fit begins anew"
        return Divergence(None, kill.epoch, quantity, found, "the fit goes on", _ADVICE)
    first = straight.moments[start]

    def counts(moment: Moment, key: Key) -> bool:
        """Not a running mean in an epoch that is resumed halfway, nor what a start shows."""
        if key[0] == "tensor" and moment[1:3] == first[1:3]:
            return key in moment.tensors
        halfway = first.batch and moment.epoch == first.epoch
        return not (halfway and key[0] == "loss term") and key not in straight.idle_generators

    moments = (
        segment.moments[next((i for i, _ in _states(segment)), 0) :] if start else segment.moments
    )
    difference = first_difference(moments, straight.moments[start:], counts)
    if not difference:
        return None
    sides.evidence[NAME] = FailedResume(straight, kill, segment, difference, first.batch)
    when = " as loaded" if difference.theirs is first else ""
    return difference.divergence(straight.replicas, _ADVICE, when)


def survives_plain_kill(sides: Sides, kill: Kill) -> bool:
    """Whether the fit goes on from its checkpoint after a kill that spares the write."""
    segments = list(_segments(sides, [kill._replace(writing=False)], frozenset([kill.epoch])))
    last = segments[-1][0]
    return isinstance(last, Record) and all(state[1:3] > (0, 0) for _, state in _states(last))
