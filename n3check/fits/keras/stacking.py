"""Turn a model of `Dense` layers and activations into one of `MultiDense` layers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from n3check.core.errors import BadInput
from n3check.fits.keras.losses import for_each_replica
from n3check.fits.keras.member import named_weights, require_alike
from n3check.fits.stacked.multidense import MultiDense

_ACTIVATIONS = (layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Softmax)
#: These have no weights, and act on each element alone or along the last axis.
_KEPT = (
    *_ACTIVATIONS, layers.Identity, layers.Concatenate, layers.Add, layers.Subtract,
    layers.Multiply, layers.Average, layers.Maximum, layers.Minimum,
)  # fmt: skip
#: Likewise, of `keras.ops` between a functional model's layers.
_KEPT_OPERATIONS = {
    "Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative", "Absolute", "Square", "Exp",
    "Tanh", "Sigmoid", "Relu", "Elu", "Selu", "Gelu", "Silu", "Softplus", "Softsign", "LeakyRelu",
}  # fmt: skip


@keras.saving.register_keras_serializable(package="n3check")
class ForEachReplica(layers.Layer):
    """(batch, ...) as (batch, replicas, ...)."""

    def __init__(self, replicas: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.replicas = replicas

    def call(self, inputs: Any) -> Any:
        return for_each_replica(inputs, self.replicas)


class Stacking:
    """The stacked form of some members, which starts from their weights.

    `body` takes (batch, replicas, ...) and leaves out the last activation, which is `head`.
    `model` is the whole, on one input for all replicas.
    """

    def __init__(self, members: Sequence[keras.Model], seeds: Sequence[int]) -> None:
        self.member, self._seeds = members[0], list(seeds)
        self._stacked: dict[int, Any] = {}  # by the `id` of the first member's variable
        self._clones: dict[int, Any] = {}
        self.head: Any = layers.Identity()
        self.body = self._stack(self.member, last=True)
        own = named_weights(self.member)
        self.weights = {name: self._stacked[id(weight)] for name, weight in own.items()}
        self._take_weights(members)
        inputs = keras.Input(self.member.inputs[0].shape[1:])
        outputs = self.head(self.body(ForEachReplica(len(seeds))(inputs)))
        self.model = keras.Model(inputs, outputs, name="ensemble")
        self._verify(members[-1])

    def _stack(self, model: keras.Model, last: bool) -> keras.Model:
        if not isinstance(model, keras.Sequential | keras.Function):
            raise BadInput(f"{_named(model)} cannot be stacked: it is not Sequential or functional")
        if len(model.inputs) != 1 or len(model.outputs) != 1:
            raise BadInput(f"{_named(model)} cannot be stacked: it has several inputs or outputs")
        graph = keras.Model(model.inputs[0], model.outputs[0])
        for operation in graph.operations:
            kept = type(operation).__name__ in _KEPT_OPERATIONS
            if not (kept or isinstance(operation, layers.Layer)):
                raise BadInput(f"the operation '{type(operation).__name__}' cannot be stacked")
        final = graph.operations[-1] if last else None
        calls = []

        def count(layer: Any, *arguments: Any, **keywords: Any) -> Any:
            calls.append(layer)
            return layer(*arguments, **keywords)

        keras.models.clone_model(graph, clone_function=lambda layer: layer, call_function=count)

        def clone(layer: Any) -> Any:
            if id(layer) not in self._clones:
                self._clones[id(layer)] = self._clone(
                    layer, layer is final and calls.count(layer) < 2
                )
            return self._clones[id(layer)]

        inputs = keras.Input((len(self._seeds), *model.inputs[0].shape[1:]))
        stacked = keras.models.clone_model(graph, input_tensors=inputs, clone_function=clone)
        for layer in graph.layers:
            if type(layer) is layers.Dense:
                for own, stack in zip(layer.weights, self._clones[id(layer)].weights, strict=True):
                    self._stacked[id(own)] = stack
        return stacked

    def _clone(self, layer: Any, last: bool) -> Any:
        """The `last` layer's activation becomes the head."""
        if not isinstance(layer, layers.Layer):  # an operation, which takes any shape
            return layer
        if isinstance(layer, keras.Model):
            return self._stack(layer, last)
        if type(layer) is layers.Dense and len(layer.weights) == 1 + layer.use_bias:
            if last:
                self.head = layers.Activation(layer.activation)
            return MultiDense(
                layer.units,
                self._seeds,
                activation=None if last else layer.activation,
                use_bias=layer.use_bias,
                kernel_initializer="zeros",  # the members' weights follow
                shared_input=False,
                name=layer.name,
            )
        if type(layer) not in _KEPT:
            raise BadInput(
                f"{_named(layer)} cannot be stacked; only plain Dense layers, activations without "
                "weights, and merges such as Add and Concatenate can"
            )
        if getattr(layer, "axis", -1) not in (-1, len(layer.output.shape) - 1):
            raise BadInput(f"{_named(layer)} cannot be stacked: it does not act on the last axis")
        config = layer.get_config() | ({"axis": -1} if hasattr(layer, "axis") else {})
        if type(layer) is layers.Activation:
            config["activation"] = layer.activation
        copy = type(layer)(**config)
        if last and type(layer) in _ACTIVATIONS:
            self.head, copy = copy, layers.Identity()
        return copy

    def _take_weights(self, members: Sequence[keras.Model]) -> None:
        for member, seed in zip(members[1:], self._seeds[1:], strict=True):
            require_alike(self.member, member, seed)
        for own in zip(*(member.weights for member in members), strict=True):
            stack, constraint = self._stacked[id(own[0])], own[0].constraint
            stack.assign(np.stack([weight.numpy() for weight in own]))
            stack.trainable = any(own[0] is weight for weight in self.member.trainable_weights)
            if constraint:
                stack.constraint = _EachReplica(constraint)

    def _verify(self, member: keras.Model) -> None:
        """An activation of the user's may act along an axis that stacking has moved."""
        shape = [3, *(size or 2 for size in member.inputs[0].shape[1:])]
        x = np.random.default_rng(0).normal(size=shape).astype(member.dtype)
        ours, theirs = np.array(self.model(x))[:, -1], np.array(member(x))
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        if not np.allclose(ours, theirs, rtol=0, atol=1e-2 * scale, equal_nan=True):
            raise BadInput(
                "the stacked model gives other outputs than its members; each activation must act "
                "on single elements or along axis -1, and be the same for every seed"
            )


class _EachReplica(keras.constraints.Constraint):
    def __init__(self, constraint: Any) -> None:
        self._constraint = constraint

    def __call__(self, weights: Any) -> Any:
        return ops.vectorized_map(self._constraint, ops.convert_to_tensor(weights))


def _named(layer: Any) -> str:
    return f"the {type(layer).__name__} '{layer.name}'"
