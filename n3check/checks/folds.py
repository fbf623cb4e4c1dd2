"""`folds`: what must hold of a scan's fold in either mode, since both may share a fault."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from n3check.checks.inputs import unlike, unlike_result
from n3check.checks.sides import Sides
from n3check.core.account import Entry, left_out, unexplained
from n3check.core.folds import Fold, FoldProblem, FoldSubject
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence

NAME = "folds"
NEEDS = "folds", "it needs --subject n3fit with --hyperopt"
HELD_OUT = Quantity(Kind.OTHER, "training chi2 of an error in the held-out points alone")
_SETTING_ADVICE = "Every fold of a trial must start with the settings of the trial's first fold."
_LEAK_ADVICE = "The held-out data are fitted, so the scan scores data that the fold has seen."


def run(sides: Sides) -> CheckResult:
    fold = cast(FoldProblem, sides.problem).fold
    if settings := unlike(fold.starts[sides.replicas[0]].settings or {}, fold.first_settings):
        return unlike_result(NAME, None, settings, _SETTING_ADVICE)
    effects = sides.subject_as(FoldSubject).held_out_effects(sides.replicas)
    for replica, chi2 in effects.items():
        if chi2:
            found = Divergence.of(replica, 0, HELD_OUT, chi2, 0.0, _LEAK_ADVICE)
            return CheckResult.failed(NAME, found)
    summary = "it has its trial's settings"
    summary += ", and no held-out point enters its training loss" * bool(effects)
    overfit = [] if effects else [left_out("the held-out points", "the fold is set to fit them")]
    return CheckResult(NAME, "pass", summary).given([*overfit, *_unlike_the_scan(sides, fold)])


def _unlike_the_scan(sides: Sides, fold: Fold) -> Iterator[Entry]:
    """The other checks see the fold as it is when built alone, which must be the scan's."""
    starts = sides.starts
    repeats = sides.about["subject"]["device"] == "cpu" and not sides.problem.abilities.draws
    for number, start in starts.items():
        own = fold.starts[number]
        pairs = [(start.state, own.state), *((v, own.inputs[k]) for k, v in start.inputs.items())]
        pairs += [(sides.trace.replicas[number].weights, fold.weights[number])] if repeats else []
        same = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
        if not same or unlike(start.settings or {}, own.settings or {}):
            why = "it is not the fit of this fold built alone, so an earlier fold has left a trace"
            yield unexplained(f"the scan's own fit of replica {number}", why)
    if not repeats:
        why = "a fit with dropout or on a GPU does not repeat; its start is that of the checked fit"
        yield left_out("the weights that the scan returned", why)
