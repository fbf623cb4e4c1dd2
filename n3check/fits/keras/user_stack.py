"""A stacked model that the user wrote, trained by `model.fit` or by their own step."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.core.errors import BadInput
from n3check.fits.keras.losses import ReplicaLosses, for_each_replica
from n3check.fits.keras.matching import build_stacked, holders
from n3check.fits.keras.member import build_member
from n3check.fits.keras.outcomes import infer
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.stacks import KerasStack
from n3check.fits.keras.state import StackState
from n3check.fits.model import Tensor
from n3check.fits.sequential.backend import compiled
from n3check.fits.sequential.optimizer import SpareOptimizer, counters_of
from n3check.probe.observed import Ending, plant_nan
from n3check.probe.watcher import Epoch, Watcher


class UserStack(KerasStack):
    """Each replica's losses are taken from the model's outputs, with the one-replica loss."""

    def __init__(self, problem: ModelsProblem, seeds: Sequence[int]) -> None:
        member = build_member(problem.described.build, seeds[0])
        self._losses = ReplicaLosses(member, problem.table)
        model = build_stacked(problem, seeds, member)
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
        weights = holders(problem, model, seeds, member)
        state = StackState(weights, model.optimizer, model.trainable_weights, len(seeds))
        super().__init__(problem, model, state, [*model.variables, *model.optimizer.variables])
        self._measure = {
            mode: compiled(partial(self._losses_graph, mode)) for mode in (False, True)
        }

    def losses(self, x: np.ndarray, y: np.ndarray, training: bool = False) -> np.ndarray:
        values = [ops.convert_to_tensor(variable.value) for variable in self.model.variables]
        arrays = (array.astype(self._problem.training.dtype) for array in (x, y))
        return np.array(self._measure[training](values, *arrays))

    def _losses_graph(self, training: bool, values: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        """The scope takes whatever the layers would change."""
        count = self._state.replicas
        with keras.StatelessScope(list(zip(self.model.variables, values, strict=True))):
            weights = [
                ops.reshape(held.rows(held.variables, count), (count, *held.shape))
                for held in self._state.trainable.values()
            ]
            return self._losses(
                for_each_replica(y, count), self.model(x, training=training), weights
            )

    def train(self, watcher: Watcher) -> Ending:
        make, rule = self._problem.described.callbacks, self._problem.training.rule
        recorder = _Recorder(self, watcher)
        plant_nan(self, watcher.plan, 0)
        self._fit(range(rule.epochs), [recorder, *keras.tree.flatten(make() if make else [])])
        returned = self.state()[:, : self.layout.weight_count]
        outcomes = []
        for slot, weights in enumerate(returned):
            outcome, returned[slot] = infer(rule, watcher, slot, weights, recorder.broken.get(slot))
            outcomes.append(outcome)
        self.load(returned)
        return self.ending(outcomes)

    def step(self, epoch: int) -> Epoch:
        counters = counters_of(self.model.optimizer, self.model.trainable_weights)
        values = self._spare.counters_at(epoch * self._table.batches)
        for variable, value in zip(counters, values, strict=True):
            if variable.name != "learning_rate":  # which is the user's to get wrong
                variable.assign(value)
        recorder = _Recorder(self, None)
        self._fit(range(epoch, epoch + 1), [recorder])
        return recorder.latest

    @cached_property
    def _spare(self) -> SpareOptimizer:
        return SpareOptimizer(self._problem.training, self._problem.training.dtype)

    def _fit(self, epochs: range, callbacks: list[Any]) -> None:
        """The targets are repeated for each replica, and the batches come in order."""
        count, dtype = self._state.replicas, self._problem.training.dtype
        x, y, held_x, held_y = (array.astype(dtype) for array in self._table[:4])
        y, held_y = (np.repeat(array[:, None], count, axis=1) for array in (y, held_y))
        if self._problem.described.step:
            self._own_loop(x, y, epochs, keras.callbacks.CallbackList(callbacks, model=self.model))
            return
        self.model.fit(
            x, y, self._table.batch_size, epochs.stop, initial_epoch=epochs.start, shuffle=False,
            validation_data=(held_x, held_y), validation_batch_size=len(held_x),
            callbacks=callbacks, verbose=0,
        )  # fmt: skip

    def _own_loop(self, x: np.ndarray, y: np.ndarray, epochs: range, callbacks: Any) -> None:
        """Callbacks see the mean of the replicas' losses, as `loss` and `val_loss`."""
        model, step, recorder = self.model, self._problem.described.step, callbacks.callbacks[0]
        assert step
        model.stop_training = False
        callbacks.set_params({"epochs": epochs.stop, "steps": self._table.batches, "verbose": 0})
        callbacks.on_train_begin()
        for epoch in epochs:
            callbacks.on_epoch_begin(epoch)
            for batch, rows in enumerate(self._table.rows(0, epoch)):
                callbacks.on_train_batch_begin(batch)
                count = int(model.optimizer.iterations.numpy())
                step(model, ops.convert_to_tensor(x[rows]), ops.convert_to_tensor(y[rows]))
                if not epoch and not batch and int(model.optimizer.iterations.numpy()) == count:
                    raise BadInput("step: must update the weights through model.optimizer")
                callbacks.on_train_batch_end(batch, {"loss": recorder.losses[-1].mean()})
                if model.stop_training:
                    break
            logs = {"loss": recorder.mean_loss().mean(), "val_loss": self.validation().mean()}
            callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        callbacks.on_train_end()

    def validation(self) -> np.ndarray:
        return self.losses(self._table.validation_x, self._table.validation_y)

    def batch_losses(self, batch: int) -> tuple[np.ndarray, int]:
        """Each replica's, and the number of rows."""
        rows = slice(batch * self._table.batch_size, (batch + 1) * self._table.batch_size)
        x, y = self._table.x[rows], self._table.y[rows]
        return self.losses(x, y, training=True), len(x)


class _Recorder(keras.callbacks.Callback):
    """It comes before the user's callbacks. On JAX, reading `model` brings its variables back."""

    latest: Epoch

    def __init__(self, stack: UserStack, watcher: Watcher | None) -> None:
        super().__init__()
        self._stack, self._watcher = stack, watcher
        self.losses: list[np.ndarray] = []
        self._sizes: list[int] = []
        #: By slot: the weights around the first epoch at which something was not finite.
        self.broken: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def mean_loss(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.average(self.losses, 0, self._sizes).astype(self.losses[0].dtype)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if getattr(self.model, "steps_per_execution", 1) != 1:
            raise BadInput("stacked: steps_per_execution hides the batches; compile without it")
        if batch == 0:
            self._before, self.losses, self._sizes = self._stack.state(), [], []
        losses, size = self._stack.batch_losses(batch)
        self.losses.append(losses)
        self._sizes.append(size)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.model and self._watcher and batch == self.params["steps"] - 1:
            plant_nan(self._stack, self._watcher.plan, self._watcher.epochs + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        stack, count = self.model and self._stack, self._stack.layout.weight_count
        self.latest = stack.epoch(
            self._before, self.mean_loss(), self._before[:, :0], stack.validation()
        )
        losses = self.latest.losses(count)
        sound = np.isfinite(losses.training) & np.isfinite(losses.validation) & losses.finite
        for slot in np.flatnonzero(~sound).tolist():
            self.broken.setdefault(
                slot, (self._before[slot, :count], self.latest.after[slot, :count])
            )
        if self._watcher:
            self._watcher.add(self.latest)
            if self._watcher.leaves_off_after(epoch):
                self.model.stop_training = True
