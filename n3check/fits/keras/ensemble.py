"""`Ensemble`: train many seeds of one Keras model together, each as if it were alone."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from n3check.fits.keras.description import Table, checked_seeds, require_function, stopping_rule
from n3check.fits.keras.loop import BatchLoop
from n3check.fits.keras.member import build_member, named_weights, training_of
from n3check.fits.keras.stacking import Stacking


class Ensemble:
    """One model for each seed, stacked.

    Args:
        build: Returns one compiled model of `Dense` layers and activations, Sequential or
            functional. It is called after `keras.utils.set_random_seed(seed)`, and may also take
            the seed as its argument.
        seeds: One for each replica.

    Attributes:
        model: The stacked Keras model, from `(batch, ...)` to `(batch, replicas, ...)`.

    Raises:
        BadInput: A layer cannot be stacked. The message names it.
    """

    def __init__(self, build: Callable[..., keras.Model], seeds: Iterable[int]) -> None:
        require_function("build", build)
        self._build, self.seeds = build, checked_seeds(seeds)
        self._stacking = Stacking([build_member(build, seed) for seed in self.seeds], self.seeds)
        self.model = self._stacking.model

    def fit(
        self,
        x: Any,
        y: Any,
        *,
        epochs: int,
        batch_size: int | None = None,
        validation_data: tuple[Any, Any] | None = None,
        patience: int | None = None,
        min_delta: float = 0.0,
        shuffle: bool = True,
    ) -> list[dict[str, Any]]:
        """Train with the optimizer and the loss that `build` compiles, from the present weights.

        Clipping, stopping and NaNs concern each replica alone.

        Args:
            batch_size: By default, all rows are one batch.
            validation_data: By default, the training rows validate too.
            patience, min_delta: As for `EarlyStopping(restore_best_weights=True)`. Without
                patience, a replica keeps the weights of its last finite epoch.
            shuffle: Each replica has its own order of rows, from its seed and the epoch.

        Returns:
            For each replica: `loss` and `val_loss` by epoch, `stop_epoch`, `best_epoch`, and
            `status`, which is `"good"`, or `"nan"` if a loss or a weight ceased to be finite.
        """
        table = Table.of(x, y, validation_data, batch_size, shuffle)
        rule = stopping_rule(epochs, patience, min_delta)
        training = training_of(self._stacking.member, rule, table)
        loop, history = BatchLoop(self._stacking, training, table, self.seeds), []
        for epoch in range(rule.epochs):
            losses, _ = loop.update(epoch)
            history.append((losses, loop.validate(epoch, losses)))
            if loop.finished:
                break
        loop.keep_best()
        curves = np.array(history).transpose(2, 1, 0)  # (replicas, both losses, epochs)
        return [
            dict(zip(("loss", "val_loss"), own[:, : (outcome.stop_epoch or 0) + 1], strict=True))
            | outcome._asdict()
            for own, outcome in zip(curves, loop.stopper.outcomes(), strict=True)
        ]

    def replica(self, index: int) -> keras.Model:
        """A new, ordinary model from `build`, with the weights of the replica of `seeds[index]`."""
        if not -len(self.seeds) <= operator.index(index) < len(self.seeds):
            raise IndexError(f"replica index {index} is not in 0..{len(self.seeds) - 1}")
        model = build_member(self._build, self.seeds[index])
        for name, weight in named_weights(model).items():
            weight.assign(self._stacking.weights[name].numpy()[index])
        return model
