"""Take one model's own `train_step` or `test_step` for many sets of its variables' values.

On JAX a step is a pure function, so it can be vectorised. On TensorFlow it assigns its variables,
so one compiled loop lends them to each member in turn.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np

from n3check.core.errors import BadInput
from n3check.fits.keras.batches import Batch, leaves, mapped
from n3check.fits.keras.member import ON_JAX, as_tensor, packed
from n3check.fits.model import Tensor, assign

Logs = dict[str, np.ndarray]


class Runs(NamedTuple):
    """One run of batches for each member."""

    arrays: Batch
    own: tuple[bool, ...]  # for each array, whether it leads with the members' axis
    rows: np.ndarray  # (members, batches, size)


def _batch(runs: Runs, arrays: Sequence[Tensor], take: Callable[[Tensor], Tensor]) -> Any:
    parts = iter(arrays)
    return packed(mapped(lambda _: take(next(parts)), runs.arrays))


def _flat(logs: Any) -> dict[str, Any]:
    if not isinstance(logs, dict):
        raise BadInput(f"build: a step must return a dictionary, not a {type(logs).__name__}")
    inner = (own if isinstance(own, dict) else {name: own} for name, own in logs.items())
    return {name: value for own in inner for name, value in own.items()}


if ON_JAX:
    import jax

    class MappedSteps:
        """`find_variables` is called once the steps have made all that they need."""

        def __init__(
            self, model: keras.Model, sample: Batch, find_variables: Callable[[], list[Any]]
        ) -> None:
            self._model, self.variables = model, find_variables()
            self._compiled: dict[Any, Any] = {}
            self._step = jax.jit(self._pure_step, static_argnums=0)  # so that it is traced once
            #: Why the members take their steps in turn, if they do.
            self.in_turn = self._obstacle(sample)

        def _obstacle(self, sample: Batch) -> str:
            def step(values: list[Tensor]) -> Any:
                return self._step(True, values, packed(mapped(jax.numpy.asarray, sample)))

            stacks = [jax.ShapeDtypeStruct((2, *v.shape), v.value.dtype) for v in self.variables]
            try:
                jax.eval_shape(jax.vmap(step), stacks)
            except NotImplementedError as error:
                return f"JAX cannot vectorise their step ({str(error).splitlines()[0]})"
            return ""

        def __call__(
            self, training: bool, values: list[Tensor], runs: Runs, active: np.ndarray
        ) -> tuple[list[Tensor], Logs]:
            """Returns the values after the run and its last logs, which hold for `active` ones."""
            if (
                key := (training, runs.own, str(mapped(np.ndim, runs.arrays)))
            ) not in self._compiled:
                self._compiled[key] = jax.jit(self._for_all(training, runs))
            return self._compiled[key](values, leaves(runs.arrays), runs.rows)

        def _for_all(self, training: bool, runs: Runs) -> Callable[..., Any]:
            def for_all(values: Any, arrays: Any, rows: Tensor) -> Any:
                def for_one(member: Any) -> Any:
                    values, own, rows = member
                    mine = [a if o is None else o for a, o in zip(arrays, own, strict=True)]

                    def step(values: list[Tensor], rows: Tensor) -> Any:
                        batch = _batch(runs, mine, lambda array: array[rows])
                        return self._step(training, values, batch)

                    values, logs = jax.lax.scan(step, values, rows)
                    return values, {name: series[-1] for name, series in logs.items()}

                own = [a if stacked else None for a, stacked in zip(arrays, runs.own, strict=True)]
                if self.in_turn:
                    return jax.lax.map(for_one, (values, own, rows))
                return jax.vmap(for_one)((values, own, rows))

            return for_all

        def _pure_step(self, training: bool, values: list[Tensor], batch: Any) -> Any:
            model, now = self._model, dict(zip(map(id, self.variables), values, strict=True))
            groups = [model.trainable_variables, model.non_trainable_variables]
            groups += [model.optimizer.variables] * training + [model.metrics_variables]
            state = tuple([now[id(variable)] for variable in group] for group in groups)
            passed = {id(variable) for group in groups for variable in group}
            others = [variable for variable in self.variables if id(variable) not in passed]
            with _holding(others, [now[id(variable)] for variable in others]):
                logs, state = (model.train_step if training else model.test_step)(state, batch)
            for group, new in zip(groups, state, strict=True):
                now |= zip(map(id, group), new, strict=True)
            pairs = zip(now.values(), values, strict=True)
            return [jax.numpy.asarray(new, old.dtype) for new, old in pairs], _flat(logs)

    @contextmanager
    def _holding(variables: list[Any], values: list[Tensor]) -> Iterator[None]:
        """A `StatelessScope` would not do, since those that Keras opens inside it ignore it."""
        before = [variable.value for variable in variables]
        try:
            assign(variables, values)
            yield
        finally:
            assign(variables, before)

else:
    import tensorflow as tf

    _UNSEEDED = re.compile(r"Random(?!.*Dataset).*|TruncatedNormal|Multinomial|Stateful(?!Part).*")

    class MappedSteps:  # type: ignore[no-redef]
        in_turn = "TensorFlow's optimizers cannot be vectorised"

        def __init__(
            self, model: keras.Model, sample: Batch, find_variables: Callable[[], list[Any]]
        ) -> None:
            self._steps = {
                training: tf.function(step, autograph=False)
                for training, step in ((True, model.train_step), (False, model.test_step))
            }
            traced = self._steps[True].get_concrete_function(packed(mapped(as_tensor, sample)))
            self.variables = find_variables()
            known = {id(variable.value) for variable in self.variables}
            self._foreign = [own for own in traced.variables if id(own) not in known]
            graph = traced.graph.as_graph_def()
            nodes = [*graph.node, *(n for own in graph.library.function for n in own.node_def)]
            kinds = {node.op for node in nodes}
            if any(map(_UNSEEDED.fullmatch, kinds)) or any(
                "seed_generator" in variable.name for variable in self._foreign
            ):
                raise BadInput(
                    "build: the model draws random numbers from a source that all members would "
                    "share; give its layer a keras.random.SeedGenerator, and pass that as `seed`"
                )
            self._xla = bool(model.jit_compile)  # as in `model.fit`, since XLA draws other numbers
            self._compiled: dict[Any, Any] = {}

        def __call__(
            self, training: bool, values: list[Tensor], runs: Runs, active: np.ndarray
        ) -> tuple[list[Tensor], Logs]:
            arrays = list(map(as_tensor, leaves(runs.arrays)))
            key = training, runs.own, str(mapped(np.ndim, runs.arrays))
            if key not in self._compiled:
                for_all = self._for_all(training, runs)
                self._compiled[key] = tf.function(for_all, autograph=False, jit_compile=self._xla)
            before = [variable.numpy() for variable in self._foreign]
            result = self._compiled[key](values, arrays, runs.rows, active)
            for variable, value in zip(self._foreign, before, strict=True):
                if not np.array_equal(variable.numpy(), value):
                    raise BadInput(
                        f"build: a step changes '{variable.name}', which all members would share; "
                        "make it a weight of the model"
                    )
            return result

        def _for_all(self, training: bool, runs: Runs) -> Callable[..., Any]:
            def for_all(values: Any, arrays: Any, rows: Tensor, active: Tensor) -> Any:
                def batch(arrays: list[Tensor], rows: Tensor) -> Any:
                    return _batch(runs, arrays, lambda array: tf.gather(array, rows))

                def own(slot: Tensor) -> list[Tensor]:
                    return [
                        a[slot] if mine else a for a, mine in zip(arrays, runs.own, strict=True)
                    ]

                step = self._steps[training].get_concrete_function(batch(own(0), rows[0, 0]))
                blank = {
                    name: tf.zeros(log.shape, log.dtype)
                    for name, log in _flat(step.structured_outputs).items()
                }

                def for_one(slot: Tensor) -> Any:
                    assign(self.variables, [stack[slot] for stack in values])
                    mine, order = own(slot), rows[slot]
                    count = tf.where(active[slot], rows.shape[1], 0)
                    _, logs = tf.while_loop(
                        lambda index, _: index < count,
                        lambda index, _: (index + 1, _flat(step(batch(mine, order[index])))),
                        (0, blank),
                        parallel_iterations=1,
                    )
                    return [tf.identity(variable.value) for variable in self.variables], logs

                kinds = [stack.dtype for stack in values], {n: o.dtype for n, o in blank.items()}
                slots = tf.range(active.shape[0])
                return tf.map_fn(for_one, slots, fn_output_signature=kinds, parallel_iterations=1)

            return for_all
