"""A stacked layer that is right on old Keras releases, and silently wrong on newer ones.

    n3check bisect 3.3.3 3.6.0 --package keras --subject examples/keras_release.py:models

The layer divides its kernel by the largest singular value. Over two axes, `ops.normalize` once did
just that. Later releases divide by the root of the sum of squares.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

import n3check

FEATURES, UNITS = 3, 2
X = np.random.default_rng(0).normal(size=(16, FEATURES))
Y = np.tanh(X[:, :UNITS])


def first_kernel(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(FEATURES, UNITS))


class SpectralDense(keras.layers.Layer):
    def __init__(self, start: np.ndarray) -> None:
        super().__init__()
        self.kernel = self.add_weight(name="kernel", shape=start.shape, initializer="zeros")
        self.kernel.assign(start)
        self.bias = self.add_weight(
            name="bias", shape=(*start.shape[:-2], UNITS), initializer="zeros"
        )

    def call(self, inputs: Any) -> Any:
        kernel = self.kernel / ops.norm(self.kernel, ord=2, axis=(0, 1))
        return ops.matmul(inputs, kernel) + self.bias


class StackedSpectralDense(SpectralDense):
    def call(self, inputs: Any) -> Any:
        kernels = ops.normalize(self.kernel, axis=(1, 2))
        return ops.einsum("bi,rio->bro", inputs, kernels) + self.bias


def summed_mse(y: Any, predictions: Any) -> Any:
    return ops.sum(ops.mean(ops.square(y - predictions), axis=2), axis=1)


def compiled(layer: keras.layers.Layer, loss: Any) -> keras.Model:
    model = keras.Sequential([keras.Input((FEATURES,)), layer])
    model.compile(keras.optimizers.SGD(0.1), loss=loss)
    return model


def build(seed: int) -> keras.Model:
    return compiled(SpectralDense(first_kernel(seed)), "mse")


def stacked(seeds: list[int]) -> keras.Model:
    return compiled(StackedSpectralDense(np.stack([*map(first_kernel, seeds)])), summed_mse)


models = n3check.Models(build, X, Y, epochs=3, stacked=stacked)
