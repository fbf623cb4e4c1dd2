"""Collect the numbers of a text log, line by line, and give each its step."""

from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import filterfalse, islice
from pathlib import Path

import numpy as np

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.logs import names
from n3check.logs.cells import is_absent, is_number, number
from n3check.logs.log import Log, NotALog, Reading, Series

_LARGEST_STEP = 2**53
_TABULAR = ("table", "JSON lines")


class Records:
    """Until `log` is called, the `steps` of each column are its line numbers."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading = path, reading
        self._parts: dict[str, list[Series]] = defaultdict(list)
        self._labels: dict[str, dict[int, str]] = defaultdict(dict)
        self._ignored: dict[str, None] = {}
        self._cut_off = False
        self.notes: list[str] = []

    def wants(self, name: str) -> bool:
        needed = name in (*self._reading.step_names, *names.LABELS, "epoch", "value")
        return needed or self._reading.keeps(name)

    def has_step(self, columns: Container[str]) -> bool:
        return any(name in columns for name in self._reading.step_names)

    def is_text(self, name: str) -> bool:
        return name in self._ignored and name not in self._parts

    @property
    def has_labels(self) -> bool:
        return bool(self._labels)

    def cut_off(self, line: int) -> None:
        self._cut_off = True
        self.notes.append(f"warning: the last line, {line}, is cut off, and is left out")

    def skipped(self, lines: Sequence[int], reason: str) -> None:
        if len(lines):
            more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
            self.notes.append(f"left out line {lines[0]}{more}: {reason}")

    def add(self, name: str, lines: np.ndarray, cells: Sequence[str], mark: str = ".") -> None:
        """Take some of a column's cells."""
        if not self.wants(name):
            self._ignored[name] = None
            return
        if "" in cells:
            lines = lines[np.fromiter(map(bool, cells), bool, len(cells))]
            cells = list(filter(None, cells))
        try:
            plain = cells if mark == "." else "\0".join(cells).translate(_SWAP).split("\0")
            self.add_numbers(name, lines, np.fromiter(map(float, plain), float, len(cells)))
        except ValueError:
            self._add_slowly(name, lines, cells, mark)

    def add_numbers(self, name: str, lines: np.ndarray, values: np.ndarray) -> None:
        if len(lines):
            self._parts[name].append(Series(lines, values))

    def _add_slowly(self, name: str, lines: np.ndarray, cells: Sequence[str], mark: str) -> None:
        numeric = name in self._parts or names.is_loss(name) or name in self._reading.step_names
        sample = list(islice(filterfalse(is_absent, cells), 50))
        if name in self._labels or (sample and not numeric and not any(map(is_number, sample))):
            if name in names.LABELS:
                self._labels[name] |= zip(lines.tolist(), map(names.canonical, cells), strict=True)
            self._ignored[name] = None
            return
        found = {}
        for line, cell in zip(lines.tolist(), cells, strict=True):
            try:
                if (value := number(cell, mark)) is not None:
                    found[line] = value
            except ValueError:
                raise BadInput(
                    f"line {line}: '{cell[:40]}' is not a number; "
                    f"correct it, or leave the column out with --ignore {name}"
                ) from None
        self.add_numbers(name, np.array(list(found), int), np.array(list(found.values()), float))

    def log(self, format: str) -> Log:
        columns = {name: _in_order(Series.joined(parts)) for name, parts in self._parts.items()}
        self._parts.clear()
        axis = next((name for name in self._reading.step_names if name in columns), None)
        if axis is None:
            raise NotALog(
                f"has no {self._reading.step or 'step or epoch'} among its numbers "
                f"({names.listed(columns)}); name the one that counts with --step"
            )
        lines, steps = self._axis(axis, columns.pop(axis), columns.get("epoch"))
        newest_first = len(steps) > 2 and steps[0] > steps[-1] and np.all(np.diff(steps) <= 0)
        if newest_first:
            self.notes.append("the newest line comes first, so it is read from the end")
        series, stepless = {}, set()
        for name, column in self._by_label(columns, steps).items():
            # A metric that never has a step in its own line belongs to the latest step.
            latest = np.searchsorted(lines, column.steps, "right") - 1
            own = lines[latest] == column.steps
            kept = own if own.any() else latest >= 0
            if not self._reading.keeps(name):
                self._ignored[name] = None
            elif kept.any():
                stepless.update(column.steps[~kept].tolist())
                whole = Series(steps[latest[kept]], column.values[kept])
                series[name] = whole.at(slice(None, None, -1 if newest_first else 1))
        self.skipped(sorted(stepless), f"no {axis}")
        unit = "epoch" if axis.startswith("epoch") else "step"
        ignored = tuple(name for name in self._ignored if name and name not in series)
        blank = None if format not in _TABULAR or newest_first else _first_blank(lines, columns)
        return Log(
            self._path, format, unit, series, tuple(self.notes), ignored, self._cut_off,
            blank_from=None if blank is None else int(steps[blank]),
        )  # fmt: skip

    def _axis(self, name: str, column: Series, epochs: Series | None) -> Series:
        lines, values = column
        whole = (abs(values) < _LARGEST_STEP) & (values == np.floor(values))
        if not whole.all():
            raise BadInput(
                f"line {lines[whole.argmin()]}: the {name} {values[whole.argmin()]:g} is not a "
                "whole number; name another column with --step"
            )
        steps = values.astype(int)
        if epochs and np.array_equal(epochs.steps, lines):
            back, onward = np.diff(steps) < 0, np.diff(epochs.values) > 0
            if back.any() and np.array_equal(back, onward) and np.all(steps[1:][back] == steps[0]):
                self.notes.append(f"the {name} restarts in each epoch, so it is counted through")
                period = steps.max() - steps[0] + np.diff(steps).max(initial=1)
                steps = steps + period * np.cumsum([0, *back])
        return Series(lines, steps)

    def _by_label(self, columns: dict[str, Series], steps: np.ndarray) -> dict[str, Series]:
        """Split `loss` into `train/loss` and `val/loss` where a step has a line for each."""
        labels = [found for found in self._labels.values() if len(set(found.values())) > 1]
        if not labels or len(np.unique(steps)) == len(steps):
            return columns
        split: dict[str, Series] = {}
        for name, column in columns.items():
            rows = column.steps.tolist()
            tags = np.array(["/".join(found.get(row, "") for found in labels) for row in rows])
            distinct = dict.fromkeys(tags.tolist())
            limits.METRICS.require(len(split) + len(distinct))
            for tag in distinct:
                split[tag if name == "value" else f"{tag}/{name}"] = column.at(tags == tag)
        return split


#: Makes a decimal comma a point, and a point something that `float` refuses.
_SWAP = str.maketrans(",.", ".,")


def _first_blank(lines: np.ndarray, columns: dict[str, Series]) -> int | None:
    """The first of the last rows, if they lack the losses that all others have, and add nothing."""
    losses = [column.steps for name, column in columns.items() if names.is_loss(name)]
    if not losses or any(len(own) == len(lines) for own in losses):
        return None
    filled = np.isin(lines, np.concatenate(losses))
    first = int(filled.argmin())
    if filled[first:].any() or any(own.steps[0] >= lines[first] for own in columns.values()):
        return None
    return first


def _in_order(column: Series) -> Series:
    return column.at(np.argsort(column.steps, kind="stable"))
