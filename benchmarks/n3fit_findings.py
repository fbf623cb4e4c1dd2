"""Show each fault of docs/n3fit-findings.md in the installed n3fit, which should be 4.1.5.

    python benchmarks/n3fit_findings.py RUNCARDS FIT [NUMBER ...]

RUNCARDS holds basic.yml, a DIS fit with fixed exponents, and the folder features/ with trials.yml,
dropout.yml and kfold.yml. FIT names a fit in NNPDF's folder of results: replicas 1 and 2 of
basic.yml, made with `save: weights.h5`. Run it with NNPDF's offline profile, with n3fit's commands
on the PATH and JAX beside n3fit. Theory 208 must have the table of NNPDF_INTEG_3GEV_XT3.

Number 0 is the control. With none of the faults in play but `ensemble-stop-epoch`, the two modes
must agree over 300 epochs.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Showing:
    """One command, and the cause or the words that it must give for each finding."""

    runcard: str
    options: str
    expected: dict[int, str]


SHOWINGS = (
    Showing(
        "basic.yml",
        "--checks inputs,losses,stopping --set parameters.epochs=300 --xfail ensemble-stop-epoch",
        {0: "losses pass compared all 600 steps; 0 (0.0%) unchecked stopping pass"},
    ),
    Showing("features/trials.yml", "--checks inputs", {1: "first-replica-settings"}),
    Showing("features/dropout.yml", "--checks losses", {2: "n3fit's own dropout draws"}),
    Showing(
        "basic.yml",
        "--checks losses --set fitting.basis[1].trainable=true --set parameters.epochs=4",
        {3: "shared-clip-norm"},
    ),
    Showing(
        "basic.yml",
        "--checks inputs --set load_weights_from_fit=FIT",
        {4: "loaded-into-first-slot"},
    ),
    Showing(
        "basic.yml",
        "--checks stopping --set parameters.epochs=300 --set double_precision=true",
        {5: "ensemble-stop-epoch"},
    ),
    Showing(
        "basic.yml",
        "--checks inputs --set parameters.initializer=random_uniform",
        {6: "state-left-by-earlier-replica"},
    ),
    Showing(
        "basic.yml",
        "--reference independent --set parameters.epochs=150 --xfail ensemble-stop-epoch",
        {7: "nan-hidden", 8: "epochs-rounded-down"},
    ),
    Showing(
        "basic.yml",
        "--checks losses --backend jax --set double_precision=true --set parameters.epochs=4",
        {9: "Keras computes in float32 all the same"},
    ),
    Showing(
        "features/kfold.yml",
        "--hyperopt 1 --checks inputs,folds",
        {10: "shared-fold-mask", 11: "fold-mask-on-eigenmodes"},
    ),
    Showing(
        "features/kfold.yml",
        "--hyperopt 1 --checks folds --set diagonal_basis=false --set theory.theoryid=208"
        " --set 'parameters.integrability={initial: 10.0}' --set"
        " 'integrability={integdatasets: [{dataset: NNPDF_INTEG_3GEV_XT3, maxlambda: 100.0}]}'",
        {12: "multiplier-from-positivity"},
    ),
)


def shown(showing: Showing, runcards: Path, fit: str) -> dict[int, bool]:
    """A cause counts only if a check names it, and not if the text merely mentions it."""
    words = ["run", str(runcards / showing.runcard), "--subject", "n3fit", "--replicas", "1-2"]
    words += [word.replace("=FIT", f"={fit}") for word in shlex.split(showing.options)]
    print("$ n3check", shlex.join(words), flush=True)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "n3check", *words, "--out", out]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
        report = Path(out, "report.json")
        checks = json.loads(report.read_text())["checks"] if report.exists() else []
    print(printed, flush=True)
    text = " ".join(printed.split())
    causes = {check["divergence"]["cause"] for check in checks if check["divergence"]}
    return {n: own in (text if " " in own else causes) for n, own in showing.expected.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runcards", type=Path)
    parser.add_argument("fit")
    parser.add_argument("numbers", nargs="*", type=int, metavar="NUMBER")
    options = parser.parse_args()
    known = {number for showing in SHOWINGS for number in showing.expected}
    if not known.issuperset(wanted := set(options.numbers) or known):
        parser.error(f"the numbers are {min(known)} to {max(known)}")
    held: dict[int, bool] = {}
    for showing in SHOWINGS:
        if wanted & set(showing.expected):
            held |= shown(showing, options.runcards, options.fit)
    print(*(f"{n}: {'shown' if own else 'MISSED'}" for n, own in held.items()), sep="\n")
    sys.exit(not all(held.values()))


if __name__ == "__main__":
    main()
