"""The data, and the right parts, that the programs share."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import n3check

_random = np.random.default_rng(11)
_rows = _random.normal(size=(36, 4)).astype("float32")
_noise = _random.normal(scale=0.3, size=(36, 1)).astype("float32")
_targets = np.sin(_rows[:, :1]) + _rows[:, 1:2] * _rows[:, 2:3] - _rows[:, 3:] + _noise
X, Y, HELD_OUT = _rows[:24], _targets[:24], (_rows[24:], _targets[24:])
SEEDS = (1, 2, 3)
WEIGHTS = ("kernel", "bias")
RATE = ("learning_rate", "learning rate")
INPUT = ("input", "rows", "batch", "data")


class Linear(keras.Layer):
    """A `Dense` for each of `n` members, on `(batch, features)` or `(batch, n, ..., features)`."""

    def __init__(self, n: int, units: int, activation: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.n, self.units, self.activation = n, units, keras.activations.get(activation)

    def build(self, shape: Any) -> None:
        self.kernel = self.add_weight(shape=(self.n, shape[-1], self.units), name="kernel")
        self.bias = self.add_weight(shape=(self.n, self.units), initializer="zeros", name="bias")

    def call(self, x: Any) -> Any:
        equation = {2: "bi,rio->bro", 3: "bri,rio->bro", 4: "brti,rio->brto"}[len(x.shape)]
        bias = self.bias[:, None] if len(x.shape) == 4 else self.bias
        return self.activation(ops.einsum(equation, x, self.kernel) + bias)


def summed_mse(y: Any, predicted: Any) -> Any:
    return ops.sum(ops.mean(ops.square(y - predicted), axis=-1), axis=1)


def compiled(model: keras.Model, loss: Any, optimizer: Any = None) -> keras.Model:
    model.compile(optimizer or keras.optimizers.Adam(0.02), loss)
    return model


def chain(
    parts: Sequence[Any], loss: Any, optimizer: Any = None, shape: tuple[int, ...] = (4,)
) -> keras.Model:
    return compiled(keras.Sequential([keras.Input(shape), *parts]), loss, optimizer)


def mlp(optimizer: Any = None, loss: Any = "mse", outputs: int = 1, **middle: Any) -> keras.Model:
    """Three layers, of which the second takes the further options."""
    parts = [
        layers.Dense(6, "tanh", name="hidden"),
        layers.Dense(5, name="middle", **({"activation": "tanh"} | middle)),
        layers.Dense(outputs, name="head"),
    ]
    return chain(parts, loss, optimizer)


def mlps(
    n: int, optimizer: Any = None, loss: Any = summed_mse, outputs: int = 1, **middle: Any
) -> keras.Model:
    """A stack of `mlp`, from Keras's own layers."""
    middle = {"activation": "tanh"} | middle
    parts = [
        layers.EinsumDense("bi,rio->bro", (n, 6), "tanh", "ro", name="hidden"),
        layers.EinsumDense("bri,rio->bro", (n, 5), bias_axes="ro", name="middle", **middle),
        layers.EinsumDense("bri,rio->bro", (n, outputs), bias_axes="ro", name="head"),
    ]
    return chain(parts, loss, optimizer)


def gradients(model: keras.Model, x: Any, y: Any) -> list[Any]:
    with tf.GradientTape() as tape:
        loss = ops.mean(summed_mse(y, model(x, training=True)))
    return list(tape.gradient(loss, model.trainable_variables))


def described(build: Callable[..., Any], x: Any = X, y: Any = Y, **options: Any) -> n3check.Models:
    held_out = {"validation_data": HELD_OUT} if x is X and y is Y else {}
    return n3check.Models(build, x, y, **({"epochs": 4, "seeds": SEEDS} | held_out | options))


def ensemble(
    build: Callable[[], Any], stack: Callable[[int], Any], **options: Any
) -> n3check.Models:
    """`stack(n)` has the variables of `build()`, each with a first axis for the members."""

    def stacked(seeds: list[int]) -> keras.Model:
        model, members = stack(len(seeds)), []
        for seed in seeds:
            keras.utils.set_random_seed(seed)
            members.append(build().get_weights())
        model.set_weights([np.stack(own) for own in zip(*members, strict=True)])
        return model

    return described(build, stacked=stacked, **options)


def towers(build: Callable[..., Any], tower: Callable[..., Any], **options: Any) -> n3check.Models:
    """One model that calls a whole `tower(seed, seeds)` for each member."""

    def stacked(seeds: list[int]) -> keras.Model:
        members = []
        for index, seed in enumerate(seeds):
            keras.utils.set_random_seed(seed)
            members.append(tower(seed, seeds))
            members[-1].name = f"member_{index}"
        x = keras.Input(members[0].input_shape[1:])
        outputs = ops.stack([member(x) for member in members], axis=1)
        return compiled(keras.Model(x, outputs), summed_mse)

    def own_weights(model: keras.Model, index: int) -> Any:
        return model.get_layer(f"member_{index}").weights

    return described(build, stacked=stacked, replica_weights=own_weights, **options)
