"""What it costs to check a step of a large fit, and whether a fault that acts once is caught.

    python benchmarks/screening.py step RUNCARD [--epochs 1000]
    python benchmarks/screening.py once RUNCARD [--epochs 5000] [--fits 20] [--first 1]
    python benchmarks/screening.py right RUNCARD [--epochs 5000] [--fits 20] [--first 1]

Each fit has 100 replicas, none of which stops early, and seeds of its own. As in a bisection, a fit
ends once a step has failed.
"""

import argparse
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import Task, run_checks, run_tasks, seeds

from n3check.checks.suite import run_check
from n3check.driver.open_sides import open_sides
from n3check.driver.request import Request
from n3check.driver.subjects.case import quiet
from n3check.driver.subjects.choice import choose_case
from n3check.fits.faults.swap import swap
from n3check.launch.pool import Pool
from n3check.probe.plan import Plan

REPLICAS, ERROR = 100, 0.01


@dataclass(frozen=True)
class Once:
    """One replica's update is too large at one epoch."""

    slot: int
    epoch: int
    name: str = "once"

    def planted(self) -> AbstractContextManager[Any]:
        from keras import ops

        from n3check.fits.stacked.optimizer import JoinedOptimizer, per_replica

        def apply(right: Any, own: Any, gradients: Any, active: Any) -> None:
            due = ops.copy(own.counters[0]) == self.epoch
            chosen = ops.logical_and(due, np.arange(active.shape[0]) == self.slot)
            before = list(map(ops.copy, own.trainable.values()))
            right(own, gradients, active)
            for weight, old in zip(own.trainable.values(), before, strict=True):
                new = ops.copy(weight)
                weight.assign(ops.where(per_replica(chosen, new), new + (new - old) * ERROR, new))

        return swap(JoinedOptimizer, "apply", apply)


def keys(epochs: int, draw: int) -> dict[str, Any]:
    size = {"parameters.epochs": epochs, "parameters.stopping_patience": 1}
    options = {"replicas": f"1-{REPLICAS}", "checks": ["losses"], "diagnose": False}
    return seeds(draw) | size | {f"n3check.{key}": value for key, value in options.items()}


def checked(pool: Pool, runcard: str, epochs: int, draw: int, wrong: bool) -> dict[str, Any]:
    fault = Once(*np.random.default_rng(draw).integers([REPLICAS, epochs]).tolist())
    planted = fault if wrong else None
    (result,) = run_checks(pool, runcard, keys(epochs, draw), planted, until_failure=True).checks
    row = {"summary": result.summary, "good": result.status == "pass"}
    if wrong:
        found, place = result.divergence, (fault.slot + 1, fault.epoch)
        row |= {"planted": place, "good": bool(found and (found.replica, found.epoch) == place)}
    return row


def step(runcard: str, epochs: int) -> None:
    """Both sides have compiled, and each has the cores to itself."""
    case = choose_case(Request(runcard, overrides=keys(epochs, 1)))
    with Pool() as pool, open_sides(pool, case, case.problem(pool, quiet)) as sides:
        sides.trace, sides.optimizer_bias  # noqa: B018

        def stacked() -> float:
            return sides.subject.run(Plan(sides.replicas, until=128)).seconds / 128 / REPLICAS

        before, began = stacked(), time.perf_counter()
        result = run_check("losses", sides)
        audited = (time.perf_counter() - began) / result.details["compared"]
        plain = (before + stacked()) / 2
    print(result.summary)
    print(f"a checked step: {1e3 * audited:.2f} ms, or {audited / plain:.1f} stacked steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("step", "once", "right"))
    parser.add_argument("runcard")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--fits", type=int, default=20)
    parser.add_argument("--first", type=int, default=1, help="the first draw")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if options.part == "step":
        step(options.runcard, options.epochs or 1000)
        return
    draws, wrong = range(options.first, options.first + options.fits), options.part == "once"
    tasks = (Task(checked, (options.runcard, options.epochs or 5000, n, wrong)) for n in draws)
    good = sum(row["good"] for row in run_tasks(tasks, options.jobs))
    print(f"{good} of {len(draws)} {'caught at their replica and epoch' if wrong else 'agree'}")
    sys.exit(good < len(draws))


if __name__ == "__main__":
    import screening  # a worker must be able to import the fault

    screening.main()
