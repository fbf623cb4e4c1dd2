"""Compare the sequential reference with fits that the real n3fit recorded in double precision.

    python benchmarks/n3fit_agreement.py FIT_DIR [FIT_DIR ...]

Each folder holds the runcard as filter.yml and trace/replica_N.npz, as record_n3fit.py writes
them. The data come from your NNPDF installation. Prints the largest relative differences, and
exits 1 unless the masks are the same and the rest agree to 1e-8. For scale, `twin` is how far
the reference's training loss moves when its initial weights move by one ulp.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from harness import problem_of

from n3check.core.fit import Reference
from n3check.core.job import Job
from n3check.launch.remote import Worker
from n3check.probe.plan import Plan

EPOCHS = 10
LIMIT = 1e-8


def relative(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.max(abs(ours - theirs) / np.where(theirs == 0, 1, abs(theirs))))


def differences(folder: Path) -> dict[int, dict[str, float]]:
    """For each recorded replica. For the masks, the number of points that differ."""
    recorded = {int(file["replica"]): file for file in map(np.load, folder.glob("trace/*.npz"))}
    if not recorded:
        sys.exit(f"{folder}: holds no trace/replica_N.npz")
    problem = problem_of(str(folder / "filter.yml"), {})
    job = Job(problem, "sequential", "tensorflow")
    with Worker(job) as worker:
        fit = worker.fit(job, Reference)
        return {n: _replica_differences(fit, n, recorded[n]) for n in sorted(recorded)}


def _replica_differences(
    fit: Reference, number: int, theirs: Mapping[str, np.ndarray]
) -> dict[str, float]:
    ours = fit.run(Plan((number,), until=EPOCHS + 1)).replicas[number]
    initial, last = (
        np.hstack([theirs[key].ravel() for key in sorted(theirs) if key.startswith(stage)])
        for stage in ("init_", "last_")
    )
    # At n3fit's own last weights, the training loss shows whether the multipliers grew alike.
    state = np.concatenate([last, ours.start.state[len(last) :]])
    final = fit.step(number, len(theirs["tr_loss"]) - 2, state, state, None, None).losses
    nudged = {number: np.nextafter(initial, np.where(initial == 0, 0, np.inf))}
    twin = fit.run(Plan((number,), until=EPOCHS + 1, weights=nudged)).replicas[number]
    after = slice(1, EPOCHS + 1)  # their entry k follows k updates
    return {
        "masks": np.sum(ours.start.inputs["training mask"] != theirs["tr_mask"]),
        "pseudodata": relative(ours.start.inputs["pseudodata"], theirs["pseudodata"]),
        "weights": relative(ours.start.state[: len(initial)], initial),
        "training": relative(ours.history.training, theirs["tr_loss"][: EPOCHS + 1]),
        "validation": relative(ours.history.validation[:EPOCHS], theirs["vl_loss"][after]),
        "chi2": relative(ours.history.score[:EPOCHS], theirs["vl_chi2"][after]),
        "last": relative(final.training, theirs["tr_loss"][-1]),
        "twin": relative(twin.history.training, ours.history.training),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FIT_DIR")
    agree = True
    for folder in parser.parse_args().folders:
        for number, found in differences(folder).items():
            figures = ", ".join(f"{key} {value:.1g}" for key, value in found.items())
            print(f"{folder.name}, replica {number}: {figures}")
            agree &= all(value <= LIMIT for key, value in found.items() if key != "twin")
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
