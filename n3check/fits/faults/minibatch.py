"""Faults that need minibatches or dropout."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from keras import ops

from n3check.fits.faults.swap import Planted, swap
from n3check.fits.keras import minibatch as fit
from n3check.fits.model import Tensor


def seed_zero_ignored() -> Planted:
    return swap(fit, "dropout", lambda right, rate, seed: right(rate, seed or None))


def unseeded_data_order() -> Planted:
    return swap(fit, "shuffler", lambda right, seed: right(None))


def random_state_not_restored() -> Planted:
    def restore(right: Any, state: fit.State, variable: Any, value: np.ndarray) -> None:
        if "seed" not in variable.name:
            right(state, variable, value)

    return swap(fit.State, "restore_variable", restore)


def shuffle_not_restored() -> Planted:
    return swap(fit.State, "restore_order", lambda right, state, saved: None)


@contextmanager
def partial_validation_after_resume() -> Iterator[None]:
    loaded = []

    def load(right: Any, state: fit.State) -> int:
        loaded.append(right(state))
        return int(loaded[-1])

    def validate(right: Any, model: Any, batches: list[Any], callbacks: Any) -> float:
        return float(right(model, batches[:1] if loaded and loaded.pop() else batches, callbacks))

    with swap(fit.State, "load", load), swap(fit, "validate", validate):
        yield


def mean_of_means() -> Planted:
    return swap(fit, "shares", lambda right, window: [1 / len(window)] * len(window))


def per_micro_batch_update_rule() -> Planted:
    def gradients(right: Any, model: Any, *batch: np.ndarray) -> list[Tensor]:
        limit = model.optimizer.clipnorm
        return [
            g * limit / ops.maximum(ops.norm(ops.ravel(g)), limit) for g in right(model, *batch)
        ]

    return swap(fit, "gradients", gradients)
