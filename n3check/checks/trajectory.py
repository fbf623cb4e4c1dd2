"""`trajectory`: trained freely from scratch, both sides stay together up to the horizon."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from n3check.checks.sides import Sides
from n3check.checks.stopping import Replay, outcome_divergences
from n3check.compare.horizon import FIRST_TWINS, FOLLOWED, MARGIN, TWINS, relative_differences
from n3check.compare.tolerance import FLOOR, Fixed, gaps
from n3check.core.fit import Plan
from n3check.core.result import CheckResult, Divergence
from n3check.core.trace import Outcome, ReplicaTrace, Trace
from n3check.sequential.stopping import replay

NAME = "trajectory"
_ADVICE = (
    "The fits part far sooner than rounding can part them. The `losses` check of `n3check run` "
    "names the quantity that differs first."
)
_NO_HORIZON = "rounding alone parts most replicas within one epoch; try double_precision: true"


def run(sides: Sides) -> CheckResult:
    if reason := sides.problem.abilities.random_steps:
        return CheckResult(NAME, "error", reason)
    first = Plan(
        sides.replicas,
        twins=FIRST_TWINS,
        until_horizon=True,
        update_bias=sides.optimizer_bias,
        weights=sides.shared_weights,
    )

    def judge(plan: Plan) -> CheckResult | None:
        return _judge(sides.trace, sides.free_reference(plan), sides.fixed, sides.reference.replay)

    result = judge(first)
    if result and (found := result.divergence):
        # All twins must agree that it is a failure. Usually they need go no further than that.
        replicas, until = (found.replica or sides.replicas[0],), (found.epoch or 0) + 1
        confirmed = judge(replace(first, twins=TWINS, replicas=replicas, until=until))
        if confirmed and confirmed.divergence:
            return replace(confirmed, details=result.details)
        result = judge(replace(first, twins=TWINS))
    return result or CheckResult(NAME, "skip", _NO_HORIZON)


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    pairs = [(ours, reference.replicas[number]) for number, ours in subject.replicas.items()]
    if all(_identical(*pair) for pair in pairs):
        return CheckResult(NAME, "pass", "every epoch is the same, bit for bit")
    if any(theirs.twin_noise is None for _, theirs in pairs):
        summary = "the fits differ, and only a sequential trace tells how much rounding explains"
        return CheckResult(NAME, "error", summary)
    return _judge(subject, reference, None, replay) or CheckResult(NAME, "error", _NO_HORIZON)


def _identical(ours: ReplicaTrace, theirs: ReplicaTrace) -> bool:
    return (
        ours.outcome == theirs.outcome
        and np.array_equal(ours.digests, theirs.digests)
        and not any(gaps(*pair).any() for pair in zip(ours.history, theirs.history, strict=True))
    )


def _judge(
    subject: Trace, reference: Trace, fixed: Fixed | None, replay: Replay
) -> CheckResult | None:
    """None if nothing differs, but most replicas have no epoch before their horizon."""
    horizons, divergences = {}, list[Divergence]()
    for number, theirs in reference.replicas.items():
        noise = np.zeros(0) if theirs.twin_noise is None else theirs.twin_noise
        horizons[number] = len(noise)
        divergences += _divergences(subject, number, theirs, noise, fixed, replay)
    if divergences:
        first = min(divergences, key=lambda divergence: divergence.epoch or 0)
        return CheckResult.failed(NAME, first, horizons=horizons)
    followed = [horizon for horizon in horizons.values() if horizon]
    if 2 * len(followed) < len(horizons):
        return None
    span = " to ".join(map(str, sorted({min(followed), max(followed)})))
    summary = f"free-running fits agree up to the horizon, at epoch {span}"
    if lost := [str(number) for number, horizon in horizons.items() if not horizon]:
        summary += f"; replica {', '.join(lost)} is not compared, since its horizon is 0"
    return CheckResult(NAME, "pass", summary, details={"horizons": horizons})


def _divergences(
    subject: Trace,
    number: int,
    theirs: ReplicaTrace,
    noise: np.ndarray,
    fixed: Fixed | None,
    replay: Replay,
) -> Iterator[Divergence]:
    ours = subject.replicas[number]
    epochs = min(len(noise), ours.history.epochs, theirs.history.epochs)
    losses = ours.history.at(slice(epochs)), theirs.history.at(slice(epochs))
    allowed = np.maximum(MARGIN * np.maximum.accumulate(noise[:epochs]), FLOOR[subject.dtype])
    for epoch, column in np.argwhere(relative_differences(*losses) > allowed[:, None]).tolist():
        key, name = list(FOLLOWED.items())[column]
        found, wanted = (float(getattr(side, key)[epoch]) for side in losses)
        size = abs(wanted) if np.isfinite(wanted) else 0.0
        tolerance = max(
            float(allowed[epoch]) * size, fixed.atol + fixed.rtol * size if fixed else 0
        )
        difference = float(gaps(np.array(found), np.array(wanted)))
        if difference > tolerance:
            yield Divergence(number, epoch, name, found, wanted, _ADVICE, difference, tolerance)
            return

    best = theirs.outcome.best_epoch
    if best is not None and best == ours.outcome.best_epoch and best < epochs:
        for name, wanted in theirs.results.items():
            # Twins follow the losses and not these, hence the wider margin.
            found, tolerance = ours.results.get(name, np.nan), 10 * allowed[best] * abs(wanted)
            if (difference := float(gaps(np.array(found), np.array(wanted)))) > tolerance:
                quantity = f"final {name}"
                yield Divergence(
                    number, best, quantity, found, wanted, _ADVICE, difference, tolerance
                )

    # Losses that agree within rounding may still break a tie differently. So a stop differs
    # only if the rule does not draw it from the subject's own losses either.
    stops = [s for s in (ours.outcome.stop_epoch, theirs.outcome.stop_epoch) if s is not None]
    if stops and min(stops) < len(noise) and ours.outcome != replay(subject.rule, ours.history):
        expected = theirs.outcome
        if expected.stop_epoch is None:
            expected = Outcome("unfinished", None, ours.outcome.best_epoch)
        advice = "The losses agree, but the stops do not. The `stopping` check says more."
        yield from outcome_divergences(number, ours.outcome, expected, advice)
