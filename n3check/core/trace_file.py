"""Store a trace as one HDF5 file. docs/formats.md describes the layout."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np

from n3check.core.files import (
    read_array,
    read_json,
    reading_hdf5,
    write_array,
    write_json,
    writing_hdf5,
)
from n3check.core.job import Mode, StoppingRule
from n3check.core.trace import (
    Invariant,
    Layout,
    Losses,
    Outcome,
    ReplicaTrace,
    Start,
    Status,
    Trace,
)

FORMAT = 1


def write_trace(trace: Trace, path: Path) -> None:
    about = {field.name: getattr(trace, field.name) for field in fields(trace)}
    del about["variable_norms"]
    about["rule"], about["layout"] = asdict(trace.rule), asdict(trace.layout)
    about["replicas"] = {
        number: {
            "outcome": replica.outcome._asdict(),
            "results": replica.results,
            "invariants": replica.invariants,
            "inputs": list(replica.start.inputs),
            "curves": list(replica.curves),
            "twins": replica.twin_noise is not None,
        }
        for number, replica in trace.replicas.items()
    }
    with writing_hdf5(path, "trace", FORMAT) as file:
        write_json(file, "about", about)
        for number, replica in trace.replicas.items():
            arrays = {
                "initial_state": replica.start.state,
                "weights": replica.weights,
                "digests": replica.digests,
                **{f"inputs/{name}": array for name, array in replica.start.inputs.items()},
                **{f"curves/{name}": array for name, array in replica.curves.items()},
                **{f"history/{name}": array for name, array in replica.history._asdict().items()},
            }
            if replica.twin_noise is not None:
                arrays["twin_noise"] = replica.twin_noise
            for key, array in arrays.items():
                write_array(file, f"replicas/{number}/{key}", array)


def read_trace(path: Path) -> Trace:
    with reading_hdf5(path, "trace", FORMAT) as file:
        about = read_json(file, "about")
        if about["mode"] not in get_args(Mode) or about["dtype"] not in ("float32", "float64"):
            raise ValueError("'about' names an unknown mode or dtype")
        layout = layout_of(about["layout"])
        replicas = {
            int(number): _read_replica(file[f"replicas/{number}"], labels, layout)
            for number, labels in about["replicas"].items()
        }
        rule = StoppingRule(**about["rule"])
        return Trace(**about | {"layout": layout, "rule": rule, "replicas": replicas})


def layout_of(names: dict[str, Any]) -> Layout:
    """From its JSON."""
    return Layout(
        {name: tuple(shape) for name, shape in names["weights"].items()},
        {name: tuple(shape) for name, shape in names["moments"].items()},
        *(tuple(names[key]) for key in ("trainable", "training_terms", "validation_terms")),
    )


def _read_replica(group: h5py.Group, labels: dict[str, Any], layout: Layout) -> ReplicaTrace:
    history = Losses(*(read_array(group, f"history/{name}") for name in Losses._fields))
    state_size = max(where.stop for where in layout.slices.values())
    replica = ReplicaTrace(
        start=Start(
            {name: read_array(group, f"inputs/{name}") for name in labels["inputs"]},
            _read_vector(group, "initial_state", state_size),
        ),
        history=history,
        digests=_read_vector(group, "digests", history.epochs),
        outcome=Outcome(**labels["outcome"]),
        weights=_read_vector(group, "weights", layout.weight_count),
        results=labels["results"],
        invariants={name: Invariant(*numbers) for name, numbers in labels["invariants"].items()},
        curves={name: read_array(group, f"curves/{name}") for name in labels.get("curves", [])},
        twin_noise=read_array(group, "twin_noise") if labels["twins"] else None,
    )
    if any(len(column) != history.epochs for column in history):
        raise ValueError(f"the arrays in '{group.name}/history' differ in length")
    if not history.epochs:
        raise ValueError(f"'{group.name}/history' holds no epoch")
    noise = replica.twin_noise
    if noise is not None and (noise.ndim != 1 or not np.all((noise >= 0) & (noise < 1))):
        raise ValueError(f"'{group.name}/twin_noise' holds numbers outside [0, 1)")
    if replica.outcome.status not in get_args(Status):
        raise ValueError(f"'{group.name}' has the unknown status {replica.outcome.status!r}")
    return replica


def _read_vector(group: h5py.Group, key: str, size: int) -> np.ndarray:
    vector = read_array(group, key)
    if vector.shape != (size,):
        raise ValueError(f"'{group.name}/{key}' has shape {vector.shape}, not ({size},)")
    return vector
