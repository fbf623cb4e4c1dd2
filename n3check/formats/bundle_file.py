"""Store a bundle as one HDF5 file.

`about` has the `origin` (theory, t0 PDF and cuts), the `credit`, each dataset's names and its
systematics' correlations, and the penalties' names. Points are those that survive the cuts. Under
`datasets/I/` stand:

- `central`, `t0` and `stat` (points): the measurements, t0 predictions and statistical errors.
- `systematics` (points, sources) and `multiplicative` (sources): the absolute errors.
- `tables/J/x` (nodes), and `channels` (channels, 1 or 2) with indices into `bundle.FLAVOURS`.
- `tables/J/values` (points, channels, nodes[, nodes]), which are contracted with x f(x) and include
  the C-factors.

`penalties/I/` has such tables too. The attribute `operation` of both says how they combine.

Since format 2, data that validphys prepared have a `setup` in `about`: the runcard `keys` that they
depend on, and the `groups`, each with its `name` and `members`. Their covariances are read from
`groups/I/`: `sampling` for the pseudodata, and for the χ² either `covariance`, or the `rotation`
and `eigenvalues` of the diagonal basis.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from n3check.formats import hdf5
from n3check.formats.bundle import (
    MATRICES,
    Bundle,
    Dataset,
    Observable,
    PreparedGroup,
    Setup,
    Table,
)

_LABELS = ("name", "variant", "cfac", "seed_name", "experiment", "process_type", "correlations")
_NUMBERS = ("central", "t0", "stat", "systematics")
_TABLE = ("x", "channels", "values")


def write_bundle(bundle: Bundle, path: Path) -> None:
    about: dict[str, Any] = {
        "origin": bundle.origin,
        "credit": bundle.credit,
        "datasets": [{key: getattr(d, key) for key in _LABELS} for d in bundle.datasets],
        "penalties": list(bundle.penalties),
    }
    datasets = {
        index: _content(d.observable) | {k: getattr(d, k) for k in (*_NUMBERS, "multiplicative")}
        for index, d in enumerate(bundle.datasets)
    }
    penalties = dict(enumerate(map(_content, bundle.penalties.values())))
    content: dict[str, Any] = {"datasets": datasets, "penalties": penalties}
    if setup := bundle.setup:
        groups = [{"name": group.name, "members": group.members} for group in setup.groups]
        about["setup"] = {"keys": setup.keys, "groups": groups}
        content["groups"] = {
            index: {key: getattr(group, key) for key in MATRICES}
            for index, group in enumerate(setup.groups)
        }
    hdf5.write_hdf5(path, "bundle", about, content)


def read_bundle(path: Path) -> Bundle:
    with hdf5.reading_hdf5(path, "bundle") as file:
        about = hdf5.read_about(file)
        datasets = []
        for index, labels in enumerate(about["datasets"]):
            with _entry(file, f"datasets/{index}", labels["name"]) as group:
                fields: dict[str, Any] = {
                    k: tuple(v) if isinstance(v, list) else v for k, v in labels.items()
                }
                _require_texts(labels)
                fields |= {key: hdf5.read_array(group, key).astype(float) for key in _NUMBERS}
                fields["multiplicative"] = hdf5.read_array(group, "multiplicative").astype(bool)
                datasets.append(Dataset(**fields, observable=_read_observable(group)))
        penalties = {}
        for index, name in enumerate(about["penalties"]):
            with _entry(file, f"penalties/{index}", name) as group:
                _require_texts({"name": name})
                penalties[name] = _read_observable(group)
        setup = _read_setup(file, about["setup"]) if "setup" in about else None
        origin, credit = dict(about["origin"]), str(about["credit"])
        return Bundle(origin, credit, tuple(datasets), penalties, setup)


def has_setup(path: Path) -> bool:
    """This reads none of the data."""
    with hdf5.reading_hdf5(path, "bundle") as file:
        return "setup" in hdf5.read_about(file)


def _read_setup(file: h5py.Group, about: dict[str, Any]) -> Setup:
    groups = []
    for index, labels in enumerate(about["groups"]):
        with _entry(file, f"groups/{index}", labels["name"]) as group:
            _require_texts(labels)
            held = {k: hdf5.read_array(group, k).astype(float) for k in MATRICES if k in group}
            groups.append(PreparedGroup(labels["name"], tuple(labels["members"]), **held))
    return Setup(dict(about["keys"]), tuple(groups))


def _require_texts(labels: dict[str, Any]) -> None:
    for key, value in labels.items():
        listed = key in ("cfac", "correlations", "members")
        if (key, value) != ("variant", None) and (
            listed != isinstance(value, list)
            or not all(isinstance(text, str) for text in (value if listed else [value]))
        ):
            raise ValueError(f"'{key}' must be {'a list of names' if listed else 'a name'}")


@contextmanager
def _entry(file: h5py.Group, key: str, name: str) -> Iterator[h5py.Group]:
    try:
        yield file[key]
    except (KeyError, ValueError) as error:
        raise ValueError(f"{key} ({name}): {error}") from error


def _content(observable: Observable) -> dict[str, Any]:
    tables = [{key: getattr(table, key) for key in _TABLE} for table in observable.tables]
    return {"operation": observable.operation, "tables": dict(enumerate(tables))}


def _read_observable(group: h5py.Group) -> Observable:
    tables = []
    for index in range(len(group["tables"])):
        x, channels, values = hdf5.read_arrays(group, f"tables/{index}", _TABLE).values()
        tables.append(Table(x.astype(float), channels, values.astype(float, copy=False)))
    return Observable(str(hdf5.read_attribute(group, "operation")), tuple(tables))
