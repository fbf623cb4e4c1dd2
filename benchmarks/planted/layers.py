"""The first set: mistakes in the layers of a stack."""

from functools import partial
from typing import Any

import keras
from keras import layers, ops

from n3check import Models
from planted import planted
from planted.kit import Linear, X, Y, chain, compiled, ensemble, mlp, mlps, summed_mse, towers


def around(layer: keras.Layer) -> keras.Model:
    parts = [layers.Dense(6, "tanh", name="hidden"), layer, layers.Dense(1, name="head")]
    return chain(parts, "mse")


def all_around(n: int, layer: keras.Layer) -> keras.Model:
    parts = [Linear(n, 6, "tanh", name="hidden"), layer, Linear(n, 1, name="head")]
    return chain(parts, summed_mse)


class LayerNorms(keras.Layer):
    def __init__(self, axis: Any) -> None:
        super().__init__(name="norm")
        self.axis = axis

    def build(self, shape: Any) -> None:
        self.gamma = self.add_weight(shape=shape[1:], initializer="ones", name="gamma")
        self.beta = self.add_weight(shape=shape[1:], initializer="zeros", name="beta")

    def call(self, x: Any) -> Any:
        mean, variance = ops.moments(x, self.axis, keepdims=True)
        return (x - mean) * ops.rsqrt(variance + 1e-3) * self.gamma + self.beta


@planted("layer", "norm")
def layer_norm_over_members(wrong: bool) -> Models:
    """The statistics are taken over all axes but the batch's."""
    return ensemble(
        lambda: around(layers.LayerNormalization(name="norm")),
        lambda n: all_around(n, LayerNorms([1, 2] if wrong else [2])),
    )


class BatchNorms(keras.Layer):
    def __init__(self, momentum: float) -> None:
        super().__init__(name="norm")
        self.momentum = momentum

    def build(self, shape: Any) -> None:
        new = partial(self.add_weight, shape=shape[1:])
        self.gamma = new(initializer="ones", name="gamma")
        self.beta = new(initializer="zeros", name="beta")
        self.mean = new(initializer="zeros", trainable=False, name="moving_mean")
        self.variance = new(initializer="ones", trainable=False, name="moving_variance")

    def call(self, x: Any, training: bool = False) -> Any:
        mean, variance = self.mean, self.variance
        if training:
            mean, variance = ops.moments(x, [0])
            for moving, now in ((self.mean, mean), (self.variance, variance)):
                moving.assign(self.momentum * moving + (1 - self.momentum) * now)
        return (x - mean) * ops.rsqrt(variance + 1e-3) * self.gamma + self.beta


@planted("layer", "norm")
def torch_momentum(wrong: bool) -> Models:
    """The momentum of the moving statistics is given by PyTorch's convention."""
    return ensemble(
        lambda: around(layers.BatchNormalization(momentum=0.9, name="norm")),
        lambda n: all_around(n, BatchNorms(0.1 if wrong else 0.9)),
        batch_size=12,
    )


@planted("layer", "middle")
def approximate_gelu(wrong: bool) -> Models:
    """`ops.gelu` approximates by default, and the activation named "gelu" does not."""
    gelu = ops.gelu if wrong else keras.activations.gelu
    return ensemble(lambda: mlp(activation="gelu"), lambda n: mlps(n, activation=gelu))


@planted("layer", "middle")
def reshape_for_transpose(wrong: bool) -> Models:
    """A batched product is brought back to batch-first by a reshape."""

    class Batched(Linear):
        def call(self, x: Any) -> Any:
            z = ops.matmul(ops.transpose(x, (1, 0, 2)), self.kernel)
            z = ops.reshape(z, (-1, self.n, self.units)) if wrong else ops.transpose(z, (1, 0, 2))
            return self.activation(z + self.bias)

    return ensemble(mlp, lambda n: all_around(n, Batched(n, 5, "tanh", name="middle")))


@planted("layer", "share", "gate", "gated", "head")
def softmax_over_members(wrong: bool) -> Models:
    """The member's `axis=1` is copied into the stack."""

    def network(dense: Any, axis: int, loss: Any) -> keras.Model:
        x = keras.Input((4,))
        features = dense(6, "tanh", name="hidden")(x)
        shares = layers.Softmax(axis, name="share")(dense(6, name="gate")(x))
        gated = layers.Multiply(name="gated")([features, shares])
        return compiled(keras.Model(x, dense(1, name="head")(gated)), loss)

    return ensemble(
        lambda: network(layers.Dense, 1, "mse"),
        lambda n: network(partial(Linear, n), 1 if wrong else 2, summed_mse),
    )


class RootMeanSquare(keras.Layer):
    def __init__(self, detached: bool = False) -> None:
        super().__init__(name="rms")
        self.detached = detached

    def build(self, shape: Any) -> None:
        self.gain = self.add_weight(shape=shape[1:], initializer="ones", name="gain")

    def call(self, x: Any) -> Any:
        scale = ops.rsqrt(ops.mean(x * x, axis=-1, keepdims=True) + 1e-3)
        return self.gain * x * (ops.stop_gradient(scale) if self.detached else scale)


@planted("layer", "rms", "hidden")
def detached_statistic(wrong: bool) -> Models:
    """No gradient flows through the norm, so only the layer before it learns wrongly."""
    return ensemble(
        lambda: around(RootMeanSquare()), lambda n: all_around(n, RootMeanSquare(detached=wrong))
    )


@planted("layer", "filter")
def padding_sees_ahead(wrong: bool) -> Models:
    """The towers pad on both sides, where the member is causal."""

    def convnet(padding: str) -> keras.Model:
        parts = [
            layers.Conv1D(5, 3, padding=padding, activation="tanh", name="filter"),
            layers.GlobalAveragePooling1D(name="pool"),
            layers.Dense(1, name="head"),
        ]
        return chain(parts, "mse", shape=(4, 1))

    padding = "same" if wrong else "causal"
    return towers(lambda: convnet("causal"), lambda *_: convnet(padding), x=X[..., None], y=Y)
