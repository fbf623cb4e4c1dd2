"""Judge single steps for `losses`. A step that was judged while the fit ran is not judged again."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from n3check.checks.idle import IdleWeights
from n3check.checks.numerics.step import StepJudge
from n3check.checks.numerics.tolerance import CLOSE_TWINS, Judgement
from n3check.checks.sides import Sides
from n3check.core.errors import Crashed
from n3check.core.fit import REPLICAS_IN_A_CALL, Imitation
from n3check.probe.plan import Twin
from n3check.probe.trace import Step

#: Calls carry 1, 2, 4 and so on up to so many steps, so that an early failure wastes few.
_MOST_IN_A_CALL, _MOST_BYTES = 64, 1 << 24
#: Nearly all right steps need no other twins than these, and a wrong one needs them all.
_USUAL = (None, *CLOSE_TWINS[:4])
#: A replica, an epoch, and the subject's step.
Place = tuple[int, int, Step]


class Judged(NamedTuple):
    replica: int
    epoch: int
    step: Step
    judgement: Judgement
    errors: np.ndarray  # each quantity's, relative and with its sign
    optimizers: np.ndarray  # the share of them that two stock optimizers may differ by


class StepAuditor:
    """Judges the subject's steps against the reference's, and remembers each judgement."""

    def __init__(self, sides: Sides) -> None:
        self._sides, self._judged = sides, dict[tuple[int, int], Judged]()
        self._judge: StepJudge | None = None
        self._fetched: dict[Place, dict[Twin | None, Step]] = {}
        self._failure, self.idle = "", IdleWeights(sides)
        self.breaks_off_before = 0  # a difference before this epoch ends the fit, once
        self.broken_off_by: Judged | None = None

    @classmethod
    def of(cls, sides: Sides) -> Self:
        """The look at the first epochs and the whole check share one, if they share a reference."""
        known = sides.evidence.get("steps")
        if not (known and known._sides.reference is sides.reference):
            sides.evidence["steps"] = known = cls(sides)
        return known

    def __call__(self, replica: int, epoch: int, step: Step) -> Judged:
        judge = self._judge_for(step)
        if known := self._known(replica, epoch, step):
            return known
        plain = self._sides.reference_step(replica, epoch, step)
        taken = self._fetched.pop((replica, epoch, step), {})

        def reference(twin: Twin | None) -> Step:
            return taken.get(twin) or taken.setdefault(twin, plain(twin))

        judge, judgement = self.idle.judged(judge, replica, epoch, step, reference)
        judgement = judge.allowing_for_noise(
            judgement, step, reference, lambda scales: plain(None, Imitation(scales))
        )
        errors = judge.signed_errors(step, reference(None))
        self._judged[replica, epoch] = judged = Judged(replica, epoch, step, judgement, *errors)
        shown = self._sides.plot_data
        shown.margins.setdefault(replica, {})[epoch] = judgement.margin
        losses = reference(None).losses
        loss = losses.validation if step.validation_terms.size else losses.training
        shown.stepped.setdefault(replica, {})[epoch] = float(loss)
        return judged

    def _judge_for(self, step: Step) -> StepJudge:
        self._judge = self._judge or self._sides.step_judge(step)
        return self._judge

    def _known(self, replica: int, epoch: int, step: Step) -> Judged | None:
        known = self._judged.get((replica, epoch))
        return known if known and _same(self._judge_for(step), known.step, step) else None

    def fetching(self, places: Iterable[Place]) -> Iterator[Place]:
        """The same places. The reference takes their steps beforehand, many in one call."""
        rest, count = iter(places), 1
        while batch := list(_of_few_replicas(islice(rest, count))):
            self._fetched = {place: {} for place in batch if not self._known(*place)}
            with suppress(Crashed):  # it comes again in its turn, after any earlier difference
                self._fetch()
            yield from batch
            count = min(2 * count, _MOST_IN_A_CALL, 1 + _MOST_BYTES // batch[0][2].before.nbytes)

    def _fetch(self) -> None:
        places = list(self._fetched)
        for twin in _USUAL:
            if not (places := [place for place in places if not twin or self._needs_more(place)]):
                return
            calls = [(n, e, step.before, step.after, step.draws, twin) for n, e, step in places]
            for place, taken in zip(places, self._sides.reference.steps(calls), strict=True):
                self._fetched[place][twin] = taken

    def _needs_more(self, place: Place) -> bool:
        replica, _, step = place
        try:
            judge = self.idle.likely_judge(self._judge_for(step), replica)
            judge(step, self._fetched[place].__getitem__)
        except KeyError:
            return True
        return False

    def follow(self, steps: Mapping[int, Mapping[int, Step]]) -> bool:
        """Judge a running fit's latest steps, and say whether the fit should go on.

        It goes on after a late failure, since other checks need its trace.
        """

        def matters(epoch: int) -> bool:
            return not self._failure or epoch < self.breaks_off_before

        places = ((n, e, step) for n, own in steps.items() for e, step in own.items() if matters(e))
        for replica, epoch, step in self.fetching(places):
            if not matters(epoch):
                continue
            self._sides.progress(f"checking epoch {epoch}; steps checked", len(self._judged), 0)
            judged = self(replica, epoch, step)
            if mismatch := judged.judgement.failure:
                if epoch < self.breaks_off_before:
                    self.breaks_off_before, self.broken_off_by = 0, judged
                    return False
                self._failure = f"replica {replica}, epoch {epoch}: {mismatch.quantity} differs"
        if self._failure:
            self._sides.progress(self._failure, 0, 0)
        return True


def _of_few_replicas(places: Iterator[Place]) -> Iterator[Place]:
    replicas = set[int]()
    while len(replicas) < REPLICAS_IN_A_CALL and (place := next(places, None)):
        replicas.add(place[0])
        yield place


def unchecked_in_float64(sides: Sides, places: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Both sides take these steps again, from the same states. Returns those that stay in doubt."""
    if sides.training.dtype == "float64" or not (problem := sides.problem.in_float64()):
        return places
    with sides.vary(problem) as double:
        auditor = StepAuditor(double)

        def status(replica: int, epoch: int) -> str:
            sides.progress("checking steps in double precision", 0, 0)
            states = {n: state.astype(float) for n, state in sides.states_before(epoch).items()}
            step = double.subject.step(epoch, states)[replica]
            return auditor(replica, epoch, step).judgement.status

        statuses = [status(place["replica"], place["epoch"]) for place in places]
    if "different" in statuses:  # then agreement elsewhere proves nothing
        return places
    return [place for place, found in zip(places, statuses, strict=True) if found != "equal"]


def _same(judge: StepJudge, first: Step, second: Step) -> bool:
    pairs = (first.before, second.before), (judge.values(first), judge.values(second))
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
