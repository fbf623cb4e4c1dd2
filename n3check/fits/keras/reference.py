"""The reference for a user's `Models`: each replica's own model, behind the interface of one."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import keras
import numpy as np

from n3check.core.environment import describe
from n3check.core.errors import BadInput
from n3check.core.fit import Reference, implements, no_progress
from n3check.fits.keras.member import loss_in, shown_curves
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.keras.rates import LearningRates, logs_of
from n3check.fits.keras.settings import spare_for
from n3check.fits.keras.single import Logs, Perturbation, SingleKerasModel, Trained
from n3check.fits.sequential.nudges import nudged
from n3check.fits.sequential.reference import OneAtATime, StepTask
from n3check.fits.sequential.stopping import Stopper
from n3check.fits.sequential.sums import sums_of
from n3check.probe.plan import Progress, Twin
from n3check.probe.trace import Layout, Losses, Start, Step
from n3check.probe.training import StoppingRule

#: In double precision, a model whose first loss moves by more than this is another model.
_SAME_MODEL = 1e-3


@implements(Reference)
class KerasReference(OneAtATime):
    _problem: ModelsProblem

    def __init__(self, problem: ModelsProblem, progress: Progress = no_progress) -> None:
        super().__init__(problem, progress)
        self._single, self._double = cache(self._build), cache(self._build_double)
        self._rates = cache(self._build_rates)
        self._free_logs: dict[tuple[int, Twin | None], list[Logs]] = {}
        self._with_plain_sums: set[int] = set()

    def stopper(self, rule: StoppingRule) -> Stopper:
        return Stopper(rule, self._dtype)

    def layout(self) -> Layout:
        return self._single(1).layout

    def environment(self) -> dict[str, Any]:
        return describe(keras.backend.backend(), "cpu")  # its worker can see no other device

    def constants(self, replica: int) -> list[str]:
        return ["the data"]

    def probe_optimizer(self, replica: int = 1) -> np.ndarray:
        return spare_for(self._problem.training).probe()

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        states = {replica: self._single(replica).initial_state.copy() for replica in replicas}
        for replica, own in (weights or {}).items():
            if replica in states:
                states[replica][: len(own)] = own
        return {replica: Start({}, state) for replica, state in states.items()}

    def _take(self, task: StepTask) -> Step:
        """Callbacks set the learning rate from the subject's logs, or in a free fit from ours."""
        replica, epoch, before, twin, validate_at, draws, _ = task
        rate, free = None, self._free_logs.setdefault((replica, twin), [])
        if self._problem.described.callbacks and not self._problem.described.stacked:
            earlier = free[:epoch] if draws is None else logs_of(draws)
            rate = self._rates(replica, twin if draws is None else "subject").after(earlier)
        trained = self._epoch(task, rate)
        if draws is None:
            free[epoch:] = [trained.logs]

        held_out = {name[4:]: own for name, own in trained.logs.items() if name[:4] == "val_"}
        own_logs = {name: own for name, own in trained.logs.items() if name[:4] != "val_"}
        training = np.asarray(loss_in(own_logs), trained.state.dtype)
        validation = np.asarray(loss_in(held_out) if held_out else 0, training.dtype)
        weights = trained.state if validate_at is None else validate_at
        finite = np.asarray(np.isfinite(weights[: self.layout().weight_count]).all())
        losses = Losses(training, validation, validation, validation[None][:0], finite)
        terms = training[None], validation[None]
        return Step(before, trained.state, losses, *terms, trained.gradient_norms)

    def _epoch(self, task: StepTask, rate: np.ndarray | None) -> Trained:
        single, perturbation = self._as_twin(
            task.replica, task.twin, task.imitation.single_precision
        )
        perturbation = perturbation._replace(gradient_scales=task.imitation.gradient_scales)
        rate = None if rate is None else rate.astype(single.initial_state.dtype)
        take = partial(single.epoch, task.epoch, task.before, task.validate_at, rate=rate)
        sums = sums_of(task.twin, self._dtype)
        if sums != "plain" and task.replica not in self._with_plain_sums:
            try:
                return take(perturbation._replace(sums=sums))
            except Exception:  # the user's model may call `Dense` in a way that this twin cannot
                self._with_plain_sums.add(task.replica)
        return take(perturbation)

    def _evaluate(
        self, what: str, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        single, perturbation = self._as_twin(replica, twin)
        if what == "results":
            return single.results(state, perturbation)
        outputs = single.outputs(state, what == "curves", perturbation)
        return shown_curves(outputs) if what == "curves" else outputs

    def _as_twin(
        self, replica: int, twin: Twin | None, rounded: tuple[str, ...] = ()
    ) -> tuple[SingleKerasModel, Perturbation]:
        """The reference stands in for a float64 twin that the model cannot give."""
        if twin and twin.float64:
            return self._double(replica) or self._single(replica), Perturbation()
        moves = twin and not twin.running_sums

        def move(array: np.ndarray) -> np.ndarray:
            """A whole number may be a class or an index, so it stays."""
            array = array.astype(np.float32).astype(array.dtype) if rounded else array
            if not (twin and moves):
                return array
            moved = nudged(array, twin.ulps, np.random.default_rng([twin.seed, 1, array.size]))
            return np.where(array == array.round(), array, moved)

        one = 0.0
        if twin and moves and self._problem.described.stacked:
            one = nudged(np.ones(1, self._dtype), twin.ulps, np.random.default_rng(twin.seed))[0]
        return self._single(replica), Perturbation(move, one)

    def _build(self, replica: int, dtype: str | None = None) -> SingleKerasModel:
        problem, seed = self._problem, self._problem.seed(replica)
        table = problem.table(seed, "float64")
        single = SingleKerasModel(problem.described.build, seed, table, dtype or self._dtype)
        if replica != 1 and single.layout != self.layout():
            raise BadInput(
                f"build: the seed {seed} (replica {replica}) gives other weights or moments than "
                f"the seed {problem.seed(1)}; check each kind of model by itself"
            )
        return single

    def _build_double(self, replica: int) -> SingleKerasModel | None:
        """In another precision, a model may draw other numbers, or not work at all."""
        single = self._single(replica)
        if self._dtype == "float64":
            return single
        if single.draws:
            return None
        try:
            double = self._build(replica, "float64")
            ours, theirs = (
                own.results(single.initial_state, Perturbation()) for own in (single, double)
            )
            double.counters_at(1)
        except Exception:  # the user's code need not work in a precision that they do not use
            return None
        same = all(np.isclose(ours[name], theirs[name], _SAME_MODEL, 0) for name in ours)
        precise = all(weight.dtype == "float64" for weight in double.model.trainable_weights)
        return double if same and precise else None

    def _build_rates(self, replica: int, whose: object) -> LearningRates:
        seed, single = self._problem.seed(replica), self._single(replica)
        callbacks, problem = self._problem.described.callbacks, self._problem
        return LearningRates(callbacks, seed, single.model, single.initial_rate, problem.training)
