"""What the stacks of a user's model share, and n3check's own one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from n3check.core.environment import describe
from n3check.fits.keras.loop import BatchLoop
from n3check.fits.keras.member import build_member
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.single import SHOWN_ROWS, SingleKerasModel
from n3check.fits.keras.stacking import Stacking
from n3check.fits.keras.state import Holder, StackState
from n3check.fits.model import resetter
from n3check.fits.stacked.backend import device_of
from n3check.probe.observed import Ending, plant_nan
from n3check.probe.trace import Outcome
from n3check.probe.watcher import Epoch, Watcher


class KerasStack(ABC):
    def __init__(
        self, problem: ModelsProblem, model: keras.Model, state: StackState, variables: list[Any]
    ) -> None:
        self._problem, self._table, self.model, self._state = problem, problem.table, model, state
        self.layout = state.layout(SingleKerasModel.training_terms)
        self.reset = resetter(variables)

    @abstractmethod
    def losses(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each replica's on these rows, outside training."""

    def environment(self) -> dict[str, Any]:
        return describe(keras.backend.backend(), *device_of(self._state.read()), self._problem.code)

    def state(self) -> np.ndarray:
        return np.array(self._state.read())

    def load(self, states: np.ndarray) -> None:
        self._state.write(states)

    def set_weights(self, slot: int, weights: np.ndarray) -> None:
        states = self.state()
        states[slot, : len(weights)] = weights
        self.load(states)

    def inputs(self) -> list[dict[str, np.ndarray]]:
        return [{} for _ in range(self._state.replicas)]

    def intermediates(self) -> dict[str, np.ndarray]:
        return {"prediction": self._predict(self._table.x[: self._table.batch_size])}

    def _predict(self, x: np.ndarray) -> np.ndarray:
        return np.array(self.model(x.astype(self._problem.training.dtype))).swapaxes(0, 1)

    def epoch(
        self, before: np.ndarray, loss: np.ndarray, norms: np.ndarray, validation: np.ndarray
    ) -> Epoch:
        """One that has just ended."""
        terms = validation[:, None]
        return Epoch(
            before, self.state(), loss[:, None], norms, validation, terms, validation, terms[:, :0]
        )

    def ending(self, outcomes: list[Outcome]) -> Ending:
        """At the weights that the fit returns."""
        table, weights = self._table, self.state()[:, : self.layout.weight_count]
        outputs = self._predict(table.validation_x[:SHOWN_ROWS])
        first = outputs.reshape(*outputs.shape[:2], -1)[:, :, 0]
        curves = {"x": np.indices(first.shape, float)[1], "prediction": first}
        return Ending(outcomes, weights, {"training loss": self.losses(table.x, table.y)}, curves)


class EnsembleStack(KerasStack):
    """The very loop of `Ensemble.fit`."""

    def __init__(self, problem: ModelsProblem, seeds: Sequence[int]) -> None:
        stacking = Stacking([build_member(problem.described.build, seed) for seed in seeds], seeds)
        self._loop = loop = BatchLoop(stacking, problem.training, problem.table, seeds)
        weights = {n: Holder([w], tuple(w.shape[1:]), 0) for n, w in stacking.weights.items()}
        trained = list(loop.optimizer.trainable.values())
        state = StackState(weights, loop.optimizer, trained, len(seeds))
        super().__init__(problem, stacking.model, state, loop.variables)

    def losses(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        dtype = self._problem.training.dtype
        return np.array(self._loop.losses(x.astype(dtype), y.astype(dtype)))

    def train(self, watcher: Watcher) -> Ending:
        plant_nan(self, watcher.plan, 0)
        for number in range(self._problem.training.rule.epochs):
            watcher.add(self._take(number, watcher))
            if self._loop.finished or watcher.leaves_off_after(number):
                break
        self._loop.keep_best()
        return self.ending(self._loop.stopper.outcomes())

    def step(self, epoch: int) -> Epoch:
        self._loop.optimizer.skip_to(epoch * self._table.batches)
        return self._take(epoch, None)

    def _take(self, number: int, watcher: Watcher | None) -> Epoch:
        before = self.state()
        loss, norms = self._loop.update(number)
        if watcher:
            plant_nan(self, watcher.plan, number + 1)
        return self.epoch(before, loss, norms, self._loop.validate(number, loss))
