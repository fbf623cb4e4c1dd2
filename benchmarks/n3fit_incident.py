"""Replay NNPDF's issue 2118 on its own commits, with no hint of the answer.

    python benchmarks/n3fit_incident.py HISTORY RUNCARDS KERAS2 KERAS3 [PART ...]

HISTORY is a clone of NNPDF/nnpdf, and RUNCARDS the folder of old.yml and old-pinned.yml. KERAS2 and
KERAS3 are two environments. Run it with NNPDF's offline profile.

Both environments have Python 3.11, NumPy 1.26, pineappl 0.8 and reportengine 0.32, but no n3fit.
They also need `reportengine.compat` and pineappl's `FkTable.lumi`, which those releases lack.
KERAS2 has TensorFlow 2.15, and KERAS3 has TensorFlow 2.16 with Keras 3.3, which n3fit can use from
commit 0a5fc6143 on.

The two small runcards have the dataset names of that time, `double_precision: true`,
`same_trvl_per_replica: true` and `savepseudodata: false`. `old.yml` makes three updates with Nadam
and fixed exponents. `old-pinned.yml` uses Adam and gives each exponent equal limits, which hides
two older faults: a stack drew all exponents from its first replica's seed, and Keras 2.15's Nadam
makes a step depend on a variable's place in the model.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from n3check.driver.subjects.n3fit_installation import SOURCES
from n3check.workflows.history.commits import checkout_of

FIRST_KERAS_3 = "0a5fc6143"


def n3check(*words: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        began, given = time.perf_counter(), [*map(str, words), "--replicas", "1-2"]
        print("$ n3check", *given, flush=True)
        subprocess.run([sys.executable, "-m", "n3check", *given, "--out", out], check=False)
        print(f"({time.perf_counter() - began:.0f} s)", flush=True)
        return dict(json.loads(Path(out, "report.json").read_text()))


def at(given: argparse.Namespace, commit: str) -> dict[str, Any]:
    with checkout_of(given.history, SOURCES) as checkout:
        checkout.version(commit)
        where = ("--n3fit-python", given.keras3, "--n3fit-checkout", checkout.folder)
        words = ("--subject", "n3fit", *where, "--checks", "inputs,losses")
        report = n3check("run", given.runcards / "old.yml", *words)
    return {check["name"]: check for check in report["checks"]}


def search(given: argparse.Namespace, *words: object) -> dict[str, Any]:
    pythons = ("--n3fit-python", given.keras2, "--since", f"{FIRST_KERAS_3}={given.keras3}")
    return n3check("bisect", *words, "--repo", given.history, *pythons)


def broken(given: argparse.Namespace) -> bool:
    found = at(given, "b00a90183")["losses"]["divergence"] or {}
    return (found.get("epoch"), found.get("cause")) == (0, "shared-clip-norm")


def mended(given: argparse.Namespace) -> bool:
    return all(check["status"] == "pass" for check in at(given, "803fab771").values())


def first_bad(given: argparse.Namespace) -> bool:
    report = search(given, "325bfd41f", "936015302", given.runcards / "old-pinned.yml")
    return str(report["first_bad"]).startswith("f1d586d03")


def first_fixed(given: argparse.Namespace) -> bool:
    report = search(given, "b00a90183", "803fab771", given.runcards / "old.yml", "--fixed")
    return str(report["first_fixed"]).startswith("45e4d2092")


def past_older_faults(given: argparse.Namespace) -> bool:
    """With old.yml, both commits fail `inputs`, and the older one fails `losses` too."""
    words = ("325bfd41f", "f1d586d03", given.runcards / "old.yml", "--cause", "shared-clip-norm")
    return str(search(given, *words)["first_bad"]).startswith("f1d586d03")


PARTS = {
    part.__name__: part for part in (broken, mended, first_bad, first_fixed, past_older_faults)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("history", "runcards", "keras2", "keras3"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    arguments = parser.parse_args()
    held = {name: PARTS[name](arguments) for name in arguments.parts or PARTS}
    print(
        *(f"{name}: {'as it happened' if own else 'MISSED'}" for name, own in held.items()),
        sep="\n",
    )
    sys.exit(not all(held.values()))
