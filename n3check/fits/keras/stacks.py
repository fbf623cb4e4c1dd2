"""What the stacks of a user's model share, and n3check's own one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.core.environment import describe
from n3check.core.errors import BadInput
from n3check.fits.keras.dense_loop import DenseLoop
from n3check.fits.keras.description import stopping_rule
from n3check.fits.keras.groups import Groups
from n3check.fits.keras.loop import EpochLoop, fastest_way
from n3check.fits.keras.member import (
    loss_in,
    named_moments,
    named_weights,
    optimizers_of,
    outputs_by_name,
    shown_curves,
)
from n3check.fits.keras.members import build_members
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.rates import checked_callbacks
from n3check.fits.keras.single import TERMS
from n3check.fits.keras.stacking import stacking_of
from n3check.fits.keras.state import Holder, StackState
from n3check.fits.model import resetter
from n3check.fits.stacked.backend import device_of
from n3check.probe.observed import Ending, plant_nan
from n3check.probe.trace import Layout, Outcome
from n3check.probe.watcher import Epoch, Watcher

Arrays = dict[str, np.ndarray]


class KerasStack(ABC):
    layout: Layout

    def __init__(self, problem: ModelsProblem, seeds: Sequence[int]) -> None:
        self._problem, self._seeds = problem, seeds
        self._tables = [problem.table(seed, problem.training.dtype) for seed in seeds]

    @abstractmethod
    def state(self) -> np.ndarray: ...

    @abstractmethod
    def load(self, states: np.ndarray) -> None:
        """From states, or from weights alone."""

    @abstractmethod
    def outputs(self, held_out: bool) -> Arrays:
        """On a first batch, by name, each with a leading axis of replicas."""

    @abstractmethod
    def results(self) -> Arrays: ...

    def environment(self) -> dict[str, Any]:
        return describe(keras.backend.backend(), *device_of(ops.ones(1) + 1), self._problem.code)

    def set_weights(self, slot: int, weights: np.ndarray) -> None:
        states = self.state()
        states[slot, : len(weights)] = weights
        self.load(states)

    def inputs(self) -> list[Arrays]:
        return [{} for _ in self._seeds]

    def intermediates(self) -> Arrays:
        return self.outputs(held_out=False)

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
        weights, outputs = self.state()[:, : self.layout.weight_count], self.outputs(held_out=True)
        each = [shown_curves({"prediction": own}) for own in outputs.get("prediction", ())]
        curves: Any = {name: [own[name] for own in each] for name in (each[0] if each else ())}
        return Ending(outcomes, weights, self.results(), curves)


class EnsembleStack(KerasStack):
    """The very loop of `Ensemble.fit`."""

    def __init__(self, problem: ModelsProblem, seeds: Sequence[int]) -> None:
        super().__init__(problem, seeds)
        own, rule = problem.described, problem.training.rule
        members = build_members(own.build, seeds, self._tables[0].sample())
        self._calls_back = any(self._callbacks())
        if own.patience is None:  # any `EarlyStopping` does the stopping itself
            rule = stopping_rule(rule.epochs, None, 0)
        way = fastest_way(stacking_of(members), members, self._tables, rule, self._calls_back)
        self._loop = EpochLoop(way, members, rule)
        self._held = _InDenseLayers(way) if isinstance(way, DenseLoop) else _InGroups(way)
        self.layout, self.reset = self._held.layout, self._held.reset
        #: For each replica and epoch of the latest fit, before any callback has added to them.
        self.logs: list[list[dict[str, Any]]] = []

    def environment(self) -> dict[str, Any]:
        return super().environment() | {"stacking": self._loop.way.method.partition(";")[0]}

    def state(self) -> np.ndarray:
        return self._held.read()

    def load(self, states: np.ndarray) -> None:
        self._held.write(states)

    def outputs(self, held_out: bool) -> Arrays:
        return self._held.outputs([table.sample(held_out)[0] for table in self._tables])

    def results(self) -> Arrays:
        if not self._loop.way.validates:
            return {}
        logs = self._loop.way.evaluate("unshuffled", 0, np.ones(len(self._seeds), bool))
        return {"training loss": loss_in(logs)}

    def train(self, watcher: Watcher) -> Ending:
        self._begin()
        plant_nan(self, watcher.plan, 0)
        for number in range(self._problem.training.rule.epochs):
            watcher.add(self._take(number, watcher))
            if not self._loop.active.any() or watcher.leaves_off_after(number):
                break
        outcomes, state = self._loop.end(), self.state()
        self._held.require_state_complete()
        self.reset()  # so that the results use the first random numbers, as the reference's do
        self.load(state)
        return self.ending(outcomes)

    def step(self, epoch: int) -> Epoch:
        """A state lacks the counters and what the callbacks know, so the fit runs up to there."""
        states = self.state()
        self.reset()
        self._begin()
        if isinstance(way := self._loop.way, DenseLoop):
            way.optimizer.skip_to(epoch * self._tables[0].batches)
        else:
            for number in range(epoch):
                self._take(number, None)
                self._loop.revive()
        self.load(states)
        return self._take(epoch, None)

    def _callbacks(self) -> list[list[Any]]:
        """A problem that has been made to last has no early stop."""
        given, rule = self._problem.described.callbacks, self._problem.training.rule
        sets = [checked_callbacks(given, seed) for seed in self._seeds]
        for callback in keras.tree.flatten(sets):
            if type(callback) is keras.callbacks.EarlyStopping and rule.patience >= rule.epochs:
                callback.patience = rule.epochs
        return sets

    def _begin(self) -> None:
        self.logs = [[] for _ in self._seeds]
        self._loop.begin(self._callbacks(), self._tables[0].batches)

    def _take(self, number: int, watcher: Watcher | None) -> Epoch:
        before, active = self.state(), self._loop.active
        loss, norms = self._loop.update(number)
        if watcher:
            plant_nan(self, watcher.plan, number + 1)
        taken = self.epoch(before, loss, norms, self._loop.validate(number))
        for slot in np.flatnonzero(active).tolist() if self._calls_back else ():
            self.logs[slot].append(dict(self._loop.logs[slot][-1]))
        self._loop.call_back(number)
        return taken


class _InDenseLayers:
    def __init__(self, way: DenseLoop) -> None:
        self._way, stacks = way, way.stacking.weights
        weights = {name: Holder([w], tuple(w.shape[1:]), 0) for name, w in stacks.items()}
        trained = list(way.optimizer.trainable.values())
        self._state = StackState(weights, way.optimizer, trained, trained[0].shape[0])
        self.layout, self.write = self._state.layout(TERMS), self._state.write
        self.reset = resetter(way.variables)

    def read(self) -> np.ndarray:
        return np.array(self._state.read())

    def outputs(self, inputs: list[Any]) -> Arrays:
        """The last layer of the stack leaves its activation to the head, so it is not shown."""
        stacking = self._way.stacking
        x = np.stack([self._way.shaped(own) for own in inputs], axis=1)
        *layers, (_, last) = outputs_by_name(stacking.body, x).items()
        found = dict(layers[:-1]) | {"prediction": np.array(stacking.head(last))}
        return {name: values.swapaxes(0, 1) for name, values in found.items()}

    def require_state_complete(self) -> None: ...


class _InGroups:
    def __init__(self, way: Groups) -> None:
        self._way, self._places, layouts = way, {}, []
        for _, group in way.groups:
            weights, moments = named_weights(group.model), named_moments(group.model)
            trained = set(map(id, group.model.trainable_weights))
            shapes = ({n: tuple(v.shape) for n, v in own.items()} for own in (weights, moments))
            trainable = tuple(name for name, weight in weights.items() if id(weight) in trained)
            layouts.append(Layout(next(shapes), next(shapes), trainable, TERMS, TERMS))
            self._places[id(group)] = list(map(group.place, (weights | moments).values()))
            if layouts[-1] != layouts[0]:
                raise BadInput(
                    f"build: the seed {group.members[0].seed} gives other weights or moments than "
                    "the first; check each kind of model by itself"
                )
        self.layout = layouts[0]
        self._starts = [[value.copy() for value in group.values] for _, group in way.groups]

    def read(self) -> np.ndarray:
        return self._way.read(self._places)

    def write(self, states: np.ndarray) -> None:
        self._way.write(self._places, states)

    def reset(self) -> None:
        for (_, group), values in zip(self._way.groups, self._starts, strict=True):
            group.values = [value.copy() for value in values]

    def outputs(self, inputs: list[Any]) -> Any:
        """From the model that the group's members are trained by, with each one's values."""
        each = {}
        for slots, group in self._way.groups:
            for index, slot in enumerate(slots.tolist()):
                values = zip(group.variables, (own[index] for own in group.values), strict=True)
                with keras.StatelessScope(list(values)):
                    each[slot] = outputs_by_name(group.model, inputs[slot])
        names = (name for name in each[0] if all(name in own for own in each.values()))
        return {name: [each[slot][name] for slot in sorted(each)] for name in names}

    def require_state_complete(self) -> None:
        """The reference could not start a step from a variable that is not the model's."""
        for (_, group), starts in zip(self._way.groups, self._starts, strict=True):
            model = group.model
            own = [*model.variables, *model.metrics_variables]
            known = set(map(id, [*own, *(v for o in optimizers_of(model) for v in o.variables)]))
            for variable, start, now in zip(group.variables, starts, group.values, strict=True):
                if id(variable) not in known and start.tobytes() != now.tobytes():
                    raise BadInput(
                        f"the fit changes '{variable.path}', which is no weight of the model, so "
                        "its steps cannot be checked"
                    )
