"""Choose where to kill a fit, and run it in a chain of processes that die there."""

import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from n3check.checks.sides import Sides
from n3check.core.errors import BadInput, CouldNotRun, Crashed
from n3check.core.fit import Recording
from n3check.probe.record import Record
from n3check.probe.segment import Kill, Segment


class SegmentEnd(NamedTuple):
    """What one process did, and the kill that ended it."""

    record: Record | Exception
    kill: Kill | None = None
    #: After a kill in a write: the files that it left shorter or removed, and those that it began.
    ruined: tuple[str, ...] = ()
    begun: tuple[str, ...] = ()


def choose_kills(straight: Record) -> dict[Kill, str]:
    """In order, each with where it hurts. All come after the first checkpoint."""
    first, last = max(straight.writes[0], 1), straight.epochs - 1
    rewrites = [epoch - 1 for epoch in straight.writes[1:]]  # each ends with a write

    def batches(epoch: int) -> int:
        return 1 + max((m.batch for m in straight.moments if m.epoch == epoch), default=0)

    reasons: dict[Kill, list[str]] = {}
    for epoch, reason in (
        (straight.waiting, "inside the patience window"),
        (straight.schedule_step, "at a schedule step"),
    ):
        if epoch and first <= epoch <= last:
            reasons.setdefault(Kill(epoch), []).append(reason)
    # A full batch is always killed inside its update, so any other kill will do for this one.
    middle = Kill(epoch := max(last // 4, first), batches(epoch) // 2)
    if batches(epoch) == 1 and reasons and min(reasons).epoch < last - 1:
        middle = min(reasons)
    reasons.setdefault(middle, []).append("mid-epoch")
    taken = {kill.epoch for kill in reasons}
    later = [epoch for epoch in rewrites if epoch > min(taken)]
    if not later:
        raise CouldNotRun("the fit is too short to interrupt; let it save three times or more")
    epoch = next((epoch for epoch in later if epoch not in taken), later[0])
    reasons[Kill(epoch, batches(epoch) - 1, writing=True)] = ["during the write"]
    if len(straight.calls) > 1 and max(reasons).epoch <= (begins := straight.calls[-1].begins):
        reasons.setdefault(Kill(min(begins + 1, last)), []).append("in the last call of fit")
    return {kill: f"{' and '.join(reasons[kill])} (epoch {kill.epoch})" for kill in sorted(reasons)}


def ends(
    sides: Sides, straight: Record, kills: Sequence[Kill], saves: frozenset[int]
) -> Iterator[SegmentEnd]:
    """From an empty folder. The next process starts up while one runs.

    A kill that was meant for the write of a checkpoint, but cut another, is given as a plain one.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="n3check-")), "fit")
        folder.mkdir()
        ready: deque[Recording] = deque([stack.enter_context(sides.fresh_subject())])
        landmarks = straight.landmarks()
        for number, kill in enumerate([*kills, None]):
            sides.progress("killing and resuming", number, len(kills) + 1)
            if kill:
                ready.append(stack.enter_context(sides.fresh_subject()))
            segment = Segment(folder, sides.replicas, saves, kill, landmarks)
            try:
                whole = ready.popleft().record(segment)
            except (CouldNotRun, BadInput) as error:
                if left := segment.left():
                    yield _killed(segment, left)
                    continue
                if not isinstance(error, Crashed | BadInput):
                    raise
                yield SegmentEnd(error)
            else:
                if not whole.moments:
                    raise CouldNotRun("after a kill, the fit returned without a watched update")
                yield SegmentEnd(whole)
            return


def _killed(segment: Segment, left: Record) -> SegmentEnd:
    if not (kill := segment.kill) or not kill.writing:
        return SegmentEnd(left, kill)
    if not segment.was_cut(left):
        return SegmentEnd(left, kill._replace(writing=False, batch=-1))
    before, after = (
        {str(Path(path).relative_to(segment.folder)): size for path, _, size in sorted(files)}
        for files in (left.files, segment.files())
    )
    ruined = [name for name, size in before.items() if after.get(name, -1) < size]
    return SegmentEnd(
        left, kill, tuple(ruined), tuple(name for name in after if name not in before)
    )
