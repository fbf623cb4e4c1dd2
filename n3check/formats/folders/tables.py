"""Read the tables of pseudodata that n3fit saves for each replica."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n3check.formats.folders.replica import visible_files

ALL, _TRAINING, _VALIDATION = "pseudodata", "training pseudodata", "validation pseudodata"
FILES = {
    ALL: "*pseudodata_table.csv",
    _TRAINING: "*training_pseudodata.csv",
    _VALIDATION: "*validation_pseudodata.csv",
}


class Table(NamedTuple):
    points: tuple[str, ...]
    values: np.ndarray


Tables = dict[str, Table]


def read_tables(folders: Mapping[int, Path]) -> tuple[dict[int, Tables], list[int]]:
    """The tables of each replica that has them, and the replicas whose tables are damaged."""
    found, damaged = {}, set()
    for number, folder in folders.items():
        paths = {name: visible_files(folder, pattern) for name, pattern in FILES.items()}
        try:
            if tables := {name: _read(files[0], number) for name, files in paths.items() if files}:
                found[number] = _consistent(tables)
        except (OSError, ValueError):
            damaged.add(number)
    # A table that was cut off between two lines leaves its replica with fewer points than others.
    sizes = {number: _sizes(tables) for number, tables in found.items()}
    whole = np.max([(0, 0), *sizes.values()], axis=0)
    damaged |= {number for number, size in sizes.items() if (size < whole).any()}
    return {n: tables for n, tables in found.items() if n not in damaged}, sorted(damaged)


def _read(path: Path, replica: int) -> Table:
    text = path.read_text("utf-8-sig")
    header, *rows = (line.split("\t") for line in text.splitlines() if line.strip())
    columns = [index for index, name in enumerate(header) if name.startswith("replica ")]
    if not columns or not text.endswith("\n") or any(len(row) != len(header) for row in rows):
        raise ValueError("not a whole table")
    column = columns[0] if len(columns) == 1 else header.index(f"replica {replica}")
    # A point is a dataset and an index, or an eigenmode; its group is only a heading.
    names = (" ".join(row[: columns[0]][-2:]) for row in rows)
    values = np.array([row[column] or "nan" for row in rows], float)
    return Table(tuple(map(sys.intern, names)), values)


def _consistent(tables: Tables) -> Tables:
    if ALL in tables:
        points = set(tables[ALL].points)
        if not all(points.issuperset(table.points) for table in tables.values()):
            raise ValueError("the split has a point that the data lack")
    return tables


def _sizes(tables: Tables) -> tuple[int, int]:
    points = {name: table.points for name, table in tables.items()}
    return len(points.get(ALL, ())), len({*points.get(_TRAINING, ()), *points.get(_VALIDATION, ())})


def has_split(tables: Tables) -> bool:
    return _TRAINING in tables and _VALIDATION in tables
