"""Store a bundle as one HDF5 file. docs/formats.md describes the layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from n3check.core.files import (
    read_array,
    read_attribute,
    read_json,
    reading_hdf5,
    write_array,
    write_json,
    writing_hdf5,
)
from n3check.pdf.bundle import Bundle, Dataset, Observable, Table

FORMAT = 1
_LABELS = ("name", "variant", "cfac", "seed_name", "experiment", "process_type", "correlations")
_NUMBERS = ("central", "t0", "stat", "systematics")


def write_bundle(bundle: Bundle, path: Path) -> None:
    with writing_hdf5(path, "bundle", FORMAT) as file:
        about = {
            "origin": bundle.origin,
            "credit": bundle.credit,
            "datasets": [{key: getattr(d, key) for key in _LABELS} for d in bundle.datasets],
            "penalties": list(bundle.penalties),
        }
        write_json(file, "about", about)
        for index, dataset in enumerate(bundle.datasets):
            group = file.create_group(f"datasets/{index}")
            _write_observable(group, dataset.observable)
            for key in (*_NUMBERS, "multiplicative"):
                write_array(group, key, getattr(dataset, key))
        for index, observable in enumerate(bundle.penalties.values()):
            _write_observable(file.create_group(f"penalties/{index}"), observable)


def read_bundle(path: Path) -> Bundle:
    with reading_hdf5(path, "bundle", FORMAT) as file:
        about = read_json(file, "about")
        datasets = []
        for index, labels in enumerate(about["datasets"]):
            with _entry(file, f"datasets/{index}", labels["name"]) as group:
                fields: dict[str, Any] = {
                    k: tuple(v) if isinstance(v, list) else v for k, v in labels.items()
                }
                _require_texts(labels)
                fields |= {key: read_array(group, key).astype(float) for key in _NUMBERS}
                fields["multiplicative"] = read_array(group, "multiplicative").astype(bool)
                fields["observable"] = _read_observable(group)
                datasets.append(Dataset(**fields))
        penalties = {}
        for index, name in enumerate(about["penalties"]):
            with _entry(file, f"penalties/{index}", name) as group:
                _require_texts({"name": name})
                penalties[name] = _read_observable(group)
        return Bundle(dict(about["origin"]), str(about["credit"]), tuple(datasets), penalties)


def _require_texts(labels: dict[str, Any]) -> None:
    for key, value in labels.items():
        listed = key in ("cfac", "correlations")
        if (key, value) != ("variant", None) and (
            listed != isinstance(value, list)
            or not all(isinstance(text, str) for text in (value if listed else [value]))
        ):
            raise ValueError(f"'{key}' must be {'a list of names' if listed else 'a name'}")


@contextmanager
def _entry(file: h5py.File, key: str, name: str) -> Iterator[h5py.Group]:
    try:
        yield file[key]
    except (KeyError, ValueError) as error:
        raise ValueError(f"{key} ({name}): {error}") from error


def _write_observable(group: h5py.Group, observable: Observable) -> None:
    group.attrs["operation"] = observable.operation
    for index, table in enumerate(observable.tables):
        for key in ("x", "channels", "values"):
            write_array(group, f"tables/{index}/{key}", getattr(table, key))


def _read_observable(group: h5py.Group) -> Observable:
    stored = [group[f"tables/{index}"] for index in range(len(group["tables"]))]
    tables = [
        Table(
            read_array(table, "x").astype(np.float64),
            read_array(table, "channels"),
            read_array(table, "values").astype(np.float64, copy=False),
        )
        for table in stored
    ]
    return Observable(str(read_attribute(group, "operation")), tuple(tables))
