"""Choose the epochs whose steps are checked, and fetch them from a fit while it runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from n3check.core.fit import CHUNK, Plan, Steps
from n3check.core.job import Training
from n3check.core.trace import Trace

FIRST_EPOCHS = 10
_MOST_BYTES = 1 << 29
#: In each, the reference may have to prepare every replica's data again.
_STAGES = 25


def choose_epochs(
    training: Training, replicas: Sequence[int], steps: int, step_bytes: int
) -> dict[int, frozenset[int]]:
    """Every epoch if about `steps` steps allow it. Otherwise, for each replica:

    - the first epochs;
    - both sides of the chunk boundaries and of the schedule's changes, shared out among replicas;
    - a seeded sample of the rest.

    The subject adds each replica's best and last epoch.
    """
    epochs = training.rule.epochs
    each = max(min(steps, _MOST_BYTES // step_bytes) // len(replicas), 2)
    if epochs <= each:
        return dict.fromkeys(replicas, frozenset(range(epochs)))

    edges = sorted({*training.schedule, *range(CHUNK, epochs, CHUNK)})
    pairs = each // 4  # half of the budget, which replicas spend on the edges in turn
    audit = {}
    for slot, replica in enumerate(replicas):
        chosen = set(range(min(FIRST_EPOCHS, each // 2)))
        for edge in islice(cycle(edges), slot * pairs, (slot + 1) * pairs):
            chosen |= {edge - 1, edge}
        sample = np.random.default_rng(replica).choice(epochs, each, replace=False).tolist()
        rest = [epoch for epoch in sample if epoch not in chosen]
        audit[replica] = frozenset([*chosen, *rest[: max(each - len(chosen), 0)]])
    return audit


def run_in_stages(
    subject: Any, watch: Callable[[Steps], None], training: Training, plan: Plan
) -> Trace:
    """`subject` is a `StackedFit` in a worker. It trains on while `watch` has the last stage."""
    passes = CHUNK * -(-training.rule.epochs // (CHUNK * _STAGES))
    seen: Steps = {replica: {} for replica in plan.replicas}
    subject.begin(plan)
    steps = subject.go_on(CHUNK)
    while steps is not None:
        subject.ahead("go_on", passes)
        watch(steps)
        for replica, own in steps.items():
            seen[replica] |= own
        steps = subject.answer()
    trace: Trace = subject.finish()
    replicas = {
        number: replace(own, steps=dict(sorted((own.steps | seen[number]).items())))
        for number, own in trace.replicas.items()
    }
    return replace(trace, replicas=replicas)
