"""Find the first tensor in which two records differ by as much as a bit."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from n3check.checks.numerics.tolerance import gaps
from n3check.core.quantity import Phase
from n3check.core.result import Divergence
from n3check.probe.record import ORDER, Fingerprint, Key, Moment, Record, canonical

Value = np.ndarray | Fingerprint | None
#: By stage, for a tensor that an update or a validation computes.
_PHASES: dict[str, Phase] = {
    "data order": "data", "loss term": "loss", "gradient": "backward", "weights": "update",
    "optimizer": "update", "validation": "validation",
}  # fmt: skip
#: A loader may drop an incomplete last batch, and with it other rows each time.
_COMMON_ROWS = 0.8


class BitDifference(NamedTuple):
    """`key` is None if the two runs have come to different points."""

    ours: Moment
    theirs: Moment
    key: Key | None

    @property
    def values(self) -> tuple[Value, Value]:
        key = self.key or ("", "")
        return self.ours.tensors.get(key), self.theirs.tensors.get(key)

    @property
    def stage(self) -> str:
        return self.key[0] if self.key else "stopper"

    @property
    def permuted(self) -> bool:
        """Whether the two tensors hold the same values in another order."""
        ours, theirs = self.values
        if ours is None or theirs is None:
            return False
        return Fingerprint.of(ours).sorted_bits == Fingerprint.of(theirs).sorted_bits

    def phase(self, run: Record) -> Phase | None:
        """`run` is the record of `theirs`. What differs before an update was set outside one."""
        moment = self.theirs
        if not self.key or moment.kind == "end" or self.stage == "stopper":
            return None if self.stage == "tensor" else "stopping"
        if moment.kind in ("start", "state"):
            firsts = [0, *(call.moment for call in run.calls)]
            starts = any(run.moments[index] is moment for index in firsts)
            if self.stage == "inputs":
                return "data"
            return "initialization" if starts else "callback" if run.calls else "update"
        return _PHASES.get(self.stage)

    def divergence(
        self, run: Record, advice: str, when: str = "", phase: Phase | None = None
    ) -> Divergence:
        epoch, (ours, theirs), replicas = self.theirs.epoch, self.values, run.replicas
        when += f" at batch {self.theirs.batch}" if self.theirs.batch else ""
        if len(run.calls) > 1 and (call := run.call_at(epoch)):
            number = 1 + sum(other.moment < call.moment for other in run.calls)
            when += f" (epoch {epoch - call.offset} of call {number} of fit)"
        stage, name = self.key or ("", "stop epoch")
        place = name if stage in ("weights", "optimizer", "stopper", "tensor") else ""
        quantity = " ".join(filter(None, (stage, name)))
        placed = partial(Divergence, place=place or quantity, phase=phase or self.phase(run))
        if not self.key:
            found, wanted = _course(self.ours), _course(self.theirs)
            return placed(None, epoch, f"course of the fit{when}", found, wanted, advice)
        quantity += when
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)) or (
            ours.shape != theirs.shape
        ):
            return placed(None, epoch, quantity, _sketch(ours), _sketch(theirs), advice)
        index, replica = int(np.argmax(_unequal(ours, theirs))), None
        values = (array.ravel()[index].item() for array in (ours, theirs))
        element, size = index, ours.size
        if replicas and ours.shape[:1] == (len(replicas),):
            size //= len(replicas)
            replica, element = replicas[index // size], index % size
        return placed(
            replica, epoch, quantity, next(values), next(values), advice,
            difference=float(np.linalg.norm(gaps(ours, theirs))),
            element=element if size > 1 else None,
        )  # fmt: skip


def same(ours: Value, theirs: Value) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    if isinstance(ours, Fingerprint) or isinstance(theirs, Fingerprint):
        return Fingerprint.of(ours) == Fingerprint.of(theirs)
    return ours.shape == theirs.shape and (
        ours.tobytes() == theirs.tobytes() or not _unequal(ours, theirs).any()
    )


def differing(ours: Moment, theirs: Moment) -> Iterator[Key]:
    for key in theirs.tensors | ours.tensors:
        if not same(ours.tensors.get(key), theirs.tensors.get(key)):
            yield key


def first_difference(
    ours: Sequence[Moment],
    theirs: Sequence[Moment],
    counts: Callable[[Moment, Key], bool] = lambda moment, key: True,
) -> BitDifference | None:
    """Over the moments that both have. A finished run has an `end`, so none is missed there."""
    for pair in zip(ours, theirs, strict=False):
        if pair[0].kind != pair[1].kind:
            return BitDifference(*pair, None)
        for key in differing(*pair):
            if counts(pair[1], key):
                return BitDifference(*pair, key)
    return None


def rows_of(record: Record, epoch: int) -> np.ndarray:
    """Their checksums, in the order in which that epoch took them."""
    parts = [moment.tensors.get(ORDER) for moment in record.moments if moment.epoch == epoch]
    return np.concatenate([[], *(part for part in parts if isinstance(part, np.ndarray))])


def reordered(ours: Record, theirs: Record, difference: BitDifference) -> bool:
    """Whether the rows of this epoch, as far as it went, are those of the other run."""
    found = rows_of(ours, difference.ours.epoch)
    return bool(found.size) and bool(
        np.isin(found, rows_of(theirs, difference.theirs.epoch)).mean() >= _COMMON_ROWS
    )


def relative_difference(ours: Moment, theirs: Moment, stage: str) -> float:
    """In norm, over the tensors of one stage; NaN if they were not kept or do not match."""
    pairs = [(ours.tensors.get(k), v) for k, v in theirs.tensors.items() if k[0] == stage]
    arrays = [
        (a.astype(float), b.astype(float))
        for a, b in pairs
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape
    ]
    if not arrays or len(arrays) < len(pairs):
        return np.nan
    difference = np.linalg.norm([np.linalg.norm(gaps(a, b)) for a, b in arrays])
    size = np.linalg.norm([np.linalg.norm(b[np.isfinite(b)]) for _, b in arrays])
    return float(difference / size) if size else np.inf if difference else 0.0


def _unequal(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    a, b = canonical(ours), canonical(theirs)
    return (a != b) & ((a == a) | (b == b))


def _sketch(value: Value) -> str:
    if value is None:
        return "absent"
    if isinstance(value, np.ndarray) and value.size == 1:
        return str(value.item())
    return f"shape {value.shape}, hash {Fingerprint.of(value).bits.hex()}"


def _course(moment: Moment) -> str:
    verbs = {"end": "ends after", "epoch": "completes"}
    return f"{verbs.get(moment.kind, 'trains in')} epoch {moment.epoch}"
