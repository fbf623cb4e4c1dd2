"""Find losses that stop although their log goes on. pandas and others write a NaN as nothing."""

from collections.abc import Collection, Mapping

import numpy as np

from n3check.logs import names
from n3check.logs.log import Series


def find_blanks(
    series: Mapping[str, Series], steps: np.ndarray, empty: Collection[str], *, split: bool
) -> dict[str, float]:
    """By loss, the step from which it is missing.

    `steps` are those of all rows, and `empty` the columns that have an empty cell. `split`: labels
    have split the columns, so that one fold may rightly end before another.
    """
    found = {}
    held = {name.rpartition("/")[2] if split else name for name in series}
    for name in empty:
        if names.is_loss(name) and name not in held:
            found[name] = steps.min().item()
    for name in filter(names.is_loss, series):
        own, blank = series[name].latest().steps, name in empty
        if split:
            blank = name.rpartition("/")[2] in empty
            run = name.rpartition("/")[0]
            if not blank and not (names.phase(run) and "_" not in names.words(run)):
                continue
        if not len(later := steps[steps > own[-1]]):
            continue
        if blank and np.isin(steps[steps <= own[-1]], own).all():  # it was in every row until then
            found[name] = later.min().item()
        elif len(intervals := np.diff(own[-4:])) >= (1 if blank else 2):
            steady = blank or intervals.max() <= 1.1 * intervals.min()
            if steady and later.max() > own[-1] + 1.1 * intervals.max():
                found[name] = later[later >= own[-1] + intervals.min()].min().item()
    return found
