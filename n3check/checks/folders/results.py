"""`nan` and `ensemble`, for two folders: what the replicas came to."""

import numpy as np

from n3check.checks import ensemble
from n3check.checks.ensemble import FEWEST_REPLICAS, MOST_LOST, Member
from n3check.core.account import left_out, unexplained
from n3check.core.errors import CouldNotRun
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Divergence
from n3check.core.words import ranges
from n3check.formats.folders.folder import FitFolder
from n3check.formats.folders.replica import Replica

#: n3fit's grid runs from 1e-9 to 1. The few points that are tested belong where the data are.
_X_RANGE = (1e-5, 0.9)
#: A flavour is a sum of terms as large as the largest flavour. Below this many of their ulps,
#: rounding alone could set a pair apart, and always in the same direction.
_NOISE_ULPS = 1e4


def check_nan(subject: FitFolder, reference: FitFolder) -> CheckResult:
    """No NaN can be planted in a finished fit, but one that arose must not count as good."""
    ours, theirs = (
        [number for number in side.nan if side.finished[number].passed]
        for side in (subject, reference)
    )
    if ours:
        advice = (
            "n3fit counts a NaN loss as zero, so a dead replica can pass as the best. Remove "
            f"replica {ranges(ours)} from {subject.path} before using the fit."
        )
        statuses = _status(subject, ours[0]), _status(reference, ours[0])
        found = Divergence(ours[0], None, "status", *statuses, advice, tolerance=None)
        summary = f"replica {ranges(ours)} is NaN and yet marked POS_PASS"
        return CheckResult("nan", "fail", summary, found, {"replicas": ours})
    if theirs:
        summary = f"in the reference, replica {ranges(theirs)} is NaN and yet marked POS_PASS"
        return CheckResult("nan", "error", summary)
    reason = "no NaN can be planted in a finished fit; no NaN replica is marked POS_PASS"
    return CheckResult("nan", "skip", reason)


def _status(side: FitFolder, number: int) -> str:
    replica = side.finished.get(number)
    if replica is None:
        return "no result"
    return (
        f"{'finite' if replica.finite else 'NaN'}, {'POS_PASS' if replica.passed else 'POS_VETO'}"
    )


def check_ensemble(subject: FitFolder, reference: FitFolder, shown: PlotData) -> CheckResult:
    numbers = [number for number in subject.finished if number in reference.finished]
    replicas = [side.finished[number] for side in (subject, reference) for number in numbers]
    members = _members(replicas, subject.settings["double_precision"]) if numbers else []
    sides = {"subject": members[: len(numbers)], "reference": members[len(numbers) :]}
    shown.functions = {side: [member.curves for member in own] for side, own in sides.items()}
    result = ensemble.of_members(*sides.values())
    if result.status == "skip":
        return CheckResult.missed(ensemble.NAME, result.summary)
    if result.status != "pass":
        return result

    # The tests saw only the survivors, and a fault may be just what removed the others.
    sound = set(numbers) - {*subject.nan, *reference.nan}
    everyone = {*subject.started, *reference.started}
    lost = everyone - sound - (set(subject.nan) & set(reference.nan))
    if len(sound) < FEWEST_REPLICAS:
        reason = f"needs at least {FEWEST_REPLICAS} replicas without NaN, not {len(sound)}"
        return CheckResult.missed(ensemble.NAME, reason)
    what = f"{len(lost)} of {len(everyone)} replicas ({ranges(lost)})"
    why = "they are missing, unfinished or NaN on one side"
    if len(lost) > MOST_LOST * len(everyone):
        return result.given([unexplained(what, f"{why}, and are more than {MOST_LOST:.0%}")])
    few = left_out(what, f"{why}, and at most {MOST_LOST:.0%}, so the others show the ensemble")
    return result.given([few] if lost else [])


def _members(replicas: list[Replica], double_precision: bool) -> list[Member]:
    """Without `stop_epoch`, which in a parallel fit is the whole stack's."""
    first = replicas[0].grid
    for grid in (replica.grid for replica in replicas):
        same_size = grid.labels == first.labels and len(grid.x) == len(first.x)
        if not (same_size and np.allclose(grid.x, first.x, rtol=1e-6, atol=0)):
            raise CouldNotRun("the .exportgrid files do not all have the same x grid and flavours")
    inside = (_X_RANGE[0] <= first.x) & (first.x <= _X_RANGE[1])
    if not inside.any():
        raise CouldNotRun("the .exportgrid files have no x between {} and {}".format(*_X_RANGE))

    values = np.array([replica.grid.values[inside] for replica in replicas])  # replica, x, flavour
    finite = np.array([replica.finite for replica in replicas])
    values[~finite] = np.nan
    ulp = np.finfo(np.float64 if double_precision else np.float32).eps
    values[abs(values) < _NOISE_ULPS * ulp * abs(values).max(axis=2, keepdims=True)] = 0
    active = np.flatnonzero(values[finite].any(axis=(0, 1)))

    def member(replica: Replica, alive: bool, grid: np.ndarray) -> Member:
        figures = replica.chi2 | {"best epoch": replica.best_epoch}
        return Member(
            good=alive and replica.passed,
            finite=alive,
            figures={name: value if alive else None for name, value in figures.items()},
            curves={"x": first.x[inside]} | {first.labels[k]: grid[:, k] for k in active},
        )

    return [member(*row) for row in zip(replicas, finite.tolist(), values, strict=True)]
