"""`accumulate`: micro-batches give the update of the one batch that they make up."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from n3check.checks.numerics.tolerance import Fixed, Judge, Judgement, Quantities
from n3check.checks.sides import Sides
from n3check.core.accumulation import Accumulator, Mistakes, Updates, Windows
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult
from n3check.probe.plan import Twin

NAME = "accumulate"
NEEDS = "accumulates", "this fit does not accumulate; a KerasFit with `build` does"
_ADVICE = (
    "The micro-batches do not move this weight as one batch does. That takes the mean of their "
    "gradients, weighed by their rows, and one call of the optimizer."
)


class Accumulated(NamedTuple):
    """What the subject made of some windows."""

    fit: Accumulator
    windows: Windows
    found: dict[str, np.ndarray]

    def whole(self, mistakes: Mistakes, twin: Twin | None) -> tuple[Updates, Updates]:
        return self.fit.whole(self.windows, mistakes, twin)

    def judge(self, mistakes: Mistakes | None = None, fixed: Fixed | None = None) -> Judgement:
        whole = cache(partial(self.whole, mistakes or Mistakes()))
        expected, weights = whole(None)
        names = [name for name in expected if name in self.found]
        parts = Quantities.of(_part(name, expected[name].size) for name in names)

        def flat(values: dict[str, np.ndarray]) -> np.ndarray:
            return np.concatenate([values[name].ravel() for name in names], dtype=float)

        def twin_values(twin: Twin) -> np.ndarray:
            return flat(whole(twin)[0])

        dtype = next(iter(weights.values())).dtype
        # An update is a difference of weights, so it is known only to their last places.
        ulps = 2 * float(np.finfo(dtype).eps) * sum(map(len, self.windows))
        allowance = [ulps * np.linalg.norm(weights.get(name, 0)) for name in names]
        judge = Judge(parts, dtype.name, fixed)
        return judge(flat(self.found), flat(expected), twin_values, np.array(allowance))

    def distance(self, mistakes: Mistakes) -> float:
        """A quick look, which needs no twins."""
        expected, _ = self.whole(mistakes, None)
        updates = [name for name in expected if _quantity(name).kind is Kind.UPDATE]
        return float(np.linalg.norm([np.linalg.norm(self.found[n] - expected[n]) for n in updates]))


def _quantity(key: str) -> Quantity:
    """From a key of an accumulator's `Updates`."""
    kind, _, name = key.partition(" ")
    return Quantity(Kind(kind), name)


def _part(key: str, size: int) -> tuple[Quantity, int, str]:
    quantity = _quantity(key)
    return quantity, size, "update" if quantity.kind is Kind.UPDATE else key.split()[-1]


def run(sides: Sides) -> CheckResult:
    fit = sides.subject_as(Accumulator)
    cases, features = fit.accumulation()
    sides.about.setdefault("subject", sides.subject.environment())
    for number, (case, windows) in enumerate(cases.items()):
        sides.progress("accumulating", number, len(cases))
        trial = Accumulated(fit, windows, fit.accumulated(windows))
        status, mismatch, _ = trial.judge(fixed=sides.fixed)
        if mismatch and status == "different":
            sides.evidence[NAME] = trial
            found = mismatch.divergence(None, None, _ADVICE)
            return CheckResult.failed(NAME, found.about(found.typed.noting(f"with {case}")))
        if mismatch:
            summary = f"with {case}, {mismatch.quantity} differs by what rounding might explain"
            return CheckResult(NAME, "error", summary)
    summary = f"the updates are those of whole batches, with {', '.join(cases)}; {features}"
    return CheckResult(NAME, "pass", summary, details={"windows": cases})
