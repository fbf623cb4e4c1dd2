"""Store a trace as one HDF5 file.

`about` has the `mode`, the `dtype`, the stopping `rule`, the `settings` that affect training, the
`environment`, the `layout` that names the parts of a state, and each replica's outcome and results.
If replicas stop by different rules, `rule` is the first one's, and `rules` has those that differ.
If they differ in their layers or optimizers, the layout has room for the largest of each part. A
replica's own numbers come first in it, in row order, and the rest are zero.

Under `replicas/N/` stand:

- `inputs/*` (points): the pseudodata and the masks.
- `initial_state`: the weights, and then the optimizer's moments.
- `weights`: those that the fit returns.
- `history/training`, `validation`, `score` and `finite` (epochs): the losses, χ² per point, and
  whether all weights are finite.
- `history/penalties` (epochs, sets): the validation losses of positivity.
- `digests` (epochs): a hash of the weights after each epoch.
- `curves/*` (nodes), optional: `x`, and each flavour's x f(x) at the returned weights.
- `twin_noise` (horizon), in a sequential trace: the twins' largest relative difference.
- `first_noise` (3), optional: the same in the first epoch's two losses and its score.
"""

import math
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np

from n3check.core import limits
from n3check.formats.hdf5 import read_about, read_array, read_arrays, reading_hdf5, write_hdf5
from n3check.probe.trace import (
    IGNORED_KEYS,
    Invariant,
    Layout,
    Losses,
    Outcome,
    ReplicaTrace,
    Start,
    Status,
    Trace,
)
from n3check.probe.training import Mode, StoppingRule

_NAME_LISTS = ("trainable", "training_terms", "validation_terms")
_MOST_AXES = 64  # This is NumPy's limit.


def write_trace(trace: Trace, path: Path) -> None:
    about = {field.name: getattr(trace, field.name) for field in fields(trace)}
    del about["variable_norms"], about["rules"]
    if trace.rules:
        about["rules"] = {number: asdict(rule) for number, rule in trace.rules.items()}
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
    arrays = {
        f"replicas/{number}": {
            "initial_state": replica.start.state,
            "weights": replica.weights,
            "digests": replica.digests,
            "inputs": replica.start.inputs,
            "curves": replica.curves,
            "history": replica.history._asdict(),
            "twin_noise": replica.twin_noise,
            "first_noise": replica.first_noise,
        }
        for number, replica in trace.replicas.items()
    }
    write_hdf5(path, "trace", about, arrays)


def read_trace(path: Path) -> Trace:
    with reading_hdf5(path, "trace") as file:
        about = read_about(file)
        if about["mode"] not in get_args(Mode) or about["dtype"] not in ("float32", "float64"):
            raise ValueError("'about' names an unknown mode or dtype")
        _require([about["settings"], about["environment"]], "the settings", dict)
        ignored = about["environment"].get(IGNORED_KEYS, {})
        _require([ignored], "the ignored keys", dict)
        _require(ignored.values(), "an ignored key", str)
        _require([about["seconds"]], "the seconds", int, float)
        layout, rule = layout_of(about["layout"]), rule_of(about["rule"])
        if "rules" in about:
            about["rules"] = {int(number): rule_of(own) for number, own in about["rules"].items()}
        replicas = {}
        for name, labels in about["replicas"].items():
            number = limits.REPLICAS.require(int(name), f"replica {name}")
            replicas[number] = _read_replica(file[f"replicas/{name}"], labels, layout)
        return Trace(**about | {"layout": layout, "rule": rule, "replicas": replicas})


def layout_of(names: dict[str, Any]) -> Layout:
    """Build a layout from its JSON, and refuse one that is impossible or too large."""
    size = 0
    for name, shape in (*names["weights"].items(), *names["moments"].items()):
        _require(shape, f"the shape of '{name}'", int)
        if min(shape, default=0) < 0 or len(shape) > _MOST_AXES:
            raise ValueError(f"the layout gives '{name}' an impossible shape")
        size += math.prod(length or 1 for length in shape)
        limits.STATE_SIZE.require(size, f"the layout, with '{name}',")
    for key in _NAME_LISTS:
        _require(names[key], f"the layout's '{key}'", str)
    return Layout(
        {name: tuple(shape) for name, shape in names["weights"].items()},
        {name: tuple(shape) for name, shape in names["moments"].items()},
        *(tuple(names[key]) for key in _NAME_LISTS),
    )


def rule_of(numbers: dict[str, Any]) -> StoppingRule:
    rule = StoppingRule(**numbers)
    _require(numbers.values(), "the rule", int, float)
    _require([rule.epochs, rule.patience], "the rule's epochs or patience", int)
    limits.EPOCHS.require(rule.epochs, "the rule")
    return rule


def _require(values: Iterable[Any], what: str, *kinds: type) -> None:
    if any(type(value) not in kinds for value in values):
        raise ValueError(f"'about' holds the wrong kind of value for {what}")


def read_losses(group: h5py.Group, key: str) -> Losses:
    return Losses(**read_arrays(group, key, Losses._fields))


def _read_replica(group: h5py.Group, labels: dict[str, Any], layout: Layout) -> ReplicaTrace:
    history = read_losses(group, "history")
    state_size = layout.state_size
    inputs = read_arrays(group, "inputs", labels["inputs"])
    replica = ReplicaTrace(
        start=Start(inputs, _read_vector(group, "initial_state", state_size)),
        history=history,
        digests=_read_vector(group, "digests", history.epochs),
        outcome=Outcome(**labels["outcome"]),
        weights=_read_vector(group, "weights", layout.weight_count),
        results=labels["results"],
        invariants={name: Invariant(*numbers) for name, numbers in labels["invariants"].items()},
        curves=read_arrays(group, "curves", labels.get("curves", [])),
        twin_noise=read_array(group, "twin_noise") if labels["twins"] else None,
        first_noise=_read_vector(group, "first_noise", 3) if "first_noise" in group else None,
    )
    _require(replica.outcome[1:], "an epoch", int, type(None))
    _require(replica.results.values(), "a result", int, float)
    for invariant in replica.invariants.values():
        _require(invariant, "an invariant", int, float)
    if [column.ndim for column in history] != [1, 1, 1, 2, 1]:
        raise ValueError(f"an array in '{group.name}/history' has the wrong number of axes")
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
