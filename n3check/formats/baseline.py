"""A baseline and its file.

It is HDF5. `about` holds the `dtype`, `rule`, `settings`, `environment` and `layout`, and the lists
`replicas`, `epochs`, `inputs`, `backends` and `scripts`. Its `stops` pair each of several rules
with one `[[status, stop epoch, best epoch], epoch of the returned weights]` for each script. If
replicas have other trials, `rules` has the rules that differ from the first one's, and `probes`
lists the replicas with another optimizer. Steps are ordered by epoch, and then by replica.

- `inputs/*` (replicas, points) has the pseudodata and masks.
- `initial/BACKEND` (replicas, state) has the weights, and then the moments.
- `steps/before`, `after`, `training_terms`, `validation_terms` and `gradient_norms` have a row for
  each step. The last has no columns if the fit shows no gradients.
- `steps/training`, `validation`, `score`, `finite` and `penalties` are what the stopper reads.
- `scripts/*` (scripts, epochs[, sets]), optional, has the same five for the scripted losses.
- `probe` and `probes/N` (200, 1 + moments, 16) are the stock optimizer's answers to fixed
  gradients.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from n3check.core import limits
from n3check.formats.hdf5 import read_about, read_array, read_arrays, reading_hdf5, write_hdf5
from n3check.formats.trace import layout_of, read_losses, rule_of
from n3check.probe.trace import Layout, Losses, Outcome, Step
from n3check.probe.training import StoppingRule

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
    #: Of the replicas that have another rule than `rule`, or another optimizer than `probe`'s.
    rules: dict[int, StoppingRule] = field(default_factory=dict)
    probes: dict[int, np.ndarray] = field(default_factory=dict)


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
    if baseline.rules or baseline.probes:
        about["rules"] = {number: asdict(rule) for number, rule in baseline.rules.items()}
        about["probes"] = list(map(str, baseline.probes))
    inputs, scripts = baseline.inputs.values(), list(baseline.scripts.values())
    arrays = {
        "probe": baseline.probe,
        "probes": {str(number): probe for number, probe in baseline.probes.items()},
        "inputs": {name: np.stack([own[name] for own in inputs]) for name in about["inputs"]},
        "initial": baseline.initial,
        "steps": {key: np.stack([getattr(step, key) for step in steps]) for key in _ARRAYS}
        | Losses.stack([step.losses for step in steps])._asdict(),
        "scripts": Losses.stack(scripts)._asdict() if scripts else None,
    }
    write_hdf5(path, "baseline", about, arrays)


def read_baseline(path: Path) -> Baseline:
    with reading_hdf5(path, "baseline") as file:
        about = read_about(file)
        replicas, layout = about["replicas"], layout_of(about["layout"])
        columns = read_arrays(file, "steps", _ARRAYS)
        _require_numbers(replicas, "replicas", 1, limits.REPLICAS.most)
        _require_numbers(about["epochs"], "epochs", 0, limits.EPOCHS.most)
        losses = read_losses(file, "steps")
        rows = (
            Step(losses=losses.at(row), **{key: column[row] for key, column in columns.items()})
            for row in range(len(about["epochs"]) * len(replicas))
        )
        inputs = read_arrays(file, "inputs", about["inputs"])
        scripts = read_losses(file, "scripts") if about["scripts"] else losses
        stops = [
            Stops(rule_of(rule), [(Outcome(*outcome), kept) for outcome, kept in answers])
            for rule, answers in about["stops"]
        ]
        baseline = Baseline(
            about["dtype"],
            rule_of(about["rule"]),
            about["settings"],
            about["environment"],
            layout,
            {n: {name: own[i] for name, own in inputs.items()} for i, n in enumerate(replicas)},
            read_arrays(file, "initial", about["backends"]),
            {epoch: {n: next(rows) for n in replicas} for epoch in about["epochs"]},
            {name: scripts.at(index) for index, name in enumerate(about["scripts"])},
            stops,
            read_array(file, "probe"),
            {int(n): rule_of(rule) for n, rule in about.get("rules", {}).items()},
            {int(n): read_array(file, f"probes/{n}") for n in about.get("probes", ())},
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
    size = layout.state_size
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
    lengths = {len(column) for script in baseline.scripts.values() for column in script}
    for rule, answers in baseline.stops:
        if len(answers) != len(baseline.scripts) or lengths != {rule.epochs}:
            raise ValueError("the stops do not fit the scripts")
