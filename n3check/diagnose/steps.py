"""Why one step differs: find its stage, then test the causes that act there."""

from collections.abc import Callable
from dataclasses import replace

from n3check.checks import losses
from n3check.checks.sides import Sides
from n3check.core.quantity import SCORE, Kind
from n3check.core.result import Divergence
from n3check.diagnose import gradients, precision
from n3check.diagnose.failing_step import FailingStep
from n3check.diagnose.finding import IMITATED, Finding

_AFTER_UPDATE = (Kind.VALIDATION, Kind.PENALTY, Kind.SCORE)
_STAGES = dict.fromkeys((Kind.TRAINING, *_AFTER_UPDATE), "loss term") | {
    Kind.GRADIENT: "gradient", Kind.UPDATE: "update", Kind.OPTIMIZER: "update",
}  # fmt: skip


def diagnose(sides: Sides, divergence: Divergence, survey: bool) -> Finding:
    replica, epoch, quantity = divergence.replica, divergence.epoch, divergence.typed
    finding = Finding(_STAGES.get(quantity.kind, "invariant"))
    if replica is None or epoch is None or epoch not in sides.trace.replicas[replica].steps:
        return finding
    if sides.problem.training_of(replica).batches > 1:
        return _in_one_batch(sides, finding, survey)
    failing = FailingStep(sides, replica, epoch, quantity)
    if quantity not in failing.judge.quantities.names:
        if finding.stage != "invariant":
            finding.experiments.append(
                "no single step shows it, so an earlier stage may be at fault"
            )
        return finding
    if precision.running_means(failing, finding):
        return finding
    if failing.status() != "different":
        finding.experiments.append(
            "the same step, taken anew from its state, does not differ; so look outside it, as at "
            "a callback that changes the weights or the learning rate"
        )
        return finding

    state = failing.recorded.after if quantity.kind in _AFTER_UPDATE else failing.recorded.before
    finding.stage, finding.source = failing.first_intermediate(state) or (finding.stage, "")
    tests = (*_TESTS.get(finding.stage, ()), _other_problems, precision.leak)
    if not any(test(failing, finding) for test in tests) and survey:
        _survey(failing, finding)
    return finding


def _in_one_batch(sides: Sides, finding: Finding, survey: bool) -> Finding:
    """The experiments need a single update, so they are made on the first batch alone."""
    with sides.vary(sides.problem.in_one_batch()) as simple:
        result = losses.run(simple)
        if result.divergence:
            finding = diagnose(simple, result.divergence, survey)
    outcome = {"pass": "nothing differs", "error": "n3check cannot tell"}
    seen = outcome.get(result.status, result.summary)
    finding.experiments.insert(0, f"on the first batch alone: {seen}")
    return finding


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


def _late_multiplier(failing: FailingStep, finding: Finding) -> bool:
    def right_next_epoch() -> bool:
        step = failing.sides.subject.step(failing.epoch + 1, failing.states)[failing.replica]
        return failing.status(step, epoch=failing.epoch + 1) == "equal"

    return finding.confirms(
        "late-multiplier",
        failing.epoch in failing.training.schedule
        and failing.status(epoch=failing.epoch - 1) == "equal"
        and right_next_epoch(),
        "the subject's loss has the multipliers of the epoch before, and is right one epoch later",
    )


def _point_count(failing: FailingStep, finding: Finding) -> bool:
    """A stack that is trained in blocks has a first replica in each, so any may be the one."""
    masks = {n: own.inputs.get("validation mask") for n, own in failing.sides.starts.items()}
    counts = {n: int(mask.sum()) for n, mask in masks.items() if mask is not None}

    def has_count_of(other: int) -> bool:
        step = failing.repeated[failing.replica]
        score = step.losses.score * (counts[other] / max(counts[failing.replica], 1))
        corrected = replace(step, losses=step.losses._replace(score=score))
        swapped = {number: failing.states[number] for number in (failing.replica, other)}
        return failing.status(corrected) == "equal" and failing.vanishes_in(swapped)

    one_for_each_count = {count: number for number, count in counts.items()}.values()
    holds = failing.quantity == SCORE and any(map(has_count_of, one_for_each_count))
    evidence = "the score is off by the ratio of the two counts, and right when this replica leads"
    return finding.confirms("first-replica-point-count", holds, evidence)


def _other_problems(failing: FailingStep, finding: Finding) -> bool:
    """The causes that only the problem knows how to imitate."""
    for cause, problem in failing.sides.problem.imitations(finding.stage):
        with failing.sides.vary(problem) as varied:
            holds = failing.status(sides=varied, only=failing.kin) == "equal"
            if finding.confirms(cause, holds, IMITATED):
                return True
    return False


_TESTS: dict[str, tuple[Callable[[FailingStep, Finding], bool], ...]] = {
    "layer output": (precision.tf32,),
    "PDF": (precision.tf32,),
    "prediction": (precision.tf32,),
    "loss term": (_late_multiplier, _point_count, precision.tf32),
    "gradient": (gradients.mean_over_replicas, precision.tf32),
    "update": (gradients.mean_over_replicas, gradients.clipping),
}
