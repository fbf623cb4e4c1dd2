"""The sequential fit on stock Keras parts, behind the interface of a reference."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import keras
import numpy as np

from n3check.core.environment import describe
from n3check.core.fit import Imitation, Progress, Twin, no_progress
from n3check.core.job import Modelled, StoppingRule
from n3check.core.trace import Layout, Start, Step
from n3check.sequential.reference import OneAtATime
from n3check.sequential.stopping import Stopper
from n3check.sequential.trainer import Trainer
from n3check.sequential.twins import TwinData


class SequentialFit(OneAtATime):
    def __init__(self, problem: Modelled, progress: Progress = no_progress) -> None:
        super().__init__(problem, progress)
        self._model = resolve_name(problem.models["sequential"])
        self._trainers: dict[str, Trainer] = {}
        self._trainer = self._trainer_for(None)
        self._data = TwinData(self._trainer.model, self._training.dtype)

    def stopper(self, rule: StoppingRule) -> Stopper:
        return Stopper(rule, self._training.dtype)

    def _take(
        self,
        replica: int,
        epoch: int,
        before: np.ndarray,
        validate_at: np.ndarray | None,
        twin: Twin | None,
        imitation: Imitation,
    ) -> Step:
        twin = self._possible(twin)
        trainer, scales = self._trainer_for(twin), imitation.gradient_scales
        data = self._data.of(replica, twin, imitation.single_precision)
        running_sums = bool(twin and twin.running_sums)
        return trainer.step(data, replica, epoch, before, validate_at, scales, running_sums)

    def _evaluate(
        self, what: str, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        twin = self._possible(twin)
        trainer = self._trainer_for(twin)
        return trainer.evaluate(getattr(trainer.model, what), self._data.of(replica, twin), state)

    def constants(self, replica: int) -> list[str]:
        arrays = self._trainer.model.data(replica)
        return [name for name, array in arrays.items() if array.dtype.kind == "f"]

    def probe_optimizer(self) -> np.ndarray:
        return self._trainer.spare.probe()

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        starts = {}
        for replica in replicas:
            state = self._trainer.initial_state(replica)
            if weights and replica in weights:
                state[: self.layout().weight_count] = weights[replica]
            starts[replica] = Start(self._trainer.model.inputs(replica), state)
        return starts

    def layout(self) -> Layout:
        return self._trainer.layout

    def environment(self) -> dict[str, Any]:
        return describe(keras.backend.backend(), "cpu")  # its worker can see no other device

    def _possible(self, twin: Twin | None) -> Twin | None:
        return None if twin and twin.float64 and not self._problem.abilities.float64_twin else twin

    def _trainer_for(self, twin: Twin | None) -> Trainer:
        dtype = "float64" if twin and twin.float64 else self._training.dtype
        if dtype not in self._trainers:
            model = self._model(self._problem, dtype)
            self._trainers[dtype] = Trainer(model, self._training, dtype)
        return self._trainers[dtype]
