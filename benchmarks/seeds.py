"""Check one runcard under other seeds, and count false alarms and unchecked steps.

    python benchmarks/seeds.py [RUNCARD] [--count 20] [--first 1]

Draw n uses the seeds 1000 n + 1, 1000 n + 2 and 1000 n + 3. Exits 1 unless all agree.
"""

import argparse
import sys

from harness import seeds

import n3check


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runcard", nargs="?", default="basic.yml")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--first", type=int, default=1)
    options = parser.parse_args()

    agreed = steps = unchecked = 0
    for draw in range(options.first, options.first + options.count):
        report = n3check.check(options.runcard, overrides=seeds(draw))
        agreed += report.verdict == "agree"
        for check in report.checks:
            steps += check.details.get("chosen", 0)
            unchecked += check.details.get("unchecked", 0)
            if check.status != "pass" or check.name == "losses":
                print(f"draw {draw}: {report.verdict}: {check.name}: {check.summary}", flush=True)
    print(f"{agreed} of {options.count} agree; {unchecked} of {steps} steps unchecked")
    sys.exit(0 if agreed == options.count else 1)


if __name__ == "__main__":
    main()
