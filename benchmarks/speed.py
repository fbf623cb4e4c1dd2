"""Time per replica and epoch, stacked against sequential, in one run and on the same cores.

    python benchmarks/speed.py [RUNCARD] [--replicas 1 10 100] [--backend jax] [--device gpu]

Start-up and compilation are left out, and no replica stops early. The two modes take turns, and
each figure is the median of the turns. The sequential fit is n3check's reference.
"""

import argparse
import statistics
from dataclasses import replace
from typing import get_args

from harness import problem_of

from n3check.core.environment import available_cores
from n3check.core.fit import Fit, Plan
from n3check.core.job import Backend, Device, Job
from n3check.report.text import platform
from n3check.run.remote import Worker
from n3check.run.settings import default_backend

EPOCHS = 30
TURNS = 3


def milliseconds(fit: Fit, replicas: int, epochs: int) -> float:
    trace = fit.run(Plan(tuple(range(1, replicas + 1)), until=epochs))
    return 1e3 * trace.seconds / sum(replica.history.epochs for replica in trace.replicas.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runcard", nargs="?", default="production.yml")
    parser.add_argument("--replicas", nargs="+", type=int, default=[1, 10, 100])
    parser.add_argument("--backend", choices=get_args(Backend), default=default_backend())
    parser.add_argument("--device", choices=get_args(Device), default="auto")
    options = parser.parse_args()

    problem = problem_of(options.runcard, {"parameters.stopping_patience": 1})
    job = Job(problem, "parallel", options.backend, options.device, threads=available_cores())
    alone = replace(job, mode="sequential", backend=default_backend(), device="cpu")
    with Worker(job) as first, Worker(alone) as second:
        fits = first.fit(job), second.fit(alone)
        print(f"stacked: {platform(fits[0].environment())}; {available_cores()} cores")
        print("replicas  stacked ms  sequential ms  ratio (lowest, highest)")
        for replicas in options.replicas:
            for fit in fits:
                milliseconds(fit, replicas, 1)  # compiles
            turns = [[milliseconds(fit, replicas, EPOCHS) for fit in fits] for _ in range(TURNS)]
            stacked, sequential = map(statistics.median, zip(*turns, strict=True))
            ratios = sorted(theirs / ours for ours, theirs in turns)
            print(
                f"{replicas:8}  {stacked:10.2f}  {sequential:13.2f}  "
                f"{statistics.median(ratios):5.1f} ({ratios[0]:.1f}, {ratios[-1]:.1f})"
            )


if __name__ == "__main__":
    main()
