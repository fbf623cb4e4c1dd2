"""Sort the loop's records into each replica's history, keeping states only where asked."""

from collections.abc import Collection

import numpy as np

from n3check.core.trace import Losses, Step, digest
from n3check.stacked.loop import Records


class Recorder:
    """Follows one replica. Epoch e lies between the passes e and e + 1."""

    def __init__(self, weight_count: int, audit: Collection[int] | None) -> None:
        self._weight_count, self._audit = weight_count, audit
        self._previous: Records | None = None
        self._parts: list[Losses] = []
        self._digests: list[np.uint64] = []
        self._steps: dict[int, Step] = {}
        self._latest: dict[str, tuple[int, Step]] = {}  # the best and the last step so far

    def add(self, records: Records, best_epoch: int | None) -> None:
        """Take the next passes of this replica, with axes (passes, values)."""
        if self._previous is not None:
            records = Records(*map(np.concatenate, zip(self._previous, records, strict=True)))
        self._previous = Records(*(column[-1:].copy() for column in records))
        count, first = int(records.trains[:-1].sum()), len(self._digests)
        begun = Records(*(column[:count] for column in records))
        ended = Records(*(column[1 : count + 1] for column in records))
        losses = Losses(
            training=begun.training[:, 0].copy(),
            validation=ended.validation[:, 0].copy(),
            score=ended.score[:, 0].copy(),
            penalties=ended.penalties.copy(),
            finite=ended.finite[:, 0] != 0,
        )
        self._parts.append(losses)
        self._digests += [digest(state[: self._weight_count]) for state in ended.state]
        if self._audit is None:
            return

        def step(row: int) -> Step:
            return Step(
                before=begun.state[row].copy(),
                after=ended.state[row].copy(),
                losses=losses.at(row),
                training_terms=begun.training_terms[row].copy(),
                validation_terms=ended.validation_terms[row].copy(),
                gradient_norms=begun.gradient_norms[row].copy(),
            )

        self._steps |= {
            first + row: step(row) for row in range(count) if first + row in self._audit
        }
        for kind, epoch in (("best", best_epoch), ("last", first + count - 1)):
            if epoch is not None and first <= epoch < first + count:
                self._latest[kind] = (epoch, step(epoch - first))

    def history(self) -> Losses:
        return Losses(*map(np.concatenate, zip(*self._parts, strict=True)))

    def digests(self) -> np.ndarray:
        return np.array(self._digests, np.uint64)

    def steps(self) -> dict[int, Step]:
        return dict(sorted((dict(self._latest.values()) | self._steps).items()))
