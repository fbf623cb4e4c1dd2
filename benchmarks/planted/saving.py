"""A right checkpoint of a user's own making, whose parts the programs replace."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from n3check import KerasFit
from planted.kit import HELD_OUT, X, Y


class Checkpoint(keras.callbacks.Callback):
    """After each epoch, replaces one file with the variables and the number of epochs done."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.file = Path(folder) / "state.npz"

    def named(self, model: keras.Model) -> list[tuple[str, Any]]:
        variables = [*model.weights, *model.optimizer.variables]
        return [(f"v{index}", variable) for index, variable in enumerate(variables)]

    def contents(self, epoch: int) -> dict[str, Any]:
        return {key: value.numpy() for key, value in self.named(self.model)} | {"done": epoch + 1}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        np.savez(draft := self.file.with_name("draft.npz"), **self.contents(epoch))
        draft.replace(self.file)

    def restore(self, model: keras.Model) -> int:
        """Returns the epoch to begin with."""
        if not self.file.exists():
            return 0
        model.optimizer.build(model.trainable_variables)
        with np.load(self.file) as saved:
            for key, variable in self.named(model):
                variable.assign(saved[key].astype(variable.dtype))
            return int(saved["done"])


def resumable(
    build: Callable[[], Any],
    saver: type[Checkpoint],
    callbacks: Callable[[], Sequence[Any]] = list,
) -> KerasFit:
    def train(seed: int, folder: Path, watch: Any) -> None:
        keras.utils.set_random_seed(seed)
        model, checkpoint = build(), saver(folder)
        model.fit(
            X, Y, batch_size=8, epochs=6, initial_epoch=checkpoint.restore(model), shuffle=False,
            validation_data=HELD_OUT, callbacks=watch([*callbacks(), checkpoint]), verbose=0,
        )  # fmt: skip

    return KerasFit(train, seed=5)
