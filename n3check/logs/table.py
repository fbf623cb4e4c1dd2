"""Read a table with a header: Keras's and Lightning's CSV, also after a spreadsheet saved it."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from n3check.core.errors import BadInput
from n3check.logs import names
from n3check.logs.cells import decimal_marks, is_number, looks_cut
from n3check.logs.log import Log, Reading
from n3check.logs.records import Records

_DELIMITERS = ",;\t| "
_CHUNK = 4096  # rows; a whole log as Python strings would take ten times its size
_RECENT = 20

Row = list[str]


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]
    step: int  # the index of that column


def find_header(head: Sequence[str], reading: Reading) -> Header | None:
    """The first line that names a step and something else, and no numbers."""
    for index, line in enumerate(head):
        for delimiter in _DELIMITERS:
            columns = _columns(next(_rows([line], delimiter), []))
            if columns[:1] == [""] and _counts_rows(head[index + 1 :], delimiter, columns, reading):
                columns[0] = "epoch"
            step = next((columns.index(n) for n in reading.step_names if n in columns), None)
            if step is None or sum(map(bool, columns)) < 2 or any(map(is_number, columns)):
                continue
            below = [row for row in _rows(head[index + 1 :], delimiter) if "".join(row).strip()]
            fits = [row for row in below[:3] if row[step:] and is_number(row[step])]
            if delimiter == " ":  # any sentence with the word "epoch" gets this far
                fits = [row for row in fits if sum(map(bool, row)) == len(columns)]
            if fits or (not below and delimiter != " "):
                return Header(index + 1, delimiter, columns, step)
    return None


def _counts_rows(
    below: Sequence[str], delimiter: str, columns: list[str], reading: Reading
) -> bool:
    """pandas writes a table's index, 0, 1, 2, as a first column without a name."""
    if delimiter == " " or set(columns) & {"epoch", *reading.step_names}:
        return False
    return [row[:1] for row in _rows(below[:2], delimiter)] == [["0"], ["1"]]


def read_table(lines: Iterator[str], header: Header, records: Records) -> Log:
    columns = header.columns
    if twice := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise BadInput(f"line {header.line} is ambiguous: two columns are named '{twice[0]}'")
    lines, first = islice(lines, header.line, None), header.line + 1
    marks: dict[str, str] = {}
    skipped: list[int] = []
    chunk = list(islice(lines, _CHUNK))
    while chunk:
        following = list(islice(lines, _CHUNK))
        if len(following) < _RECENT:
            chunk, following = chunk + following, []
        if not chunk[-1].endswith("\n") and _is_cut(chunk[-_RECENT:], header):
            chunk.pop()
            records.cut_off(first + len(chunk))
        if not (marks and _add_quickly(chunk, first, header, marks, records)):
            numbers, cells = _data_rows(chunk, first, header, skipped)
            named = {name: column for name, column in zip(columns, cells, strict=False) if name}
            if not marks:
                wanted = {name: column for name, column in named.items() if records.wants(name)}
                marks = decimal_marks(numbers.tolist(), wanted, header.delimiter)
            for name, column in named.items():
                records.add(name, numbers, column, marks.get(name, "."))
        first, chunk = first + len(chunk), following
    if not marks:
        raise BadInput(f"has a header in line {header.line}, but no rows of numbers")
    records.skipped(skipped, f"no {columns[header.step]}")
    return records.log("table")


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _columns(row: Row) -> list[str]:
    """NumPy writes a header as a comment."""
    columns = [names.canonical(cell.removeprefix("#")) for cell in row]
    if row[:1] == ["#"] and row[1:]:
        del columns[0]
    while columns and not columns[-1]:
        columns.pop()
    return columns


def _is_cut(last_lines: list[str], header: Header) -> bool:
    *earlier, row = _rows(last_lines, header.delimiter)
    width = len(header.columns)
    if not "".join(row).strip() or len(row) > width:
        return False
    above = [other[width - 1] for other in earlier if len(other) >= width]
    return len(row) < width or looks_cut(row[-1], above)


def _add_quickly(
    lines: list[str], first: int, header: Header, marks: dict[str, str], records: Records
) -> bool:
    """Arrow reads tidy lines five times as fast. It adds all of them, or none."""
    import pyarrow
    from pyarrow import csv as arrow

    keys = [str(index) for index in range(len(header.columns))]
    wanted = {keys[header.columns.index(n)]: n for n in marks if not records.is_text(n)}
    if records.has_labels or len(set(marks.values())) > 1:
        return False
    try:
        table = arrow.read_csv(
            pyarrow.py_buffer("".join(lines).encode()),
            arrow.ReadOptions(use_threads=False, column_names=keys),
            arrow.ParseOptions(delimiter=header.delimiter),
            arrow.ConvertOptions(
                column_types=dict.fromkeys(wanted, pyarrow.float64()),
                include_columns=list(wanted),
                null_values=["", "NA"],
                decimal_point=next(iter(marks.values())),
            ),
        )
    except pyarrow.ArrowInvalid:
        return False
    if len(table) != len(lines) or table[keys[header.step]].null_count:
        return False
    for key, name in wanted.items():
        present = np.flatnonzero(table[key].is_valid().to_numpy())
        records.add_numbers(name, first + present, table[key].to_numpy()[present])
    return True


def _data_rows(
    lines: list[str], first: int, header: Header, skipped: list[int]
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """The numbers of the lines that hold a step, and their columns. Others go to `skipped`."""
    width, step = len(header.columns), header.step
    kept = {}
    for line, row in enumerate(_rows(lines, header.delimiter), first):
        if len(row) == width and row[step].isdigit():
            kept[line] = row
            continue
        row = row + [""] * (width - len(row))
        if not "".join(row).strip() or _columns(row) == header.columns:
            continue
        if header.columns[step] in _columns(row) and not any(map(is_number, row)):
            raise BadInput(f"line {line} is ambiguous: it is a second header, with other columns")
        if row[0].startswith("#") or not any(map(str.isdigit, row[step].strip()[:2])):
            skipped.append(line)
        elif "".join(row[width:]).strip():
            hint = ": its commas may part columns or mark decimals" * (header.delimiter == ",")
            raise BadInput(
                f"line {line} is ambiguous: it has {len(row)} cells for {width} columns{hint}"
            )
        else:
            kept[line] = row[:width]
    return np.array(list(kept), int), list(zip(*kept.values(), strict=True))
