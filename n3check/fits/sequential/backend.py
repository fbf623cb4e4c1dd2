"""Compile and differentiate ordinary Keras code, on TensorFlow or on JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from n3check.fits.model import Tensor, assign

if keras.backend.backend() == "jax":
    import jax

    def compiled(function: Callable[..., Any], xla_on_gpu: bool = False) -> Callable[..., Any]:
        """Compile a function that assigns every variable before it reads it."""

        def scoped(*arguments: Any) -> Any:
            with keras.StatelessScope():
                return function(*arguments)

        return jax.jit(scoped)

    def differentiate(terms: Callable[[], Tensor], weights: Sequence[Any]) -> tuple[Tensor, Any]:
        """Return the terms of a loss, and the gradient of their sum for each weight."""
        values = [weight.value for weight in weights]

        def loss(values: list[Tensor]) -> tuple[Tensor, Tensor]:
            assign(weights, values)
            result = terms()
            return result.sum(), result

        gradients, result = jax.grad(loss, has_aux=True)(values)
        assign(weights, values)
        return result, gradients

else:
    import tensorflow as tf

    def compiled(function: Callable[..., Any], xla_on_gpu: bool = False) -> Callable[..., Any]:
        """As `tf.function` for nested arrays, whose own look at them takes as long as a step."""
        graphs: dict[tuple[Any, ...], Any] = {}
        xla = xla_on_gpu and bool(tf.config.get_visible_devices("GPU"))

        def call(*arguments: Any) -> Any:
            inputs = list(map(tf.convert_to_tensor, tf.nest.flatten(arguments)))
            kinds = tuple((tuple(tensor.shape), tensor.dtype) for tensor in inputs)
            if kinds not in graphs:
                graphs[kinds] = tf.function(
                    lambda *flat: function(*tf.nest.pack_sequence_as(arguments, flat)),
                    autograph=False,
                    jit_compile=xla or None,
                ).get_concrete_function(*inputs)
            graph = graphs[kinds]
            if xla:
                return graph(*inputs)
            outputs = tf.raw_ops.StatefulPartitionedCall(
                args=[*inputs, *graph.captured_inputs],
                Tout=[t.dtype for t in graph.outputs],
                f=graph,
            )
            return tf.nest.pack_sequence_as(graph.structured_outputs, outputs)

        return call

    def differentiate(terms: Callable[[], Tensor], weights: Sequence[Any]) -> tuple[Tensor, Any]:
        with tf.GradientTape() as tape:
            result = terms()
            loss = tf.reduce_sum(result)
        values = [weight.value for weight in weights]
        return result, tape.gradient(loss, values, unconnected_gradients="zero")
