"""A user's `Models` or `KerasFit` as a `Problem`. Only workers load it, as that runs their code."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Protocol, Self, cast

from n3check.core.job import Abilities
from n3check.fits.keras.batches import Table
from n3check.fits.keras.data import Recorded
from n3check.fits.keras.description import KerasFit, Models
from n3check.fits.users import Source, UsersProblem, code_of, load, seed_of
from n3check.probe.training import StoppingRule, Training

_FIRST_BATCH_EPOCHS = 10
#: In a subject's environment: the first epoch in which a callback had changed a constant rate.
RESCHEDULED = "rate_set_by_callback"
PLAIN_FIT = "n3check.fits.keras.fit:PlainFit"
#: Stands in until a worker has built the model, and for a fit that brings its own loop.
UNDESCRIBED = Training("float32", {}, 1, StoppingRule(1, 1))


@dataclass(frozen=True, eq=False)
class ModelsProblem(UsersProblem):
    source: Source
    training: Training
    abilities: Abilities = Abilities()  # noqa: RUF009 (a tuple)
    first_batch: bool = False
    zero_seed: bool = False  # whether a seed is 0
    zero: int = 0  # is used in its place
    batches: bytes = b""  # a pickle of those of any datasets, by the argument's name
    seeds: tuple[int, ...] = ()  # for the judge, which must not load the user's code

    @property
    def loaded(self) -> Models | KerasFit:
        return cast(Models | KerasFit, load(self.source))

    @property
    def code(self) -> Path:
        return code_of(self.source)

    @property
    def described(self) -> Models:
        assert isinstance(self.loaded, Models)
        return self.loaded

    def table(self, seed: int, dtype: str) -> Table:
        table = self._tables(dtype)(seed)
        return table.first_batch() if self.first_batch else table

    @cached_property
    def _tables(self) -> Callable[[str], Callable[[int], Table]]:
        recorded = pickle.loads(self.batches) if self.batches else {}
        given: dict[str, Any] = {name: Recorded(batches) for name, batches in recorded.items()}
        return cache(replace(self.described.data, **given).tables)

    def seed(self, replica: int) -> int:
        return seed_of(self.seeds or tuple(self.described.seeds), replica) or self.zero

    def lasting(self, epochs: int) -> Self:
        rule = replace(self.training.rule, epochs=epochs, patience=epochs)
        return replace(self, training=replace(self.training, rule=rule))

    def reseeded(self) -> Self | None:
        return replace(self, zero_seed=False, zero=2**31 - 9) if self.zero_seed else None

    def in_one_batch(self) -> Self:
        short = self.lasting(min(self.training.rule.epochs, _FIRST_BATCH_EPOCHS))
        return replace(short, training=replace(short.training, batches=1), first_batch=True)


class Describing(Protocol):
    def describe(self) -> ModelsProblem | None:
        """The problem with its real settings and its seeds. None for `Loops`."""
