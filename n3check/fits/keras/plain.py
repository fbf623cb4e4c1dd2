"""A `KerasFit` in a worker."""

import time
from functools import cached_property
from typing import Any

import keras
from keras import ops

from n3check.core.accumulation import Accumulator, Changes, Habits, Windows
from n3check.core.environment import describe
from n3check.core.fit import Recording, implements
from n3check.fits.keras.accumulation import Accumulation
from n3check.fits.keras.problem import ModelsProblem, Shipped
from n3check.fits.keras.watch import Watch
from n3check.fits.stacked.backend import device_of
from n3check.probe.plan import Progress, Twin
from n3check.probe.record import Record
from n3check.probe.segment import Segment


@implements(Recording)
@implements(Accumulator)
class PlainFit:
    def __init__(self, problem: ModelsProblem, progress: Progress) -> None:
        self._fit, self._code = problem.plain, problem.code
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
        self._fit.train(self._seed, segment.folder, watch := Watch(segment, record))
        record.seconds, record.environment = time.perf_counter() - began, self.environment()
        watch.note_writes(record.epochs)
        if record.moments and record.moments[-1].kind != "end":  # a loop without `on_train_end`
            record.add("end", record.epochs - 1, 0, {})
        if record.moments:
            record.moments[-1].tensors.update(watch.take_seen())
        return record

    @cached_property
    def _accumulation(self) -> Accumulation:
        return Accumulation(self._fit, self._seed)

    def accumulation(self) -> tuple[dict[str, Windows], str]:
        return self._accumulation.cases(), self._accumulation.features()

    def accumulated(self, windows: Windows) -> Changes:
        return self._accumulation.accumulated(windows)

    def whole(self, windows: Windows, habits: Habits, twin: Twin | None) -> tuple[Changes, Changes]:
        return self._accumulation.whole(windows, habits, twin)
