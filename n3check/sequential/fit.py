"""The sequential fit, behind the interface of a reference."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice, tee
from pkgutil import resolve_name
from typing import Any

import keras
import numpy as np

from n3check.compare.horizon import follow_twins
from n3check.compare.tolerance import overflow_limit
from n3check.core.environment import describe
from n3check.core.fit import Imitation, Plan, Progress, Twin, no_progress
from n3check.core.job import Problem
from n3check.core.trace import Layout, Losses, ReplicaTrace, Start, Step, Trace, digest
from n3check.sequential.stopping import Stopper
from n3check.sequential.trainer import Trainer
from n3check.sequential.twins import TwinData, nudge_state


class SequentialFit:
    def __init__(self, problem: Problem, progress: Progress = no_progress) -> None:
        self._problem, self._progress = problem, progress
        self._training = problem.training
        self._trainers: dict[str, Trainer] = {}
        self._trainer = self._trainer_for(None)
        self._data = TwinData(self._trainer.model, self._training.dtype)

    def run(self, plan: Plan) -> Trace:
        began, replicas = time.perf_counter(), {}
        for replica, start in self.start(plan.replicas, plan.weights).items():
            replicas[replica] = self._fit(replica, start, plan)
        return Trace(
            "sequential", self._training.dtype, self._training.rule, self._problem.settings,
            self.environment(), self.layout(), replicas, time.perf_counter() - began,
        )  # fmt: skip

    def _fit(self, replica: int, start: Start, plan: Plan) -> ReplicaTrace:
        """Train one replica from its first epoch to its stop."""
        steps, until, twin_noise = self._epochs(replica, start.state), plan.until, None
        if plan.twins:
            steps, preview = tee(steps)
            twin_noise = self._twin_noise(replica, start, preview, plan)
            until = max(len(twin_noise), 1) if plan.until_horizon else until

        stopper = Stopper(self._training.rule, self._training.dtype)
        history, digests, best = [], [], None
        for epoch, step in enumerate(islice(steps, until)):
            weights = step.after[: self.layout().weight_count]
            self._progress(f"sequential fit of replica {replica}", epoch, stopper.rule.epochs)
            history.append(step.losses)
            digests.append(digest(weights))
            if stopper.observe(epoch, step.losses):
                best = weights
            if stopper.stopped:
                break

        returned = weights if best is None else best
        return ReplicaTrace(
            start=start,
            history=Losses.stack(history),
            digests=np.array(digests),
            outcome=stopper.outcome,
            weights=returned,
            results={} if plan.until_horizon else self.results(replica, returned, None),
            curves={} if plan.until_horizon else self._evaluate("curves", replica, returned, None),
            twin_noise=twin_noise,
        )

    def _epochs(
        self, replica: int, state: np.ndarray, twin: Twin | None = None, bias: float = 0.0
    ) -> Iterator[Step]:
        """Train freely, epoch after epoch. A twin may also err by `bias` in each update."""
        state = nudge_state(state, twin)
        for epoch in count():
            data = self._data.of(replica, twin)
            step = self._trainer.step(data, epoch, state)
            state = step.after
            if twin and bias:
                state = state + (state - step.before) * (bias if twin.ulps > 0 else -bias)
                step = self._trainer.step(data, epoch, step.before, validate_at=state)
            yield step

    def _twin_noise(
        self, replica: int, start: Start, steps: Iterator[Step], plan: Plan
    ) -> np.ndarray:
        """Train twins beside the replica's own `steps`, until it stops or they part from it."""

        def own_losses() -> Iterator[Losses]:
            stopper = Stopper(self._training.rule, self._training.dtype)
            for epoch, step in enumerate(steps):
                self._progress(f"twins of replica {replica}", epoch, 0)
                sizes = abs(
                    np.hstack([step.losses.training, step.losses.validation, step.gradient_norms])
                )
                if not np.all(sizes < overflow_limit(self._training.dtype)):
                    return  # all twins would overflow alike, where a right subject need not
                yield step.losses
                stopper.observe(epoch, step.losses)
                if stopper.stopped:
                    return

        twins = {
            twin: (
                step.losses for step in self._epochs(replica, start.state, twin, plan.update_bias)
            )
            for twin in plan.twins
        }
        return follow_twins(islice(own_losses(), plan.until), twins)

    def step(
        self,
        replica: int,
        epoch: int,
        before: np.ndarray,
        after: np.ndarray,
        twin: Twin | None,
        imitation: Imitation | None = None,
    ) -> Step:
        scales, rounded = imitation or Imitation()
        data = self._data.of(replica, twin, rounded)
        before, after = nudge_state(before, twin), nudge_state(after, twin)
        return self._trainer_for(twin).step(data, epoch, before, after, scales)

    def results(self, replica: int, weights: np.ndarray, twin: Twin | None) -> dict[str, float]:
        results = self._evaluate("results", replica, weights, twin)
        return {name: float(value) for name, value in results.items()}

    def intermediates(
        self, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        return self._evaluate("intermediates", replica, state, twin)

    def _evaluate(
        self, method: str, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        trainer, data = self._trainer_for(twin), self._data.of(replica, twin)
        return trainer.evaluate(getattr(trainer.model, method), data, nudge_state(state, twin))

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

    def _trainer_for(self, twin: Twin | None) -> Trainer:
        dtype = "float64" if twin and twin.float64 else self._training.dtype
        if dtype not in self._trainers:
            model = resolve_name(self._problem.models["sequential"])(self._problem, dtype)
            self._trainers[dtype] = Trainer(model, self._training, dtype)
        return self._trainers[dtype]
