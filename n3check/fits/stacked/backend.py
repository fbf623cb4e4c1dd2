"""What Keras leaves to its backend: gradients, compiling, loops and devices.

Callers write ordinary Keras code that reads and assigns variables.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Tensor, assign

#: Takes the loop's data and returns the tensors to record for this pass.
Body = Callable[[Any], tuple[Tensor, ...]]
#: Takes the data and a number of passes; returns each record with a leading axis of passes.
Loop = Callable[[Any, int], tuple[Tensor, ...]]
#: Takes the same, and returns each pass's result without waiting for any.
Calls = Callable[[Any, int], list[Tensor]]


def compile_loop(
    body: Body, variables: Sequence[Any], shapes: Sequence[tuple[int, ...]], dtype: str
) -> Loop:
    """Compile passes of `body`. `shapes` are its records', after the most passes in a call.

    A GPU would tell the host a compiled loop's condition after each pass, and stand still
    meanwhile. So there XLA compiles a single pass, and the host queues all of them at once.
    """
    if device_of(variables[0].value)[0] == "cpu":
        return _in_one_call(body, variables, shapes, dtype)
    calls = _in_turn(
        lambda data: ops.concatenate([ops.zeros(1, dtype), *map(ops.ravel, body(data))]), variables
    )
    ends = np.cumsum([1, *(math.prod(shape[1:]) for shape in shapes)])

    def loop(data: Any, count: int) -> tuple[Tensor, ...]:
        rows = np.empty((count, ends[-1]), dtype)
        for row, result in zip(rows, calls(data, count), strict=True):
            row[:] = result  # while the later passes run
        parts = np.split(rows, ends, axis=1)[1:-1]
        return tuple(p.reshape(count, *s[1:]) for p, s in zip(parts, shapes, strict=True))

    return loop


if keras.backend.backend() == "jax":
    import jax
    import jax.numpy as jnp

    def gradients(
        objective: Callable[[], tuple[Tensor, Any]], weights: Sequence[Any]
    ) -> tuple[list[Tensor], Any]:
        """The gradient of the first result for each trainable weight, and the second result."""
        fixed = [(weight, weight.value) for weight in weights if not weight.trainable]
        trainable = [weight for weight in weights if weight.trainable]

        def pure(values: list[Tensor]) -> tuple[Tensor, Any]:
            with keras.StatelessScope([*zip(trainable, values, strict=True), *fixed]):
                return objective()

        return jax.grad(pure, has_aux=True)([weight.value for weight in trainable])

    def _pure(function: Callable[[Any], Any], variables: Sequence[Any]) -> Callable[..., Any]:
        def call(values: list[Tensor], data: Any) -> tuple[list[Tensor], Any]:
            with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                result = function(data)
            return [scope.get_current_value(variable) for variable in variables], result

        return call

    def _in_turn(function: Callable[[Any], Tensor], variables: Sequence[Any]) -> Calls:
        one_pass = jax.jit(_pure(function, variables))

        def calls(data: Any, count: int) -> list[Tensor]:
            values, data, results = [v.value for v in variables], jax.device_put(data), []
            for _ in range(count):
                values, result = one_pass(values, data)
                result.copy_to_host_async()
                results.append(result)
            assign(variables, values)
            return results

        return calls

    def _in_one_call(
        body: Body, variables: Sequence[Any], shapes: Sequence[tuple[int, ...]], dtype: str
    ) -> Loop:
        @jax.jit
        def passes(values: list[Tensor], data: Any, count: Tensor) -> Any:
            def one_pass(index: Tensor, carry: Any) -> Any:
                (values, rows), records = _pure(body, variables)(carry[0], data), carry[1]
                return values, [r.at[index].set(row) for r, row in zip(records, rows, strict=True)]

            empty = [jnp.zeros(shape, dtype) for shape in shapes]
            return jax.lax.fori_loop(0, count, one_pass, (values, empty))

        def loop(data: Any, count: int) -> tuple[Tensor, ...]:
            values, records = passes([variable.value for variable in variables], data, count)
            assign(variables, values)
            return tuple(record[:count] for record in records)

        return loop

    def gather_calls(
        function: Callable[[Tensor], Tensor], count: Tensor, shape: tuple[int, ...], dtype: str
    ) -> Tensor:
        """Inside a loop: the first `count` rows are the function of their index, and the rest 0."""
        return jax.lax.fori_loop(
            0,
            count,
            lambda index, rows: rows.at[index].set(function(index)),
            jnp.zeros(shape, dtype),
        )

    def device_of(tensor: Tensor) -> tuple[str, str]:
        """The kind of device that holds a tensor, `cpu` or `gpu`, and a GPU's name."""
        (device,) = tensor.devices()
        return device.platform, "" if device.platform == "cpu" else device.device_kind

else:
    import tensorflow as tf

    def gradients(
        objective: Callable[[], tuple[Tensor, Any]], weights: Sequence[Any]
    ) -> tuple[list[Tensor], Any]:
        trainable = [weight.value for weight in weights if weight.trainable]
        with tf.GradientTape() as tape:
            tape.watch(trainable)  # in a `StatelessScope` they are plain tensors
            total, extra = objective()
        return tape.gradient(total, trainable, unconnected_gradients="zero"), extra

    def _in_turn(function: Callable[[Any], Tensor], variables: Sequence[Any]) -> Calls:
        one_pass = tf.function(function, autograph=False, jit_compile=True)

        def calls(data: Any, count: int) -> list[Tensor]:
            data = tf.nest.map_structure(tf.convert_to_tensor, data)
            return [one_pass(data) for _ in range(count)]

        return calls

    def _in_one_call(
        body: Body, variables: Sequence[Any], shapes: Sequence[tuple[int, ...]], dtype: str
    ) -> Loop:
        @tf.function(autograph=False)
        def passes(data: Any, count: Tensor) -> tuple[Tensor, ...]:
            def one_pass(index: Tensor, records: list[Any]) -> Any:
                rows = body(data)
                return index + 1, [
                    r.write(index, row) for r, row in zip(records, rows, strict=True)
                ]

            empty = [tf.TensorArray(dtype, size=count, element_shape=s[1:]) for s in shapes]
            _, records = tf.while_loop(
                lambda index, _: index < count, one_pass, (0, empty), parallel_iterations=1
            )
            return tuple(record.stack() for record in records)

        return lambda data, count: passes(data, tf.constant(count))

    def gather_calls(
        function: Callable[[Tensor], Tensor], count: Tensor, shape: tuple[int, ...], dtype: str
    ) -> Tensor:
        _, rows = tf.while_loop(
            lambda index, _: index < count,
            lambda index, rows: (index + 1, rows.write(index, function(index))),
            (0, tf.TensorArray(dtype, size=shape[0], element_shape=shape[1:])),
            parallel_iterations=shape[0],
        )
        return tf.ensure_shape(rows.stack(), shape)

    def device_of(tensor: Tensor) -> tuple[str, str]:
        place = tf.DeviceSpec.from_string(tensor.device)
        if place.device_type != "GPU":
            return str(place.device_type).lower(), ""
        card = tf.config.get_visible_devices("GPU")[place.device_index]
        return "gpu", tf.config.experimental.get_device_details(card).get("device_name", "GPU")
