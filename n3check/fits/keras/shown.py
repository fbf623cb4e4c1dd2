"""What a model, its logs and its callbacks show, under names that are the same in any process."""

import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from n3check.fits.keras.member import named_weights, optimizers_of
from n3check.fits.model import moments_of, unnumbered
from n3check.probe.record import Key, Stopper
from n3check.probe.trace import digest

#: Where `EarlyStopping`, `ReduceLROnPlateau` and their kin keep what they have seen.
_STOPPER = ("wait", "best", "cooldown_counter", "best_weights")
_STOPPING_HOOKS = ("on_train_begin", "on_epoch_end", "on_train_end", "get_monitor_value")


def state_of(model: keras.Model) -> dict[Key, Any]:
    """The weights and the optimizers' variables."""
    weights = named_weights(model)
    names = {id(weight): name for name, weight in weights.items()}
    trained = model.trainable_weights
    for weight, moments in zip(trained, moments_of(trained, model.optimizer), strict=True):
        names |= {id(moment): f"{names[id(weight)]} {kind}" for kind, moment in moments.items()}
    tensors = {("weights", name): weight.numpy() for name, weight in weights.items()}
    for number, optimizer in enumerate(optimizers_of(model)):
        owner = f" of optimizer {number}" if number else ""
        for index, variable in enumerate(optimizer.variables):
            known = variable.name in ("iteration", "learning_rate")
            name = names.get(id(variable), variable.name if known else f"variable {index}")
            tensors["optimizer", name + owner] = variable.numpy()
    return tensors


def digest_of(model: keras.Model) -> int:
    weights = [np.ravel(weight.numpy()) for weight in named_weights(model).values()]
    return int(digest(np.concatenate([[], *weights], dtype=float)))


def random_state(model: keras.Model) -> dict[Key, Any]:
    weights = set(map(id, model.weights))
    states = [v for v in model.variables if id(v) not in weights and "seed" in v.name]
    return {("random state", f"of generator {i}"): v.numpy() for i, v in enumerate(states)}


def stoppers(callbacks: Sequence[Any]) -> dict[Key, Any]:
    tensors = {}
    for index, callback in enumerate(callbacks):
        for name in _STOPPER if hasattr(callback, "wait") else ():
            if (value := getattr(callback, name, None)) is not None:
                parts = [np.ravel(part) for part in keras.tree.flatten(value)]
                label = f"{type(callback).__name__}.{name} (callback {index})"
                tensors["stopper", label] = np.concatenate([[], *parts], dtype=float)
    return tensors


def stopping_rules(callbacks: Sequence[Any]) -> list[Stopper]:
    """An `EarlyStopping` knows its direction only after an epoch."""
    stock = keras.callbacks.EarlyStopping
    return [
        Stopper(
            type(own).__name__,
            own.monitor,
            int(own.patience),
            abs(float(own.min_delta)),
            bool(own.monitor_op(1.0, 0.0)) if own.monitor_op else own.mode == "max",
            None if own.baseline is None else float(own.baseline),
            int(own.start_from_epoch),
            bool(own.restore_best_weights),
            any(getattr(type(own), hook) is not getattr(stock, hook) for hook in _STOPPING_HOOKS),
        )
        for own in callbacks
        if isinstance(own, stock)
    ]


def numbers(logs: Any) -> dict[str, float]:
    arrays = {name: np.asarray(value) for name, value in (logs or {}).items()}
    return {name: a.item() for name, a in arrays.items() if a.size == 1 and a.dtype.kind in "fiub"}


def logged(logs: Any) -> dict[Key, Any]:
    """Numbers of float32 come as Python's floats, and return to their own precision."""
    tensors: dict[Key, Any] = {}
    for name in sorted(logs or {}, key=_in_order):
        number = np.array(logs[name])
        if number.dtype.kind == "f" and np.array_equal(number.astype(np.float32), number):
            number = number.astype(np.float32)
        if number.dtype.kind in "fiub":
            key = "validation" if name.startswith("val_") else "loss term", unnumbered(name)
            while key in tensors:
                key = key[0], f"{key[1]}'"
            tensors[key] = number
    return tensors


def _in_order(name: str) -> tuple[bool, str, list[int]]:
    return name.startswith("val_"), unnumbered(name), [*map(int, re.findall(r"\d+", name))]
