"""The callbacks through which a user's own fit is recorded, and killed."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from n3check.fits.keras.member import named_weights
from n3check.fits.keras.rows import watch_rows
from n3check.fits.model import moments_of, unnumbered
from n3check.probe.record import Key, Record
from n3check.probe.segment import Segment, die

#: Where `EarlyStopping`, `ReduceLROnPlateau` and their kin keep what they have seen.
_STOPPER = ("wait", "best", "cooldown_counter", "best_weights")


class Watch:
    """What a `KerasFit`'s `train` gets."""

    def __init__(self, segment: Segment, record: Record) -> None:
        self.segment, self.record, self.kill = segment, record, segment.kill
        self._files: frozenset[tuple[str, int, int]] = frozenset()
        self.seen: dict[Key, Any] = {}
        self.rows: dict[keras.Model, Callable[[], np.ndarray | None]] = {}

    def __call__(self, callbacks: Iterable[keras.callbacks.Callback] = ()) -> list[Any]:
        """Your callbacks, between two of n3check's."""
        theirs = list(callbacks)
        return [_Results(self), *theirs, _States(self, theirs)]

    def see(self, name: str, tensor: Any) -> None:
        """Compare this array too. It counts as part of the next update, or of the fit's end."""
        count = sum(key[1].partition(" #")[0] == name for key in self.seen)
        label = f"{name} #{count + 1}" if count else name
        self.seen["tensor", label] = np.array(keras.ops.convert_to_numpy(tensor))

    def note_writes(self, epoch: int) -> None:
        files = self.segment.files()
        if files - self._files:
            self.record.writes.append(epoch)
        self._files = files

    def take_seen(self) -> dict[Key, Any]:
        seen, self.seen = self.seen, {}
        return seen


class _Callback(keras.callbacks.Callback):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch, self._record, self._epoch = watch, watch.record, 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch


class _Results(_Callback):
    """It comes first, since other callbacks may add clocks to the logs."""

    _validated = 0

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        if model not in self._watch.rows:
            self._watch.rows[model] = watch_rows(model)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        rows = self._watch.rows[self.model]()
        tensors = ({} if rows is None else {("data order", ""): rows}) | self._watch.take_seen()
        self._record.add(
            "update", self._epoch, batch, tensors | _logged(logs) | state_of(self.model)
        )

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self._validated += 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._record.add(
            "epoch", epoch, 0, {("validation", "batches"): self._validated} | _logged(logs)
        )
        self._validated = 0


class _States(_Callback):
    """It comes last, and so sees what the others have loaded, set and restored."""

    def __init__(self, watch: Watch, others: list[Any]) -> None:
        super().__init__(watch)
        self._others, self._rate = others, None

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        record, watch, epoch = self._record, self._watch, self._epoch
        tensors = state_of(self.model) | {("epoch", ""): epoch} | self._stoppers()
        record.add("state", epoch, batch, tensors | _random_state(self.model))
        if batch == 0:
            self._look_for_weak_spots()
        if watch.kill and (epoch, batch) >= watch.kill[:2]:
            if not watch.kill.writing:
                watch.segment.leave(record)
                die()
            watch.segment.die_in_next_write(record)
            watch.kill = None

    def on_train_end(self, logs: Any = None) -> None:
        self._record.add("end", self._epoch, 0, state_of(self.model))

    def _look_for_weak_spots(self) -> None:
        record, rate = self._record, float(self.model.optimizer.learning_rate)
        self._watch.note_writes(self._epoch)
        if any(getattr(callback, "wait", 0) for callback in self._others):
            record.waiting = self._epoch
        if record.schedule_step is None and self._rate not in (None, rate):
            record.schedule_step = self._epoch
        self._rate = rate  # type: ignore[assignment]

    def _stoppers(self) -> dict[Key, Any]:
        tensors = {}
        for index, callback in enumerate(self._others):
            for name in _STOPPER if hasattr(callback, "wait") else ():
                if (value := getattr(callback, name, None)) is not None:
                    parts = [np.ravel(part) for part in keras.tree.flatten(value)]
                    label = f"{type(callback).__name__}.{name} (callback {index})"
                    tensors["stopper", label] = np.concatenate([[], *parts], dtype=float)
        return tensors


def state_of(model: keras.Model) -> dict[Key, Any]:
    """The weights and the optimizer's variables, under names that are the same in any process."""
    weights = named_weights(model)
    names = {id(weight): name for name, weight in weights.items()}
    trained, optimizer = model.trainable_weights, model.optimizer
    for weight, moments in zip(trained, moments_of(trained, optimizer), strict=True):
        names |= {id(moment): f"{names[id(weight)]} {kind}" for kind, moment in moments.items()}
    tensors = {("weights", name): weight.numpy() for name, weight in weights.items()}
    for index, variable in enumerate(optimizer.variables):
        known = variable.name in ("iteration", "learning_rate")
        name = names.get(id(variable), variable.name if known else f"variable {index}")
        tensors["optimizer", name] = variable.numpy()
    return tensors


def _random_state(model: keras.Model) -> dict[Key, Any]:
    weights = set(map(id, model.weights))
    states = [v for v in model.variables if id(v) not in weights and "seed" in v.name]
    return {("random state", f"of generator {i}"): v.numpy() for i, v in enumerate(states)}


def _logged(logs: Any) -> dict[Key, Any]:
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
