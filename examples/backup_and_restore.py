"""An ordinary `model.fit` with Keras's own tools for resuming and for accumulating gradients.

It repeats. But `BackupAndRestore` writes in place and does not save what `EarlyStopping` has seen,
and `gradient_accumulation_steps` gives a short batch the weight of a full one.

n3check run --subject examples/backup_and_restore.py:fit
"""

from pathlib import Path
from typing import Any

import keras
from diabetes import VALIDATION, X, Y

import n3check


def build() -> keras.Model:
    layers = [keras.layers.Dense(16, activation="tanh"), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((10,)), *layers])
    model.compile(keras.optimizers.Adam(0.05, gradient_accumulation_steps=3), loss="mse")
    return model


def train(seed: int, folder: Path, watch: Any) -> None:
    keras.utils.set_random_seed(seed)
    callbacks = [
        keras.callbacks.BackupAndRestore(folder),
        keras.callbacks.EarlyStopping(patience=2),
    ]
    build().fit(
        X, Y, batch_size=64, epochs=20, validation_data=VALIDATION, shuffle=False,
        callbacks=watch(callbacks), verbose=0,
    )  # fmt: skip


fit = n3check.KerasFit(train, build=build, x=X, y=Y, batch_size=64)
