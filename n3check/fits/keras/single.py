"""One replica's own model, trained by its own `train_step` and optimizer, as `model.fit` does.

It shares nothing with the ways of stacking, and no model or compiled step with another replica.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from n3check.fits.keras.batches import Batch, Source, Table, mapped
from n3check.fits.keras.member import (
    ON_JAX,
    as_tensor,
    blaming_data,
    generators_of,
    has_loss,
    loss_in,
    member_for,
    named_moments,
    named_weights,
    optimizers_of,
    outputs_by_name,
    packed,
    prepare,
    unique,
)
from n3check.fits.model import Tensor, assign, intercepting
from n3check.fits.sequential.backend import compiled
from n3check.fits.sequential.sums import Sums, with_sums
from n3check.probe.trace import Layout

TERMS = ("objective",)
Logs = dict[str, Any]


class Perturbation(NamedTuple):
    """How a twin or an imitation departs from the plain step."""

    move: Callable[[np.ndarray], np.ndarray] = np.asarray  # each array of floats in the data
    one: float = 0.0  # if set, the outputs are multiplied by it
    sums: Sums = "plain"
    gradient_scales: tuple[float, ...] | None = None


class Trained(NamedTuple):
    state: np.ndarray
    counters: list[np.ndarray]
    logs: Logs
    gradient_norms: np.ndarray  # of the first update


class SingleKerasModel:
    """A *state* holds the weights and the moments. The other variables are its *counters*."""

    def __init__(self, build: Callable[..., Any], seed: int, table: Table, dtype: str) -> None:
        self._seed, self._table, self._dtype = seed, table, dtype
        sample = self._cast(table.sample(), Perturbation())
        with _precision(dtype):
            self.model = model = member_for(build, seed, sample)
            prepare(model, sample)
            if not ON_JAX and optimizers_of(model)[1:]:  # its step builds them
                import tensorflow as tf

                tf.function(model.train_step, autograph=False).get_concrete_function(
                    packed(mapped(as_tensor, sample))
                )
        weights, moments = named_weights(model), named_moments(model)
        self._state, trained = weights | moments, set(map(id, model.trainable_weights))
        self.layout = Layout(
            weights={name: tuple(own.shape) for name, own in weights.items()},
            moments={name: tuple(own.shape) for name, own in moments.items()},
            trainable=tuple(name for name, own in weights.items() if id(own) in trained),
            training_terms=TERMS,
            validation_terms=TERMS,
        )
        in_state = set(map(id, self._state.values()))
        every = [*model.variables, *(v for own in optimizers_of(model) for v in own.variables)]
        self._counters = [variable for variable in unique(every) if id(variable) not in in_state]
        self.initial_state = np.concatenate([np.ravel(v.numpy()) for v in self._state.values()])
        self._history = [[np.array(variable.numpy()) for variable in self._counters]]
        self.initial_rate = np.array(ops.convert_to_tensor(model.optimizer.learning_rate))
        self._graph, self._resetter = cache(self._compile), cache(self._compile_reset)
        self._blank: list[np.ndarray] | None = None

    @property
    def draws(self) -> bool:
        """Whether a random generator advances in an epoch."""
        generators = set(map(id, generators_of(self.model)))
        pairs = zip(self._counters, self.counters_at(0), self.counters_at(1), strict=True)
        return any(id(own) in generators and (a != b).any() for own, a, b in pairs)

    def counters_at(self, epoch: int) -> list[np.ndarray]:
        """They do not depend on the weights, so the reference derives them by itself."""
        while len(self._history) <= epoch:
            self.epoch(len(self._history) - 1, self.initial_state, None, Perturbation())
        return self._history[epoch]

    def epoch(
        self,
        epoch: int,
        state: np.ndarray,
        validate_at: np.ndarray | None,
        perturbation: Perturbation,
        rate: np.ndarray | None = None,
    ) -> Trained:
        """Train, with the learning `rate` if one is given, and then validate."""
        settable = None if rate is None else self.model.optimizer.learning_rate
        counters = [
            value if own is not settable or rate is None else rate
            for own, value in zip(self._counters, self.counters_at(epoch), strict=True)
        ]
        trained = self._pass(True, self._table.training, epoch, state, counters, perturbation)
        if has_loss(self.model):
            state = trained.state if validate_at is None else validate_at
            tested = self._pass(
                False, self._table.validation, epoch, state, trained.counters, perturbation
            )
            logs = trained.logs | {f"val_{name}": value for name, value in tested.logs.items()}
            trained = trained._replace(counters=tested.counters, logs=logs)
        if len(self._history) == epoch + 1:
            self._history.append(trained.counters)
        return trained

    def results(self, weights: np.ndarray, perturbation: Perturbation) -> dict[str, np.ndarray]:
        if not has_loss(self.model):
            return {}
        tested = self._pass(
            False, self._table.unshuffled, 0, weights, self._history[0], perturbation
        )
        return {"training loss": loss_in(tested.logs)}

    def outputs(
        self, state: np.ndarray, held_out: bool, perturbation: Perturbation
    ) -> dict[str, np.ndarray]:
        """On the first batch, uncompiled."""
        parts = self.layout.unpack(state[: self.layout.weight_count].astype(self._dtype))
        values = [(self._state[name], part) for name, part in parts.items()]
        values += zip(self._counters, self._history[0], strict=True)
        with _precision(self._dtype), keras.StatelessScope(values):
            return outputs_by_name(
                self.model, self._cast(self._table.sample(held_out), perturbation)[0]
            )

    def _pass(
        self,
        training: bool,
        source: Source,
        epoch: int,
        state: np.ndarray,
        counters: list[np.ndarray],
        perturbation: Perturbation,
    ) -> Trained:
        state = np.concatenate([state, self.initial_state[len(state) :]]).astype(self._dtype)
        scales = np.array(perturbation.gradient_scales or (), self._dtype)
        graph = self._graph(training, perturbation.sums, bool(perturbation.one), bool(scales.size))
        metrics, norms = self._reset_metrics(), []
        for run in source.runs(self._seed, epoch):
            for batch in run._replace(arrays=self._cast(run.arrays, perturbation)).batches():
                given = np.array([perturbation.one], self._dtype), scales, packed(batch)
                with _precision(self._dtype), blaming_data(self.model, batch):
                    state, counters, metrics, logs, norm = graph(state, counters, metrics, *given)
                norms.append(norm)
        plain = {name: np.array(value) for name, value in logs.items()}
        return Trained(np.array(state), list(map(np.array, counters)), plain, np.array(norms[0]))

    def _reset_metrics(self) -> list[np.ndarray]:
        """On JAX, a step is given their variables. On TensorFlow, it makes and reads them."""
        if not ON_JAX:
            self._resetter(len(self.model.metrics_variables))()
        elif self._blank is None:
            self.model.reset_metrics()
            self._blank = [np.array(variable.numpy()) for variable in self.model.metrics_variables]
        return self._blank or []

    def _compile_reset(self, variables: int) -> Callable[[], Any]:
        return compiled(lambda: [self.model.reset_metrics(), ops.zeros(())][1:])

    def _cast(self, batch: Batch, perturbation: Perturbation) -> Batch:
        def cast(array: np.ndarray) -> np.ndarray:
            return (
                perturbation.move(array.astype(self._dtype)) if array.dtype.kind == "f" else array
            )

        return mapped(cast, batch)

    def _compile(
        self, training: bool, sums: Sums, rounds: bool, scaled: bool
    ) -> Callable[..., Any]:
        metrics = self.model.metrics_variables if ON_JAX else []

        def graph(
            state: Tensor, counters: Any, tracked: Any, one: Tensor, scales: Tensor, data: Any
        ) -> Any:
            ends = [where.stop for where in self.layout.slices.values()][:-1]
            parts = ops.split(state, ends) if ends else [state]
            for (name, variable), part in zip(self._state.items(), parts, strict=True):
                if training or name in self.layout.weights:
                    variable.assign(ops.reshape(part, variable.shape))
            assign([*self._counters, *metrics], [*counters, *tracked])
            with (
                self._watching_gradients(scales if scaled else None) as norms,
                self._rounding(one if rounds else None),
            ):
                logs = take_step(self.model, training, data)
            zero = ops.zeros((), self._dtype)
            if not training:
                return state, _copies(self._counters), _copies(metrics), logs, zero
            state = ops.concatenate([ops.ravel(own) for own in self._state.values()])
            norm = ops.stack([norms.get(id(self._state[n]), zero) for n in self.layout.trainable])
            return state, _copies(self._counters), _copies(metrics), logs, norm

        function = with_sums(sums, graph)
        if self.model.jit_compile and not ON_JAX:  # XLA draws other random numbers
            import tensorflow as tf

            return tf.function(function, autograph=False, jit_compile=True)
        return compiled(function)

    @contextmanager
    def _watching_gradients(self, scales: Tensor | None) -> Iterator[dict[int, Tensor]]:
        """Gives the norm of each weight's gradient, which an imitation may have scaled."""
        norms: dict[int, Tensor] = {}
        places = {id(self._state[name]): n for n, name in enumerate(self.layout.trainable)}

        def apply(stock: Callable[..., Any], grads: Any, trainable_variables: Any = None) -> Any:
            grads = list(grads)
            for index, weight in enumerate(trainable_variables or self.model.trainable_variables):
                if grads[index] is not None and id(weight) in places:
                    whole = ops.zeros(weight.shape, weight.dtype) + grads[index]  # it may be sparse
                    if scales is not None:
                        grads[index] = whole = whole * scales[places[id(weight)]]
                    norms[id(weight)] = ops.sqrt(ops.sum(ops.square(whole)))
            return stock(grads, trainable_variables)

        with intercepting(optimizers_of(self.model), "apply", apply):
            yield norms

    def _rounding(self, one: Tensor) -> Any:
        """Keras takes a cross-entropy from the logits if it can. A stack of the user's seldom can,
        and then rounds the probabilities. So a twin, whose `one` has moved, rounds them too.
        """

        def compute_loss(stock: Any, x: Any, y: Any, y_pred: Any, *rest: Any, **named: Any) -> Any:
            moved = keras.tree.map_structure(lambda output: output * one[0], y_pred)
            return stock(x, y, moved, *rest, **named)

        return intercepting([] if one is None else [self.model], "compute_loss", compute_loss)


def take_step(model: keras.Model, training: bool, data: Any) -> Logs:
    step = model.train_step if training else model.test_step
    if not ON_JAX:
        return step(data)
    groups = [model.trainable_variables, model.non_trainable_variables]
    groups += [model.optimizer.variables] * training + [model.metrics_variables]
    logs, state = step(tuple([variable.value for variable in group] for group in groups), data)
    for group, values in zip(groups, state, strict=True):
        assign(group, values)
    return logs


def _copies(variables: Iterable[Any]) -> list[Tensor]:
    return [ops.copy(variable) for variable in variables]


@contextmanager
def _precision(dtype: str) -> Iterator[None]:
    floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
    if dtype != floatx:
        keras.config.set_floatx(dtype)
        keras.config.set_dtype_policy(dtype)
    try:
        yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)
