"""Some replicas in n3fit's model, as a stack that can be watched and stepped."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import keras
import numpy as np

from n3check.core.environment import describe
from n3check.fits.model import assign, resetter
from n3check.fits.n3fit import backend, hooks
from n3check.fits.n3fit.draws import Draws
from n3check.fits.n3fit.layers import layer_outputs
from n3check.fits.n3fit.models import N3fitModels
from n3check.fits.n3fit.spare import Spare
from n3check.fits.n3fit.state import State
from n3check.fits.n3fit.stopper import outcomes
from n3check.formats.bundle import FLAVOURS, INDEPENDENT
from n3check.probe.observed import Ending, plant_nan
from n3check.probe.trace import Layout, Outcome, Start
from n3check.probe.watcher import Epoch, Watcher


class N3fitStack:
    def __init__(
        self, models: N3fitModels, layout: Layout | None = None, *, tied_draws: bool = True
    ) -> None:
        self.models, self._model = models, models.model
        self._state, self.draws = State(models, layout), Draws(models, tied_draws)
        self.layout, self._initial = self._state.layout, self._state.read()
        self._counters = backend.counters(self._model.optimizer)
        self._reset_counters = resetter(self._counters)
        self._multipliers = backend.Flat(models.multipliers)
        self._grown = [self._multipliers.read()]
        self._ones = np.ones(len(self._state.trained), models.dtype)
        self.notes: dict[str, str] = {}

    def environment(self) -> dict[str, Any]:
        device = backend.device_of(self._model.trainable_weights[0])
        environment = describe(backend.NAME, *device, hooks.location() / "__init__.py")
        environment["versions"]["n3fit"] = hooks.version()
        program = {"program": f"n3fit {hooks.version()}", "path": str(hooks.location())}
        if backend.NAME == "tensorflow" and backend.uses_xla(self._model):
            environment["xla"] = True
        return environment | program | {"own_settings": True} | self.notes

    def reset(self) -> None:
        self.load(self._initial)
        self._reset_counters()
        self._multipliers.write(self._grown[0])
        self.draws.restore(self.draws.first)

    def state(self) -> np.ndarray:
        return self._state.read()

    def load(self, states: np.ndarray) -> None:
        self._state.write(states)

    def set_weights(self, slot: int, weights: np.ndarray) -> None:
        self._state.set_weights(slot, weights)

    def inputs(self) -> list[dict[str, np.ndarray]]:
        return [self.models.inputs(slot) for slot in range(len(self.models.replicas))]

    def starts(self) -> dict[int, Start]:
        """As it stands now."""
        rows = enumerate(zip(self.models.replicas, self.inputs(), self.state(), strict=True))
        return {n: Start(given, state, self.models.settings(s)) for s, (n, given, state) in rows}

    # The whole fit

    def train(self, watcher: Watcher) -> Ending:
        return self.ending(watcher, self.watch(watcher, self.models.new_stopping()))

    def watch(self, watcher: Watcher, stopping: Any) -> list[Outcome]:
        """Let n3fit train. The watcher only reads, but for tied draws and a NaN to plant."""
        recorder = _Recorder(self, watcher, stopping)
        plant_nan(self, watcher.plan, 0)
        self.models.train(stopping, recorder)
        return outcomes(stopping, recorder.finished)

    def ending(self, watcher: Watcher, outcomes: list[Outcome]) -> Ending:
        norms = np.hypot.reduce(np.array(watcher.gradient_norms, float), axis=1)
        weights = self.state()[:, : self.layout.weight_count]
        shared = np.where(self._state.stacked, norms, np.nan)
        return Ending(outcomes, weights, self.results(), self.curves(), shared)

    def look(self, epoch: int) -> list[np.ndarray]:
        """The state, and its training terms and gradient norms, in a graph beside n3fit's own."""
        self.draws.begin(epoch)
        seeds = self.draws.now()
        terms, gradients = self._gradients(self._ones)
        self.draws.restore(seeds)
        return [self.state(), terms, self._state.norms(gradients)]

    @cached_property
    def _gradients(self) -> backend.ObservedStep:
        return backend.ObservedStep(self._model, self.models.x, update=False)

    # One step

    @cached_property
    def _update(self) -> backend.ObservedStep:
        return backend.ObservedStep(self._model, self.models.x, update=True)

    @cached_property
    def _rehearsal(self) -> tuple[int, Callable[[], None]]:
        return self.models.rehearse()

    @property
    def budget(self) -> int:
        """How many updates n3fit makes if no replica stops."""
        return self._rehearsal[0]

    @cached_property
    def spare(self) -> Spare:
        xla = backend.uses_xla(self._model)
        return Spare(self._model.optimizer, len(self._ones), self.models.dtype, xla)

    def step(
        self,
        epoch: int,
        validate_at: np.ndarray | None = None,
        scales: Sequence[float] | None = None,
    ) -> Epoch:
        """n3fit's own training step, with the multipliers that its own callbacks give."""
        if len(self._grown) <= epoch:
            self._multipliers.write(self._grown[-1])
        while len(self._grown) <= epoch:
            self._rehearsal[1]()
            self._grown.append(self._multipliers.read())
        self._multipliers.write(self._grown[epoch])
        assign(self._counters, self.spare.counters_at(epoch))
        self.draws.begin(epoch)
        factors = np.array(scales, self._ones.dtype)[self._state.trained] if scales else self._ones
        before, (terms, gradients) = self.state(), self._update(factors)
        after = self.state()
        if validate_at is not None:
            self.load(validate_at)
        validation = self.models.validation(self.models.validation_model.compute_losses())
        return Epoch(before, after, terms, self._state.norms(gradients), *validation)

    # What is reported

    def results(self) -> dict[str, np.ndarray]:
        return self.models.results()

    def curves(self) -> dict[str, np.ndarray]:
        x, pdf = self.models.pdf_at_nodes()
        nodes = np.broadcast_to(x, (len(pdf), len(x)))
        return {"x": nodes} | {name: pdf[:, FLAVOURS.index(name)] for name in INDEPENDENT}

    def intermediates(self) -> dict[str, Any]:
        models = self.models
        layers = layer_outputs(models.pdf, models.x, len(models.replicas))
        return layers | {"PDF": models.pdf_at_nodes()[1]}


class _Recorder(keras.callbacks.Callback):
    """It comes before n3fit's stopper, so an epoch is complete only when the next begins."""

    def __init__(self, stack: N3fitStack, watcher: Watcher, stopping: Any) -> None:
        super().__init__()
        self._stack, self._watcher, self._stopping = stack, watcher, stopping
        self._open: list[np.ndarray] = []
        self.finished = True

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._complete()
        self._open = self._stack.look(self._watcher.epochs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        model = self.model  # on JAX, only this gives the variables their new values
        plant_nan(self._stack, self._watcher.plan, self._watcher.epochs + 1)
        self._open.insert(1, self._stack.state())
        self._stack.models.validation_model.latest = {}
        if self._watcher.leaves_off_after(self._watcher.epochs):
            model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        self._complete()
        if self._watcher.leaves_off_after(self._watcher.epochs - 1):
            self.finished = self._stopping.stop_here() or self._watcher.epochs == self._stack.budget

    def _complete(self) -> None:
        if self._open:
            validation = self._stack.models.validation_model
            losses = validation.latest or validation.compute_losses()  # not asked for after a NaN
            self._watcher.add(Epoch(*self._open, *self._stack.models.validation(losses)))
