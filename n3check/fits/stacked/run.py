"""One run of the stacked loop: its visits to the host, its checkpoints, and a planted NaN."""

import threading
import time

import numpy as np

from n3check.core.arrays import Arrays, under, within
from n3check.fits.stacked.loop import Records
from n3check.fits.stacked.recorder import Recorder
from n3check.fits.stacked.stacks import Stacks
from n3check.formats.checkpoint import Checkpoint
from n3check.probe.observed import plant_nan
from n3check.probe.plan import Plan, Progress
from n3check.probe.record import Record
from n3check.probe.segment import Segment, die


class StackedRun:
    """It goes on from the plan's checkpoint, if that exists."""

    def __init__(self, loop: Stacks, plan: Plan) -> None:
        self.loop, self.plan, self.initial = loop, plan, loop.state()
        self._passes = min(loop.epochs, plan.until or loop.epochs) + 1
        self.recorders = [
            Recorder(loop.layout.weight_count, None if plan.audit is None else plan.audit[replica])
            for replica in plan.replicas
        ]
        self._norms: list[np.ndarray] = []
        if saved := plan.checkpoint and plan.checkpoint.load():
            loop.restore({key: saved[_name(key)] for key in loop.parts})
            for replica, recorder in zip(plan.replicas, self.recorders, strict=True):
                recorder.restore(within(f"replicas/{replica}", saved))
        self.first_pass, self.seconds = loop.passes, 0.0
        self.last: np.ndarray | None = None  # the states, once it has ended
        self.is_screened = not self.first_pass and any(
            len(plan.audit[replica]) < min(loop.training_of(slot).rule.epochs, self._passes - 1)
            for slot, replica in enumerate(plan.replicas)
            if plan.audit
        )
        if self.is_screened:
            loop.start_screening()

    def train(self, progress: Progress, passes: int | None = None) -> None:
        """Run until every replica has stopped, or else for at least so many passes."""
        label = "stacked fit with a planted NaN" if self.plan.poison else "stacked fit"
        done, stops, began = self.loop.passes, {self._passes, *self._stops()}, time.perf_counter()
        pause = done + (passes or self._passes)
        while self.last is None and done < pause:
            progress(label, done, self._passes - 1)
            self._visit(done)
            count = min(self.loop.chunk, *(stop - done for stop in stops if stop > done))
            records = self.loop.advance(count)
            self._take(done, records)
            done += count
            if done == self._passes or not records.trains[-1].any():
                self.last = records.state[-1].copy()
        self.seconds += time.perf_counter() - began

    @property
    def variable_norms(self) -> np.ndarray | None:
        return None if self.first_pass else np.concatenate(self._norms)

    def _stops(self) -> frozenset[int]:
        """The loop returns to the host after these numbers of passes, too."""
        return frozenset([self.plan.poison.updates] if self.plan.poison else [])

    def _visit(self, done: int) -> None:
        plant_nan(self.loop, self.plan, done)
        if self.plan.checkpoint and done > self.first_pass:
            self.plan.checkpoint.save_if_due(self._saved)

    def _take(self, done: int, records: Records) -> None:
        odd = self.loop.odd_epochs()
        for slot, outcome in enumerate(self.loop.outcomes()):
            self.recorders[slot].add(records.of(slot), outcome.best_epoch, odd[slot])
        self._norms.append(np.hypot.reduce(records.gradient_norms, axis=1, dtype=float))

    def _saved(self) -> Arrays:
        arrays = {_name(key): np.array(part.numpy()) for key, part in self.loop.parts.items()}
        for replica, recorder in zip(self.plan.replicas, self.recorders, strict=True):
            arrays |= under(f"replicas/{replica}", recorder.saved())
        return arrays


class RecordedRun(StackedRun):
    """It notes every tensor, and saves and dies where its segment says."""

    def __init__(self, loop: Stacks, segment: Segment, record: Record) -> None:
        self._segment, self._record = segment, record
        self._checkpoint = Checkpoint(segment.folder / "checkpoint.h5", {})
        super().__init__(loop, Plan(segment.replicas, checkpoint=self._checkpoint))

    def _stops(self) -> frozenset[int]:
        return self._segment.saves

    def _visit(self, done: int) -> None:
        segment, kill = self._segment, self._segment.kill
        if done == self.first_pass or done in segment.saves:
            parts = {key: part.numpy() for key, part in self.loop.parts.items()}
            self._record.add("state", done, 0, parts)
        if done == self.first_pass or done not in segment.saves:
            return
        fatal = kill if kill and done >= kill.epoch else None
        if fatal:
            (segment.die_in_next_write if fatal.writing else segment.leave)(self._record)
        self._checkpoint.save(self._saved())
        if fatal:
            threading.Timer(1e-3, die).start()
            self.loop.advance(self.loop.chunk)
            die()

    def _take(self, done: int, records: Records) -> None:
        super()._take(done, records)
        record, layout = self._record, self.loop.layout
        for number, row in enumerate(map(Records._make, zip(*records, strict=True)), done):
            if number:
                record.add_updated(number - 1, layout, row.state, row.validation_terms)
            if not row.trains.any():
                break
            record.add_forward(number, layout, row.training_terms, row.gradient_norms)


def _name(key: tuple[str, str]) -> str:
    return "/".join(filter(None, key))
