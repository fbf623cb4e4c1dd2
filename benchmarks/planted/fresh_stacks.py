"""The fresh set: mistakes in what a stack computes."""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from n3check import Models
from planted import planted
from planted.kit import (
    INPUT,
    Linear,
    X,
    Y,
    chain,
    compiled,
    ensemble,
    mlp,
    mlps,
    summed_mse,
    towers,
)


class Attention(keras.Layer):
    """Attends over the axis before the last, and averages over it."""

    def __init__(self, dense: Any, width_axis: int = -1) -> None:
        super().__init__(name="attention")
        self.query, self.key = dense(6, name="query"), dense(6, name="key")
        self.width_axis = width_axis

    def build(self, shape: Any) -> None:
        self.query.build(shape)
        self.key.build(shape)

    def call(self, x: Any) -> Any:
        query, key = self.query(x), self.key(x)
        scores = ops.matmul(query, ops.swapaxes(key, -1, -2)) / key.shape[self.width_axis] ** 0.5
        return ops.mean(ops.matmul(ops.softmax(scores), x), axis=-2)


@planted("layer", "attention")
def attention_scaled_by_length(wrong: bool) -> Models:
    """The width is read from axis 2, which in the stack is the sequence's."""

    def build() -> keras.Model:
        parts = [Attention(layers.Dense, 2), layers.Dense(1, name="head")]
        return chain(parts, "mse", keras.optimizers.SGD(0.1), shape=(2, 2))

    def stack(n: int) -> keras.Model:
        x = keras.Input((2, 2))
        copies = ops.repeat(ops.expand_dims(x, 1), n, axis=1)
        pooled = Attention(partial(Linear, n), 2 if wrong else 3)(copies)
        model = keras.Model(x, Linear(n, 1, name="head")(pooled))
        return compiled(model, summed_mse, keras.optimizers.SGD(0.1))

    return ensemble(build, stack, x=X.reshape(-1, 2, 2))


@planted("layer", "block")
def skip_inside_activation(wrong: bool) -> Models:
    """The residual is added before the activation, and not after it."""

    class Residuals(Linear):
        def call(self, x: Any) -> Any:
            z = super().call(x)
            return ops.tanh(x + z) if wrong else x + ops.tanh(z)

    def build() -> keras.Model:
        x = keras.Input((4,))
        h = layers.Dense(6, "elu", name="stem")(x)
        h = layers.Add(name="block_sum")([h, layers.Dense(6, "tanh", name="block")(h)])
        return compiled(keras.Model(x, layers.Dense(1, name="head")(h)), "mse")

    def stack(n: int) -> keras.Model:
        stem, head = Linear(n, 6, "elu", name="stem"), Linear(n, 1, name="head")
        return chain([stem, Residuals(n, 6, name="block"), head], summed_mse)

    return ensemble(build, stack, batch_size=12)


@planted("layer", "wave", "head")
def late_binding_frequency(wrong: bool) -> Models:
    """Lambdas made in a loop all see the last member's frequency."""

    def siren(wave: Any) -> keras.Model:
        parts = [layers.Dense(6, name="hidden"), layers.Activation(wave, name="wave")]
        return chain([*parts, layers.Dense(1, name="head")], "mse")

    def build(seed: int) -> keras.Model:
        return siren(lambda z: ops.sin((1 + seed % 5 / 4) * z))

    def tower(seed: int, seeds: list[int]) -> keras.Model:
        waves: dict[int, Any] = {}
        for own in seeds:
            omega = 1 + own % 5 / 4
            late, bound = (lambda z: ops.sin(omega * z)), (lambda z, w=omega: ops.sin(w * z))  # noqa: B023
            waves[own] = late if wrong else bound
        return siren(waves[seed])

    return towers(build, tower)


@planted("layer", "words", "average", "head")
def padding_in_the_average(wrong: bool) -> Models:
    """The stack's bag of words counts the padding token, which the member masks."""

    class Bags(keras.Layer):
        def __init__(self, n: int) -> None:
            super().__init__(name="words")
            self.table = self.add_weight(shape=(n, 7, 5), name="embeddings")

        def call(self, tokens: Any) -> Any:
            present = ops.cast(tokens >= (0 if wrong else 1), "float32")
            counts = ops.sum(ops.one_hot(ops.cast(tokens, "int32"), 7) * present[..., None], 1)
            shares = counts / ops.sum(present, axis=1, keepdims=True)
            return ops.einsum("bv,rvo->bro", shares, self.table)

    def build() -> keras.Model:
        words = layers.Embedding(7, 5, mask_zero=True, name="words")
        average = layers.GlobalAveragePooling1D(name="average")
        return chain(
            [words, average, layers.Dense(1, name="head")], "mse", keras.optimizers.SGD(0.1)
        )

    def stack(n: int) -> keras.Model:
        return chain([Bags(n), Linear(n, 1, name="head")], summed_mse, keras.optimizers.SGD(0.1))

    tokens = np.random.default_rng(4).integers(1, 7, size=(24, 4), dtype="int32")
    tokens[::2, 2:] = 0
    return ensemble(build, stack, x=tokens)


@planted("loss", "loss")
def variance_for_deviation(wrong: bool) -> Models:
    """The second output is a log variance, which the stack's likelihood takes for a log sigma."""

    def likelihood(y: Any, out: Any, power: float = 1.0) -> Any:
        log_variance = power * out[..., 1]
        return (log_variance + ops.square(y[..., 0] - out[..., 0]) * ops.exp(-log_variance)) / 2

    def likelihoods(y: Any, out: Any) -> Any:
        return ops.sum(likelihood(y, out, 2.0 if wrong else 1.0), axis=1)

    return ensemble(
        lambda: mlp(loss=likelihood, outputs=2), lambda n: mlps(n, loss=likelihoods, outputs=2)
    )


@planted("loss", "loss")
def pooled_target_variance(wrong: bool) -> Models:
    """A relative error divides by the variance of all the members' targets together."""

    def relative(y: Any, predicted: Any) -> Any:
        return ops.mean(ops.square(y - predicted), axis=-1) / (ops.var(y) + 0.01)

    def relatives(y: Any, predicted: Any) -> Any:
        variance = ops.var(y) if wrong else ops.var(y, axis=(0, 2))
        return ops.sum(ops.mean(ops.square(y - predicted), axis=-1) / (variance + 0.01), axis=1)

    def noisy(seed: int) -> np.ndarray:
        return Y + np.random.default_rng(seed).normal(0, 0.5, Y.shape).astype("float32")

    return ensemble(
        lambda: mlp(keras.optimizers.SGD(0.1), relative),
        lambda n: mlps(n, keras.optimizers.SGD(0.1), relatives),
        y=noisy,
    )


@planted("data", "columns", "hidden", *INPUT)
def columns_sorted(wrong: bool) -> Models:
    """The stack picks its features in the table's order, and the member in the order asked for."""
    wanted = [2, 0, 3]

    def network(dense: Any, columns: list[int], loss: Any) -> keras.Model:
        pick = layers.Lambda(lambda x: ops.take(x, columns, axis=1), (3,), name="columns")
        return chain([pick, dense(6, "tanh", name="hidden"), dense(1, name="head")], loss)

    return ensemble(
        lambda: network(layers.Dense, wanted, "mse"),
        lambda n: network(partial(Linear, n), sorted(wanted) if wrong else wanted, summed_mse),
    )
