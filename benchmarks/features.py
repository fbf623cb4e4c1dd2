"""Check runcards at 300 epochs, in both precisions and on both backends.

    python benchmarks/features.py RUNCARD [RUNCARD ...] [--jobs 2]

No replica stops early. Exits 1 unless every verdict is `agree`.
"""

import argparse
import sys
from itertools import product
from typing import Any

from harness import Task, run_checks, run_tasks

from n3check.formats.runcard.reader import find_runcard, read_content
from n3check.launch.pool import Pool

EPOCHS = 300


def check(pool: Pool, backend: str, double: bool, runcard: str) -> dict[str, Any]:
    has_trials = read_content(find_runcard(runcard)).get("trial_specs")
    section = "trial_specs.override" if has_trials else "parameters"
    keys = {f"{section}.epochs": EPOCHS, f"{section}.stopping_patience": 1.0}
    keys |= {"double_precision": double, "n3check.diagnose": False}
    report = run_checks(pool, runcard, keys | {"n3check.backend": backend})
    (losses,) = (own.details for own in report.checks if own.name == "losses")
    return {
        "verdict": report.verdict,
        "steps": losses.get("chosen", 0),
        "unchecked": losses.get("unchecked", 0),
        "not_passed": {own.name: own.summary for own in report.checks if own.status != "pass"},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runcards", nargs="+", metavar="RUNCARD")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    cases = product(("tensorflow", "jax"), (False, True), options.runcards)
    rows = run_tasks((Task(check, case) for case in cases), options.jobs)
    agreed, steps = sum(row["verdict"] == "agree" for row in rows), sum(r["steps"] for r in rows)
    unchecked = sum(row["unchecked"] for row in rows)
    print(f"{agreed} of {len(rows)} agree; {unchecked} of {steps} steps unchecked")
    sys.exit(agreed < len(rows))


if __name__ == "__main__":
    main()
