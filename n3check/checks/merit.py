"""`merit`: the numbers by which a scan judged a fold are those of one replica at a time."""

from functools import cache
from typing import cast

import numpy as np

from n3check.checks.numerics.tolerance import Judge, Quantities
from n3check.checks.sides import Sides
from n3check.core.account import left_out
from n3check.core.folds import MERIT, FoldProblem, FoldReference
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult
from n3check.probe.plan import Twin

NAME = "merit"
NEEDS = "folds", "it needs --subject n3fit with --hyperopt"
_ADVICE = (
    "At the weights that the scan returned, a replica alone gives another number. Look at the "
    "held-out points and their count, and at what the score takes from the first replica."
)


def run(sides: Sides) -> CheckResult:
    reported = cast(FoldProblem, sides.problem).fold.figures
    if not reported:
        return CheckResult(NAME, "skip", "this n3fit does not score its replicas one by one")
    sides.progress("scoring the fold", 0, 0)
    merit = cache(cast(FoldReference, sides.reference).merit)
    keys = [key for key in reported if key in merit(None)]
    replicas = {Quantity(Kind.OTHER, name, source=str(n)): n for n, name in keys}

    def values(twin: Twin | None) -> np.ndarray:
        return np.array([merit(twin)[key] for key in keys])

    parts = Quantities.of((quantity, 1, str(quantity)) for quantity in replicas)
    found = np.array([reported[key] for key in keys])
    status, mismatch, _ = Judge(parts, sides.training.dtype, sides.fixed)(
        found, values(None), values
    )
    if mismatch and status == "different":
        return CheckResult.failed(
            NAME, mismatch.divergence(replicas[mismatch.quantity], None, _ADVICE)
        )
    if mismatch:
        return CheckResult(NAME, "error", f"rounding might explain the other {mismatch.quantity}")
    if not np.isfinite(found).any():
        return CheckResult(NAME, "error", "no figure of this fold is finite")
    summary = "each replica's figures are those that it gives alone"
    if (None, MERIT) in keys:
        return CheckResult(NAME, "pass", f"{summary}, and so is the {MERIT}, {found[-1]:.6g}")
    why = "this n3fit makes it from the stacked model; the figures that it combines agree"
    return CheckResult(NAME, "pass", summary).given([left_out(f"the {MERIT}", why)])
