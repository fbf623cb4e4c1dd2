"""Split `loss` into `train/loss` and `val/loss`, or by fold or rank, where rows are so labelled.

Here the `steps` of a column are the numbers of its rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from n3check.core import limits
from n3check.formats.logs import names
from n3check.formats.logs.log import Series


class Text(NamedTuple):
    """A column of text. A log has few distinct labels, so each row holds only an index."""

    rows: np.ndarray
    codes: np.ndarray
    words: Sequence[str]
    carries_on: bool = True  # to rows without one, as under a heading `Fold 2`

    @classmethod
    def of_numbers(cls, column: Series) -> "Text":
        distinct, codes = np.unique(column.values, return_inverse=True)
        return cls(column.steps, codes, [f"{value:.15g}" for value in distinct])

    def at(self, rows: np.ndarray) -> np.ndarray:
        """The codes of these rows; -1 where there is none."""
        latest = np.searchsorted(self.rows, rows, "right") - 1
        has_one = latest >= 0 if self.carries_on else self.rows[latest] == rows
        return np.where(has_one, self.codes[latest], -1)


class Group(NamedTuple):
    labels: dict[str, str]
    members: np.ndarray  # indices

    @property
    def prefix(self) -> str:
        return "/".join(
            f"{k}_{word}" if k in names.RUNS else word for k, word in self.labels.items()
        )


def find(
    texts: Mapping[str, Text], columns: Mapping[str, Series], by: Sequence[str]
) -> dict[str, Text]:
    """The columns that are named like a label. A run's may be a number, in some rows or in all."""
    found = {}
    by = list(map(names.canonical, by))
    for name in dict.fromkeys((*names.LABELS, *by, *(texts if by else ()))):
        parts = [texts[name]] if name in texts else []
        parts += (
            [Text.of_numbers(columns[name])]
            if name in columns and name in (*names.RUNS, *by)
            else []
        )
        if len(parts) == 2:
            words = list(dict.fromkeys([*parts[0].words, *parts[1].words]))
            rows = np.concatenate([part.rows for part in parts])
            codes = [np.array(list(map(words.index, part.words)))[part.codes] for part in parts]
            order = np.argsort(rows, kind="stable")
            parts = [Text(rows[order], np.concatenate(codes)[order], words)]
        if parts:
            found[name] = parts[0]._replace(carries_on=name in names.SUCCESSIVE_RUNS)
    return found


def distinguishing(
    labels: Mapping[str, Text], columns: Mapping[str, Series], *, crowded: bool
) -> dict[str, Text]:
    """The labels that tell records apart. `crowded`: some step has several rows."""
    rows = [column.steps for name, column in columns.items() if not names.is_setting(name)]

    def tells(name: str, label: Text) -> bool:
        if name in names.METRIC_LABELS and "value" in columns:
            return True
        if len(label.words) < 2 or not (crowded or all(map(names.phase, label.words))):
            return False
        seen = {code for own in rows for code in np.flatnonzero(np.bincount(label.at(own) + 1))}
        return len(seen - {0}) > 1

    return {name: label for name, label in labels.items() if tells(name, label)}


def groups(rows: np.ndarray, labels: Mapping[str, Text]) -> Iterator[Group]:
    """The rows that have the same labels, in the order in which they first appear."""
    keys = np.zeros(len(rows), int)
    for label in labels.values():
        keys = keys * (len(label.words) + 1) + label.at(rows) + 1
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order])) + 1
    limits.METRICS.require(len(starts))
    for index in sorted(np.split(order, starts), key=lambda index: index[0]):
        codes = {kind: label.at(rows[index[:1]])[0] for kind, label in labels.items()}
        words = {
            k: names.canonical(labels[k].words[code]) for k, code in codes.items() if code >= 0
        }
        yield Group({kind: word for kind, word in words.items() if word}, index)


def split(name: str, column: Series, labels: Mapping[str, Text]) -> Iterator[tuple[str, Series]]:
    if not labels or name == "epoch":
        yield name, column
        return
    # In a table with a row for each metric, the label is the name.
    is_named = name == "value" and labels.keys() & set(names.METRIC_LABELS)
    for group in groups(column.steps, labels):
        yield (
            "/".join(filter(None, (group.prefix, "" if is_named else name))),
            column.at(group.members),
        )
