"""One epoch of one replica, with a stock Keras optimizer and its own `clipnorm`."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np
from keras import ops

from n3check.fits.model import Data, Drawing, SingleModel, Tensor, assign, moments_of
from n3check.fits.sequential.backend import differentiate, for_threads
from n3check.fits.sequential.optimizer import SpareOptimizer, counters_of, stock_optimizer
from n3check.fits.sequential.reference import StepTask
from n3check.fits.sequential.sums import Sums, with_sums
from n3check.probe.trace import Layout, Losses, Step
from n3check.probe.training import Training


class Trainer:
    """Holds nothing from one epoch to the next: a state goes in, and the next comes out."""

    def __init__(self, model: SingleModel, training: Training, dtype: str) -> None:
        self.model, self.dtype = model, dtype
        self._own_draws = model.draws if isinstance(model, Drawing) else None
        trainable = {name: weight for name, weight in model.weights.items() if weight.trainable}
        self._trainable = list(trainable.values())
        self._optimizer = stock_optimizer(training, self._trainable)
        self.spare = SpareOptimizer(training, dtype)
        own = zip(trainable, moments_of(self._trainable, self._optimizer), strict=True)
        moments = {f"{name} {kind}": m for name, kinds in own for kind, m in kinds.items()}
        self._state = model.weights | moments
        self._initial_moments = [np.array(moment.numpy()) for moment in moments.values()]
        self.layout = Layout(
            weights={name: tuple(weight.shape) for name, weight in model.weights.items()},
            moments={name: tuple(moment.shape) for name, moment in moments.items()},
            trainable=tuple(trainable),
            training_terms=model.training_terms,
            validation_terms=model.validation_terms,
        )
        self._updates = {
            sums: for_threads(with_sums(sums, self._update_graph)) for sums in get_args(Sums)
        }
        self._validate = for_threads(self._validate_graph)

    def initial_state(self, replica: int) -> np.ndarray:
        arrays = [*self.model.initial_weights(replica), *self._initial_moments]
        return np.concatenate([array.ravel() for array in arrays])

    def step(self, data: Data, task: StepTask, sums: Sums) -> Step:
        """Take one epoch. The gradient norms are those of its first update."""
        replica, epoch, before, _, validate_at, draws, imitation = task
        if draws is None and self._own_draws:
            draws = self._own_draws(replica, epoch)
        scales = np.array(imitation.gradient_scales or [1] * len(self._trainable), self.dtype)
        update = self._updates[sums]
        schedules, state, updates = self.model.schedules(replica, epoch), before, []
        for index, schedule in enumerate(schedules):
            counters = self.spare.counters_at(epoch * len(schedules) + index)
            drawn = {name: rows[index] for name, rows in (draws or {}).items()}
            updated = update(state.astype(self.dtype), counters, scales, data, schedule, drawn)
            state, *seen = map(np.array, updated)
            updates.append(seen)
        after, (training_terms, gradient_norms) = state, updates[0]
        if len(updates) > 1:  # as Keras reports it: the mean over all rows
            terms, rows = [terms for terms, _ in updates], [len(rows) for rows in schedules]
            training_terms = np.average(terms, 0, rows).astype(self.dtype)

        weights = (after if validate_at is None else validate_at)[: self.layout.weight_count]
        validated = self._validate(weights.astype(self.dtype), data, schedule)
        validation_terms, score, penalties = map(np.array, validated)

        finite = np.asarray(np.isfinite(weights).all())
        losses = Losses(training_terms.sum(), validation_terms.sum(), score, penalties, finite)
        return Step(before, after, losses, training_terms, validation_terms, gradient_norms)

    def evaluate(
        self, function: Callable[[Data], dict[str, Tensor]], data: Data, state: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Call one of the model's reporting methods at a state, uncompiled."""
        self._load(ops.convert_to_tensor(state.astype(self.dtype), self.dtype))
        return {name: np.array(value) for name, value in function(data).items()}

    def _update_graph(
        self, state: Tensor, counters: list[Tensor], scales: Tensor, *inputs: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        self._load(state)
        assign(counters_of(self._optimizer, self._trainable), counters)
        terms, gradients = differentiate(lambda: self.model.training(*inputs), self._trainable)
        gradients = [g * scale for g, scale in zip(gradients, ops.unstack(scales), strict=True)]
        norms = ops.stack([ops.sqrt(ops.sum(ops.square(gradient))) for gradient in gradients])
        self._optimizer.apply(gradients, self._trainable)
        return ops.concatenate([ops.ravel(v) for v in self._state.values()]), terms, norms

    def _validate_graph(self, weights: Tensor, data: Data, schedule: Tensor) -> Any:
        self._load(weights)
        return self.model.validation(data, schedule)

    def _load(self, vector: Tensor) -> None:
        """Assign a state, or its weights alone, to the Keras variables."""
        ends = [where.stop for where in self.layout.slices.values() if where.stop < vector.shape[0]]
        parts = ops.split(vector, ends) if ends else [vector]
        for variable, values in zip(self._state.values(), parts, strict=False):
            variable.assign(ops.reshape(values, variable.shape))
