"""Judge single steps for `losses`. A step that was judged while the fit ran is not judged again."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from n3check.checks.idle import IdleWeights
from n3check.checks.numerics.step import StepJudge
from n3check.checks.numerics.tolerance import Judgement
from n3check.checks.sides import Sides
from n3check.probe.trace import Step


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
        self._judge = judge = self._judge or self._sides.step_judge(step)
        known = self._judged.get((replica, epoch))
        if known and _same(judge, known.step, step):
            return known
        plain = self._sides.reference_step(replica, epoch, step)
        judge, judgement = self.idle.judged(judge, replica, epoch, step, reference := cache(plain))
        errors = judge.signed_errors(step, reference(None))
        self._judged[replica, epoch] = judged = Judged(replica, epoch, step, judgement, *errors)
        shown = self._sides.plot_data
        shown.margins.setdefault(replica, {})[epoch] = judgement.margin
        shown.stepped.setdefault(replica, {})[epoch] = float(reference(None).losses.validation)
        return judged

    def follow(self, steps: Mapping[int, Mapping[int, Step]]) -> bool:
        """Judge a running fit's latest steps, and say whether the fit should go on.

        It goes on after a late failure, since other checks need its trace.
        """
        for replica, epoch in ((n, epoch) for n, taken in steps.items() for epoch in taken):
            early = epoch < self.breaks_off_before
            if self._failure and not early:
                continue
            self._sides.progress(f"auditing epoch {epoch}; steps so far", len(self._judged), 0)
            judged = self(replica, epoch, steps[replica][epoch])
            if mismatch := judged.judgement.failure:
                if early:
                    self.breaks_off_before, self.broken_off_by = 0, judged
                    return False
                self._failure = f"replica {replica}, epoch {epoch}: {mismatch.quantity} differs"
        if self._failure:
            self._sides.progress(self._failure, 0, 0)
        return True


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
