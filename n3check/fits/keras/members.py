"""The members of an ensemble: one ordinary model for each seed, and which of them are alike."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from n3check.core.errors import BadInput
from n3check.fits.keras.batches import Batch
from n3check.fits.keras.likeness import likeness
from n3check.fits.keras.member import member_for, named_weights, unique

_OBJECTS = 200_000  # new ones, between two collections


class Member:
    """`key` and `variables` are the likeness of the model as it was built."""

    def __init__(self, build: Callable[..., Any], seed: int, sample: Batch | None) -> None:
        self.seed, self.model = seed, member_for(build, seed, sample)
        self.key, self.variables = likeness(self.model)
        self._starts: dict[int, np.ndarray] = {}
        self._note(self.variables)

    def later_variables(self) -> list[Any]:
        """Those that were made for training, such as moments. Ask before any of them changes."""
        built = set(map(id, self.variables))
        later = [own for own in likeness(self.model).variables if id(own) not in built]
        self._note(later)
        return later

    def values(self, variables: Sequence[Any]) -> list[np.ndarray]:
        """With which a fit starts: the model's as they are now, and all others as they began."""
        own = set(map(id, self.model.variables))
        return [np.array(v.numpy()) if id(v) in own else self._starts[id(v)] for v in variables]

    def unchanged(self) -> bool:
        same = (
            np.array(v.numpy()).tobytes() == self._starts[id(v)].tobytes() for v in self.variables
        )
        return all(same) and likeness(self.model).key == self.key

    def _note(self, variables: Sequence[Any]) -> None:
        for variable in variables:
            if id(variable) not in self._starts:
                self._starts[id(variable)] = np.array(variable.numpy())


@contextmanager
def _rare_collections() -> Iterator[None]:
    """All models are kept, so the garbage collector would search them again and again in vain."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _OBJECTS), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_rare_collections()
def build_members(
    build: Callable[..., Any], seeds: Sequence[int], sample: Batch | None = None
) -> list[Member]:
    members: list[Member] = []
    for seed in seeds:
        members.append(Member(build, seed, sample))
        if members[1:]:
            require_separate(members[0].model, members[-1].model, seed)
        if members[1:] and len(members) in (2, len(seeds)) and not members[0].unchanged():
            raise BadInput(
                f"build: for the seed {seed} it changes something that the model of the seed "
                f"{seeds[0]} reads, such as a global variable; make that inside `build`"
            )
    return members


def require_separate(first: keras.Model, other: keras.Model, seed: int) -> None:
    """Their weights must have the same shapes, so that they can be stacked."""
    ours, theirs = (
        [(name, tuple(own.shape)) for name, own in named_weights(model).items()]
        for model in (first, other)
    )
    if [shape for _, shape in ours] != [shape for _, shape in theirs]:
        raise BadInput(
            f"build: the seed {seed} gives other layers, whose weights have other shapes"
        )
    trained = [*first.trainable_weights, *other.trainable_weights]
    if len(unique(trained)) < len(trained):
        raise BadInput(
            f"build: the model of the seed {seed} shares trainable weights with another; make its "
            "layers inside `build`"
        )
