"""`folds`: what must hold of a scan's fold in either mode, since both may share a fault."""

from typing import cast

import numpy as np

from n3check.checks.inputs import unlike, unlike_result
from n3check.checks.sides import Sides
from n3check.core.account import unexplained
from n3check.core.folds import FoldProblem, FoldSubject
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
    for replica, chi2 in sides.subject_as(FoldSubject).held_out_effects(sides.replicas).items():
        if chi2:
            return CheckResult.failed(
                NAME, Divergence.of(replica, 0, HELD_OUT, chi2, 0.0, _LEAK_ADVICE)
            )
    summary = "it has its trial's settings, and no held-out point enters its training loss"
    why = (
        "the scan began it otherwise than the fit that was checked, so an earlier one left a trace"
    )
    return CheckResult(NAME, "pass", summary).given(
        unexplained(f"the scan's own fit of replica {number}", why)
        for number, start in sides.starts.items()
        if start.settings != fold.starts[number].settings
        or not np.array_equal(start.state, fold.starts[number].state)
    )
