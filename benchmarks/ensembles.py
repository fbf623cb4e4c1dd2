"""The `ensemble` check's false alarms and power, and the fate of a one-ulp difference.

One large pair of fits is trained. Disjoint parts of it are independent trials. Random subsets
overlap, so they estimate a rate only for this pool of replicas.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from harness import Task, fit, problem_of

from n3check.checks import ensemble, trajectory
from n3check.core.horizon import TWINS, relative_differences
from n3check.fits.faults import find_fault
from n3check.launch.pool import Pool
from n3check.probe.plan import Plan
from n3check.probe.trace import Trace

#: A fit that is chaotic within its length, as real ones are.
_RUNCARD, _OVERRIDES = (
    "fixed_exponents.yml",
    {
        "parameters.stopping_patience": 0.04,
        "parameters.optimizer.learning_rate": 0.02,
        "parameters.nodes_per_layer": [15, 10, 8],
        "parameters.epochs": 120,
    },
)
_POOL, _SUBSETS = 120, 300


def tasks() -> Iterator[Task]:
    yield from (Task(rates, (first,)) for first in (1, _POOL + 1))
    yield Task(one_ulp, ())


def _fails(subject: Trace, reference: Trace, numbers: Any) -> bool:
    part = replace(
        subject, replicas={n: subject.replicas[n] for n in numbers if n in subject.replicas}
    )
    return ensemble.of_traces(part, reference).status == "fail"


def rates(pool: Pool, first: int) -> dict[str, Any]:
    problem, numbers = problem_of(_RUNCARD, _OVERRIDES), tuple(range(first, first + _POOL))
    subject, reference = (
        fit(pool, problem, mode, Plan(numbers)) for mode in ("parallel", "sequential")
    )
    random, size = np.random.default_rng(first), ensemble.FEWEST_REPLICAS
    parts = [numbers[start : start + size] for start in range(0, _POOL, size)]
    subsets = [
        random.choice(numbers, n, replace=False) for n in (size, 2 * size) for _ in range(_SUBSETS)
    ]
    parted = [
        abs(subject.replicas[n].results[key] / value - 1) > 1e-3
        for n, own in reference.replicas.items()
        for key, value in list(own.results.items())[:1]
    ]
    # A shared norm depends on the size of the stack, so each part is trained on its own.
    faulty = [
        fit(pool, problem, "parallel", Plan(part), find_fault("shared-clip-norm")) for part in parts
    ]
    return {
        "pairs": _POOL,
        "parted": int(sum(parted)),
        "whole": ensemble.of_traces(subject, reference).summary,
        "disjoint": [sum(_fails(subject, reference, part) for part in parts), len(parts)],
        "subsets": [sum(_fails(subject, reference, subset) for subset in subsets), len(subsets)],
        "shared-clip-norm": [
            sum(_fails(trace, reference, numbers) for trace in faulty),
            len(parts),
        ],
    }


def one_ulp(pool: Pool) -> dict[str, Any]:
    """Stand a sequential fit whose weights start one ulp away in for the subject."""
    problem = problem_of(
        "fixed_exponents.yml", {"parameters.epochs": 2000, "parameters.stopping_patience": 1}
    )
    reference = fit(pool, problem, "sequential", Plan((1,), twins=TWINS))
    weights = reference.replicas[1].start.state[: reference.layout.weight_count]
    nudged = np.where(weights == 0, 0, np.nextafter(weights, np.float32(np.inf)))
    subject = fit(pool, problem, "sequential", Plan((1,), weights={1: nudged}))
    gaps = relative_differences(subject.replicas[1].history, reference.replicas[1].history)
    return {
        "largest": float(gaps.max()),
        "trajectory": trajectory.of_traces(subject, reference).status,
    }


def summary(rows: list[dict[str, Any]]) -> str:
    *pools, ulp = rows
    counts = {
        key: "{} of {}".format(*np.sum([row[key] for row in pools], axis=0))
        for key in ("disjoint", "subsets", "shared-clip-norm")
    }
    return (
        f"ensemble fails {counts['disjoint']} disjoint right ensembles, {counts['subsets']} random "
        f"subsets, and {counts['shared-clip-norm']} with shared-clip-norm; one ulp grows to "
        f"{ulp['largest']:.2g} in a loss, and trajectory gives '{ulp['trajectory']}'"
    )
