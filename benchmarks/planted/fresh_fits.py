"""The fresh set: mistakes in single fits, which must repeat and resume."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from n3check import KerasFit
from planted import planted
from planted.kit import INPUT, RATE, X, Y, chain, mlp
from planted.saving import Checkpoint, resumable


@planted("data", *INPUT, checks="repeat")
def jitter_without_seed(wrong: bool) -> KerasFit:
    """`default_rng()` does not follow `set_random_seed`."""

    def train(seed: int, folder: Path, watch: Any) -> None:
        keras.utils.set_random_seed(seed)
        random = np.random.default_rng(None if wrong else seed)
        jittered = X + random.normal(0, 0.05, X.shape).astype("float32")
        mlp().fit(jittered, Y, batch_size=12, epochs=2, shuffle=False, verbose=0)

    return KerasFit(train, seed=7)


@planted("callback", *RATE, checks="repeat")
def history_in_the_class(wrong: bool) -> KerasFit:
    """A callback keeps its losses in a list of the class, which the next fit inherits."""

    class HalveIfStuck(keras.callbacks.Callback):
        losses: list[float] = []  # noqa: RUF012

        def on_train_begin(self, logs: Any = None) -> None:
            if not wrong:
                self.losses = []

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            if logs["loss"] > min(self.losses, default=np.inf):
                self.model.optimizer.learning_rate = self.model.optimizer.learning_rate / 2
            self.losses.append(logs["loss"])

    def train(seed: int, folder: Path, watch: Any) -> None:
        keras.utils.set_random_seed(seed)
        mlp().fit(X, Y, batch_size=12, epochs=4, callbacks=watch([HalveIfStuck()]), verbose=0)

    return KerasFit(train, seed=1)


@planted("checkpoint", "hidden", checks="resume")
def keys_collide(wrong: bool) -> KerasFit:
    """Weights are filed by name and shape, so a layer is loaded with a later one's."""

    class Saver(Checkpoint):
        def named(self, model: keras.Model) -> list[tuple[str, Any]]:
            weights = [
                (f"{'' if wrong else layer.name}{own.name}{own.shape}", own)
                for layer in model.layers
                for own in layer.weights
            ]
            return weights + super().named(model)[len(weights) :]

    def build() -> keras.Model:
        square = [layers.Dense(4, "tanh", name=name) for name in ("hidden", "middle")]
        return chain([*square, layers.Dense(1, name="head")], "mse")

    return resumable(build, Saver)


@planted("checkpoint", *RATE, checks="resume")
def configured_rate_wins(wrong: bool) -> KerasFit:
    """The configured learning rate is set after loading, and undoes the decay so far."""

    class Saver(Checkpoint):
        def restore(self, model: keras.Model) -> int:
            if not wrong:
                model.optimizer.learning_rate = 0.05
            done = super().restore(model)
            if wrong:
                model.optimizer.learning_rate = 0.05
            return done

    def callbacks() -> list[Any]:
        return [keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.8 * rate)]

    return resumable(mlp, Saver, callbacks)
