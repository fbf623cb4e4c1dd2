"""The sequential fit on stock Keras parts, behind the interface of a reference."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

import keras
import numpy as np

from n3check.core.environment import describe
from n3check.core.errors import BadInput
from n3check.core.fit import Imitation, Reference, implements, no_progress
from n3check.core.job import Modelled, examples, of_replica
from n3check.core.layouts import Placement, layout_for_all
from n3check.fits.model import SingleModel
from n3check.fits.sequential.reference import OneAtATime, StepTask
from n3check.fits.sequential.stopping import Stopper
from n3check.fits.sequential.sums import sums_of
from n3check.fits.sequential.trainer import Trainer
from n3check.fits.sequential.twins import TwinData
from n3check.probe.plan import Progress, Twin
from n3check.probe.trace import Layout, Start, Step
from n3check.probe.training import StoppingRule


@implements(Reference)
class SequentialFit(OneAtATime):
    _side_by_side = True

    def __init__(self, problem: Modelled, progress: Progress = no_progress) -> None:
        super().__init__(problem, progress)
        self._lock = threading.Lock()  # for all that is kept between steps
        self._build = resolve_name(problem.models["sequential"])
        self._varied = len(examples(problem)) > 1
        self._own = cache(lambda replica: of_replica(problem, replica))
        self._models: dict[tuple[int, str], SingleModel] = {}
        self._trainers: dict[tuple[int, str, str], Trainer] = {}
        self._trainer = cache(self._find_trainer)
        self._layout = layout_for_all(
            self._trainer(n, self._dtype).layout for n in examples(problem)
        )
        self._placement = cache(self._find_placement)
        self._data = TwinData(lambda n: self._trainer(n, self._dtype).model.data(n), self._dtype)

    def stopper(self, rule: StoppingRule) -> Stopper:
        return Stopper(rule, self._dtype)

    def _take(self, task: StepTask) -> Step:
        with self._lock:
            trainer, twin = self._prepared(task.replica, task.twin)
            data = self._data.of(task.replica, twin, task.imitation.single_precision)
            place, scales = self._placement(task.replica), task.imitation.gradient_scales
        own = task._replace(
            before=place.own(task.before),
            validate_at=None if task.validate_at is None else place.own(task.validate_at),
            imitation=Imitation(scales and tuple(scales[index] for index in place.trainable)),
        )
        step = trainer.step(data, own, sums_of(task.twin, self._dtype))
        norms = np.zeros(len(self._layout.trainable), step.gradient_norms.dtype)
        norms[place.trainable] = step.gradient_norms
        after = place.into(task.before, step.after)
        return replace(step, before=task.before, after=after, gradient_norms=norms)

    def _evaluate(
        self, what: str, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        with self._lock:
            trainer, twin = self._prepared(replica, twin)
            data, own = self._data.of(replica, twin), self._placement(replica).own(state)
        return trainer.evaluate(getattr(trainer.model, what), data, own)

    def warm_up(self, replica: int) -> None:
        state = self.start([replica])[replica].state
        self.step(replica, 0, state, state, None, None)

    def constants(self, replica: int) -> list[str]:
        arrays = self._trainer(replica, self._dtype).model.data(replica)
        return [name for name, array in arrays.items() if array.dtype.kind == "f"]

    def probe_optimizer(self, replica: int = 1) -> np.ndarray:
        return self._trainer(replica, self._dtype).spare.probe()

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        starts, size = {}, self._layout.state_size
        for replica in replicas:
            trainer = self._trainer(replica, self._dtype)
            state = self._placement(replica).into(np.zeros(size), trainer.initial_state(replica))
            if weights and replica in weights:
                state[: self.layout().weight_count] = weights[replica]
            told = self._problem.training_of(replica).told if self._varied else None
            starts[replica] = Start(trainer.model.inputs(replica), state, told)
        return starts

    def layout(self) -> Layout:
        return self._layout

    def environment(self) -> dict[str, Any]:
        return describe(keras.backend.backend(), "cpu")  # its worker can see no other device

    def _prepared(self, replica: int, twin: Twin | None) -> tuple[Trainer, Twin | None]:
        """The reference stands in for a float64 twin that the model cannot give."""
        if twin and twin.float64 and not self._problem.abilities.float64_twin:
            twin = None
        return self._trainer(replica, "float64" if twin and twin.float64 else self._dtype), twin

    def _find_trainer(self, replica: int, dtype: str) -> Trainer:
        """Replicas that update alike share a trainer, since compiling one takes seconds."""
        problem, own = self._own(replica), self._problem.training_of(replica)
        key = id(problem), dtype, repr((own.optimizer, own.clipnorm, own.global_clipnorm))
        if key[:2] not in self._models:
            self._models[key[:2]] = self._build(problem, dtype)
        if key not in self._trainers:
            self._trainers[key] = Trainer(self._models[key[:2]], own, dtype)
        return self._trainers[key]

    def _find_placement(self, replica: int) -> Placement:
        own = self._trainer(replica, self._dtype).layout
        if not own.moments.keys() <= self._layout.moments.keys():
            raise BadInput(f"the optimizer of replica {replica} has other moments than replica 1's")
        return Placement(own, self._layout)
