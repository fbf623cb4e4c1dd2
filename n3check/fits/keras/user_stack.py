"""A stacked model that the user wrote, trained by `model.fit` or by their own step."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.core.errors import BadInput
from n3check.fits.keras.batches import Batch, leaves, mapped
from n3check.fits.keras.callbacks import callbacks_for
from n3check.fits.keras.matching import build_stacked, holders
from n3check.fits.keras.member import as_tensor, member_for, named_weights, prepare
from n3check.fits.keras.outcomes import infer
from n3check.fits.keras.problem import RESCHEDULED, ModelsProblem
from n3check.fits.keras.settings import optimizer_settings, spare_for
from n3check.fits.keras.single import TERMS
from n3check.fits.keras.stacks import KerasStack
from n3check.fits.keras.state import StackState
from n3check.fits.model import Tensor, assign, resetter
from n3check.fits.sequential.backend import compiled
from n3check.fits.sequential.optimizer import counters_of
from n3check.probe.observed import Ending, plant_nan
from n3check.probe.watcher import Epoch, Watcher


class UserStack(KerasStack):
    """Each replica's losses are taken from the model's outputs, by that replica's own model."""

    _layers_add_losses = False

    def __init__(self, problem: ModelsProblem, seeds: Sequence[int]) -> None:
        super().__init__(problem, seeds)
        sample = self._tables[0].sample()
        self._members = [member_for(problem.described.build, seed, sample) for seed in seeds]
        for member in self._members:
            prepare(member, sample)
        with keras.StatelessScope(collect_losses=True) as scope:
            for member in self._members:
                for training in (False, True):
                    member(mapped(as_tensor, sample[0]), training=training)
                    self._layers_add_losses |= bool(scope.losses)
        self.model = model = build_stacked(problem, seeds, self._members[0])
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
        weights = holders(problem, model, seeds, self._members[0])
        self._state = StackState(weights, model.optimizer, model.trainable_weights, len(seeds))
        self.layout = self._state.layout(TERMS)
        self.reset = resetter([*model.variables, *model.optimizer.variables])
        self._first_rate = _plain_rate(model)
        self._rescheduled: int | None = None
        self._spare = cache(
            lambda own: spare_for(optimizer_settings(own, problem.training.rule, 1))
        )
        self._measure = {
            mode: compiled(partial(self._losses_graph, mode)) for mode in (False, True)
        }
        self._training, self._validation, self._unshuffled = map(self._batches, range(3))

    def environment(self) -> dict[str, Any]:
        known = {} if self._rescheduled is None else {RESCHEDULED: self._rescheduled}
        return super().environment() | known

    def note_rate(self, epoch: int) -> None:
        """Beside a schedule in `build`'s optimizer, a callback is meant to give the same rates."""
        has_callbacks = self._rescheduled is None and self._problem.described.callbacks
        if has_callbacks and _plain_rate(self.model) != self._first_rate:
            self._rescheduled = None if _plain_rate(self._members[0]) is None else epoch

    def state(self) -> np.ndarray:
        return np.array(self._state.read())

    def load(self, states: np.ndarray) -> None:
        self._state.write(states)

    def outputs(self, held_out: bool) -> dict[str, np.ndarray]:
        outputs = self.model(mapped(as_tensor, self._shaped(self._tables[0].sample(held_out)[0])))
        return {"prediction": np.array(keras.tree.flatten(outputs)[0]).swapaxes(0, 1)}

    def results(self) -> dict[str, np.ndarray]:
        return {"training loss": self._mean_losses(self._unshuffled)}

    def validation(self) -> np.ndarray:
        return self._mean_losses(self._validation)

    def batch_losses(self, batch: int) -> tuple[np.ndarray, int]:
        """Each replica's, and the number of rows."""
        return self._losses(self._training[batch], training=True)

    def _batches(self, source: int) -> list[list[Batch]]:
        """For each batch of a part of the tables, that of each replica."""
        each = ([b for run in t[source].runs(0, 0) for b in run.batches()] for t in self._tables)
        return [[(self._shaped(x), *rest) for x, *rest in own] for own in zip(*each, strict=True)]

    def _shaped(self, x: Any) -> Any:
        """As a member's one `keras.Input` would make it, which a user's stack may lack."""
        inputs = getattr(self._members[0], "inputs", None) or []
        if len(inputs) != 1 or not isinstance(x, np.ndarray) or x.dtype == object:
            return x
        x = x[..., None] if x.ndim < len(inputs[0].shape) else x
        return x.astype(self._problem.training.dtype) if "float" in inputs[0].dtype else x

    def _mean_losses(self, batches: list[list[Batch]]) -> np.ndarray:
        losses, sizes = zip(*(self._losses(own, training=False) for own in batches), strict=True)
        with np.errstate(all="ignore"):
            return np.average(losses, 0, sizes).astype(losses[0].dtype)

    def _losses(self, batches: list[Batch], training: bool) -> tuple[np.ndarray, int]:
        values = [ops.convert_to_tensor(variable.value) for variable in self.model.variables]
        losses = self._measure[training](values, list(map(leaves, batches)))
        return np.array(losses), len(leaves(batches[0])[0])

    def _losses_graph(self, training: bool, values: list[Tensor], arrays: list[Any]) -> Tensor:
        """The scopes take whatever the layers would change."""
        count, form, losses = self._state.replicas, self._training[0][0], []
        if not training and len(arrays[0]) != len(leaves(form)):  # only one part has weights
            form = self._validation[0][0]
        batches = [mapped(lambda _, own=iter(own): next(own), form) for own in arrays]  # noqa: B008
        with keras.StatelessScope(list(zip(self.model.variables, values, strict=True))):
            outputs = self.model(batches[0][0], training=training)
            weights = [held.rows(held.variables, count) for held in self._state.weights.values()]
        for slot, (member, (x, y, weighing)) in enumerate(zip(self._members, batches, strict=True)):
            pairs = zip(named_weights(member).values(), weights, strict=True)
            own = [(weight, ops.reshape(rows[slot], weight.shape)) for weight, rows in pairs]
            with keras.StatelessScope(own, collect_losses=True):
                if self._layers_add_losses:
                    member(x, training=training)
                mine = keras.tree.map_structure(lambda output, n=slot: output[:, n], outputs)
                losses.append(member.compute_loss(x, y, mine, weighing))
        return ops.stack(losses)

    def train(self, watcher: Watcher) -> Ending:
        make, rule = self._problem.described.callbacks, self._problem.training.rule
        recorder = Recorder(self, watcher)
        plant_nan(self, watcher.plan, 0)
        self._fit(range(rule.epochs), [recorder, *callbacks_for(make, self._seeds[0])])
        returned = self.state()[:, : self.layout.weight_count]
        outcomes = []
        for slot, weights in enumerate(returned):
            outcome, returned[slot] = infer(rule, watcher, slot, weights, recorder.broken.get(slot))
            outcomes.append(outcome)
        self.load(returned)
        return self.ending(outcomes)

    def step(self, epoch: int) -> Epoch:
        self._count(self.model, epoch, 0)
        recorder = Recorder(self, None)
        self._fit(range(epoch, epoch + 1), [recorder])
        return recorder.latest

    def _count(self, model: keras.Model, epoch: int, batch: int) -> None:
        """Give its optimizer the counters that are due before this update."""
        optimizer, updates = model.optimizer, epoch * len(self._training) + batch
        optimizer.iterations.assign(updates)
        counters = counters_of(optimizer, model.trainable_weights)
        # The learning rate is the user's to get wrong.
        if others := [v for v in counters if v.name not in ("iteration", "learning_rate")]:
            assign(others, self._spare(model).counters_at(updates)[-len(others) :])

    def _fit(self, epochs: range, callbacks: list[Any]) -> None:
        """The batches come in order."""
        if self._problem.described.step:
            self._own_loop(epochs, keras.callbacks.CallbackList(callbacks, model=self.model))
            return
        (x, y, weights), held_out = (
            self._joined(own) for own in (self._training, self._validation)
        )
        size, held_size = (len(leaves(own[0])[0]) for own in (self._training, self._validation))
        self.model.fit(
            x, y, size, epochs.stop, initial_epoch=epochs.start, shuffle=False,
            sample_weight=weights, validation_data=held_out, validation_batch_size=held_size,
            callbacks=callbacks, verbose=0,
        )  # fmt: skip

    def _joined(self, batches: list[list[Batch]]) -> Batch:
        """The targets are (rows, replicas, ...), and so are weights that follow the seed."""
        each = [
            mapped(lambda *own: np.concatenate(own), *mine) for mine in zip(*batches, strict=True)
        ]
        x, y, weights = zip(*each, strict=True)
        dtype = self._problem.training.dtype
        targets = mapped(lambda *own: np.stack(own, axis=1).astype(dtype), *y)
        shared = all(map(np.array_equal, leaves(weights[0]) * len(weights), leaves(weights)))
        return x[0], targets, weights[0] if shared else mapped(lambda *w: np.stack(w, 1), *weights)

    def _own_loop(self, epochs: range, callbacks: Any) -> None:
        """Callbacks see the mean of the replicas' losses, as `loss` and `val_loss`."""
        model, step, recorder = self.model, self._problem.described.step, callbacks.callbacks[0]
        assert step
        model.stop_training = False
        callbacks.set_params({"epochs": epochs.stop, "steps": len(self._training), "verbose": 0})
        callbacks.on_train_begin()
        for epoch in epochs:
            callbacks.on_epoch_begin(epoch)
            for batch, own in enumerate(self._training):
                callbacks.on_train_batch_begin(batch)
                count = int(model.optimizer.iterations.numpy())
                step(model, *mapped(as_tensor, self._joined([own])[:2]))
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


def _plain_rate(model: keras.Model) -> float | None:
    """None for a schedule."""
    rate = model.optimizer.learning_rate
    return float(rate.numpy()) if isinstance(rate, keras.Variable) else None


class Recorder(keras.callbacks.Callback):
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
        if self._watcher:
            self._stack.note_rate(self._watcher.epochs)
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
