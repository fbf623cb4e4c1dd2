"""The part of `losses` that looks across epochs, for an error too small to see in one step."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from n3check.checks.sides import Sides
from n3check.compare.step import StepJudge
from n3check.compare.tolerance import CLOSE_TWINS
from n3check.core.fit import Twin
from n3check.core.result import Divergence
from n3check.core.trace import Step

#: Rounding is biased too, so a relative bias below this is never reported.
SMALLEST = {"float32": 3e-6, "float64": 1e-12}
_ALONE = 4  # times that, in one replica
#: Nor is one below this many times the largest bias that a twin shows.
_MULTIPLE = 10
_TWIN_STEPS = 60
#: For one quantity, were the errors' signs independent.
_SIGNIFICANCE = 1e-9
_ADVICE = (
    "Each step is within rounding, but the errors point the same way in far too many steps. "
    "Look for a constant that is slightly off."
)


class _Row(NamedTuple):
    epoch: int
    replica: int
    reference: Step
    validated_at: np.ndarray
    errors: np.ndarray  # for each quantity
    optimizers: np.ndarray  # the share of them that two stock optimizers may differ by


class SignedErrors:
    """Collects each quantity's relative errors, over all steps of all replicas."""

    def __init__(self, sides: Sides, judge: StepJudge) -> None:
        self._sides, self._judge = sides, judge
        self._rows: dict[int, list[_Row]] = {}

    def add(self, replica: int, epoch: int, subject: Step, reference: Step) -> None:
        errors = self._judge.signed_errors(subject, reference)
        reference = replace(reference, before=subject.before)  # one copy is enough
        row = _Row(epoch, replica, reference, subject.after, *errors)
        self._rows.setdefault(replica, []).append(row)

    def divergences(self) -> Iterator[Divergence]:
        """All replicas together, then each alone, whose own rounding does not average out."""
        if self._sides.fixed:
            return
        least = SMALLEST[self._sides.training.dtype]
        if len(self._rows) > 1:
            yield from self._biases([row for own in self._rows.values() for row in own], least)
        for own in self._rows.values():
            yield from self._biases(own, _ALONE * least)

    def _biases(self, rows: list[_Row], least: float) -> Iterator[Divergence]:
        errors = np.array([row.errors for row in rows]).T
        allowed = np.array([row.optimizers for row in rows]).T + least
        suspects, measured = list(range(len(errors))), np.zeros(len(errors))
        for twin in (None, *CLOSE_TWINS):  # each is run only while a bias is unexplained
            if twin and suspects:
                measured = np.maximum(measured, _MULTIPLE * self._twin_bias(rows, twin))
            suspects = [k for k in suspects if _one_sided(errors[k], allowed[k] + measured[k])]
        for part in suspects:
            known = errors[part][np.isfinite(errors[part])]
            bias = float(np.median(known))
            showing = errors[part] * np.sign(bias) > allowed[part] + measured[part]
            epoch, replica = min(row[:2] for row in compress(rows, showing))
            quantity = f"{self._judge.quantities.names[part]} (median ratio of {len(known)} steps)"
            tolerance = least + float(measured[part])
            yield Divergence(replica, epoch, quantity, 1 + bias, 1.0, _ADVICE, abs(bias), tolerance)

    def _twin_bias(self, rows: list[_Row], twin: Twin) -> np.ndarray:
        """The size of each quantity's median error, on steps spread over the fit."""
        self._sides.progress("measuring the bias of rounding", 0, 0)
        errors = []
        for epoch, replica, plain, after, *_ in rows[:: len(rows) // _TWIN_STEPS + 1]:
            step = self._sides.reference.step(replica, epoch, plain.before, after, twin)
            errors.append(self._judge.signed_errors(step, plain)[0])
        return abs(np.ma.median(np.ma.masked_invalid(errors), axis=0)).filled(np.inf)


def _one_sided(errors: np.ndarray, allowed: np.ndarray) -> bool:
    """A sign test: do significantly more than half of the errors exceed `allowed` on one side?"""
    known = np.isfinite(errors)
    beyond = max(np.sum(sign * errors[known] > allowed[known]) for sign in (1, -1))
    if 2 * beyond <= known.sum():
        return False
    from scipy.stats import binomtest  # slow to import, and seldom needed

    test = binomtest(int(beyond), int(known.sum()), alternative="greater")
    return bool(test.pvalue < _SIGNIFICANCE)
