"""Collect what a reader finds in each row of a file, and make a log of it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import filterfalse, islice
from pathlib import Path

import numpy as np

from n3check.core import limits
from n3check.core.account import Entry, left_out
from n3check.core.errors import BadInput
from n3check.core.words import listed
from n3check.formats.logs import labels, names
from n3check.formats.logs.blanks import blank_cells, blank_ends
from n3check.formats.logs.cells import is_absent, is_number, number
from n3check.formats.logs.clocks import without_dates
from n3check.formats.logs.counting import Axis, counter_trails, find_axis, locate
from n3check.formats.logs.labels import Text
from n3check.formats.logs.log import Log, NotALog, Reading, Series

#: Makes a decimal comma a point, and a point something that `float` refuses.
_SWAP = str.maketrans(",.", ".,")


class Records:
    """Until `log` is called, the `steps` of each column are the numbers of its rows."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self.reading = path, reading
        self._numbers: dict[str, list[Series]] = defaultdict(list)
        self._codes: dict[str, list[Series]] = defaultdict(list)
        self._words: dict[str, dict[str, int]] = defaultdict(dict)
        self._loose: dict[str, list[np.ndarray]] = defaultdict(list)
        self._ignored: dict[str, None] = {}
        self._cut: dict[str, str] | None = None
        self.notes: list[str] = []
        self.account: list[Entry] = []

    def wants(self, name: str, *, printed: bool = False) -> bool:
        """What is not wanted is listed as ignored."""
        if name in (*self.reading.step_names, *names.LABELS, "epoch", "value"):
            return True
        # --metric may name a metric as it is called once a label has split it.
        split = any("/" in wildcard for wildcard in self.reading.metrics)
        if split or self.reading.keeps(name, printed=printed):
            return True
        self._ignored[name] = None
        return False

    def has_step(self, columns: Collection[str] = ()) -> bool:
        return any(name in columns or name in self._numbers for name in self.reading.step_names)

    def is_text(self, name: str) -> bool:
        return name in self._codes and name not in self._numbers

    def cut_off(self, line: int, cells: Mapping[str, str]) -> None:
        self._cut = dict(cells)
        self.notes.append(f"warning: the last line, {line}, is cut off, and is left out")

    def skipped(self, lines: Sequence[int], reason: str) -> None:
        if len(lines):
            self.account.append(left_out(f"line {listed(lines, 1)}", reason))

    def add(self, name: str, rows: np.ndarray, cells: Sequence[str], mark: str = ".") -> None:
        """Take some of a column's cells."""
        if not self.wants(name):
            return
        if "" in cells:
            rows = rows[np.fromiter(map(bool, cells), bool, len(cells))]
            cells = list(filter(None, cells))
        try:
            plain = cells if mark == "." else "\0".join(cells).translate(_SWAP).split("\0")
            values = np.fromiter(map(float, plain), float, len(cells))
        except ValueError:
            values = None
        if values is None or self.is_text(name):
            self._add_slowly(name, rows, cells, mark)
        else:
            self.add_numbers(name, rows, values)

    def add_numbers(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        if len(rows):
            self._numbers[name].append(Series(rows, values))

    def add_text(
        self, name: str, rows: np.ndarray, words: Sequence[str], codes: np.ndarray | None = None
    ) -> None:
        """`codes` are indices into `words`. Without them, there is a word for each row."""
        if len(rows):
            known = self._words[name]
            own = np.array([known.setdefault(w.strip(), len(known)) for w in words], np.int32)
            self._codes[name].append(Series(rows, own if codes is None else own[codes]))

    def add_loose(self, name: str, values: np.ndarray) -> None:
        if len(values) and not self.reading.excludes(name):
            self._loose[name].append(values)

    def add_settings(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        """Numbers that stand before the training may name the run, so they count as text."""
        if not self.reading.excludes(name):
            self.add_text(f"setting {name}", rows, list(map(repr, values.tolist())))

    def _add_slowly(self, name: str, rows: np.ndarray, cells: Sequence[str], mark: str) -> None:
        numeric = name in self._numbers or name in self.reading.step_names
        sample = list(islice(filterfalse(is_absent, cells), 50))
        # A column such as `loss_function` holds names. A loss that is damaged holds digits.
        numeric |= names.is_loss(name) and any(cell.strip()[:1].isdigit() for cell in sample)
        is_text = sample and not numeric and not any(map(is_number, sample))
        if is_text or self.is_text(name) or (name in names.LABELS and not numeric and sample):
            self.add_text(name, rows, cells)
            return
        found = {}
        for row, cell in zip(rows.tolist(), cells, strict=True):
            try:
                if (value := number(cell, mark)) is not None:
                    found[row] = value
            except ValueError:
                raise BadInput(
                    f"line {row}: '{cell[:40]}' is not a number; "
                    f"correct it, or leave the column out with --ignore {name}"
                ) from None
        self.add_numbers(name, np.array(list(found), int), np.array(list(found.values()), float))

    def log(self, format: str, empty: Collection[str] = ()) -> Log:
        """`empty`: the columns that have an empty cell, in a format that has cells."""
        columns = {n: Series.joined(self._numbers.pop(n)).in_order() for n in list(self._numbers)}
        axis = find_axis(columns, self.reading) or self._counted(columns)
        columns.pop(axis.name, None)
        if axis.restarts:
            self.notes.append(f"the {axis.name} restarts in each epoch, so it is counted through")
        steps = axis.steps
        newest_first = len(steps) > 2 and steps[0] > steps[-1] and np.all(np.diff(steps) <= 0)
        if newest_first:
            self.notes.append("the newest line comes first, so it is read from the end")

        known = labels.find(self._texts(), columns, self.reading.by)
        crowded = bool(self.reading.by) or not axis.name or not np.all(np.diff(steps) > 0)
        telling = labels.distinguishing(known, columns, crowded=crowded)
        if telling and not axis.name:
            axis = _counted_within(axis, telling)
        blanks = blank_cells(columns, axis, list(filter(self.reading.keeps, empty)))
        order = slice(None, None, -1 if newest_first else 1)
        series = {name: one.at(order) for name, one in self._series(columns, telling, axis)}
        limits.METRICS.require(len(series))
        return Log(
            self._path,
            format,
            axis.unit,
            series,
            tuple(self.notes),
            tuple(name for name in self._ignored if name and name not in series),
            account=tuple(self.account),
            cut=self._cut,
            blanks=blanks,
            blank_from=blank_ends(series, axis.steps, blanks),
            loose={name: np.concatenate(parts) for name, parts in self._loose.items()},
            texts={n: _hashes(text) for n, text in self._texts().items() if n not in telling},
            restarts=axis.restarts,
            counted=not axis.name,
            parts={g.prefix: g.labels for g in labels.groups(axis.rows, telling)}
            if telling
            else {},
        )

    def _texts(self) -> dict[str, Text]:
        return {
            n: Text(*Series.joined(own).in_order(), list(self._words[n]))
            for n, own in self._codes.items()
        }

    def without_steps(self, format: str) -> Log:
        """Of text that holds no metric."""
        return Log(
            self._path,
            format,
            "epoch",
            {},
            loose={name: np.concatenate(parts) for name, parts in self._loose.items()},
            texts={name: _hashes(text) for name, text in self._texts().items()},
        )

    def _counted(self, columns: Mapping[str, Series]) -> Axis:
        """Without a counter, the rows that hold the most frequent result are counted."""
        chosen = [name for name in columns if names.is_result(name) or self.reading.metrics]
        chosen = chosen or (list(columns) if self.reading.finals or self.reading.patterns else [])
        chosen += [name for name in columns if name in self.reading.by]
        rows = max((columns[name].steps for name in chosen), key=len, default=np.empty(0, int))
        enough = 1 if self.reading.finals or self.reading.patterns else 2
        if len(rows) < enough or self.reading.step:
            raise NotALog(
                f"has no {self.reading.step or 'step or epoch'} among its numbers "
                f"({listed(columns)}); name the one that counts with --step"
            )
        if len(rows) > 1:
            self.notes.append("it has no step or epoch, so its records are counted from 0")
        return Axis("", rows, np.arange(len(rows)))

    def _series(
        self, columns: dict[str, Series], telling: Mapping[str, Text], axis: Axis
    ) -> Iterator[tuple[str, Series]]:
        trails = counter_trails(axis, columns)
        for whole in [name for name in columns if name not in telling]:
            for name, column in labels.split(whole, columns.pop(whole), telling):
                # A label such as `gpu_0` makes no clock of a loss, and `--metric loss` takes all.
                titles = (name,) if whole == "value" else (name, whole)
                if self.reading.ignores(name) or not any(map(self.reading.keeps, titles)):
                    self._ignored[name] = None
                    continue
                index, own = locate(column.steps, axis, trails=trails)
                if own.all():
                    yield name, Series(axis.steps[index], column.values)
                    continue
                if names.is_result(name):
                    self.add_loose(name, column.values[index < 0])
                else:
                    self.add_settings(name, *column.at(index < 0))
                # Such as a loss in each step's line, and its mean in a line for the epoch.
                other = f"{name}_without_{axis.name or 'step'}" if own.any() else name
                for title, kept in ((name, own), (other, ~own & (index >= 0))):
                    if kept.any() and (title == name or not names.is_setting(name)):
                        yield title, Series(axis.steps[index[kept]], column.values[kept])


def _counted_within(axis: Axis, telling: Mapping[str, Text]) -> Axis:
    """Each fold or seed counts its own records."""
    steps = np.zeros(len(axis.rows), int)
    for _, members in labels.groups(axis.rows, telling):
        steps[members] = np.arange(len(members))
    return axis._replace(steps=steps)


def _hashes(text: Text) -> np.ndarray:
    return np.array([hash(without_dates(word)) for word in text.words])[text.codes]
