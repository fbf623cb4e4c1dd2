"""Some replicas in n3fit's model, as a stack that can be watched and stepped."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from n3check.core.environment import describe
from n3check.fits.keras.state import StackState
from n3check.fits.model import Tensor, assign, resetter
from n3check.fits.n3fit import hooks
from n3check.fits.sequential.optimizer import SpareOptimizer, counters_of
from n3check.fits.stacked.backend import device_of
from n3check.formats.bundle import FLAVOURS, INDEPENDENT
from n3check.probe.observed import Ending, plant_nan
from n3check.probe.trace import Outcome
from n3check.probe.training import Training
from n3check.probe.watcher import Epoch, Watcher


class N3fitStack:
    def __init__(self, models: hooks.Models, training: Training) -> None:
        self.models, self._model, self._training = models, models.model, training
        optimizer, trained = self._model.optimizer, self._model.trainable_weights
        optimizer.build(trained)
        self._state = StackState(models.weights(), optimizer, trained, models.replicas)
        self.layout = self._state.layout(models.terms)
        self._counters = counters_of(optimizer, trained)
        self.reset = resetter([*models.pdf.variables, *optimizer.variables, *models.multipliers])
        self._multipliers = [[np.array(weight.numpy()) for weight in models.multipliers]]
        self._read, self._write, self._update, self._look = (
            tf.function(method, autograph=False)
            for method in (
                self._state.read,
                self._state.write,
                self._update_graph,
                self._look_graph,
            )
        )

    def environment(self) -> dict[str, Any]:
        environment = describe(
            "tensorflow", *device_of(self._read()), hooks.location() / "__init__.py"
        )
        environment["versions"]["n3fit"] = hooks.version()
        program = {"program": f"n3fit {hooks.version()}", "path": str(hooks.location())}
        return environment | program | {"own_settings": True}

    def state(self) -> np.ndarray:
        return np.array(self._read())

    def load(self, states: np.ndarray) -> None:
        self._write(states)

    def set_weights(self, slot: int, weights: np.ndarray) -> None:
        self.models.set_weights(slot, list(self.layout.unpack(weights).values()))

    def inputs(self) -> list[dict[str, np.ndarray]]:
        return [self.models.inputs(slot) for slot in range(self.models.replicas)]

    # The whole fit

    def train(self, watcher: Watcher) -> Ending:
        return self.ending(watcher, self.watch(watcher, self.models.new_stopping()))

    def watch(self, watcher: Watcher, stopping: Any) -> list[Outcome]:
        """Let n3fit train. The watcher only reads, unless it has a NaN to plant."""
        recorder = _Recorder(self, watcher, stopping)
        plant_nan(self, watcher.plan, 0)
        self.models.train(stopping, recorder)
        return hooks.outcomes(stopping, recorder.finished)

    def ending(self, watcher: Watcher, outcomes: list[Outcome]) -> Ending:
        stacked = [held.axis is not None for held in self._state.trainable.values()]
        norms = np.hypot.reduce(np.array(watcher.gradient_norms, float), axis=1)
        weights = self.state()[:, : self.layout.weight_count]
        return Ending(
            outcomes, weights, self.results(), self.curves(), np.where(stacked, norms, np.nan)
        )

    def look(self) -> list[np.ndarray]:
        """The state, and its training terms and gradient norms, in a graph beside n3fit's own."""
        return [np.array(tensor) for tensor in self._look()]

    def _look_graph(self) -> tuple[Tensor, Tensor, Tensor]:
        trained = self._model.trainable_weights
        with tf.GradientTape() as tape:
            outputs = keras.tree.flatten(self._model(self.models.x))
            loss = sum(self._model.loss(None, output) for output in outputs)
        gradients = tape.gradient(loss, trained, unconnected_gradients="zero")
        norms = self._state.norms(dict(zip(map(id, trained), gradients, strict=True)))
        return self._state.read(), ops.stack(outputs, axis=1), norms

    # One step

    @cached_property
    def _rehearsal(self) -> tuple[int, Callable[[int], None]]:
        return self.models.rehearse()

    @property
    def budget(self) -> int:
        """How many updates n3fit makes if no replica stops."""
        return self._rehearsal[0]

    @cached_property
    def spare(self) -> SpareOptimizer:
        optimizer = keras.optimizers.serialize(self._model.optimizer)
        return SpareOptimizer(replace(self._training, optimizer=optimizer), self._training.dtype)

    def step(
        self,
        epoch: int,
        validate_at: np.ndarray | None = None,
        scales: Sequence[float] | None = None,
    ) -> Epoch:
        """n3fit's own training step, with the multipliers that its own callbacks give."""
        multipliers = self.models.multipliers
        while len(self._multipliers) <= epoch:
            assign(multipliers, self._multipliers[-1])
            self._rehearsal[1](len(self._multipliers) - 1)
            self._multipliers.append([np.array(weight.numpy()) for weight in multipliers])
        settings = [*self.spare.counters_at(epoch), *self._multipliers[epoch]]
        factors = np.array(scales or [1] * len(self.layout.trainable), self._training.dtype)
        before, after, terms, norms = map(np.array, self._update(settings, factors))
        if validate_at is not None:
            self.load(validate_at)
        validation = self.models.validation(self.models.validation_model.compute_losses())
        return Epoch(before, after, terms, norms, *validation)

    def _update_graph(self, settings: list[Tensor], scales: Tensor) -> tuple[Tensor, ...]:
        model, seen = self._model, {}
        apply, compute_loss = model.optimizer.apply, model.compute_loss
        own = zip(self._state.trainable.values(), ops.unstack(scales), strict=True)
        factors = {id(variable): scale for held, scale in own for variable in held.variables}

        def see_terms(x: Any, y: Any, y_pred: Any, *arguments: Any, **keywords: Any) -> Tensor:
            seen["terms"] = ops.stack(keras.tree.flatten(y_pred), axis=1)
            return compute_loss(x, y, y_pred, *arguments, **keywords)

        def see_gradients(gradients: list[Tensor], weights: list[Any]) -> None:
            scaled = {id(w): g * factors[id(w)] for g, w in zip(gradients, weights, strict=True)}
            seen["norms"] = self._state.norms(scaled)
            apply(list(scaled.values()), weights)

        assign([*self._counters, *self.models.multipliers], settings)
        before, targets = self._state.read(), [ops.zeros((1, 1))] * len(self.layout.training_terms)
        with (
            patch.object(model, "compute_loss", see_terms),
            patch.object(model.optimizer, "apply", see_gradients),
        ):
            model.train_step((self.models.x, targets))
        return before, self._state.read(), seen["terms"], seen["norms"]

    # What is reported

    def results(self) -> dict[str, np.ndarray]:
        """They are computed only once or twice, so compiling would take far longer."""
        tf.config.run_functions_eagerly(True)
        try:
            return self.models.results()
        finally:
            tf.config.run_functions_eagerly(False)

    def curves(self) -> dict[str, np.ndarray]:
        x, pdf = self.models.pdf_at_nodes()
        nodes = np.broadcast_to(x, (len(pdf), len(x)))
        return {"x": nodes} | {name: pdf[:, FLAVOURS.index(name)] for name in INDEPENDENT}

    def intermediates(self) -> dict[str, np.ndarray]:
        return {"PDF": self.models.pdf_at_nodes()[1]}


class _Recorder(keras.callbacks.Callback):
    """It comes before n3fit's stopper, so an epoch is complete only when the next begins."""

    def __init__(self, stack: N3fitStack, watcher: Watcher, stopping: Any) -> None:
        super().__init__()
        self._stack, self._watcher, self._stopping = stack, watcher, stopping
        self._open: list[np.ndarray] = []
        self.finished = True

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._complete()
        self._open = self._stack.look()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        plant_nan(self._stack, self._watcher.plan, self._watcher.epochs + 1)
        self._open.insert(1, self._stack.state())
        self._stack.models.validation_model.latest = {}
        if self._watcher.leaves_off_after(self._watcher.epochs):
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        self._complete()
        if self._watcher.leaves_off_after(self._watcher.epochs - 1):
            self.finished = self._stopping.stop_here() or self._watcher.epochs == self._stack.budget

    def _complete(self) -> None:
        if self._open:
            validation = self._stack.models.validation_model
            losses = validation.latest or validation.compute_losses()  # not asked for after a NaN
            self._watcher.add(Epoch(*self._open, *self._stack.models.validation(losses)))
