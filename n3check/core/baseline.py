"""A baseline and its file. docs/baselines.md describes the layout."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from n3check.core import limits
from n3check.core.files import (
    read_array,
    read_json,
    reading_hdf5,
    write_array,
    write_json,
    writing_hdf5,
)
from n3check.core.job import StoppingRule
from n3check.core.trace import Layout, Losses, Outcome, Step
from n3check.core.trace_file import layout_of

FORMAT = 1
_ARRAYS = ("before", "after", "training_terms", "validation_terms", "gradient_norms")


class Stops(NamedTuple):
    """What a stopper made of scripted losses under one rule."""

    rule: StoppingRule
    answers: list[tuple[Outcome, int]]  # as `Subject.replay` returns them


@dataclass(frozen=True, eq=False)
class Baseline:
    dtype: str
    rule: StoppingRule
    settings: dict[str, Any]
    environment: dict[str, Any]
    layout: Layout
    inputs: dict[int, dict[str, np.ndarray]]  # by replica
    initial: dict[str, np.ndarray]  # by backend: (replicas, state)
    steps: dict[int, dict[int, Step]]  # by epoch, then by replica
    scripts: dict[str, Losses]
    stops: list[Stops]
    probe: np.ndarray  # of the stock optimizer where this was recorded


def write_baseline(baseline: Baseline, path: Path) -> None:
    steps = [step for own in baseline.steps.values() for step in own.values()]
    about: dict[str, Any] = {
        **{key: getattr(baseline, key) for key in ("dtype", "settings", "environment")},
        "rule": asdict(baseline.rule),
        "layout": asdict(baseline.layout),
        "replicas": list(baseline.inputs),
        "inputs": list(next(iter(baseline.inputs.values()))),
        "backends": list(baseline.initial),
        "epochs": list(baseline.steps),
        "scripts": list(baseline.scripts),
        "stops": [[asdict(rule), answers] for rule, answers in baseline.stops],
    }
    arrays: dict[str, np.ndarray] = {
        "probe": baseline.probe,
        **{
            f"inputs/{k}": np.stack([o[k] for o in baseline.inputs.values()])
            for k in about["inputs"]
        },
        **{f"initial/{backend}": states for backend, states in baseline.initial.items()},
        **{f"steps/{key}": np.stack([getattr(step, key) for step in steps]) for key in _ARRAYS},
    }
    for group, rows in (
        ("steps", [s.losses for s in steps]),
        ("scripts", baseline.scripts.values()),
    ):
        if rows:
            arrays |= {f"{group}/{k}": v for k, v in Losses.stack(list(rows))._asdict().items()}
    with writing_hdf5(path, "baseline", FORMAT) as file:
        write_json(file, "about", about)
        for key, array in arrays.items():
            write_array(file, key, array)


def read_baseline(path: Path) -> Baseline:
    with reading_hdf5(path, "baseline", FORMAT) as file:
        about = read_json(file, "about")
        replicas, layout = about["replicas"], layout_of(about["layout"])
        columns = {key: read_array(file, f"steps/{key}") for key in _ARRAYS}
        _require_numbers(replicas, "replicas", 1, limits.REPLICAS.most)
        _require_numbers(about["epochs"], "epochs", 0, limits.EPOCHS.most)
        losses = _read_losses(file, "steps")
        rows = (
            Step(losses=losses.at(row), **{key: column[row] for key, column in columns.items()})
            for row in range(len(about["epochs"]) * len(replicas))
        )
        inputs = {name: read_array(file, f"inputs/{name}") for name in about["inputs"]}
        scripts = _read_losses(file, "scripts") if about["scripts"] else losses
        baseline = Baseline(
            about["dtype"],
            StoppingRule(**about["rule"]),
            about["settings"],
            about["environment"],
            layout,
            {n: {name: own[i] for name, own in inputs.items()} for i, n in enumerate(replicas)},
            {backend: read_array(file, f"initial/{backend}") for backend in about["backends"]},
            {epoch: {n: next(rows) for n in replicas} for epoch in about["epochs"]},
            {name: scripts.at(index) for index, name in enumerate(about["scripts"])},
            [
                Stops(
                    StoppingRule(**rule), [(Outcome(*outcome), kept) for outcome, kept in answers]
                )
                for rule, answers in about["stops"]
            ],
            read_array(file, "probe"),
        )
        _require_consistent(baseline)
        return baseline


def _require_numbers(numbers: list[Any], name: str, least: int, most: float) -> None:
    valid = all(type(number) is int and least <= number <= most for number in numbers)
    if not (numbers and valid and len(set(numbers)) == len(numbers)):
        raise ValueError(f"its {name} are not distinct whole numbers from {least} to {most}")


def _require_consistent(baseline: Baseline) -> None:
    """A file that contradicts itself must not count against the fit."""
    layout, environment = baseline.layout, baseline.environment
    if baseline.dtype not in ("float32", "float64"):
        raise ValueError("'about' names an unknown dtype")
    nested = [environment.get(key, {}) for key in ("settings", "packages")]
    if not all(isinstance(own, dict) for own in (baseline.settings, *nested)):
        raise ValueError("'about' holds the wrong kind of value for the settings")
    size = max(where.stop for where in layout.slices.values())
    step = next(step for own in baseline.steps.values() for step in own.values())
    widths = size, size, len(layout.training_terms), len(layout.validation_terms)
    widths_of_norms = len(layout.trainable) if step.gradient_norms.size else 0
    for key, width in zip(_ARRAYS, (*widths, widths_of_norms), strict=True):
        if getattr(step, key).shape != (width,):
            raise ValueError(f"'steps/{key}' does not fit the layout")
    if [np.ndim(column) for column in step.losses] != [0, 0, 0, 1, 0]:
        raise ValueError("a loss in 'steps' has the wrong number of axes")
    if any(states.shape != (len(baseline.inputs), size) for states in baseline.initial.values()):
        raise ValueError("'initial' does not hold one state for each replica")
    for rule, answers in baseline.stops:
        lengths = {len(column) for script in baseline.scripts.values() for column in script}
        if len(answers) != len(baseline.scripts) or lengths != {rule.epochs}:
            raise ValueError("the stops do not fit the scripts")


def _read_losses(file: h5py.File, group: str) -> Losses:
    return Losses(*(read_array(file, f"{group}/{name}") for name in Losses._fields))
