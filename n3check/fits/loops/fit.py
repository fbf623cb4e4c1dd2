"""A user's `Loops` as the subject."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from n3check.core.fit import Recording, Subject, implements
from n3check.core.passes import Dissected, Passes, States
from n3check.fits.loops.hooks import gradients, module_outputs
from n3check.fits.loops.loop import Loop, Values
from n3check.fits.loops.problem import LoopsProblem
from n3check.fits.loops.reference import LoopReference
from n3check.fits.loops.stack import LoopStack
from n3check.fits.sequential.nudges import nudge_state
from n3check.fits.sequential.reference import StepTask
from n3check.probe.observed import ObservedFit
from n3check.probe.plan import Progress, Twin
from n3check.probe.trace import Step


@implements(Subject)
@implements(Recording)
@implements(Dissected)
class LoopsFit(ObservedFit):
    _problem: LoopsProblem

    def __init__(self, problem: LoopsProblem, progress: Progress) -> None:
        super().__init__(problem, progress)
        self._alone = LoopReference(problem)

    def _build(self, replicas: tuple[int, ...]) -> LoopStack:
        return LoopStack(self._problem, replicas)

    def _with_draws(self, replicas: tuple[int, ...], slot: int, epoch: int, step: Step) -> Step:
        return replace(step, draws=self._exact(replicas, slot, epoch))

    def _exact(self, replicas: tuple[int, ...], slot: int, epoch: int) -> Values:
        return cast(LoopStack, self._stacks[replicas]).exact[epoch][slot]

    def dissect(
        self, replica: int, states: States, epoch: int, batch: int | None
    ) -> tuple[Passes, States]:
        stack, packing = cast(LoopStack, self._loaded(states)), self._problem.packing
        loop, slot = stack.loaded(epoch), stack.slots[list(states).index(replica)]
        before = packing.vector(slot.of(loop.values, packing.shapes))
        with module_outputs() as outputs, gradients(loop) as seen:
            taken = stack.take(loop, epoch)
        own = {phase: slot.of(values, packing.shapes) for phase, values in seen.items()}
        alone = self.dissect_alone(replica, states, epoch, batch, None)
        own["forward"] = {
            name: row
            for name, output in outputs.items()
            if ("forward", name) in alone
            and (row := _row(output, slot.position, slot.members, alone["forward", name]))
            is not None
        }
        moved = taken.after[slot.position] - before
        passes = self._passes(loop, own, taken.training_terms[slot.position], moved)
        return passes, dict(zip(states, stack.state(), strict=True))

    def dissect_alone(
        self, replica: int, states: States, epoch: int, batch: int | None, twin: Twin | None
    ) -> Passes:
        exact = self._exact(tuple(states), list(states).index(replica), epoch)
        task = StepTask(replica, epoch, nudge_state(states[replica], twin), twin, draws=exact)
        loop, vector = self._alone.loaded(task), self._problem.packing.vector
        before = vector(loop.values)
        with module_outputs() as outputs, gradients(loop) as seen:
            loss = loop.step(epoch)
        return self._passes(loop, {"forward": outputs} | seen, loss, vector(loop.values) - before)

    def _passes(
        self, loop: Loop, seen: dict[str, Values], loss: np.ndarray, moved: np.ndarray
    ) -> Passes:
        """The settings are the Python numbers of the state, such as an optimizer's rate."""
        numbers = [n for n, leaf in loop.tree.leaves.items() if type(leaf) in (int, float)]
        seen = seen | {
            "loss": {"loss": loss},
            "moved": self.layout().unpack(moved),
            "setting": {name: loop.values[name] for name in numbers if name in loop.values},
        }
        return {(phase, name): array for phase, own in seen.items() for name, array in own.items()}

    def set_by_callbacks(self, replica: int, stack: Sequence[int], epoch: int) -> dict[str, int]:
        return {}


def _row(output: np.ndarray, slot: int, members: int, alone: np.ndarray) -> np.ndarray | None:
    """Of the axes that could be the members', the one that comes closest to the member alone."""
    axes = [axis for axis, length in enumerate(output.shape) if length == members]
    rows = [output, *(np.take(output, slot, axis) for axis in axes)]
    fitting = [
        row.reshape(alone.shape) for row in rows if row.squeeze().shape == alone.squeeze().shape
    ]
    return min(
        fitting, key=lambda row: np.abs(np.subtract(row, alone, dtype=float)).sum(), default=None
    )
