"""The sequential fit on stock Keras parts, behind the interface of a reference."""

from collections.abc import Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any

import keras
import numpy as np

from n3check.core.environment import describe
from n3check.core.errors import BadInput
from n3check.core.fit import Reference, implements, no_progress
from n3check.core.job import Modelled
from n3check.fits.sequential.reference import OneAtATime, StepTask
from n3check.fits.sequential.stopping import Stopper
from n3check.fits.sequential.trainer import Trainer
from n3check.fits.sequential.twins import TwinData
from n3check.probe.plan import Progress, Twin
from n3check.probe.trace import Layout, Start, Step
from n3check.probe.training import StoppingRule


@implements(Reference)
class SequentialFit(OneAtATime):
    def __init__(self, problem: Modelled, progress: Progress = no_progress) -> None:
        super().__init__(problem, progress)
        model = resolve_name(problem.models["sequential"])
        self._model = cache(lambda dtype: model(problem, dtype))
        self._trainers: dict[tuple[str, str], Trainer] = {}
        self._trainer = cache(self._find_trainer)
        self._first = self._trainer(1, self._dtype)
        self._data = TwinData(self._first.model, self._dtype)

    def stopper(self, rule: StoppingRule) -> Stopper:
        return Stopper(rule, self._dtype)

    def _take(self, task: StepTask) -> Step:
        trainer, twin = self._prepared(task.replica, task.twin)
        data = self._data.of(task.replica, twin, task.imitation.single_precision)
        return trainer.step(data, task, running_sums=bool(twin and twin.running_sums))

    def _evaluate(
        self, what: str, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        trainer, twin = self._prepared(replica, twin)
        return trainer.evaluate(getattr(trainer.model, what), self._data.of(replica, twin), state)

    def constants(self, replica: int) -> list[str]:
        arrays = self._first.model.data(replica)
        return [name for name, array in arrays.items() if array.dtype.kind == "f"]

    def probe_optimizer(self) -> np.ndarray:
        return self._first.spare.probe()

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        starts = {}
        for replica in replicas:
            trainer = self._trainer(replica, self._dtype)
            state = trainer.initial_state(replica)
            if weights and replica in weights:
                state[: self.layout().weight_count] = weights[replica]
            starts[replica] = Start(trainer.model.inputs(replica), state)
        return starts

    def layout(self) -> Layout:
        return self._first.layout

    def environment(self) -> dict[str, Any]:
        return describe(keras.backend.backend(), "cpu")  # its worker can see no other device

    def _prepared(self, replica: int, twin: Twin | None) -> tuple[Trainer, Twin | None]:
        """The reference stands in for a float64 twin that the model cannot give."""
        if twin and twin.float64 and not self._problem.abilities.float64_twin:
            twin = None
        return self._trainer(replica, "float64" if twin and twin.float64 else self._dtype), twin

    def _find_trainer(self, replica: int, dtype: str) -> Trainer:
        """Replicas that update alike share a trainer, since compiling one takes seconds."""
        own = self._problem.training_of(replica)
        key = dtype, repr((own.optimizer, own.clipnorm, own.global_clipnorm))
        if key not in self._trainers:
            self._trainers[key] = Trainer(self._model(dtype), own, dtype)
        if replica != 1 and self._trainers[key].layout != self._trainer(1, dtype).layout:
            raise BadInput(f"the optimizer of replica {replica} has other moments than replica 1's")
        return self._trainers[key]
