"""Why a fold of a scan is wrong in both modes: build it again with one thing changed."""

from typing import cast

from n3check.checks.folds import HELD_OUT
from n3check.checks.sides import Sides
from n3check.core.folds import FoldProblem, FoldSubject
from n3check.core.result import Divergence
from n3check.diagnose.finding import Finding

MEANINGS = {
    "fold-mask-on-eigenmodes": (
        "A fold's mask counts data points, but is applied to the eigenmodes of the diagonal basis, "
        "which mix all datasets. Scan with diagonal_basis: false."
    ),
    "multiplier-from-positivity": (
        "From the second fold on, an integrability multiplier starts at positivity's first value. "
        "Reset each set to its own."
    ),
}
_OTHER_MULTIPLIER = 37.0


def _diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    problem, quantity = cast(FoldProblem, sides.problem), divergence.typed
    if quantity == HELD_OUT:
        finding.stage = "fold mask"
        with sides.vary(problem.in_data_basis()) as varied:
            effects = varied.subject_as(FoldSubject).held_out_effects(sides.replicas)
        evidence = "without the diagonal basis, the held-out points add exactly nothing"
        finding.confirms("fold-mask-on-eigenmodes", not any(effects.values()), evidence)
        return

    def setting(of: Sides) -> object:
        return (of.starts[sides.replicas[0]].settings or {}).get(quantity.name)

    finding.stage = "settings"
    if setting(sides) != divergence.subject:
        finding.experiments.append("built without the trials before it, the fold has another value")
        return
    with sides.vary(problem.with_first_positivity(_OTHER_MULTIPLIER)) as varied:
        holds = setting(varied) == _OTHER_MULTIPLIER
    evidence = f"with {_OTHER_MULTIPLIER:g} as positivity's first multiplier, this one is that too"
    finding.confirms("multiplier-from-positivity", holds, evidence)


DIAGNOSES = {"folds": _diagnose}
