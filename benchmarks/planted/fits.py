"""The first set: mistakes in single fits, which must repeat, stop and resume."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from n3check import KerasFit
from planted import planted
from planted.kit import HELD_OUT, INPUT, WEIGHTS, X, Y, chain, mlp
from planted.saving import Checkpoint, resumable


@planted("data", *INPUT, checks="repeat")
def rescaled_in_place(wrong: bool) -> KerasFit:
    """Each call of `train` rescales the table that was loaded once."""
    table = 10 * X

    def train(seed: int, folder: Path, watch: Any) -> None:
        keras.utils.set_random_seed(seed)
        rows = np.asarray(table) if wrong else np.array(table)
        rows /= 10
        mlp().fit(rows, Y, batch_size=8, epochs=3, verbose=0)

    return KerasFit(train, seed=3)


@planted("callback", "stop", "best", "wait", "last epoch", checks="stopping")
def stopper_watches_training(wrong: bool) -> KerasFit:
    """The user's own stopper reads the training loss."""

    class Stopper(keras.callbacks.Callback):
        def on_train_begin(self, logs: Any = None) -> None:
            self.best, self.wait = np.inf, 0

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            score = logs["loss" if wrong else "val_loss"]
            self.wait += 1
            if score < self.best:
                self.best, self.wait, self.best_weights = score, 0, self.model.get_weights()
            self.model.stop_training = self.wait >= 2

        def on_train_end(self, logs: Any = None) -> None:
            self.model.set_weights(self.best_weights)

    def train(seed: int, folder: Path, watch: Any) -> None:
        keras.utils.set_random_seed(seed)
        drifted = HELD_OUT[0], 0.2 * HELD_OUT[1]
        mlp().fit(X, Y, 8, 6, 0, watch([Stopper()]), validation_data=drifted, shuffle=False)

    return KerasFit(train, seed=2, patience=2)


@planted("checkpoint", "moving_", "norm", checks="resume")
def only_trainable_saved(wrong: bool) -> KerasFit:
    """The moving statistics are left out of the file."""

    class Saver(Checkpoint):
        def named(self, model: keras.Model) -> list[tuple[str, Any]]:
            weights = model.trainable_weights if wrong else model.weights
            return [(str(i), own) for i, own in enumerate([*weights, *model.optimizer.variables])]

    def build() -> keras.Model:
        hidden = layers.Dense(6, "tanh", name="hidden")
        norm = layers.BatchNormalization(momentum=0.8, name="norm")
        return chain([hidden, norm, layers.Dense(1, name="head")], "mse")

    return resumable(build, Saver)


@planted("checkpoint", *WEIGHTS, checks="resume")
def kernels_saved_in_half(wrong: bool) -> KerasFit:
    """The matrices are stored in float16, to keep the file small."""

    class Saver(Checkpoint):
        def contents(self, epoch: int) -> dict[str, Any]:
            stored = "float16" if wrong else "float32"
            whole = super().contents(epoch).items()
            return {key: own.astype(stored) if np.ndim(own) > 1 else own for key, own in whole}

    return resumable(lambda: mlp(keras.optimizers.SGD(0.05, momentum=0.8)), Saver)


@planted("checkpoint", "epoch", checks="resume")
def last_epoch_repeated(wrong: bool) -> KerasFit:
    """The index of the finished epoch is taken for `initial_epoch`."""

    class Saver(Checkpoint):
        def contents(self, epoch: int) -> dict[str, Any]:
            return super().contents(epoch) | {"done": epoch if wrong else epoch + 1}

    return resumable(mlp, Saver)


@planted("checkpoint", "iteration", checks="resume")
def step_count_lost(wrong: bool) -> KerasFit:
    """Adam's moments are saved without its scalars, so its bias correction starts again."""

    class Saver(Checkpoint):
        def named(self, model: keras.Model) -> list[tuple[str, Any]]:
            return [(key, own) for key, own in super().named(model) if own.ndim or not wrong]

    return resumable(mlp, Saver)
