"""Compare the sequential reference with fits that the real n3fit recorded in double precision.

    python benchmarks/n3fit_agreement.py FIT_DIR [FIT_DIR ...]

Each folder holds the runcard as filter.yml and trace/replica_N.npz, as record_n3fit.py writes
them. The data come from your NNPDF installation. Prints the largest relative differences, and
exits 1 unless the masks are the same and the rest agree to 1e-8. For scale, `twin` is how far
the reference's training loss moves when its initial weights move by one ulp.

With dropout, the reference trains under the recorded masks. n3fit's training loss is then the one
that it logs, which is a difference of running means and so loses digits after a large loss.
"""

import argparse
import sys
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

import numpy as np
from harness import problem_of

from n3check.core.fit import Reference
from n3check.core.job import Job
from n3check.fits.pdf.problem import PdfProblem
from n3check.fits.pdf.saved_weights import exponent_order
from n3check.launch.pool import Pool
from n3check.probe.plan import Plan
from n3check.probe.trace import Losses

EPOCHS = 10
LIMIT = 1e-8


def relative(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.max(abs(ours - theirs) / np.where(theirs == 0, 1, abs(theirs))))


def differences(
    pool: Pool, folder: Path, runcard: Path | None = None
) -> dict[int, dict[str, float]]:
    """For each recorded replica. For the masks, the number of points that differ."""
    recorded = {int(file["replica"]): file for file in map(np.load, folder.glob("trace/*.npz"))}
    if not recorded:
        sys.exit(f"{folder}: holds no trace/replica_N.npz")
    problem = problem_of(
        str(runcard or folder / "filter.yml"), {"n3check.replicas": sorted(recorded)}
    )
    found: dict[int, dict[str, float]] = {}
    for own, numbers in groupby(sorted(recorded), problem.of_replica):  # trial by trial
        with pool.fit(Job(own, "sequential", "tensorflow"), Reference) as fit:
            found |= {n: _replica_differences(own, fit, n, recorded[n]) for n in numbers}
    return found


def _replica_differences(
    problem: PdfProblem, fit: Reference, number: int, theirs: Mapping[str, np.ndarray]
) -> dict[str, float]:
    def weights(stage: str) -> np.ndarray:
        names = [name for name in fit.layout().weights if name.startswith("dense")]
        arrays = (theirs[key].ravel() for key in sorted(theirs) if key.startswith(stage))
        named = dict(zip([*names, *exponent_order(problem.card)], arrays, strict=True))
        return np.hstack([named[name] for name in fit.layout().weights])

    ours = fit.run(Plan((number,), until=EPOCHS + 1)).replicas[number]
    initial, last = weights("init_"), weights("last_")
    if surplus := len(ours.start.inputs["pseudodata"]) - len(theirs["pseudodata"]):
        return {"points": abs(surplus)}
    starts = {
        "masks": np.sum(ours.start.inputs["training mask"] != theirs["tr_mask"]),
        "pseudodata": relative(ours.start.inputs["pseudodata"], theirs["pseudodata"]),
        "weights": relative(ours.start.state[: len(initial)], initial),
    }
    if "kept" in theirs:
        return starts | _under_masks(problem, fit, number, ours.start.state, theirs)
    # At n3fit's own last weights, the training loss shows whether the multipliers grew alike.
    state = np.concatenate([last, ours.start.state[len(last) :]])
    final = fit.step(number, len(theirs["tr_loss"]) - 2, state, state, None, None).losses
    nudged = {number: _one_ulp_up(initial)}
    twin = fit.run(Plan((number,), until=EPOCHS + 1, weights=nudged)).replicas[number]
    after = slice(1, EPOCHS + 1)  # their entry k follows k updates
    return starts | {
        "training": relative(ours.history.training, theirs["tr_loss"][: ours.history.epochs]),
        "validation": relative(ours.history.validation[:EPOCHS], theirs["vl_loss"][after]),
        "chi2": relative(ours.history.score[:EPOCHS], theirs["vl_chi2"][after]),
        "last": relative(final.training, theirs["tr_loss"][-1]),
        "twin": relative(twin.history.training, ours.history.training),
    }


def _under_masks(
    problem: PdfProblem,
    fit: Reference,
    number: int,
    state: np.ndarray,
    theirs: Mapping[str, np.ndarray],
) -> dict[str, float]:
    def trained(state: np.ndarray) -> Losses:
        history = []
        for epoch, kept in enumerate(theirs["kept"][:EPOCHS]):
            # The last row is that of x = 1, which feature scaling reads twice and other fits never.
            rows = np.vstack([kept, kept[-1]]) if problem.card.scales_x else kept[:-1]
            after = fit.step(number, epoch, state, state, {"kept": rows[None]}, None).after
            history.append(fit.step(number, epoch, state, after, {"kept": rows[None]}, None).losses)
            state = after
        return Losses.stack(history)

    ours, twin = trained(state), trained(_one_ulp_up(state))
    return {
        "training": relative(ours.training, theirs["dropped_loss"][:EPOCHS]),
        "validation": relative(ours.validation, theirs["vl_loss"][1 : EPOCHS + 1]),
        "chi2": relative(ours.score, theirs["vl_chi2"][1 : EPOCHS + 1]),
        "twin": relative(twin.training, ours.training),
    }


def _one_ulp_up(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nextafter(values, np.where(values == 0, 0, np.inf)))


def agrees(found: dict[str, float]) -> bool:
    return all(value <= LIMIT for key, value in found.items() if key != "twin")


def figures(found: dict[str, float]) -> str:
    return ", ".join(f"{key} {value:.1g}" for key, value in found.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FIT_DIR")
    folders, agree = parser.parse_args().folders, True
    with Pool() as pool:
        for folder in folders:
            for number, found in differences(pool, folder).items():
                print(f"{folder.name}, replica {number}: {figures(found)}")
                agree &= agrees(found)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
