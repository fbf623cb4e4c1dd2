"""`repeat`: the same fit, in two fresh processes and twice in one, gives the same bits."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from n3check.checks.numerics.bits import BitDifference, first_difference, relative_difference
from n3check.checks.sides import Sides
from n3check.core.errors import CouldNotRun
from n3check.core.fit import Recording
from n3check.core.result import CheckResult
from n3check.core.words import aligned
from n3check.launch.conditions import changed_by
from n3check.probe.record import Record
from n3check.probe.segment import Segment

NAME = "repeat"
NEEDS = "repeats", "this KerasFit has no `train`"
_HEADINGS = ("condition", "repeats", "result", "time")
_ADVICE = (
    "All that came before this tensor was the same, so look at what computes it: a generator "
    "without a seed, the order of a set or of a folder's files, threads, or an atomic sum."
)


class UnequalRuns(NamedTuple):
    difference: BitDifference
    ours: Record
    theirs: Record
    in_one_process: bool  # after two fresh processes have agreed


def record(
    subject: Recording, replicas: tuple[int, ...], saves: frozenset[int] = frozenset()
) -> Record:
    """One whole run, in a folder of its own."""
    with tempfile.TemporaryDirectory(prefix="n3check-") as folder:
        whole = subject.record(Segment(Path(folder), replicas, saves))
    if not any(moment.kind == "update" for moment in whole.moments):
        raise CouldNotRun("no update was seen; drive the callbacks that `watch` returns")
    return whole


def uninterrupted(sides: Sides) -> Record:
    """One run in the subject's own process, which the checks share."""
    if "uninterrupted" not in sides.evidence:
        sides.progress("the uninterrupted fit", 0, 0)
        whole = record(sides.subject_as(Recording), sides.replicas)
        sides.about.setdefault("subject", whole.environment)
        sides.evidence["uninterrupted"] = whole
    return sides.evidence["uninterrupted"]


def difference_between(again: Record, first: Record) -> BitDifference | None:
    return first_difference(
        again.moments, first.moments, lambda _, key: key not in first.idle_generators
    )


def run(sides: Sides) -> CheckResult:
    sides.progress("repeating the fit", 0, 0)
    with sides.fresh_subject() as one, sides.fresh_subject() as other:
        first = record(one, sides.replicas)
        sides.about.setdefault("subject", first.environment)
        again = record(one, sides.replicas)  # before an exclusive GPU passes to the other process
        result = _compare(sides, first, record(other, sides.replicas), False)
        result = result or _compare(sides, first, again, True)
    tensors = sum(len(moment.tensors) for moment in first.moments)
    summary = f"two processes, and two runs in one, give the same bits in all {first.epochs} epochs"
    result = result or CheckResult(NAME, "pass", summary, details={"tensors": tensors})
    if not sides.conditions:
        return result
    table = _under_conditions(sides, first, result.status == "pass")
    return replace(result, details=result.details | table)


def _compare(sides: Sides, first: Record, again: Record, in_one: bool) -> CheckResult | None:
    difference = difference_between(again, first)
    if not difference:
        return None
    sides.evidence[NAME] = UnequalRuns(difference, again, first, in_one)
    where = "in one process" if in_one else "between two processes"
    divergence = difference.divergence(first, _ADVICE)
    order = ", but holds the same values in another order" if difference.permuted else ""
    summary = f"{divergence.headline} {where}{order}"
    return CheckResult(NAME, "fail", summary, divergence, {"same_values": difference.permuted})


def _under_conditions(sides: Sides, base: Record, repeats: bool) -> dict[str, Any]:
    """Change one setting of the process at a time. Returns each condition's row, and a table."""
    rows: list[dict[str, Any]] = [
        {"condition": "as it is", "repeats": repeats, "seconds": base.seconds}
    ]
    for name in sides.conditions:
        sides.progress(f"repeating the fit with other {name}", 0, 0)
        row: dict[str, Any] = {"condition": name}
        try:
            row["condition"], change = changed_by(name, base.environment)
            with sides.fresh_subject(change) as one, sides.fresh_subject(change) as other:
                first, second = (record(subject, sides.replicas) for subject in (one, other))
        except CouldNotRun as error:
            rows.append(row | {"not_tried": str(error)})
            continue
        difference = difference_between(first, base)
        row["repeats"] = not difference_between(second, first)
        row["first_differs"] = difference and difference.theirs.epoch
        row["change"] = relative_difference(first.moments[-1], base.moments[-1], "weights")
        rows.append(row | {"seconds": first.seconds})
    cells = [_HEADINGS, *(_cells(row, base.seconds) for row in rows)]
    return {"conditions": rows, "table": aligned(cells)}


def _cells(row: dict[str, Any], base_seconds: float) -> tuple[str, ...]:
    if "not_tried" in row:
        return row["condition"], f"not tried: {row['not_tried']}"
    result = "the same bits" if "change" in row else ""
    if row.get("first_differs") is not None:
        result = f"differs from epoch {row['first_differs']}"
        result += "" if math.isnan(row["change"]) else f"; final weights by {row['change']:.1e}"
    time = f"{row['seconds']:.1f} s ({row['seconds'] / base_seconds:.2f}x)"
    return row["condition"], "exactly" if row["repeats"] else "no", result, time
