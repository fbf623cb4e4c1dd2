"""Run many checks on all cores, with workers that serve one check after another."""

import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from n3check.core.fit import Fit
from n3check.core.job import Swap
from n3check.core.result import Report
from n3check.driver.request import Request
from n3check.driver.run import Run
from n3check.driver.setup import Setup
from n3check.driver.subjects.case import job_of, quiet
from n3check.driver.subjects.choice import choose_case
from n3check.driver.subjects.stacked import read_data
from n3check.fits.pdf.problem import PdfProblem
from n3check.formats.runcard.reader import load_runcard
from n3check.launch.pool import Pool
from n3check.probe.plan import Plan
from n3check.probe.trace import Trace
from n3check.probe.training import Mode

_TASKS_A_POOL = 40  # TensorFlow never frees a graph whole, so workers are replaced now and then
_pool, _served = Pool(), 0


class Task(NamedTuple):
    function: Callable[..., dict[str, Any]]  # takes a pool, and then the arguments
    arguments: tuple[Any, ...]

    @property
    def label(self) -> str:
        return " ".join(map(str, self.arguments))


def seeds(draw: int) -> dict[str, int]:
    return {key: 1000 * draw + i for i, key in enumerate(("trvlseed", "nnseed", "mcseed"), 1)}


def problem_of(runcard: str, overrides: Mapping[str, Any]) -> PdfProblem:
    loaded = load_runcard(runcard, overrides)
    return PdfProblem.of(loaded, read_data(loaded, quiet))


def fit(
    pool: Pool, problem: PdfProblem, mode: Mode, plan: Plan, fault: Swap | None = None
) -> Trace:
    with pool.fit(job_of(problem, problem.card.n3check, mode, fault), Fit) as remote:
        trace: Trace = remote.run(plan)
    return trace


def run_checks(
    pool: Pool,
    runcard: str,
    overrides: Mapping[str, Any],
    fault: Swap | None = None,
    *,
    until_failure: bool = False,
) -> Report:
    case: Any = choose_case(Request(runcard, overrides=overrides))
    with (
        tempfile.TemporaryDirectory() as out,
        Run(Setup(replace(case, fault=fault), out=Path(out)), pool=pool) as run,
    ):
        for name in case.options.checks:
            if run.check(name, decisive=until_failure).status == "fail" and until_failure:
                break
        return run.finish()


def troubles(report: Report) -> dict[str, str]:
    """Of each check that did not pass."""
    return {
        own.name: "\n".join(
            map(str, filter(None, (own.summary, own.divergence, own.details.get("log"))))
        )
        for own in report.checks
        if own.status != "pass"
    }


def run_tasks(tasks: Iterable[Task], jobs: int) -> list[dict[str, Any]]:
    """Print one line for each task, as it ends."""
    return [row for _, row in sorted(as_they_end(list(tasks), jobs))]


def as_they_end(
    tasks: Sequence[Task], jobs: int, deadline: float | None = None, *, pin: bool = True
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each task's index and row. At the `deadline`, on the monotonic clock, the rest are ended."""
    context = multiprocessing.get_context("spawn")
    with context.Pool(jobs, _pin if pin else None, (context.Value("i", 0), jobs)) as processes:
        rows = processes.imap_unordered(_run_task, enumerate(tasks))
        with suppress(multiprocessing.TimeoutError):
            for _ in tasks:
                yield rows.next(deadline and max(deadline - time.monotonic(), 0))


def _pin(counter: Any, jobs: int) -> None:
    """Give each job its share of the cores, so that their threads do not fight."""
    if hasattr(os, "sched_setaffinity"):
        with counter.get_lock():
            index, counter.value = counter.value, counter.value + 1
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[index % len(cores) :: jobs])


def _run_task(numbered: tuple[int, Task]) -> tuple[int, dict[str, Any]]:
    global _served
    index, task = numbered
    _served += 1
    if _served % _TASKS_A_POOL == 0:
        _pool.close()
    began = time.perf_counter()
    row = task.function(_pool, *task.arguments)
    print(f"{task.label} ({time.perf_counter() - began:.0f} s): {json.dumps(row)}", flush=True)
    return index, row
