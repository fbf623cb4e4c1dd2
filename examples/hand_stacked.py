"""The same ensemble stacked by hand, with Keras's own `clipnorm` and `EarlyStopping`. It is wrong.

n3check run --subject examples/hand_stacked.py:models
"""

from typing import Any

import keras
import numpy as np
from deep_ensemble import TRAINING, build
from diabetes import X, Y
from keras import ops

import n3check


def summed_mse(y: Any, predictions: Any) -> Any:
    return ops.sum(ops.square(y - predictions), axis=(1, 2))


def stacked(seeds: list[int]) -> keras.Model:
    def layer(equation: str, units: int, activation: str | None = None) -> keras.Layer:
        return keras.layers.EinsumDense(equation, (len(seeds), units), activation, bias_axes="ro")

    model = keras.Sequential(
        [
            keras.Input((10,)),
            layer("bi,rio->bro", 32, "relu"),
            layer("bri,rio->bro", 16, "relu"),
            layer("bri,rio->bro", 1),
        ]
    )
    members = []
    for seed in seeds:  # each replica starts as it would alone
        keras.utils.set_random_seed(seed)
        members.append(build().get_weights())
    model.set_weights([np.stack(weights) for weights in zip(*members, strict=True)])
    model.compile(keras.optimizers.Adam(3e-3, clipnorm=0.5), loss=summed_mse)
    return model


def callbacks() -> list[keras.callbacks.Callback]:
    return [keras.callbacks.EarlyStopping(patience=TRAINING["patience"], restore_best_weights=True)]


models = n3check.Models(build, X, Y, stacked=stacked, callbacks=callbacks, **TRAINING)
