"""From two folders to a report."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from n3check.checks.folders.inputs import check_inputs, doubted
from n3check.checks.folders.results import check_ensemble, check_nan
from n3check.checks.folders.stops import check_stopping
from n3check.checks.suite import attempt
from n3check.core.errors import BadInput
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Report
from n3check.core.words import ranges
from n3check.formats.folders.folder import FitFolder, read_folder


def compare_folders(first: Path, second: Path) -> Report:
    """Check two of n3fit's output folders. A sequential one is the reference, in either order.

    Raises:
        BadInput: One is not a fit's folder, or they have no replica in common.
    """
    sides = [read_folder(first), read_folder(second)]
    if not sides[0].started.keys() & sides[1].started.keys():
        held = " and ".join(f"{side.path} ({ranges(side.started)})" for side in sides)
        raise BadInput(f"{held}: have no replica in common")
    subject, reference = sorted(sides, key=lambda s: (not s.stacked, not s.asks_for_parallel))

    shown = PlotData()
    inputs = attempt("inputs", partial(check_inputs, subject, reference))
    if inputs.divergence:
        ensemble = CheckResult("ensemble", "skip", "the fits do not start alike")
    elif (first / "nnfit").samefile(second / "nnfit"):
        ensemble = CheckResult.missed("ensemble", "both folders are one and the same fit")
    else:
        ensemble = attempt("ensemble", partial(check_ensemble, subject, reference, shown))
        if ensemble.status == "fail":
            ensemble = doubted(ensemble, subject, reference)
    checks = (
        inputs,
        CheckResult("losses", "skip", "a folder holds no states to step from"),
        attempt("stopping", partial(check_stopping, subject, reference)),
        attempt("nan", partial(check_nan, subject, reference)),
        CheckResult("trajectory", "skip", "a folder holds the losses of every 100th epoch only"),
        ensemble,
    )

    started = {*subject.started, *reference.started}
    expected = set(range(min(started), max(started) + 1))
    notes = [note for side in (subject, reference) for note in _replica_notes(side, expected)]
    about = {
        "notes": [*notes, *_pair_notes(subject, reference)],
        "subject": _description(subject, expected),
        "reference": _description(reference, expected),
        "required": ["ensemble"],
    }
    return Report(checks, about, shown)


def _description(side: FitFolder, expected: set[int]) -> dict[str, Any]:
    return {
        "folder": str(side.path),
        "mode": "parallel" if side.stacked else "sequential",
        "versions": {name: side.versions(name) for name in ("nnpdf", "keras")},
        "finished": list(side.finished),
        "missing": sorted(expected - set(side.started)),
        "unfinished": list(side.unfinished),
        "nan": side.nan,
        "vetoed": side.vetoed,
    }


def _replica_notes(side: FitFolder, expected: set[int]) -> Iterator[str]:
    lists = {"missing": sorted(expected - set(side.started))}
    for number, reason in side.unfinished.items():
        lists.setdefault(f"unfinished ({reason})", []).append(number)
    for state, numbers in (lists | {"NaN": side.nan, "vetoed": side.vetoed}).items():
        if numbers:
            yield f"{side.path}: replica {ranges(numbers)} is {state}"


def _pair_notes(subject: FitFolder, reference: FitFolder) -> Iterator[str]:
    if reference.stacked:
        yield "neither fit is sequential, so a fault that both hold goes unseen"
    if not subject.stacked:
        yield "neither fit trained replicas together, so this says nothing of stacking"
    for package in ("nnpdf", "keras"):
        ours, theirs = subject.versions(package), reference.versions(package)
        if len({*ours, *theirs}) > 1:
            yield (
                f"the versions of {package} differ, which may itself change the results: "
                f"{', '.join(ours) or 'unknown'} in the subject, "
                f"{', '.join(theirs) or 'unknown'} in the reference"
            )
    if not (subject.checksums and reference.checksums):
        yield "a fit has no md5fk file, so the FK tables are not compared"
    trains = any(replica.trains_exponents for replica in subject.finished.values())
    if subject.stacked and trains and "4.1.5" in subject.versions("nnpdf"):
        yield (
            "n3fit 4.1.5 clips the trainable exponents of stacked replicas with one shared norm; "
            "folders show that fault only if it shifts the results"
        )
