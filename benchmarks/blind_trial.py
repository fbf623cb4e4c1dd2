"""Check programs with mistakes that the diagnosis was not written for, and their right twins.

    python benchmarks/blind_trial.py first|fresh [NAME ...] [--jobs N]

The exit status is 1 if a fault is missed, misplaced or given a false cause, or a twin does not
agree. The programs are in `planted/`.
"""

import argparse
import os
import sys
from dataclasses import replace
from typing import Any

from harness import Task, run_tasks
from planted import SETS, Planted, load

from n3check.core.result import CheckResult, Report
from n3check.driver.request import Request
from n3check.driver.run import Run
from n3check.driver.setup import Setup
from n3check.launch.pool import Pool


def checked(pool: Pool, fault: Planted, wrong: bool) -> Report:
    """The fault as far as its first failure, or the twin in all its checks."""
    request = Request(subject=fault.program(wrong), checks=fault.checks, backend="tensorflow")
    setup, results = replace(Setup.of(request), writes_reproducer=False), list[CheckResult]()
    with Run(setup, pool=pool) as run:
        for name in setup.checks:
            results.append(run.check(name))
            if wrong and results[-1].status == "fail":
                break
    return Report(tuple(results))


def not_passed(report: Report) -> list[str]:
    return [f"{c.name}: {c.status}: {c.summary}" for c in report.checks if c.status != "pass"]


def of_fault(pool: Pool, fault: Planted) -> dict[str, Any]:
    report = checked(pool, fault, True)
    row = {"caught": report.verdict == "disagree", "checks": not_passed(report)}
    if not (row["caught"] and (found := report.checks[-1].divergence)):
        return row
    return row | {
        **{key: getattr(found, key) for key in ("place", "phase", "traits", "cause", "advice")},
        "place_accepted": any(place in (found.place or "") for place in fault.places),
        "false_cause": found.cause not in (None, *fault.causes),
    }


def of_twin(pool: Pool, fault: Planted) -> dict[str, Any]:
    report = checked(pool, fault, False)
    return {"twin": report.verdict, "twin_checks": not_passed(report)}


def judged(pool: Pool, fault: Planted) -> dict[str, Any]:
    row: dict[str, Any] = {"kind": fault.kind, "caught": False, "checks": []}
    row |= {"place": None, "phase": None, "traits": (), "cause": None, "advice": None}
    row |= {"place_accepted": False, "false_cause": False, "twin": None, "twin_checks": []}
    for key, part in (("exception", of_fault), ("twin_exception", of_twin)):
        try:
            row |= part(pool, fault)
        except Exception as error:
            row[key] = f"{type(error).__name__}: {error}"
    return row


def trial(pool: Pool, which: str, name: str) -> dict[str, Any]:
    return judged(pool, load(which)[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", choices=SETS)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_intermixed_args()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    known = load(arguments.set)
    names = arguments.names or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"this set has no {', '.join(unknown)}")
    rows = run_tasks([Task(trial, (arguments.set, name)) for name in names], arguments.jobs)
    goals = {
        "caught": [row["caught"] for row in rows],
        "at an accepted place": [row["place_accepted"] for row in rows],
        "without a false cause": [not row["false_cause"] for row in rows],
        "twins agree": [row["twin"] == "agree" for row in rows],
    }
    for goal, met in goals.items():
        short = ", ".join(name for name, good in zip(names, met, strict=True) if not good)
        print(f"{sum(met)} of {len(met)} {goal}" + (f"; not {short}" if short else ""))
    sys.exit(not all(map(all, goals.values())))


if __name__ == "__main__":
    main()
