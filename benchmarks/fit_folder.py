"""Compare the folders of `n3check fit --folder` with sequential n3fit's, and have NNPDF read them.

    python benchmarks/fit_folder.py FIT_DIR

FIT_DIR is n3fit's folder of a sequential fit in double precision, short enough that rounding has
not grown: a few tens of epochs. Its runcard is fitted in both modes, with the data of your NNPDF
installation. Prints the largest relative differences, and exits 1 unless they are below 1e-6, the
epochs and postfit's vetoes are the same, evolven3fit reads the grids, and `n3check compare` passes
the inputs. Each value of a grid is held to its own size, however small.
Only at x = 1, where a PDF vanishes and n3fit may leave rounding noise, is the difference absolute.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from n3check.checks.folders.comparison import compare_folders
from n3check.fits.pdf.installation import find_interpreter
from n3check.formats.folders.folder import read_folder

LIMIT = 1e-6
READER = Path(__file__).with_name("nnpdf_reads_folder.py")
CLOSE = {
    "x": ("xgrid",),
    "grid": ("pdfgrid",),
    "arc lengths": ("arc_lengths",),
    "integrability": ("integrability",),
    "chi2": ("chi2", "erf_tr", "erf_vl"),
    "exponents": ("exponents",),
}
EQUAL = ("replica", "q20", "labels", "stop_epoch", "best_epoch", "pos_state", "logged")


def replica_of(folder: Path) -> dict[str, Any]:
    (grid,), (summary,) = folder.glob("*.exportgrid"), folder.glob("*.json")
    keys: dict[str, Any] = YAML(typ="safe").load(grid) | json.loads(summary.read_text())
    keys["exponents"] = [[own["smallx"], own["largex"]] for own in keys["preprocessing"]]
    *keys["pdfgrid"], keys["at x = 1"] = keys["pdfgrid"]
    return keys | {"logged": list(json.loads((folder / "chi2exps.log").read_text()))}


def largest(pairs: Iterable[tuple[Any, Any]]) -> float:
    """A zero must be met exactly, and NaN is a difference."""
    tiny = np.finfo(float).tiny
    return float(np.max([np.max(abs(np.subtract(a, b)) / (np.abs(b) + tiny)) for a, b in pairs]))


def output_of(*words: str | Path) -> str:
    ended = subprocess.run(words, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{ended.stdout}{ended.stderr}")
    return ended.stdout


def read_by_nnpdf(folder: Path) -> Any:
    return json.loads(output_of(find_interpreter(), "-P", READER, folder).splitlines()[-1])


def agrees(ours: Path, theirs: Path, their_vetoes: dict[str, Any]) -> bool:
    mine, others = read_folder(ours).started, read_folder(theirs).started
    pairs = [(replica_of(mine[number]), replica_of(other)) for number, other in others.items()]
    found = {
        name: largest((a[key], b[key]) for a, b in pairs for key in keys)
        for name, keys in CLOSE.items()
    }
    found["at x = 1"] = max(
        np.abs(np.subtract(a["at x = 1"], b["at x = 1"])).max() for a, b in pairs
    )
    unequal = [key for key in EQUAL if any(a[key] != b[key] for a, b in pairs)]
    read = read_by_nnpdf(ours)
    found["LHAPDF files"] = float(np.max(read["evolved"]))
    if read["vetoes"] != their_vetoes or len(read["vetoes"]["Total"]) != len(pairs):
        unequal.append("vetoes")
    report = compare_folders(ours, theirs)
    statuses = {check.name: check.status for check in report.checks}

    print(f"{ours.name}: {', '.join(f'{name} {value:.1g}' for name, value in found.items())}")
    print(f"  unequal: {', '.join(unequal) or 'nothing'}")
    print(f"  epochs run: {[own['stop_epoch'] for own, _ in pairs]}")
    print(f"  postfit keeps {sum(read['vetoes']['Total'])} of {len(pairs)} replicas")
    print(f"  compare: inputs {statuses['inputs']}, verdict {report.verdict}")
    passes = statuses["inputs"] == "pass" and report.verdict != "disagree"
    return passes and not unequal and all(value <= LIMIT for value in found.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FIT_DIR")
    theirs = parser.parse_args().folder
    replicas = ",".join(map(str, read_folder(theirs).started))
    their_vetoes, results = read_by_nnpdf(theirs)["vetoes"], []
    with tempfile.TemporaryDirectory() as work:
        for mode in ("parallel", "sequential"):
            ours = Path(work, mode)
            output_of(
                sys.executable, "-m", "n3check", "fit", theirs / "filter.yml", "--mode", mode,
                "--replicas", replicas, "--out", ours.with_suffix(".h5"), "--folder", ours,
            )  # fmt: skip
            results.append(agrees(ours, theirs, their_vetoes))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
