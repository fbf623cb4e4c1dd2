"""Measure how far n3check's verdict can be trusted.

    python benchmarks/verdicts.py [PART ...] [--range FIRST LAST] [--jobs N]

Prints one line for each trial, and then the figures. All parts take over an hour on two cores.
"""

import argparse
from typing import Any

import catalogue
import ensembles
import mutations
import right_fits
import sensitivity
import timing
from harness import run_tasks

from n3check.core.environment import available_cores

#: Each part's module, and the numbers of its trials. Right fits below 3751 served for tuning.
_PARTS: dict[str, tuple[Any, tuple[int, int] | None]] = {
    "faults": (catalogue, (1, 3)),
    "right-fits": (right_fits, (3751, 3900)),
    "sensitivity": (sensitivity, None),
    "mutations": (mutations, (0, 59)),
    "ensembles": (ensembles, None),
    "timing": (timing, None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(_PARTS))
    parser.add_argument("--range", nargs=2, type=int, help="other sets of seeds, draws or mutants")
    parser.add_argument("--jobs", type=int, default=available_cores())
    options = parser.parse_args()
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    figures = []
    for name in options.parts or _PARTS:
        module, numbers = _PARTS[name]
        first, last = options.range or numbers or (0, 0)
        tasks = module.tasks(range(first, last + 1)) if numbers else module.tasks()
        rows = run_tasks(tasks, 1 if module is timing else options.jobs)
        figures.append(f"{name}: {module.summary(rows)}")
        print(figures[-1], flush=True)
    if len(figures) > 1:
        print("\n".join(["", *figures]))


if __name__ == "__main__":
    main()
