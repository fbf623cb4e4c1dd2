"""Turn a model of `Dense` layers and activations into one of `MultiDense` layers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from n3check.fits.keras.member import named_weights
from n3check.fits.keras.members import Member
from n3check.fits.model import assign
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


class NotDense(Exception):
    """Says what keeps some members from `MultiDense`. They can be trained in another way."""


@keras.saving.register_keras_serializable(package="n3check")
class ForEachReplica(layers.Layer):
    """(batch, ...) as (batch, replicas, ...)."""

    def __init__(self, replicas: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.replicas = replicas

    def call(self, inputs: Any) -> Any:
        return ops.repeat(ops.expand_dims(inputs, 1), self.replicas, axis=1)


class Stacking:
    """The stacked form of some members, which starts from their weights.

    `body` takes (batch, replicas, ...) and leaves out the last activation, which is `head`.
    `model` is the whole, on one input for all replicas.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        self.member, self._seeds = members[0].model, [member.seed for member in members]
        self._models = [member.model for member in members]
        for member in members:
            if member.key != members[0].key:
                raise NotDense(f"the seed {member.seed} gives other settings or constants")
        self._stacked: dict[int, Any] = {}  # by the `id` of the first member's variable
        self._clones: dict[int, Any] = {}
        self.head: Any = layers.Identity()
        self.body = self._stack(self.member, last=True)
        own = named_weights(self.member)
        if any(id(weight) not in self._stacked for weight in self.member.weights):
            raise NotDense("the model has weights outside its layers")
        self.weights = {name: self._stacked[id(weight)] for name, weight in own.items()}
        for name, weight in own.items():
            stack = self.weights[name]
            stack.trainable = any(weight is other for other in self.member.trainable_weights)
            if weight.constraint:
                stack.constraint = _EachReplica(weight.constraint)
        self.take_weights()
        inputs = keras.Input(self.member.inputs[0].shape[1:])
        outputs = self.head(self.body(ForEachReplica(len(members))(inputs)))
        self.model = keras.Model(inputs, outputs, name="ensemble")
        self._verify(self._models[-1])

    def _stack(self, model: keras.Model, last: bool) -> keras.Model:
        if not (isinstance(model, keras.Sequential | keras.Function) and model.built):
            raise NotDense(f"{_named(model)} is not Sequential or functional, with an Input")
        if len(model.inputs) != 1 or len(model.outputs) != 1:
            raise NotDense(f"{_named(model)} has several inputs or outputs")
        if type(model).__module__.partition(".")[0] != "keras":
            raise NotDense(f"{_named(model)} is subclassed")
        if model.inputs[0].dtype != keras.config.floatx():
            raise NotDense(f"{_named(model)} takes {model.inputs[0].dtype}")
        graph = keras.Model(model.inputs[0], model.outputs[0])
        for operation in graph.operations:
            kept = type(operation).__name__ in _KEPT_OPERATIONS
            if not (kept or isinstance(operation, layers.Layer)):
                raise NotDense(f"the model has the operation '{type(operation).__name__}'")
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
        if layer.activity_regularizer:
            raise NotDense(f"{_named(layer)} has an activity_regularizer")
        if layer.dtype_policy.name != keras.config.floatx():
            raise NotDense(f"{_named(layer)} has the dtype {layer.dtype_policy.name}")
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
            raise NotDense(f"the model has {_named(layer)}")
        if getattr(layer, "axis", -1) not in (-1, len(layer.output.shape) - 1):
            raise NotDense(f"{_named(layer)} does not act on the last axis")
        config = layer.get_config() | ({"axis": -1} if hasattr(layer, "axis") else {})
        if type(layer) is layers.Activation:
            config["activation"] = layer.activation
        copy = type(layer)(**config)
        if last and type(layer) in _ACTIVATIONS:
            self.head, copy = copy, layers.Identity()
        return copy

    def take_weights(self) -> None:
        """From the members' own models."""
        for own in zip(*(model.weights for model in self._models), strict=True):
            self._stacked[id(own[0])].assign(np.stack([weight.numpy() for weight in own]))

    def give_weights(self) -> None:
        for own in zip(*(model.weights for model in self._models), strict=True):
            assign(own, np.array(self._stacked[id(own[0])].numpy()))

    def _verify(self, member: keras.Model) -> None:
        """An activation of the user's may act along an axis that stacking has moved."""
        shape = [3, *(size or 2 for size in member.inputs[0].shape[1:])]
        x = np.random.default_rng(0).normal(size=shape).astype(member.dtype)
        ours, theirs = np.array(self.model(x))[:, -1], np.array(member(x))
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        if not np.allclose(ours, theirs, rtol=0, atol=1e-2 * scale, equal_nan=True):
            raise NotDense("an activation acts along another axis than the last")


def stacking_of(members: Sequence[Member]) -> Stacking | NotDense:
    try:
        return Stacking(members)
    except NotDense as obstacle:
        return obstacle


class _EachReplica(keras.constraints.Constraint):
    def __init__(self, constraint: Any) -> None:
        self._constraint = constraint

    def __call__(self, weights: Any) -> Any:
        return ops.vectorized_map(self._constraint, ops.convert_to_tensor(weights))


def _named(layer: Any) -> str:
    return f"the {type(layer).__name__} '{layer.name}'"
