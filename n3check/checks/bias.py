"""The part of `losses` that looks across epochs, for an error too small to see in one step."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from n3check.checks.sides import Sides
from n3check.compare.step import StepJudge
from n3check.compare.tolerance import CLOSE_TWINS
from n3check.core.result import Divergence
from n3check.core.trace import Step

#: Rounding is biased too, so a relative bias below this is never reported.
SMALLEST = {"float32": 3e-6, "float64": 1e-12}
#: Nor is one below this many times the largest bias that a twin shows.
_MULTIPLE = 10
_TWIN_STEPS = 100
#: For one quantity, were the errors' signs independent.
_SIGNIFICANCE = 1e-9
_ADVICE = (
    "Each step is within rounding, but the errors point the same way in far too many steps. "
    "Look for a constant that is slightly off."
)


class SignedErrors:
    """Collects each quantity's relative errors, over all steps of all replicas."""

    def __init__(self, sides: Sides, judge: StepJudge) -> None:
        self._sides, self._judge = sides, judge
        self._steps: list[tuple[int, int, Step]] = []
        self._rows: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, replica: int, epoch: int, subject: Step, reference: Step) -> None:
        self._steps.append((replica, epoch, subject))
        self._rows.append(self._judge.signed_errors(subject, reference))

    def divergences(self) -> Iterator[Divergence]:
        if self._sides.fixed:
            return
        errors, optimizers = map(np.array, zip(*self._rows, strict=True))
        least = SMALLEST[self._sides.training.dtype]
        for part, name in enumerate(self._judge.quantities.names):
            own, allowed = errors[:, part], optimizers[:, part] + least
            if not _one_sided(own, allowed):
                continue
            measured = _MULTIPLE * float(self._twin_biases[part])
            if _one_sided(own, allowed + measured):
                bias = float(np.median(own[np.isfinite(own)]))
                showing = np.flatnonzero(own * np.sign(bias) > allowed + measured)
                epoch, replica = min((self._steps[i][1], self._steps[i][0]) for i in showing)
                quantity = f"{name}, as a median ratio over {np.isfinite(own).sum()} steps,"
                yield Divergence(
                    replica, epoch, quantity, 1 + bias, 1.0, _ADVICE, abs(bias), least + measured
                )

    @cached_property
    def _twin_biases(self) -> np.ndarray:
        """Each quantity's largest median error among the twins, on steps spread over the fit."""
        chosen, rows = self._steps[:: len(self._steps) // _TWIN_STEPS + 1], []
        twins = [
            t for t in CLOSE_TWINS if not (t.float64 and self._sides.training.dtype == "float64")
        ]
        for done, (replica, epoch, step) in enumerate(chosen):
            self._sides.progress("measuring the bias of rounding", done, len(chosen))
            plain, *others = (
                self._sides.reference.step(replica, epoch, step.before, step.after, twin)
                for twin in (None, *twins)
            )
            rows.append([self._judge.signed_errors(other, plain)[0] for other in others])
        medians = np.ma.median(np.ma.masked_invalid(rows), axis=0)
        return np.ma.max(abs(medians), axis=0).filled(np.inf)


def _one_sided(errors: np.ndarray, allowed: np.ndarray) -> bool:
    """A sign test: do significantly more than half of the errors exceed `allowed` on one side?"""
    known = np.isfinite(errors)
    beyond = max(np.sum(sign * errors[known] > allowed[known]) for sign in (1, -1))
    if 2 * beyond <= known.sum():
        return False
    from scipy.stats import binomtest  # slow to import, and seldom needed

    test = binomtest(int(beyond), int(known.sum()), alternative="greater")
    return bool(test.pvalue < _SIGNIFICANCE)
