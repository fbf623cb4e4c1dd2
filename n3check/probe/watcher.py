"""Follow a stack through its epochs: plant a NaN, keep what is asked for, say when to leave off."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .plan import Plan, Progress
from .record import Record
from .trace import Layout, Losses, Step, digests_of


class Epoch(NamedTuple):
    """One epoch of a stack. Each array leads with the replica axis."""

    before: np.ndarray
    after: np.ndarray
    training_terms: np.ndarray
    gradient_norms: np.ndarray  # with no columns if they cannot be seen
    validation: np.ndarray  # the loss that the stopper is given
    validation_terms: np.ndarray
    score: np.ndarray
    penalties: np.ndarray

    def losses(self, weight_count: int) -> Losses:
        finite = np.isfinite(self.after[:, :weight_count]).all(axis=1)
        with np.errstate(all="ignore"):
            training = self.training_terms.sum(axis=1)
        return Losses(training, self.validation, self.score, self.penalties, finite)

    def step(self, slot: int, weight_count: int) -> Step:
        """It is a copy, so that the memory of the other replicas can be freed."""
        own = Epoch(*(column[slot : slot + 1].copy() for column in self))
        return Step(
            own.before[0], own.after[0], own.losses(weight_count).at(0),
            own.training_terms[0], own.validation_terms[0], own.gradient_norms[0],
        )  # fmt: skip


class Watcher:
    def __init__(
        self, plan: Plan, layout: Layout, start: np.ndarray, epochs: int, progress: Progress
    ) -> None:
        self.plan, self._layout, self._progress = plan, layout, progress
        self._weight_count, self._last_state = layout.weight_count, start
        self._tampered: set[int] = set()
        self.record: Record | None = None  # if set, it gets every epoch
        self._total = min(epochs, plan.until or epochs)
        self._losses: list[Losses] = []
        self._digests: list[np.ndarray] = []
        self._steps: list[dict[int, Step]] = [{} for _ in plan.replicas]
        self.gradient_norms: list[np.ndarray] = []

    @property
    def epochs(self) -> int:
        return len(self._losses)

    def leaves_off_after(self, epoch: int) -> bool:
        return epoch + 1 == self.plan.until

    def add(self, epoch: Epoch) -> None:
        """A step starts where the last one ended, so whatever a callback changes shows in it."""
        number, audit = self.epochs, self.plan.audit
        either_finite = np.isfinite(epoch.before) | np.isfinite(self._last_state)
        differs = (epoch.before != self._last_state) & either_finite
        changed = set(np.flatnonzero(differs.any(axis=1)).tolist())
        epoch, self._last_state = epoch._replace(before=self._last_state), epoch.after
        label = "stacked fit with a planted NaN" if self.plan.poison else "stacked fit"
        self._progress(label, number, self._total)
        self._losses.append(epoch.losses(self._weight_count))
        self._digests.append(digests_of(epoch.after[:, : self._weight_count]))
        self.gradient_norms.append(epoch.gradient_norms)
        if self.record:
            self.record.add_forward(
                number, self._layout, epoch.training_terms, epoch.gradient_norms
            )
            self.record.add_updated(number, self._layout, epoch.after, epoch.validation_terms)
        for slot, replica in enumerate(self.plan.replicas):
            if audit and (number in audit[replica] or slot in changed - self._tampered):
                self._steps[slot][number] = epoch.step(slot, self._weight_count)
        self._tampered |= changed

    def revise(self, slot: int, validation: np.ndarray) -> None:
        """Replace a replica's validation losses by those that its stopper must have seen."""
        for losses, value in zip(self._losses, validation):
            losses.validation[slot] = value

    def history(self, slot: int) -> Losses:
        return Losses.stack([losses.at(slot) for losses in self._losses])

    def digests(self, slot: int) -> np.ndarray:
        return np.array([row[slot] for row in self._digests], np.uint64)

    def steps(self, slot: int, epochs: int) -> dict[int, Step]:
        return {epoch: step for epoch, step in self._steps[slot].items() if epoch < epochs}
