"""Find where a log lacks its losses. pandas and others write a NaN as nothing."""

from collections.abc import Collection, Mapping

import numpy as np

from n3check.formats.logs import names
from n3check.formats.logs.counting import Axis
from n3check.formats.logs.log import Series

_MOST_COLUMNS, _SAMPLE = 100, 1000


def blank_cells(
    columns: Mapping[str, Series], axis: Axis, empty: Collection[str]
) -> dict[str, np.ndarray]:
    """For each result among the `empty` columns, the steps of the rows that leave it blank.

    The `steps` of a column are its rows. A row of another kind is not blank: Lightning writes the
    validation loss in rows of its own, and the training loss never stands beside it.
    """
    found = {}
    others = [column.steps for column in columns.values()][:_MOST_COLUMNS]
    for name in list(filter(names.is_result, empty))[:_MOST_COLUMNS]:
        blank = np.ones(len(axis.rows), bool)
        if name in columns:
            own = columns[name].steps
            apart = [rows for rows in others if not _meet(own, rows)]
            for rows in (own, *apart):
                index = axis.latest(rows)
                blank[index[axis.rows[index] == rows]] = False
        found[name] = axis.steps[blank]
    return found


def _meet(first: np.ndarray, second: np.ndarray) -> bool:
    few, many = sorted((first, second), key=len)
    sample = few[:: len(few) // _SAMPLE + 1]
    return bool(np.any(many[np.minimum(np.searchsorted(many, sample), len(many) - 1)] == sample))


def blank_ends(
    series: Mapping[str, Series], steps: np.ndarray, blanks: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """By loss, the step from which it is missing although the log, with these `steps`, goes on."""
    held = {part for name in series for part in (name, name.rpartition("/")[2])}
    found = {n: own.min().item() for n, own in blanks.items() if names.is_loss(n) and n not in held}
    for name in filter(names.is_loss, series):
        own, (label, _, column) = series[name].latest().steps, name.rpartition("/")
        blank = blanks.get(name, blanks.get(column, steps[:0]))
        after, intervals = blank[blank > own[-1]], np.diff(own[-4:])
        # One fold may rightly end before another, but not one rank.
        goes_together = not label.startswith(names.SUCCESSIVE_RUNS)
        if len(after) and len(after) == len(blank):  # it was in every row until then
            found[name] = after.min().item()
        elif len(intervals) >= (1 if len(after) else 2) and (len(after) or goes_together):
            steady = len(after) or intervals.max() <= 1.1 * intervals.min()
            if steady and steps.max() > own[-1] + 1.1 * intervals.max():
                found[name] = steps[steps >= own[-1] + intervals.min()].min().item()
    return found
