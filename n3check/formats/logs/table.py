"""Read a table: Keras's and Lightning's CSV, also after a spreadsheet saved it."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise, product
from typing import NamedTuple

import numpy as np

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.formats.logs import names
from n3check.formats.logs.cells import decimal_marks, is_absent, is_number, looks_cut, number
from n3check.formats.logs.log import Log, Reading
from n3check.formats.logs.records import Records

_DELIMITERS = ",;\t| "
_CHUNK = 4096  # rows; a whole log as Python strings would take ten times its size
_CELLS = 100_000  # in each later chunk, if that is more rows
_RECENT, _TITLE_LINES = 20, 5
_EARLIEST_TIME = 1e9  # in seconds since 1970

Row = list[str]


class Header(NamedTuple):
    line: int  # 0 if the table has none
    delimiter: str
    columns: list[str]
    key: int  # the index of the column that each row fills: the step, or else a result
    has_step: bool = True


def find_header(head: Sequence[str], reading: Reading, file_name: str) -> Header | None:
    """The first line that names a step or a result, and has numbers below it."""
    lines = [index for index, line in enumerate(head) if line.lstrip()[:1] not in "{"]
    counter = re.compile("|".join(map(re.escape, reading.step_names)).replace("_", "[_ ]"), re.I)
    likely = [(index, True) for index in lines if counter.search(head[index])]
    # A result's name alone is weak evidence of a header, so only a title may come before it.
    likely += [(index, False) for index in lines[:_TITLE_LINES]]
    for (index, needs_step), delimiter in product(likely, _DELIMITERS):
        with suppress(csv.Error):
            if header := _header(index, head, delimiter, reading, needs_step=needs_step):
                return header
    if reading.by and all(is_number(line) for line in head if line.strip()):
        return Header(0, ";", ["value"], 0, has_step=False)
    return _without_header(head, file_name)


def _header(
    index: int, head: Sequence[str], delimiter: str, reading: Reading, *, needs_step: bool
) -> Header | None:
    columns = _columns(next(_rows(head[index : index + 1], delimiter), []))
    counters = [columns.index(name) for name in reading.step_names if name in columns]
    results = []
    if not (needs_step or reading.step):
        results = [
            i for i, name in enumerate(columns) if names.is_result(name) or name in reading.by
        ]
        results = results or [0] * (columns[:1] == [""])
    if not (counters or results) or any(is_number(name) or name.endswith(":") for name in columns):
        return None
    if sum(map(bool, columns)) < 2 and (counters or index or not columns[0].isidentifier()):
        return None
    filled = (row for row in _rows(head[index + 1 :], delimiter) if "".join(row).strip("-=+|: "))
    below = list(islice(filled, 3 if counters and delimiter != " " else _RECENT))
    if reading.by and results and not columns[0]:  # its rows may be seeds
        results = [key for key in results if key] or [1]
    elif not counters and _counts_rows(columns[0], below):
        counters, columns[0] = [0], "step" if columns[0] else "epoch"
    for key in counters or [key for key in results if columns[key:] and columns[key]]:
        fits = [row for row in below if row[key:] and is_number(row[key])]
        if delimiter == " " or not counters:  # any sentence with the word "epoch" gets this far
            fits = [
                row
                for row in fits
                if len(_trimmed(row) if delimiter == " " else row) == len(columns)
            ]
            fits = fits if 2 * len(fits) >= len(below) else []
        if fits or (not below and counters and delimiter != " "):
            return Header(index + 1, delimiter, columns, key, bool(counters))
    return None


def _counts_rows(name: str, below: Sequence[Row]) -> bool:
    """pandas writes its index as a first column without a name. Others call it `n` or `i`."""
    cells = [row[0].strip() for row in below]
    if len(cells) < 2 or not all(map(str.isdecimal, cells)):
        return False
    if not name:
        return cells[:2] == ["0", "1"]
    return len(name) == 1 and all(int(a) < int(b) for a, b in pairwise(cells))


def _without_header(head: Sequence[str], file_name: str) -> Header | None:
    """MLflow writes a file for each metric, with a time, a value and a step in each line."""
    for delimiter in _DELIMITERS:
        with suppress(ValueError, csv.Error):
            rows = [[float(cell) for cell in row] for row in _rows(head[:20], delimiter) if row]
            if rows and (columns := unnamed_columns(rows, names.canonical(file_name))):
                return Header(0, delimiter, columns, columns.index("step"))
    return None


def unnamed_columns(rows: Sequence[Sequence[float]], metric: str) -> list[str]:
    """Names for rows of a step and a value, with or without a time; none if they are not that."""
    if len({len(row) for row in rows}) > 1 or len(rows[0]) not in (2, 3):
        return []
    columns = np.array(rows, float).T
    timed = len(columns) == 3
    if not (np.all(columns[0] > _EARLIEST_TIME) if timed else names.is_result(metric)):
        return []
    counts = [np.all(own == np.floor(own)) and np.all(np.diff(own) >= 0) for own in columns[timed:]]
    if not any(counts):
        counts = [np.all(own == np.floor(own)) for own in columns[timed:]]
    order = ["step", metric] if counts[0] and not (timed and counts[1]) else [metric, "step"]
    return ["time"] * timed + order if any(counts) else []


def read_table(lines: Iterator[str], header: Header, records: Records) -> Log:
    columns = _metric_names(header.columns)
    limits.METRICS.require(len(columns))
    if twice := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise BadInput(f"line {header.line} is ambiguous: two columns are named '{twice[0]}'")
    wanted = {index: name for index, name in enumerate(columns) if name and records.wants(name)}
    lines, first = islice(lines, header.line, None), header.line + 1
    marks: dict[str, str] = {}
    skipped: dict[int, Row] = {}
    empty: set[str] = set()
    chunk = list(islice(lines, _CHUNK))
    while chunk:
        following = list(islice(lines, max(_CHUNK, _CELLS // len(columns))))
        if len(following) < _RECENT:
            chunk, following = chunk + following, []
        may_be_cut = chunk[-1][-1] not in "\r\n" and not records.reading.finished
        if may_be_cut and (row := _cut_row(chunk[-_RECENT:], header)):
            chunk.pop()
            records.cut_off(first + len(chunk), dict(zip(columns, row, strict=False)))
        if not (marks and _add_quickly(chunk, first, header, wanted, marks, records, empty)):
            numbers, cells = _data_rows(chunk, first, header, skipped)
            named = {name: cells[index] for index, name in wanted.items() if cells}
            marks = marks or decimal_marks(numbers.tolist(), named, header.delimiter)
            for name, column in named.items():
                records.add(name, numbers, column, marks[name])
                empty |= {name} if any(map(is_absent, set(column))) else set()
        first, chunk = first + len(chunk), following
    if not marks:
        raise BadInput(f"has a header in line {header.line}, but no rows of numbers")
    records.skipped(list(skipped), f"no {columns[header.key]}")
    for row in skipped.values():
        for index, name in wanted.items():
            if is_number(row[index], marks[name]):
                records.add_loose(name, np.array([number(row[index], marks[name])]))
    return records.log("table", [name for name in columns if name in empty])


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _trimmed(row: Row) -> Row:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)]


def _columns(row: Row) -> list[str]:
    """NumPy writes a header as a comment."""
    columns = [names.canonical(cell.removeprefix("#")) for cell in row]
    return _trimmed(columns[1:] if row[:1] == ["#"] and row[1:] else columns)


def _metric_names(columns: list[str]) -> list[str]:
    """Where all columns are of one run, its name is no part of theirs."""
    short = list(map(names.without_run, columns))
    runs = {name.removesuffix(own) for name, own in zip(columns, short, strict=True)}
    return short if len(runs - {""}) == 1 and len(set(short)) == len(set(columns)) else columns


def _cut_row(last_lines: list[str], header: Header) -> Row | None:
    *earlier, row = _rows(last_lines, header.delimiter)
    width = len(header.columns)
    if not "".join(row).strip() or len(row) > width:
        return None
    above = [other[width - 1] for other in earlier if len(other) >= width]
    return row if len(row) < width or looks_cut(row[-1], above) else None


def _add_quickly(
    lines: list[str],
    first: int,
    header: Header,
    wanted: dict[int, str],
    marks: dict[str, str],
    records: Records,
    empty: set[str],
) -> bool:
    """Arrow reads tidy lines five times as fast. It adds all of them, or none."""
    import pyarrow
    from pyarrow import csv as arrow

    mark, *other_marks = {marks[name] for name in wanted.values() if not records.is_text(name)}
    text = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    types = {str(i): text if records.is_text(n) else pyarrow.float64() for i, n in wanted.items()}
    keys = list(map(str, range(len(header.columns))))
    try:
        table = arrow.read_csv(
            pyarrow.py_buffer("".join(lines).encode()),
            arrow.ReadOptions(use_threads=False, column_names=keys),
            arrow.ParseOptions(delimiter=header.delimiter),
            arrow.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=["", "NA"],
                strings_can_be_null=True,
                decimal_point=mark,
            ),
        )
    except pyarrow.ArrowInvalid:
        return False
    lacks_key = header.key not in wanted or table[str(header.key)].null_count
    if other_marks or len(table) != len(lines) or lacks_key:
        return False
    for index, name in wanted.items():
        column = table[str(index)].combine_chunks()
        rows = first + np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
        empty |= {name} if column.null_count else set()
        if types[str(index)] == text:
            codes = column.indices.drop_null().to_numpy()
            records.add_text(name, rows, column.dictionary.to_pylist(), codes)
        else:
            records.add_numbers(name, rows, column.drop_null().to_numpy())
    return True


def _data_rows(
    lines: list[str], first: int, header: Header, skipped: dict[int, Row]
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """The numbers of the lines that are records, and their columns. Others go to `skipped`."""
    width, key = len(header.columns), header.key
    kept = {}
    for line, row in enumerate(_rows(lines, header.delimiter), first):
        if len(row) == width and row[key].isdigit():
            kept[line] = row
            continue
        row = row + [""] * (width - len(row))
        if not "".join(row).strip("-=+|: ") or _columns(row) == header.columns:
            continue
        if header.columns[key] in _columns(row) and not any(map(is_number, row)):
            raise BadInput(f"line {line} is ambiguous: it is a second header, with other columns")
        counts = any(map(str.isdigit, row[key].strip()[:2]))
        if row[0].startswith("#") or not (counts if header.has_step else any(map(is_number, row))):
            skipped[line] = row
        elif "".join(row[width:]).strip():
            hint = ": its commas may part columns or mark decimals" * (header.delimiter == ",")
            raise BadInput(
                f"line {line} is ambiguous: it has {len(row)} cells for {width} columns{hint}"
            )
        else:
            kept[line] = row[:width]
    return np.array(list(kept), int), list(zip(*kept.values(), strict=True))
