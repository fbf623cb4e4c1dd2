"""Why one step differs: find its stage, then test the causes that act there."""

from n3check.checks import losses
from n3check.checks.sides import Sides
from n3check.core.quantity import Kind
from n3check.core.result import Divergence
from n3check.diagnose.causes import precision, step_experiments, terms
from n3check.diagnose.failing_step import FailingStep
from n3check.diagnose.finding import IMITATED, Finding

_AFTER_UPDATE = (Kind.VALIDATION, Kind.PENALTY, Kind.SCORE)
_STAGES = dict.fromkeys((Kind.TRAINING, *_AFTER_UPDATE), "loss term") | {
    Kind.GRADIENT: "gradient", Kind.UPDATE: "update", Kind.OPTIMIZER: "update",
}  # fmt: skip


def diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    replica, epoch, quantity = divergence.replica, divergence.epoch, divergence.typed
    finding.stage = _STAGES.get(quantity.kind, "invariant")
    if replica is None or epoch is None or epoch not in sides.trace.replicas[replica].steps:
        return
    if sides.problem.training_of(replica).batches > 1:
        _in_one_batch(sides, finding)
        return
    failing = FailingStep(sides, replica, epoch, quantity)
    if quantity not in failing.judge.quantities.names:
        if finding.stage != "invariant":
            finding.experiments.append(
                "no single step shows it, so an earlier stage may be at fault"
            )
        return
    if terms.running_means(failing, finding):
        return
    if failing.status() != "different":
        finding.experiments.append(
            "the same step, taken anew from its state, does not differ; so look outside it, as at "
            "a callback that changes the weights or the learning rate"
        )
        return

    state = failing.recorded.after if quantity.kind in _AFTER_UPDATE else failing.recorded.before
    finding.stage, finding.source = failing.first_intermediate(state) or (finding.stage, "")
    tests = (*step_experiments(finding.stage), _other_problems, precision.leak)
    if not any(test(failing, finding) for test in tests) and finding.surveys:
        _survey(failing, finding)


def _in_one_batch(sides: Sides, finding: Finding) -> None:
    """The experiments need a single update, so they are made on the first batch alone."""
    with sides.vary(sides.problem.in_one_batch()) as simple:
        result = losses.run(simple)
        if result.divergence:
            diagnose(simple, result.divergence, finding)
    outcome = {"pass": "nothing differs", "error": "n3check cannot tell"}
    seen = outcome.get(result.status, result.summary)
    finding.experiments.insert(0, f"on the first batch alone: {seen}")


def _survey(failing: FailingStep, finding: Finding) -> None:
    """No cause is confirmed, so say what the difference depends on."""
    problem, vanishes = failing.sides.problem, {}
    if len(failing.states) > 1:
        vanishes["with the replica alone"] = failing.vanishes_alone
        vanishes["with the replicas permuted"] = failing.vanishes_permuted
        effect = "changes" if failing.follows_neighbours else "does not change"
        finding.experiments.append(f"with other weights in its neighbours, the step {effect}")
    if finding.stage == "update" and (unclipped := problem.unclipped()):
        vanishes["without clipping"] = failing.vanishes_with(unclipped)
        finding.stage = "clipping" if vanishes["without clipping"] else "update"
    if problem.training.dtype != "float64" and (double := problem.in_float64()):
        vanishes["in float64"] = failing.vanishes_with(double)
    for condition, gone in vanishes.items():
        finding.experiments.append(f"{condition}, the difference {'vanishes' if gone else 'stays'}")


def _other_problems(failing: FailingStep, finding: Finding) -> bool:
    """The causes that only the problem knows how to imitate."""
    for cause, problem in failing.sides.problem.imitations(finding.stage):
        with failing.sides.vary(problem) as varied:
            holds = failing.status(sides=varied, only=failing.kin) == "equal"
            if finding.confirms(cause, holds, IMITATED):
                return True
    return False
