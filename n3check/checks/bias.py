"""The part of `losses` that looks across epochs, for an error too small to see in one step."""

from collections.abc import Iterator
from functools import cache
from itertools import compress, groupby
from math import ceil, log2

import numpy as np
from scipy.special import bdtrc

from n3check.checks.numerics.step import StepJudge
from n3check.checks.numerics.tolerance import CLOSE_TWINS
from n3check.checks.sides import Sides
from n3check.checks.step_auditor import Judged, StepAuditor
from n3check.core.quantity import Kind
from n3check.core.result import Divergence
from n3check.probe.plan import Twin
from n3check.probe.trace import Step

#: Rounding is biased too, so a relative bias below this is never reported.
SMALLEST = {"float32": 3e-6, "float64": 1e-12}
_ALONE = 4  # times that, in one replica
#: Nor is one below this many times the largest bias that a twin shows.
_MULTIPLE = 10
_TWIN_STEPS, _IDLE_STEPS = 60, 8
#: For one quantity, were the errors' signs independent.
_SIGNIFICANCE = 1e-9
FEWEST_STEPS = ceil(-log2(_SIGNIFICANCE))  # that can reach it
_ADVICE = (
    "Each step is within rounding, but the errors point the same way in far too many steps. "
    "Look for a constant that is slightly off."
)


def bias_divergences(sides: Sides, rows: list[Judged]) -> Iterator[Divergence]:
    """All replicas together, then each alone, whose own rounding does not average out."""
    if sides.fixed:
        return
    judge, least = sides.step_judge(rows[0].step), SMALLEST[sides.training.dtype]
    alone = [list(group) for _, group in groupby(rows, lambda row: row.replica)]
    if len(alone) > 1:
        yield from _biases(sides, judge, rows, least)
    for group in alone:
        yield from _biases(sides, judge, group, _ALONE * least)


def _biases(
    sides: Sides, judge: StepJudge, rows: list[Judged], least: float
) -> Iterator[Divergence]:
    @cache
    def step(index: int, twin: Twin | None) -> Step:
        replica, epoch, taken, *_ = rows[index]
        return sides.reference_step(replica, epoch, taken)(twin)

    @cache
    def twin_errors(index: int, twin: Twin) -> np.ndarray:
        return judge.signed_errors(step(index, twin), step(index, None))[0]

    def twin_bias(twin: Twin, part: int) -> float:
        """The size of a quantity's median error, over some of the steps in which it has one.

        A quantity that is itself rounding noise has a size of its own in each implementation.
        """
        sides.progress("measuring the bias of rounding", 0, 0)
        known = np.flatnonzero(np.isfinite(errors[part])).tolist()
        spread = known[:: len(known) // _TWIN_STEPS + 1]
        own = np.ma.masked_invalid(
            [twin_errors(index, twin)[part] for index in spread]
        ).compressed()
        small = own.size and _MULTIPLE * np.median(abs(own)) < 1
        return abs(float(np.median(own))) if small else np.inf

    def is_idle(part: int, showing: list[Judged]) -> bool:
        """Each implementation has a noise of its own in such a weight's gradient."""
        kind, name, *_ = judge.quantities.names[part]
        return kind in (Kind.GRADIENT, Kind.UPDATE, Kind.OPTIMIZER) and all(
            StepAuditor.of(sides).idle.is_idle(judge, name, row.replica, row.epoch, row.step)
            for row in showing[:: len(showing) // _IDLE_STEPS + 1]
        )

    errors = np.array([row.errors for row in rows]).T
    allowed = np.array([row.optimizers for row in rows]).T + least
    suspects, measured = list(range(len(errors))), np.zeros(len(errors))
    for twin in (None, *CLOSE_TWINS):  # each is run only while a bias is unexplained
        if twin:
            for part in suspects:
                measured[part] = max(measured[part], _MULTIPLE * twin_bias(twin, part))
        suspects = [k for k in suspects if _one_sided(errors[k], allowed[k] + measured[k])]
    for part in suspects:
        known = errors[part][np.isfinite(errors[part])]
        bias = float(np.median(known))
        showing = errors[part] * np.sign(bias) > allowed[part] + measured[part]
        if is_idle(part, list(compress(rows, showing))):
            continue
        epoch, replica = min((row.epoch, row.replica) for row in compress(rows, showing))
        quantity = judge.quantities.names[part].noting(f"(median ratio of {len(known)} steps)")
        tolerance = least + float(measured[part])
        yield Divergence.of(replica, epoch, quantity, 1 + bias, 1.0, _ADVICE, abs(bias), tolerance)


def _one_sided(errors: np.ndarray, allowed: np.ndarray) -> bool:
    """A sign test: do significantly more than half of the errors exceed `allowed` on one side?"""
    known = np.isfinite(errors)
    beyond = max(np.sum(sign * errors[known] > allowed[known]) for sign in (1, -1))
    return bool(bdtrc(beyond - 1, known.sum(), 0.5) < _SIGNIFICANCE)  # the binomial's upper tail
