"""Change one setting of the process at a time, and see what that does to a fit."""

import math
from collections.abc import Callable
from typing import Any

from n3check.checks.numerics.bits import first_difference, relative_difference
from n3check.checks.sides import Sides
from n3check.core.errors import CouldNotRun
from n3check.core.fit import Recording
from n3check.launch.conditions import changed_by
from n3check.probe.record import Record

_HEADINGS = ("condition", "repeats", "result", "time")


def survey(
    sides: Sides,
    base: Record,
    repeats: bool,
    record: Callable[[Recording, tuple[int, ...]], Record],
) -> dict[str, Any]:
    """The details of `repeat`: each condition's row, and a table of them."""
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
        difference = first_difference(first.moments, base.moments)
        row["repeats"] = not first_difference(second.moments, first.moments)
        row["first_differs"] = difference and difference.theirs.epoch
        row["change"] = relative_difference(first.moments[-1], base.moments[-1], "weights")
        rows.append(row | {"seconds": first.seconds})
    cells = [_HEADINGS, *(_cells(row, base.seconds) for row in rows)]
    widths = [max(len(row[i]) for row in cells if len(row) > 2 or not i) for i in range(4)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return {"conditions": rows, "table": table}


def _cells(row: dict[str, Any], base_seconds: float) -> tuple[str, ...]:
    if "not_tried" in row:
        return row["condition"], f"not tried: {row['not_tried']}"
    result = "the same bits" if "change" in row else ""
    if row.get("first_differs") is not None:
        result = f"differs from epoch {row['first_differs']}"
        result += "" if math.isnan(row["change"]) else f"; final weights by {row['change']:.1e}"
    time = f"{row['seconds']:.1f} s ({row['seconds'] / base_seconds:.2f}x)"
    return row["condition"], "exactly" if row["repeats"] else "no", result, time
