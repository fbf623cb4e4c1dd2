"""Train each of `examples/keras_programs.py` as an `Ensemble`, against `model.fit`, and check it.

    python benchmarks/ordinary_programs.py [NAME ...] [--no-check]

KERAS_BACKEND chooses the backend. The exit status is 1 if any program falls short.
"""

import argparse
import dataclasses
import inspect
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import keras
import numpy as np

import n3check
from n3check.core.result import Report
from n3check.driver.request import Request
from n3check.driver.run import Run
from n3check.driver.setup import Setup
from n3check.launch.pool import Pool

EXAMPLES = Path(__file__).parents[1] / "examples"
EPOCHS = 2
#: Rounding reaches about 1e-5 in these few updates, and another member's draws 1e-1.
CLOSE = 1e-3


def fit_alone(
    models: Any, seed: int, options: dict[str, Any], around: Callable[[Any], Any] = list
) -> tuple[Any, dict[str, Any]]:
    """With nothing but Keras, and whatever `around` makes of the callbacks."""
    keras.utils.set_random_seed(seed)
    model = models.build(*[seed] * ("seed" in inspect.signature(models.build).parameters))
    own = {key: value for key, value in options.items() if key != "callbacks"}
    own = {key: value(seed) if callable(value) else value for key, value in own.items()}
    if (held_out := own.pop("validation_rows", None)) is not None:
        own["validation_data"] = own["x"][held_out], own["y"][held_out]
    if (rows := own.pop("rows", None)) is not None:
        own["x"], own["y"] = own["x"][rows], own["y"][rows]
    callbacks = around(models.callbacks() if models.callbacks else [])
    return model, model.fit(**own, callbacks=callbacks).history


def options_of(models: Any) -> dict[str, Any]:
    """For the first epochs, in the order of the rows."""
    names = {field.name for field in dataclasses.fields(models)} - {"build", "seeds", "patience"}
    given = {name: getattr(models, name) for name in names - {"min_delta"}}
    for name in ("x", "validation_data"):
        if type(given[name]).__name__ == "Recorded":
            given[name] = Batches(given[name])
    options = {name: value for name, value in given.items() if value is not None}
    return options | {"epochs": EPOCHS, "shuffle": False, "verbose": 0}


class Batches(keras.utils.PyDataset):
    """`Models` keeps the batches of a dataset, and this makes a dataset of them again."""

    def __init__(self, batches: Any) -> None:
        super().__init__()
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Any:
        return tuple(part.astype("float32") for part in self.batches[index][:2])


def distance_from_model_fit(models: Any) -> tuple[float, str]:
    """The last member's largest relative difference: in a log, or in the change of its weights."""
    options, ensemble = options_of(models), n3check.Ensemble(models.build, models.seeds)
    start = ensemble.replica(-1).get_weights()
    history = ensemble.fit(**options)[-1]
    alone, expected = fit_alone(models, models.seeds[-1], options)
    ours, theirs = (flat(model.get_weights()) for model in (ensemble.replica(-1), alone))
    change = theirs - flat(start) if start else theirs
    distances = [np.linalg.norm(ours - theirs) / np.linalg.norm(change)]
    for name, values in expected.items():
        distances.append(np.abs(history[name] - values).max() / (np.abs(values).max() or 1))
    return float(np.max(distances)), ensemble.method


def flat(weights: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(weight) for weight in weights])


def checked(name: str, pool: Pool) -> Report:
    """As `n3check.check`, in workers that serve one program after another."""
    request = Request(subject=f"{EXAMPLES / 'keras_programs.py'}:{name}")
    with Run(setup := Setup.of(request), pool=pool) as run:
        return Report(tuple(map(run.check, setup.checks)))


def main(pool: Pool) -> None:
    sys.path.insert(0, str(EXAMPLES))
    programs = import_module("keras_programs").PROGRAMS
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--no-check", action="store_true")
    arguments, good = parser.parse_args(), 0
    for name in (names := arguments.names or list(programs)):
        began, verdict, notes = time.perf_counter(), "", []
        distance, method = distance_from_model_fit(programs[name]())
        if not arguments.no_check:
            try:
                report = checked(name, pool)
                verdict = report.verdict
                notes = [f"{c.name}: {c.summary}" for c in report.checks if c.status != "pass"]
            except n3check.BadInput as error:
                verdict, notes = "refused", [str(error)]
        good += distance < CLOSE and verdict in ("", "agree")
        way, seconds = method.partition(";")[0].partition(", as")[0], time.perf_counter() - began
        line = f"{name:32}{distance:8.0e}  {verdict:9}{seconds:4.0f} s  {way}"
        print(line, *notes, sep="\n    ", flush=True)
    print(f"{good} of {len(names)} match model.fit{'' if arguments.no_check else ' and agree'}")
    sys.exit(good < len(names))


if __name__ == "__main__":
    with Pool() as workers:
        main(workers)
