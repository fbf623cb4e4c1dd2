"""A user's fit in a worker: first described for the parent, then as the subject."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
from keras import ops

from n3check.core.accumulation import Accumulator, Mistakes, Updates, Windows
from n3check.core.environment import describe
from n3check.core.fit import Recording, implements
from n3check.core.job import Abilities
from n3check.fits.keras.accumulation import Accumulation, window_of
from n3check.fits.keras.describing import describe_models
from n3check.fits.keras.description import KerasFit, Models
from n3check.fits.keras.member import build_member
from n3check.fits.keras.problem import Describing, ModelsProblem
from n3check.fits.keras.watch import Watch
from n3check.fits.stacked.backend import device_of
from n3check.fits.users import Shipped
from n3check.probe.plan import Progress, Twin
from n3check.probe.record import Record, Stopper
from n3check.probe.segment import Segment


@implements(Describing)
class Describer:
    def __init__(self, problem: ModelsProblem, progress: Progress) -> None:
        self._problem = problem

    def describe(self) -> ModelsProblem | None:
        problem, own = self._problem, self._problem.loaded
        if not isinstance(own, Models | KerasFit):
            return None
        if isinstance(own, KerasFit):
            if own.build:
                window_of(own, build_member(own.build, own.seed))
            trains, builds = bool(own.train), bool(own.build)
            able = Abilities(stacks=False, repeats=trains, resumes=trains, accumulates=builds)
            return replace(problem, abilities=able, zero_seed=not own.seed, seeds=(own.seed,))
        problem = describe_models(problem)
        able = problem.abilities._replace(dissects=own.stacked is not None)
        return replace(problem, abilities=able, seeds=tuple(own.seeds))


@implements(Recording)
@implements(Accumulator)
class PlainFit:
    def __init__(self, problem: ModelsProblem, progress: Progress) -> None:
        assert isinstance(problem.loaded, KerasFit)
        self._fit, self._code = problem.loaded, problem.code
        self._seed = self._fit.seed or problem.zero
        self._shipped = isinstance(problem.source, Shipped)

    def environment(self) -> dict[str, Any]:
        place = device_of(ops.ones(1) + 1)
        return describe(keras.backend.backend(), *place, self._code) | {
            "own_settings": not self._shipped
        }

    def record(self, segment: Segment) -> Record:
        assert self._fit.train
        record, began = Record(), time.perf_counter()
        with (watch := Watch(segment, record)).on_every_fit():
            self._fit.train(self._seed, segment.folder, watch)
        record.seconds, record.environment = time.perf_counter() - began, self.environment()
        watch.finish()
        if (patience := self._fit.patience) is not None:
            record.declared = Stopper("stopper", "val_loss", patience, self._fit.min_delta)
        return record

    @cached_property
    def _accumulation(self) -> Accumulation:
        return Accumulation(self._fit, self._seed)

    def accumulation(self) -> tuple[dict[str, Windows], str]:
        return self._accumulation.cases(), self._accumulation.features()

    def accumulated(self, windows: Windows) -> Updates:
        return self._accumulation.accumulated(windows)

    def whole(
        self, windows: Windows, mistakes: Mistakes, twin: Twin | None
    ) -> tuple[Updates, Updates]:
        return self._accumulation.whole(windows, mistakes, twin)
