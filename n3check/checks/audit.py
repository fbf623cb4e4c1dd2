"""Choose the epochs whose steps are checked, and fetch them from a fit while it runs.

n3check's own fit hands its steps over in stages, and trains the next while the reference checks the
last. While the diagnosis is on, a long fit is broken off if a step of its first epochs differs, so
that a known cause is named soon. Other subjects are audited after their fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice, repeat

import numpy as np

from n3check.core.fit import CHUNK, Staged, Steps, ahead
from n3check.core.job import Problem
from n3check.probe.plan import Plan
from n3check.probe.trace import Trace
from n3check.probe.training import most_epochs

_MOST_STEPS = 12_000
_FEWEST_EACH = 12  # two first epochs, three edges and a sample
#: A checked step costs dozens of stacked ones on a CPU, and an audit must cost less than its fit.
_ONE_STEP_IN = 400
_FULL_STACK = 100  # fewer replicas get as many steps, since they have as many edges to audit
_MOST_BYTES = 1 << 29
#: In each, the reference may have to prepare every replica's data again.
_STAGES = 25
#: Long enough for the reference to compile and check the first, and soon over if that differs.
_SECOND_STAGE = 8 * CHUNK


def default_steps(problem: Problem, replicas: Sequence[int]) -> int:
    """Every step of a small fit, and a share of those of a large one."""
    epochs = most_epochs(problem, replicas)
    if epochs * len(replicas) <= _MOST_STEPS:
        return _MOST_STEPS
    stack = max(len(replicas), _FULL_STACK)
    share = epochs * stack // _ONE_STEP_IN
    return min(max(share, _FEWEST_EACH * stack), _MOST_STEPS)


def first_epochs(steps_each: int) -> int:
    """So many are audited in every replica."""
    return min(max(steps_each // 6, 2), steps_each // 2, 10)


def choose_epochs(
    problem: Problem, replicas: Sequence[int], steps: int, step_bytes: int
) -> dict[int, frozenset[int]]:
    """Every epoch if about `steps` steps allow it. Otherwise, for each replica:

    - the first epochs;
    - both sides of the chunk boundaries and of the schedule's changes, shared out among replicas;
    - a seeded sample of the rest.

    n3check's own fit adds each replica's best and last epoch.
    """
    each = max(min(steps, _MOST_BYTES // step_bytes) // len(replicas), 2)
    pairs = max(each // 4, 1)  # half of the budget, which replicas spend on the edges in turn
    audit = {}
    for slot, replica in enumerate(replicas):
        training = problem.training_of(replica)
        if (epochs := training.rule.epochs) <= each:
            audit[replica] = frozenset(range(epochs))
            continue
        edges = sorted({*training.schedule, *range(CHUNK, epochs, CHUNK)})
        chosen = set(range(first_epochs(each)))
        for edge in islice(cycle(edges), slot * pairs, (slot + 1) * pairs):
            chosen |= {edge - 1, edge}
        sample = np.random.default_rng(replica).choice(epochs, each, replace=False).tolist()
        rest = [epoch for epoch in sample if epoch not in chosen]
        audit[replica] = frozenset([*chosen, *rest[: max(each - len(chosen), 0)]])
    return audit


def run_in_stages(
    subject: Staged, watch: Callable[[Steps], bool], epochs: int, plan: Plan
) -> Trace | None:
    """The subject trains on in its worker while `watch` is given the steps of the last stage.

    If `watch` returns False, the fit is broken off, and there is no trace.
    """
    passes = CHUNK * -(-epochs // (CHUNK * _STAGES))
    seen: Steps = {replica: {} for replica in plan.replicas}
    subject.begin(plan)
    steps = subject.go_on(CHUNK)
    lengths = chain([_SECOND_STAGE], repeat(passes))
    while steps is not None:
        following = ahead(subject.go_on, next(lengths))
        if not watch(steps):
            return None
        for replica, taken in steps.items():
            seen[replica] |= taken
        steps = following()
    trace = subject.finish()
    replicas = {
        number: replace(fit, steps=dict(sorted((fit.steps | seen[number]).items())))
        for number, fit in trace.replicas.items()
    }
    return replace(trace, replicas=replicas)
