"""The callbacks through which a user's own fit is recorded, and killed."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import keras
import numpy as np

from n3check.fits.keras import shown
from n3check.fits.keras.resume import Resume
from n3check.fits.keras.rows import watch_rows
from n3check.probe.record import EPOCH, ORDER, VALIDATED, Call, Key, Record, weights_digest
from n3check.probe.segment import Segment, die


class Watch:
    """What a `KerasFit`'s `train` gets."""

    def __init__(self, segment: Segment, record: Record) -> None:
        self.segment, self.record, self.kill = segment, record, segment.kill
        self._files: frozenset[tuple[str, int, int]] = frozenset()
        self.seen: dict[Key, Any] = {}
        self.rows: dict[keras.Model, Callable[[], np.ndarray | None]] = {}
        self.model: keras.Model | None = None  # the last that was trained
        self.in_epoch = False

    def __call__(self, callbacks: Iterable[keras.callbacks.Callback] = ()) -> list[Any]:
        """Your callbacks, between two of n3check's."""
        theirs = list(callbacks)
        return [results := _Results(self, theirs), *theirs, _States(self, theirs, results)]

    def see(self, name: str, tensor: Any) -> None:
        """Compare this array too. It counts as part of the next update, or of the fit's end."""
        count = sum(key[1].partition(" #")[0] == name for key in self.seen)
        label = f"{name} #{count + 1}" if count else name
        self.seen["tensor", label] = np.array(keras.ops.convert_to_numpy(tensor))

    @contextmanager
    def on_every_fit(self) -> Iterator[None]:
        """A call of `fit` that lacks the two callbacks gets them, unless a callback makes it."""
        plain, depth = keras.Model.fit, [0]

        def fit(*arguments: Any, **named: Any) -> Any:
            bound = inspect.signature(plain).bind(*arguments, **named)
            given = bound.arguments.get("callbacks")
            theirs = keras.tree.flatten(given) if given else []
            watched = any(isinstance(own, _States) for own in _unnested(theirs))
            if not (watched or depth[0] or self.in_epoch or isinstance(given, Resume)):
                bound.arguments["callbacks"] = self(theirs)
            depth[0] += 1
            try:
                return plain(*bound.args, **bound.kwargs)
            finally:
                depth[0] -= 1

        with patch.object(keras.Model, "fit", fit):
            yield

    def finish(self) -> None:
        """The program may have changed the model after its last fit."""
        self.note_writes(self.record.epochs)
        if self.model is not None:
            tensors = shown.state_of(self.model) | self.take_seen()
            self.record.add("end", self.record.epochs - 1, 0, tensors)

    def note_writes(self, epoch: int) -> None:
        files = self.segment.files()
        if files - self._files:
            self.record.writes.append(epoch)
        self._files = files

    def take_seen(self) -> dict[Key, Any]:
        seen, self.seen = self.seen, {}
        return seen


def _unnested(callbacks: Iterable[Any]) -> Iterator[Any]:
    for callback in callbacks:
        yield callback
        if isinstance(callback, keras.callbacks.CallbackList):
            yield from _unnested(callback.callbacks)


class _Callback(keras.callbacks.Callback):
    def __init__(self, watch: Watch, others: list[Any]) -> None:
        super().__init__()
        self._watch, self._record = watch, watch.record
        self._others = list(_unnested(others))


class _Results(_Callback):
    """It comes first, since other callbacks may add clocks to the logs."""

    own_epoch, replaying, _validated = 0, False, 0
    call: Call | None = None  # from its first batch on

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        if model not in self._watch.rows:
            self._watch.rows[model] = watch_rows(model)

    @property
    def epoch(self) -> int:
        return self.own_epoch + (self.call.offset if self.call else 0)

    def on_train_begin(self, logs: Any = None) -> None:
        self.call, self._validated = None, 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.own_epoch, self._watch.in_epoch = epoch, True
        self.replaying = any(isinstance(own, Resume) and own.replaying for own in self._others)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.replaying:
            return
        rows = self._watch.rows[self.model]()
        tensors = ({} if rows is None else {ORDER: rows}) | self._watch.take_seen()
        self._record.add(
            "update", self.epoch, batch, tensors | shown.logged(logs) | shown.state_of(self.model)
        )

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._validated += 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.own_epoch = epoch
        if not self.replaying:
            tensors = {VALIDATED: self._validated} | shown.logged(logs)
            self._record.add("epoch", self.epoch, 0, tensors)
            self.weights = shown.digest_of(self.model)
        self._validated = 0


class _States(_Callback):
    """It comes last, and so sees what the others have loaded, set and restored."""

    def __init__(self, watch: Watch, others: list[Any], results: _Results) -> None:
        super().__init__(watch, others)
        self._results = results
        self._rate: float | None = None

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        record, watch, results = self._record, self._watch, self._results
        if results.replaying:
            return
        tensors = shown.state_of(self.model) | {EPOCH: results.own_epoch}
        tensors |= shown.stoppers(self._others) | shown.random_state(self.model)
        results.call = results.call or self._new_call(batch, tensors)
        record.add("state", results.epoch, batch, tensors)
        if batch == 0:
            self._look_for_weak_spots(results.epoch)
        if watch.kill and (results.epoch, batch) >= watch.kill[:2]:
            if not watch.kill.writing:
                watch.segment.leave(record)
                die()
            watch.segment.die_in_next_write(record)
            watch.kill = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._watch.in_epoch = False
        if self._results.replaying:
            self._watch.take_seen()
        elif call := self._results.call:
            call.logs.append(shown.numbers(logs))
            call.weights.append((self._results.weights, shown.digest_of(self.model)))
            call.stoppers = shown.stopping_rules(self._others)

    def on_train_end(self, logs: Any = None) -> None:
        if call := self._results.call:
            self._record.add("end", self._results.epoch, 0, shown.state_of(self.model))
            call.returned = shown.digest_of(self.model)

    def _new_call(self, batch: int, state: dict[Key, Any]) -> Call:
        """A resumed program may skip earlier calls, and then its weights tell where it is."""
        record, epoch = self._record, self._results.own_epoch
        offset = max(record.epochs - epoch, 0)
        if landmarks := self._watch.segment.landmarks:
            offset = landmarks.get((epoch, batch, weights_digest(state)), offset)
        budget = (self.params or {}).get("epochs")
        names = tuple(type(own).__name__ for own in self._others)
        record.calls.append(Call(len(record.moments), epoch, offset, budget, names))
        self._watch.model = self.model
        return record.calls[-1]

    def _look_for_weak_spots(self, epoch: int) -> None:
        record, rate = self._record, float(self.model.optimizer.learning_rate)
        self._watch.note_writes(epoch)
        if any(getattr(callback, "wait", 0) for callback in self._others):
            record.waiting = epoch
        if record.schedule_step is None and self._rate not in (None, rate):
            record.schedule_step = epoch
        self._rate = rate
