"""Run the speed benchmark, the checks, the catalogue and the tests on this machine's GPU.

    python benchmarks/gpu.py [PART ...] [--minutes 9] [--out DIR] [--device cpu]

Each result is kept in the folder as it comes, and the next call goes on from there, so --minutes
fits the work into short jobs. The table is of all results so far. The status is 0 if the parts are
complete and all is as it should be, 1 if something is not, and 125 if some work is left.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import catalogue
import right_fits
from arithmetic import Products, operations
from harness import Task, as_they_end, problem_of, run_checks, troubles

from n3check.core.environment import available_cores, cards
from n3check.core.errors import N3CheckError, log_of
from n3check.core.fit import Fit
from n3check.driver.subjects.case import job_of
from n3check.fits.faults import FAULTS
from n3check.formats.runcard.reader import SHIPPED
from n3check.launch.pool import Pool
from n3check.probe.plan import Plan
from n3check.report.text import platform

Row = dict[str, Any]
_EPOCHS, _CPU_EPOCHS, _TURNS = 1000, 64, 3
_DRAWS = range(5001, 5031)
_MOST_JOBS = 12  # each holds up to four contexts on the card


def speed(pool: Pool, runcard: str, **keys: Any) -> Row:
    """In turns with the same fit on the CPU, which trains for fewer epochs."""
    problem = problem_of(runcard, keys).lasting(_EPOCHS)
    job = job_of(problem, problem.card.n3check, "parallel", None)
    plan = Plan(tuple(problem.card.n3check.replicas))
    with pool.fit(job, Fit) as ours, pool.fit(replace(job, device="cpu"), Fit) as peer:
        short = replace(plan, until=_CPU_EPOCHS)
        first, _ = ours.run(plan), peer.run(short)
        turns = [(ours.run(plan).seconds, peer.run(short).seconds) for _ in range(_TURNS)]
    with pool.fit(replace(job, fit="arithmetic:Products"), Products, job) as products:
        limit = operations(problem) * len(plan.replicas) * _EPOCHS / products.rate()
    return {
        "good": all(own.history.epochs == _EPOCHS for own in first.replicas.values()),
        "replicas": len(plan.replicas),
        "first": first.seconds,
        "seconds": sorted(own for own, _ in turns),
        "gain": statistics.median(cpu / _CPU_EPOCHS * _EPOCHS / own for own, cpu in turns),
        "limit": limit,
        "cores": available_cores(),
    }


def agrees(pool: Pool, runcard: str, **keys: Any) -> Row:
    report = run_checks(pool, runcard, keys)
    return {"good": report.verdict == "agree", "not_passed": troubles(report)}


def is_named(pool: Pool, fault: str, **keys: Any) -> Row:
    row = catalogue.plant(pool, fault, 0, **keys)
    return row | {"good": row["caught"] and row["named"] and not row["wrong"]}


def raises_no_alarm(pool: Pool, draw: int, **keys: Any) -> Row:
    row = right_fits.check_draw(pool, draw, **keys)
    return row | {"good": row["verdict"] == "agree"}


def _pytest(*words: str) -> "subprocess.CompletedProcess[str]":
    command = sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *words
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


@cache
def _tests() -> list[str]:
    listing = _pytest("--collect-only", "-m", "gpu", "tests/gpu")
    if listing.returncode:
        sys.exit(listing.stdout + listing.stderr)
    return [line for line in listing.stdout.splitlines() if "::" in line]


def passes(pool: Pool, test: str, **keys: Any) -> Row:
    """A skipped test has not passed."""
    pool.close()  # its workers would keep an exclusive card
    ended = _pytest(f"--gpu-tests-on={keys['n3check.device']}", test)
    good = not ended.returncode and "1 passed" in ended.stdout
    return {"good": good} | ({} if good else {"output": ended.stdout[-3000:]})


def _of_speed(rows: list[Row]) -> str:
    (row,) = rows
    low, median, high = row["seconds"]
    return (
        f"{median:.2f} s ({low:.2f} to {high:.2f}) for {_EPOCHS:,} epochs of {row['replicas']} "
        f"replicas, and {row['first']:.0f} s with compiling; {row['gain']:.0f} times as fast as on "
        f"{row['cores']} cores, and {median / row['limit']:.0f} times the arithmetic limit"
    )


def _count(what: str, rows: list[Row]) -> str:
    return f"{sum(row['good'] for row in rows)} of {len(rows)} {what}"


class Part(NamedTuple):
    function: Callable[..., Row]
    cases: Callable[[], Sequence[Any]]
    summary: Callable[[list[Row]], str]


def _runcards() -> list[str]:
    """The longest first."""
    return sorted((path.name for path in SHIPPED.glob("*.yml")), key="production.yml".__ne__)


_PARTS = {
    "speed": Part(speed, lambda: ["production.yml"], _of_speed),
    "checks": Part(agrees, _runcards, partial(_count, "runcards agree")),
    "tests": Part(passes, _tests, partial(_count, "pass")),
    "faults": Part(is_named, lambda: [f.name for f in FAULTS], partial(_count, "caught and named")),
    "right-fits": Part(raises_no_alarm, lambda: _DRAWS, partial(_count, "agree")),
}


def _guarded(pool: Pool, part: str, case: Any, *, keys: dict[str, str]) -> Row:
    try:
        return _PARTS[part].function(pool, case, **keys)
    except Exception:
        return {"good": False, "error": traceback.format_exc()}


def _where(keys: dict[str, str]) -> dict[str, Any]:
    problem = problem_of("quick.yml", keys)
    with (
        Pool() as pool,
        pool.fit(job_of(problem, problem.card.n3check, "parallel", None), Fit) as fit,
    ):
        fit.start((1,))
        return fit.environment()


def _table(place: str, rows: dict[str, Row]) -> Iterator[str]:
    yield from ("", f"| Part | {place} |", "|---|---|")
    for name, part in _PARTS.items():
        done = [rows[key] for case in part.cases() if (key := f"{name} {case}") in rows]
        errors, left = sum("error" in row for row in done), len(part.cases()) - len(done)
        words = [part.summary(done)] if len(done) > errors else []
        words += [f"{errors} could not run"] * bool(errors) + [f"{left} not run"] * bool(left)
        yield f"| `{name}` | {'; '.join(words)} |"
    yield from (f"\n{label}: {json.dumps(row)}" for label, row in rows.items() if not row["good"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(_PARTS))
    parser.add_argument("--minutes", type=float, help="end by then, and leave the rest for later")
    parser.add_argument("--out", type=Path, default=Path("gpu-results"))
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu", help="cpu rehearses")
    parser.add_argument("--backend", choices=("tensorflow", "jax"))
    exclusive = any(card.exclusive for card in cards())
    parser.add_argument(
        "--jobs", type=int, default=1 if exclusive else min(available_cores(), _MOST_JOBS)
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    deadline = options.minutes and time.monotonic() + 60 * options.minutes
    keys = {"n3check.device": options.device}
    try:
        found = _where(keys | ({"n3check.backend": options.backend} if options.backend else {}))
    except N3CheckError as error:
        parser.exit(125, f"{error}\n{log_of(error)}\n")
    keys["n3check.backend"] = found["backend"]

    place = f"{platform(found)}, {', '.join(f'{k} {v}' for k, v in found['versions'].items() if v)}"
    store = options.out / "results.json"
    kept: dict[str, Any]
    kept = json.loads(store.read_text()) if store.exists() else {"place": place, "rows": {}}
    if kept["place"] != place:
        parser.error(f"{store} is of {kept['place']}; choose another --out")
    options.out.mkdir(parents=True, exist_ok=True)
    kept["rows"] = rows = {label: row for label, row in kept["rows"].items() if "error" not in row}
    function = partial(_guarded, keys=keys)
    parts = [name for name in _PARTS if name in (options.parts or _PARTS)]
    wanted = [Task(function, (name, case)) for name in parts for case in _PARTS[name].cases()]
    for timed in (True, False):  # what is timed has the machine to itself
        tasks = [t for t in wanted if t.label not in rows and (t.arguments[0] == "speed") == timed]
        jobs = min(len(tasks), 1 if timed else options.jobs)
        for index, row in as_they_end(tasks, jobs, deadline, pin=False) if tasks else ():
            rows[tasks[index].label] = row
            store.write_text(json.dumps(kept, indent=1))
    print("\n".join(_table(place, rows)))
    if not all(row["good"] for row in rows.values()):
        sys.exit(1)
    sys.exit(0 if all(task.label in rows for task in wanted) else 125)


if __name__ == "__main__":
    main()
