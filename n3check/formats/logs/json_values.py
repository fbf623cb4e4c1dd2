"""Read JSON objects as the rows of a log, and find the rows in a whole JSON document."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.formats.logs import names
from n3check.formats.logs.cells import is_absent, is_number, number
from n3check.formats.logs.log import N3FIT_JSON, Log, NotALog
from n3check.formats.logs.records import Records
from n3check.formats.logs.table import unnamed_columns

_decoder = json.JSONDecoder(parse_int=float)
_canonical = lru_cache(limits.METRICS.most)(names.canonical)
_NUMBERED = re.compile(r"(?P<counter>[a-z]*)[ _-]?(?P<number>\d{1,15})")

Row = dict[str, Any]


class JsonRows:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.first: int | None = None  # row
        self._numbers: dict[str, tuple[array[int], array[float]]] = defaultdict(
            lambda: (array("q"), array("d"))
        )
        self._texts: dict[str, dict[int, str]] = defaultdict(dict)
        self._empty: dict[str, None] = {}

    @property
    def is_history(self) -> bool:
        """A printed log may have its settings, or its final figures, in an object."""
        lengths = {name: len(rows) for name, (rows, _) in self._numbers.items()}
        lengths |= {name: len(cells) for name, cells in self._texts.items()}
        return any(n > 1 and (names.is_result(k) or k in names.STEPS) for k, n in lengths.items())

    def add(self, row: int, record: Row, before: str = "") -> None:
        """`before` is the text in front of the object, which may name a phase."""
        phase = names.phase(before) if before else ""
        numbers, texts, self.first = self._numbers, self._texts, self.first or row
        for name, value in _flat(record.items(), row):
            if phase not in ("", "train") and not (names.phase(name) or name in names.STEPS):
                name = f"{phase}/{name}"
            if value is None:
                self._empty[name] = None
            elif isinstance(value, str):
                texts[name][row] = value
            elif (column := numbers[name])[0] and column[0][-1] == row:
                raise BadInput(f"line {row} is ambiguous: two keys are named '{name}'")
            else:
                column[0].append(row)
                column[1].append(value)
            if len(numbers) + len(texts) > limits.METRICS.most:
                kind = BadInput if self._records.has_step(numbers) else NotALog
                raise kind(str(limits.METRICS.passed(f"line {row}")))

    def finish(self) -> list[str]:
        """Hand all over to the records. Returns the names that were null somewhere."""
        for name in list(self._numbers):
            rows, values = self._numbers.pop(name)
            if self._records.wants(name):
                self._records.add_numbers(name, np.array(rows), np.array(values))
        for name, cells in self._texts.items():
            self._records.add(name, np.array(list(cells)), list(cells.values()))
        return list(self._empty)


def object_at(line: str, start: int, row: int) -> Row | None:
    try:
        found, end = _decoder.raw_decode(line, start)
    except ValueError:
        return None
    except RecursionError:
        raise limits.NESTING.passed(f"line {row}") from None
    return None if any(map(str.isdigit, line[end:].replace("\x1b[0m", ""))) else found


def _bare(text: str) -> str:
    """Without comment lines and Markdown's fences. The other lines keep their numbers."""
    return re.sub(r"(?m)^(#|//|```).*", "", text)


def begins_document(head: str) -> bool:
    """Whether these whole lines are one JSON value, or the start of one."""
    head = _bare(head)
    if not re.match(r'\s*(\{\s*"|\[\s*([{\[]|-?[\d.e-]+\s*,))', head):
        return False
    try:
        _decoder.decode(head)
    except json.JSONDecodeError as error:
        spread_out = head.lstrip()[1:2] in "\r\n" and error.msg != "Extra data"
        several_lines = "\n" in head.strip()
        return spread_out or (several_lines and error.pos >= len(head.rstrip()))
    except RecursionError:
        raise limits.NESTING.passed("line 1") from None
    return True


def read_document(text: str, records: Records) -> Log | None:
    """None if other text follows the first value."""
    try:
        content = _decoder.decode(_bare(text))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return None
        raise BadInput(f"line {error.lineno} is not valid JSON, or the file is cut off") from None
    except RecursionError:
        raise limits.NESTING.passed("the document") from None
    limits.require_shallow(content, "the document")

    rest: Row = {}
    tables = list(_tables(content, "", rest))
    if records.reading.by and isinstance(content, dict) and _are_columns(content):
        tables = [("", _column_rows(content, numbered=False))]  # its rows may be seeds
        rest.clear()
    rows, numbers = JsonRows(records), count(1)
    for path, table in tables:
        prefix = f"{path}/" if path and len(tables) > 1 else ""
        for row in table:
            named = {k if _canonical(k) in names.STEPS else prefix + k: v for k, v in row.items()}
            rows.add(next(numbers), named)
    for name, value in _flat(rest.items(), 1) if tables else ():
        if not records.wants(name):
            continue
        if isinstance(value, str) and is_number(value, "."):
            value = number(value)
        if isinstance(value, float) and value.is_integer() and not names.is_result(name):
            records.add_settings(name, np.ones(1, int), np.array([value]))
        elif isinstance(value, float) and not names.is_result(name):
            records.add_loose(name, np.array([value]))
        elif name not in names.LABELS and value is not None:
            rows.add(next(numbers), {name: value})
    if not tables:
        rows.add(1, rest)
    log = records.log("JSON document", rows.finish())
    return replace(log, format=N3FIT_JSON) if log.series.keys() >= names.N3FIT_METRICS else log


def _tables(node: Any, path: str, rest: Row) -> Iterator[tuple[str, Iterable[Row]]]:
    """Each history in the document, with its path. All else goes to `rest`."""
    if isinstance(node, list) and (rows := _listed_rows(node, path)):
        yield path, rows
    elif not isinstance(node, dict):
        rest[path or "value"] = node
    elif rows := _numbered_rows(node, path):
        yield path, rows
    else:
        columns = {key: value for key, value in node.items() if _are_numbers(value)}
        if not _is_history([f"{path}/{key}" if len(path) else key for key in columns], columns):
            columns = {}
        for length in dict.fromkeys(map(len, columns.values())):
            yield path, _column_rows({k: v for k, v in columns.items() if len(v) == length})
        for key, value in node.items():
            if key not in columns:
                yield from _tables(value, f"{path}/{key}" if path else key, rest)


def _are_columns(node: Row) -> bool:
    return (
        all(isinstance(own, list) for own in node.values())
        and len(set(map(len, node.values()))) == 1
    )


def _is_cell(value: Any) -> bool:
    is_text = isinstance(value, str) and (is_number(value, ".") or is_absent(value))
    return type(value) is float or value is None or is_text


def _are_numbers(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(map(_is_cell, node))


def _is_history(titles: Sequence[str], keys: Iterable[str]) -> bool:
    return any(map(names.is_result, titles)) or any(_canonical(k) in names.STEPS for k in keys)


def _listed_rows(items: list[Any], path: str) -> Iterable[Row]:
    """Objects, or lists such as TensorBoard's `[time, step, value]`."""
    if items and all(isinstance(item, dict) for item in items):
        keys = list(dict.fromkeys(key for item in items for key in item))
        return items if _is_history(keys, keys) or not path else []
    if not path and _are_numbers(items):
        return [{"step": float(index), "value": value} for index, value in enumerate(items)]
    if (
        items
        and all(type(own) is list and {*map(type, own)} == {float} for own in items)
        and (not path or names.is_result(path))
    ):
        columns = unnamed_columns(items, path or "value")
        return [dict(zip(columns, item, strict=False)) for item in items] if columns else []
    return []


def _numbered_rows(node: Row, path: str) -> Iterable[Row]:
    """Such as `{"100": {"loss": 2}}` or `{"loss": {"step_100": 2}}`."""
    keys = [_NUMBERED.fullmatch(_canonical(key)) for key in node]
    if not keys or not all(key and key["counter"] in ("", *names.STEPS) for key in keys):
        return []
    rows = [
        {key["counter"] or "epoch": float(key["number"])}
        | (value if isinstance(value, dict) else {path or "value": value})
        for key, value in zip(filter(None, keys), node.values(), strict=True)
    ]
    return rows if any(map(names.is_result, rows[0])) or not path else []


def _column_rows(columns: dict[str, list[Any]], *, numbered: bool = True) -> Iterator[Row]:
    """Keras's history has a list for each metric, and counts epochs from 0."""
    has_counter = any(_canonical(key) in names.STEPS for key in columns)
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        row = dict(zip(columns, values, strict=True))
        yield row if has_counter or not numbered else row | {"epoch": float(index)}


def _flat(
    items: Iterable[tuple[str, Any]], line: int, prefix: str = "", level: int = 1
) -> Iterator[tuple[str, float | str | None]]:
    if level > limits.NESTING.most:
        raise limits.NESTING.passed(f"line {line}")
    for key, value in items:
        name = prefix + _canonical(key)
        if isinstance(value, dict):
            yield from _flat(value.items(), line, f"{name}/", level + 1)
        elif isinstance(value, list):
            numbered = ((str(index), item) for index, item in enumerate(value))
            yield from _flat(numbered, line, f"{name}/", level + 1)
        else:
            yield name, str(value) if isinstance(value, bool) else value
