"""Faults that keep the stacked fit from repeating or resuming."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from n3check.fits.faults.swap import Planted, swap
from n3check.fits.model import Tensor
from n3check.fits.stacked import backend
from n3check.fits.stacked.stacks import Stacks
from n3check.probe.record import Key

_SHARES = np.random.default_rng(0).dirichlet(np.ones(8))


def unordered_sum() -> Planted:
    """Each time that the loop is built, a gradient's parts are added in another order."""

    def gradients(right: Any, objective: Any, weights: Sequence[Any]) -> tuple[list[Tensor], Any]:
        whole, extra = right(objective, weights)
        orders = (np.random.default_rng().permutation(_SHARES).tolist() for _ in whole)
        return [sum(share * g for share in next(orders)) for g in whole], extra

    return swap(backend, "gradients", gradients)


def optimizer_not_restored() -> Planted:
    return _without("optimizer")


def epoch_not_restored() -> Planted:
    return _without("epoch")


def patience_not_restored() -> Planted:
    return _without("stopper")


def _without(stage: str) -> Planted:
    def restore(right: Any, loop: Stacks, values: Mapping[Key, np.ndarray]) -> None:
        right(loop, {key: value for key, value in values.items() if key[0] != stage})

    return swap(Stacks, "restore", restore)
