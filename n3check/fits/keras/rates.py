"""What a check makes of a member's callbacks: a stopping rule, and each epoch's learning rate."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import callbacks as stock
from keras import ops

from n3check.core.errors import BadInput
from n3check.fits.keras.callbacks import epoch_callbacks
from n3check.fits.keras.description import Models, stopping_rule
from n3check.probe.trace import Draws
from n3check.probe.training import StoppingRule, Training

Logs = dict[str, Any]
#: These change no fit, and a check would have them write their files again and again.
_WRITERS = (stock.ModelCheckpoint, stock.CSVLogger)


def checked_callbacks(given: Any, seed: int) -> list[Any]:
    return [own for own in epoch_callbacks(given, seed) if type(own) not in _WRITERS]


def rule_of(models: Models, seed: int) -> StoppingRule:
    """From `patience`, or from an `EarlyStopping` that says the same."""
    given = None if models.stacked else models.callbacks
    stoppers = [c for c in checked_callbacks(given, seed) if type(c) is stock.EarlyStopping]
    if not stoppers:
        return stopping_rule(models.epochs, models.patience, models.min_delta)
    if stoppers[1:] or models.patience is not None:
        raise BadInput("callbacks: only one EarlyStopping, or `patience`, can be checked")
    wanted: dict[str, Any] = {"monitor": "val_loss", "restore_best_weights": True}
    wanted |= {"baseline": None, "start_from_epoch": 0}
    for key, value in (wanted | ({"mode": "min"} if stoppers[0].mode == "max" else {})).items():
        if getattr(stoppers[0], key) != value:
            raise BadInput(f"callbacks: an EarlyStopping can be checked only with {key}={value!r}")
    return stopping_rule(models.epochs, stoppers[0].patience, abs(stoppers[0].min_delta))


def as_draws(logs: Sequence[Logs]) -> Draws:
    """A step carries the logs of the epochs before it, in the place of random numbers."""
    return {name: np.array([epoch[name] for epoch in logs]) for name in logs[0]} if logs else {}


def logs_of(draws: Draws) -> list[Logs]:
    return [dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True)]


class LearningRates:
    """Runs new callbacks over a history, with a stand-in for the model."""

    def __init__(
        self, given: Any, seed: int, model: keras.Model, initial: np.ndarray, training: Training
    ) -> None:
        self._given, self._seed, self._model, self._initial = given, seed, model, initial
        self._params = {"epochs": training.rule.epochs, "steps": training.batches, "verbose": 0}
        self._settable = isinstance(model.optimizer.learning_rate, keras.Variable)
        self._restart()

    def after(self, history: Sequence[Logs]) -> np.ndarray:
        """That of the epoch that follows these."""
        seen = [repr({name: np.asarray(v).tolist() for name, v in e.items()}) for e in history]
        common = min(len(seen), len(self._seen))
        if seen[:common] != self._seen[:common]:
            self._restart()
        for epoch in range(len(self._seen), len(seen)):
            logs = {n: v if np.ndim(v) else float(v) for n, v in history[epoch].items()}
            self._call(
                self._rates[-1], ("on_epoch_end", epoch, logs), ("on_epoch_begin", epoch + 1)
            )
            self._seen.append(seen[epoch])
        return self._rates[len(history)]

    def _restart(self) -> None:
        own = checked_callbacks(self._given, self._seed)
        self._callbacks = [
            callback for callback in own if type(callback) is not stock.EarlyStopping
        ]
        for callback in self._callbacks:
            callback.set_model(_OptimizerAlone(self._model, type(callback).__name__))
            callback.set_params(self._params)
        self._seen: list[str] = []
        self._rates: list[np.ndarray] = []
        self._call(self._initial, ("on_train_begin",), ("on_epoch_begin", 0))

    def _call(self, rate: np.ndarray, *hooks: tuple[Any, ...]) -> None:
        optimizer = self._model.optimizer
        if self._settable:
            optimizer.learning_rate = rate
        for name, *arguments in hooks:
            for callback in self._callbacks:
                getattr(callback, name)(*arguments)
        self._rates.append(np.array(ops.convert_to_tensor(optimizer.learning_rate)))


class _OptimizerAlone:
    def __init__(self, model: keras.Model, callback: str) -> None:
        vars(self).update(optimizer=model.optimizer, metrics=model.metrics, callback=callback)

    def __getattr__(self, name: str) -> Any:
        if name in ("state_sync", "jax_state_sync") or name.startswith(
            "_"
        ):  # Keras looks for these
            raise AttributeError(name)
        raise self._refusal(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "history":
            raise self._refusal(name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise self._refusal("call")

    def _refusal(self, name: str) -> BadInput:
        return BadInput(
            f"callbacks: {self.callback} uses model.{name}, but a check can follow only the "
            "learning rate and Keras's EarlyStopping; leave it out of the check"
        )
