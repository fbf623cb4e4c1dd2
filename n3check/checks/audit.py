"""Choose the epochs whose steps are checked. The subject adds each replica's best and last."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from n3check.core.fit import CHUNK
from n3check.core.job import Training

_FIRST_EPOCHS = 10
_MOST_BYTES = 1 << 29


def choose_epochs(
    training: Training, replicas: Sequence[int], steps: int, step_bytes: int
) -> dict[int, frozenset[int]]:
    """Every epoch if about `steps` steps allow it. Otherwise, for each replica:

    - the first epochs;
    - both sides of the chunk boundaries and of the schedule's changes, shared out among replicas;
    - a seeded sample of the rest.
    """
    epochs = training.rule.epochs
    each = max(min(steps, _MOST_BYTES // step_bytes) // len(replicas), 2)
    if epochs <= each:
        return dict.fromkeys(replicas, frozenset(range(epochs)))

    edges = sorted({*training.schedule, *range(CHUNK, epochs, CHUNK)})
    pairs = each // 4  # half of the budget, which replicas spend on the edges in turn
    audit = {}
    for slot, replica in enumerate(replicas):
        chosen = set(range(min(_FIRST_EPOCHS, each // 2)))
        for edge in islice(cycle(edges), slot * pairs, (slot + 1) * pairs):
            chosen |= {edge - 1, edge}
        sample = np.random.default_rng(replica).choice(epochs, each, replace=False).tolist()
        rest = [epoch for epoch in sample if epoch not in chosen]
        audit[replica] = frozenset([*chosen, *rest[: max(each - len(chosen), 0)]])
    return audit
