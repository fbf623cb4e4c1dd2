"""Each replica's batches. Keras is not imported.

A *batch* is `(x, y, sample_weight)`. Each of the three is None, an array, or a tuple or a
dictionary of arrays.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

Batch = tuple[Any, Any, Any]


def mapped(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    if isinstance(tree, dict):
        return {key: mapped(function, tree[key], *(o[key] for o in others)) for key in tree}
    if isinstance(tree, tuple | list):
        return tuple(mapped(function, *parts) for parts in zip(tree, *others, strict=True))
    return None if tree is None else function(tree, *others)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


class BatchRun(NamedTuple):
    """Consecutive batches of one shape."""

    arrays: Batch
    rows: np.ndarray  # (batches, size), of the arrays

    def batches(self) -> Iterator[Batch]:
        for rows in self.rows:
            yield mapped(lambda array, rows=rows: array[rows], self.arrays)


class Arrays(NamedTuple):
    arrays: Batch
    rows: np.ndarray  # those in use, which may repeat
    batch_size: int | None
    shuffle: bool = False

    def runs(self, seed: int, epoch: int) -> list[BatchRun]:
        """A replica's order follows its seed and the epoch, and never its neighbours."""
        rows, size = self.rows, min(self.batch_size or len(self.rows), len(self.rows))
        if self.shuffle and size < len(rows):
            rows = np.random.default_rng([seed, epoch]).permutation(rows)
        whole = len(rows) // size * size
        parts = rows[:whole].reshape(-1, size), rows[None, whole:]
        return [BatchRun(self.arrays, part) for part in parts if part.size]


class Stream:
    """A dataset that makes its own batches. All replicas share one pass over it in each epoch."""

    def __init__(self, read: Callable[[], Iterator[Batch]]) -> None:
        self._read, self._epoch, self._runs = read, -1, list[BatchRun]()

    def runs(self, seed: int, epoch: int) -> list[BatchRun]:
        if epoch != self._epoch:
            self._epoch, self._runs = epoch, []
            for _, group in groupby(self._read(), lambda batch: mapped(np.shape, batch)):
                batches = list(group)
                arrays = mapped(lambda *parts: np.concatenate(parts), *batches)
                rows = np.arange(len(leaves(arrays)[0]), dtype=np.int32)
                self._runs.append(BatchRun(arrays, rows.reshape(len(batches), -1)))
        return self._runs


Source = Arrays | Stream


class Table(NamedTuple):
    """One replica's data."""

    training: Source
    validation: Source
    unshuffled: Source  # the training rows, as they would validate

    def sample(self, held_out: bool = False) -> Batch:
        """The first batch of the training rows, or of those that validate."""
        return next((self.validation if held_out else self.unshuffled).runs(0, 0)[0].batches())

    def sizes(self) -> str:
        """Is equal for two tables whose batches have the same shapes."""
        runs = (run for source in self[:2] for run in source.runs(0, 0))
        return str([(mapped(np.shape, run.arrays), run.rows.shape) for run in runs])

    @property
    def batches(self) -> int:
        return sum(len(run.rows) for run in self.training.runs(0, 0))

    def first_batch(self) -> Self:
        batch = next(self.training.runs(0, 0)[0].batches())
        only = Arrays(batch, np.arange(len(leaves(batch)[0]), dtype=np.int32), None)
        return self._replace(training=only, unshuffled=only)
