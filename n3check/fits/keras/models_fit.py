"""A user's `Models` as the subject: stacked by `Ensemble`, or by the user."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from n3check.core.fit import Recording, Scripted, Subject, implements
from n3check.core.passes import Dissected, Passes, States
from n3check.fits.keras.dissection import DissectedStack
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.rates import as_draws
from n3check.fits.keras.stacks import EnsembleStack
from n3check.fits.sequential.nudges import nudge_state
from n3check.fits.stacked.stopper import replay_scripts
from n3check.probe.observed import ObservedFit, WatchedStack
from n3check.probe.plan import Plan, Twin
from n3check.probe.record import Record
from n3check.probe.trace import Losses, Outcome, Step, Trace
from n3check.probe.training import StoppingRule


@implements(Subject)
@implements(Scripted)
@implements(Recording)
@implements(Dissected)
class ModelsFit(ObservedFit):
    _problem: ModelsProblem

    def _build(self, replicas: tuple[int, ...]) -> WatchedStack:
        kind = DissectedStack if self._problem.described.stacked else EnsembleStack
        return kind(self._problem, [self._problem.seed(replica) for replica in replicas])

    def replay(self, rule: StoppingRule, scripts: Sequence[Losses]) -> list[tuple[Outcome, int]]:
        return replay_scripts(rule, scripts, self._problem.training.dtype)

    def run(self, plan: Plan, record: Record | None = None) -> Trace:
        trace = super().run(plan, record)
        for number, replica in trace.replicas.items():
            for epoch, step in replica.steps.items():
                replica.steps[epoch] = self._with_logs(tuple(plan.replicas), number, epoch, step)
        return trace

    def step(self, epoch: int, states: Mapping[int, np.ndarray]) -> dict[int, Step]:
        steps = super().step(epoch, states)
        return {n: self._with_logs(tuple(states), n, epoch, step) for n, step in steps.items()}

    def dissect(
        self, replica: int, states: States, epoch: int, batch: int | None
    ) -> tuple[Passes, States]:
        stack = cast(DissectedStack, self._loaded(states))
        passes = stack.dissect(list(states).index(replica), epoch, batch)
        return passes, dict(zip(states, stack.state(), strict=True))

    def dissect_alone(
        self, replica: int, states: States, epoch: int, batch: int | None, twin: Twin | None
    ) -> Passes:
        nudged = {number: nudge_state(state, twin) for number, state in states.items()}
        stack = cast(DissectedStack, self._loaded(nudged))
        return stack.dissect_alone(list(states).index(replica), epoch, batch)

    def set_by_callbacks(self, replica: int, stack: Sequence[int], epoch: int) -> dict[str, int]:
        return cast(DissectedStack, self._stack(stack)).set_by_callbacks(
            stack.index(replica), epoch
        )

    def _with_logs(self, replicas: tuple[int, ...], replica: int, epoch: int, step: Step) -> Step:
        """From those of the earlier epochs, the reference's callbacks set its learning rate."""
        stack = self._stacks[replicas]
        if not (isinstance(stack, EnsembleStack) and self._problem.described.callbacks):
            return step
        return replace(step, draws=as_draws(stack.logs[replicas.index(replica)][:epoch]))
