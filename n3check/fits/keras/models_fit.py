"""A user's `Models` as the subject: stacked by `Ensemble`, or by the user."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from n3check.core.fit import Recording, Scripted, Subject, implements
from n3check.core.passes import Dissected, Passes, States
from n3check.fits.keras.dissection import DissectedStack
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.rates import as_draws
from n3check.fits.keras.stacks import EnsembleStack
from n3check.fits.sequential.nudges import nudge_state
from n3check.fits.stacked.stopper import replay_scripts
from n3check.probe.observed import ObservedFit, WatchedStack
from n3check.probe.plan import Twin
from n3check.probe.trace import Losses, Outcome, Step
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

    def _with_draws(self, replicas: tuple[int, ...], slot: int, epoch: int, step: Step) -> Step:
        """From those of the earlier epochs, the reference's callbacks set its learning rate."""
        stack = self._stacks[replicas]
        if not (isinstance(stack, EnsembleStack) and self._problem.described.callbacks):
            return step
        return replace(step, draws=as_draws(stack.logs[slot][:epoch]))
