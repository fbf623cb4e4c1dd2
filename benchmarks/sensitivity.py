"""The smallest relative error that is caught in a layer's output, a loss term and an update."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import Task, run_checks

from n3check.fits.faults.swap import Planted, swap
from n3check.launch.pool import Pool

#: Each search starts at the first error, and goes on down while it is caught.
_ERRORS = {"float32": (1e-3, 1e-4, 1e-5, 1e-6), "float64": (1e-8, 1e-9, 1e-10, 1e-11, 1e-12)}


@dataclass(frozen=True)
class Scaled:
    """One place's numbers, times 1 + `error`."""

    name: str
    error: float

    def planted(self) -> Planted:
        from keras import ops

        from n3check.fits.pdf.stacked_model import StackedPdfModel
        from n3check.fits.stacked.multidense import MultiDense
        from n3check.fits.stacked.optimizer import JoinedOptimizer

        def layer(right: Any, own: Any, inputs: Any, **_: Any) -> Any:
            return right(own, inputs) * (1 + self.error * (own.name == "dense_1"))

        def term(right: Any, *arguments: Any) -> Any:
            training, *others = right(*arguments)
            factors = 1 + self.error * (np.arange(training.shape[1]) == 1)
            return training * factors.astype(arguments[0].problem.training.dtype), *others

        def update(right: Any, own: Any, *arguments: Any) -> None:
            weight = own.trainable["dense_1/kernel"]
            before = ops.copy(weight)
            right(own, *arguments)
            after = ops.copy(weight)
            weight.assign(after + (after - before) * self.error)

        return {
            "layer": swap(MultiDense, "call", layer),
            "term": swap(StackedPdfModel, "_chi2", term),
            "update": swap(JoinedOptimizer, "apply", update),
        }[self.name]


def tasks() -> Iterator[Task]:
    for dtype in _ERRORS:
        for place in ("layer", "term", "update"):
            yield Task(search, (place, dtype))


def search(pool: Pool, place: str, dtype: str) -> dict[str, Any]:
    overrides = {
        "double_precision": dtype == "float64",
        "n3check.checks": "losses",
        "n3check.diagnose": False,
    }
    row: dict[str, Any] = {"place": place, "dtype": dtype, "smallest": None}
    for error in _ERRORS[dtype]:
        (result,) = run_checks(pool, "basic.yml", overrides, Scaled(place, error)).checks
        if result.status != "fail":
            return row | {"then": f"{error:g}: {result.status}: {result.summary}"}
        row |= {"smallest": error, f"{error:g}": result.summary}
    return row


def summary(rows: list[dict[str, Any]]) -> str:
    found = ", ".join(f"{row['dtype']} {row['place']} {row['smallest']}" for row in rows)
    return f"smallest relative errors caught: {found}"
