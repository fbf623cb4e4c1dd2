"""All that one run of a fit shows, in order, for comparing it with another bit for bit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from .trace import Layout, Losses, Start, Status, Trace, digest

#: A tensor's stage and its name, which may be empty.
Key = tuple[str, str]
#: `state` comes before an update, and holds all that a checkpoint must.
Kind = Literal["start", "state", "update", "epoch", "end"]
_KEPT_BYTES = 1 << 28
EPOCH, ORDER = ("epoch", ""), ("data order", "")
RATE, VALIDATED = ("optimizer", "learning_rate"), ("validation", "batches")


class Fingerprint(NamedTuple):
    """Stands for an array that is not kept."""

    shape: tuple[int, ...]
    bits: bytes
    sorted_bits: bytes

    @classmethod
    def of(cls, value: np.ndarray | Fingerprint) -> Fingerprint:
        if isinstance(value, Fingerprint):
            return cls(*value)
        plain = canonical(value)
        hashes = (hashlib.blake2b(a.tobytes(), digest_size=8) for a in (plain, np.sort(plain)))
        return cls(value.shape, *(own.digest() for own in hashes))


def canonical(array: np.ndarray) -> np.ndarray:
    """Flat, with one kind of NaN and of zero."""
    flat = array.ravel()
    return np.where(np.isnan(flat), np.nan, flat + 0) if flat.dtype.kind == "f" else flat


class Moment(NamedTuple):
    kind: Kind
    epoch: int
    batch: int
    tensors: dict[Key, np.ndarray | Fingerprint]


class Stopper(NamedTuple):
    """The settings of Keras's `EarlyStopping`."""

    name: str
    monitor: str
    patience: int
    delta: float = 0.0
    maximises: bool = False
    baseline: float | None = None
    start: int = 0
    restores: bool = True
    overridden: bool = False  # whether a subclass may follow another rule


@dataclass
class Call:
    """One call of `fit`, or one loop. A record counts its epochs on through all of them."""

    moment: int  # the index of its first state
    first_epoch: int  # as the call counts
    offset: int  # is added to that count
    budget: int | None  # its `epochs`, which a user's own loop need not tell
    callbacks: tuple[str, ...]  # their classes
    stoppers: list[Stopper] = field(default_factory=list)
    #: For each epoch: the logs, and digests of the weights before and after the callbacks.
    logs: list[dict[str, float]] = field(default_factory=list)
    weights: list[tuple[int, int]] = field(default_factory=list)
    returned: int | None = None  # the digest at its end

    @property
    def begins(self) -> int:
        return self.first_epoch + self.offset


@dataclass
class Record:
    #: In a stacked fit, these label the leading axis of its tensors.
    replicas: tuple[int, ...] = ()
    moments: list[Moment] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    writes: list[int] = field(default_factory=list)  # epochs that begin with a new checkpoint
    #: Before a fatal write: the files in the folder, each with its time and size.
    files: frozenset[tuple[str, int, int]] = frozenset()
    #: Epochs that begin inside a patience window, and with a change of the schedule.
    waiting: int | None = None
    schedule_step: int | None = None
    calls: list[Call] = field(default_factory=list)  # of a fit of one model
    declared: Stopper | None = None  # the rule that its user says it has
    _kept: int = 0

    def add(self, kind: Kind, epoch: int, batch: int, tensors: Mapping[Key, Any]) -> None:
        """Once the record is large, only its end and the order of its data are kept whole."""
        noted: dict[Key, np.ndarray | Fingerprint] = {}
        for key, value in tensors.items():
            noted[key] = array = np.array(value)
            whole = kind == "end" or key in (ORDER, EPOCH, VALIDATED)
            if self._kept + array.nbytes > _KEPT_BYTES and not whole:
                noted[key] = Fingerprint.of(array)
            else:
                self._kept += array.nbytes
        self.moments.append(Moment(kind, epoch, batch, noted))

    def add_forward(self, epoch: int, layout: Layout, terms: np.ndarray, norms: np.ndarray) -> None:
        """Of a stack: what comes before an epoch's update."""
        losses = zip(layout.training_terms, terms.T)
        gradients = zip(layout.trainable, norms.T)  # which may not be shown
        tensors = {("loss term", name): own for name, own in losses}
        self.add("update", epoch, 0, tensors | {("gradient", f"norm {n}"): g for n, g in gradients})

    def add_updated(
        self, epoch: int, layout: Layout, states: np.ndarray, terms: np.ndarray
    ) -> None:
        """Of a stack: the states after an epoch, and their validation terms."""
        losses = zip(layout.validation_terms, terms.T)
        tensors = state_tensors(layout, states) | {("validation", n): own for n, own in losses}
        self.add("epoch", epoch, 0, tensors)

    def add_start(self, layout: Layout, starts: Sequence[Start]) -> None:
        inputs = {
            ("inputs", name): [own.inputs[name] for own in starts] for name in starts[0].inputs
        }
        self.add("start", 0, 0, inputs | state_tensors(layout, np.stack([s.state for s in starts])))

    def add_end(self, trace: Trace) -> None:
        self.environment, self.seconds, layout = trace.environment, trace.seconds, trace.layout
        own = list(trace.replicas.values())
        weights = state_tensors(layout, np.stack([replica.weights for replica in own]))
        results = {
            "stop epoch": [replica.outcome.stop_epoch for replica in own],
            "best epoch": [replica.outcome.best_epoch for replica in own],
            "status": [get_args(Status).index(replica.outcome.status) for replica in own],
            **{name: [replica.results[name] for replica in own] for name in own[0].results},
        }
        tensors: dict[Key, Any] = {("result", k): np.array(v, float) for k, v in results.items()}
        for name in (*Losses._fields, "digests"):
            columns = [r.digests if name == "digests" else getattr(r.history, name) for r in own]
            tensors["result", f"history of {name}"] = [
                digest(np.nan_to_num(c * 1.0)) for c in columns
            ]
        self.add("end", self.epochs - 1, 0, tensors | weights)

    def call_at(self, epoch: int) -> Call | None:
        return next((call for call in reversed(self.calls) if call.begins <= epoch), None)

    def own_epoch(self, state: Moment) -> int:
        """As the call that it is from counts."""
        own = state.tensors.get(EPOCH) if self.calls else None
        return int(own) if isinstance(own, np.ndarray) else state.epoch

    def landmarks(self) -> dict[tuple[int, int, bytes], int] | None:
        """If calls count anew: the offset of each state, by its own epoch, batch and weights."""
        if not any(call.offset for call in self.calls):
            return None
        return {
            (self.own_epoch(m), m.batch, weights_digest(m.tensors)): m.epoch - self.own_epoch(m)
            for m in self.moments
            if m.kind == "state"
        }

    @cached_property
    def idle_generators(self) -> set[Key]:
        """Nothing draws from these in a whole fit, so their state does not matter."""
        states = [moment.tensors for moment in self.moments if moment.kind == "state"] or [{}]
        return {
            key
            for key, first in states[0].items()
            if key[0] == "random state" and len(states) > 1
            if Fingerprint.of(first) == Fingerprint.of(states[-1].get(key, np.zeros(0)))
        }

    @property
    def epochs(self) -> int:
        return max((moment.epoch + 1 for moment in self.moments), default=0)


def weights_digest(tensors: Mapping[Key, Any]) -> bytes:
    weights = (Fingerprint.of(own) for key, own in tensors.items() if key[0] == "weights")
    return hashlib.blake2b(b"".join(own.bits for own in weights), digest_size=8).digest()


def state_tensors(layout: Layout, states: np.ndarray) -> dict[Key, np.ndarray]:
    """From one row for each replica, which may hold its weights alone."""
    return {
        ("weights" if name in layout.weights else "optimizer", name): states[:, where]
        for name, where in layout.slices.items()
        if where.stop <= states.shape[1]
    }
