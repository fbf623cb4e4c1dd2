"""`trajectory`: trained freely from scratch, both sides stay together up to the horizon.

Adam moves a weight that no loss depends on by whole steps of noise, and may take it over a kink
that no twin meets. So the horizon also ends at a difference if every step up to it agrees, and a
twin that is given the subject's noise in those weights departs by over a tenth of that difference.

A replica that starts near a pole of a ratio can reach its horizon in its first epoch. `run` then
judges that epoch as one step. `compare` asks that each of its losses lie within 10 times the twins'
difference, and that one of these bounds be below 10%. If that settles nothing, the verdict is
`untested`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from n3check.checks.inputs import start_divergences
from n3check.checks.numerics.tolerance import MULTIPLE, Fixed, gaps
from n3check.checks.sides import Sides
from n3check.checks.step_auditor import StepAuditor, unchecked_in_float64
from n3check.checks.stopping import Replay, outcome_divergences
from n3check.core.account import Entry, compared, left_out, unexplained
from n3check.core.horizon import (
    DEPARTURE,
    FIRST_TWINS,
    FOLLOWED,
    MARGIN,
    TWINS,
    relative_differences,
)
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.core.rounding import FLOOR
from n3check.core.words import ranges
from n3check.fits.sequential.stopping import replay
from n3check.probe.plan import Plan
from n3check.probe.trace import Outcome, ReplicaTrace, Start, Trace

NAME = "trajectory"
_ADVICE = (
    "The fits part far sooner than rounding can part them. The `losses` check of `n3check run` "
    "names the quantity that differs first."
)
#: In a trace, a first epoch that ends the horizon counts if it is within so many times its noise.
_FIRST_MULTIPLE = 10

#: Given the reference's replicas whose twins part at once, it yields each that agrees in its first
#: epoch all the same, and any difference that it finds.
FirstEpochs = Callable[[dict[int, ReplicaTrace]], Iterator[int | Divergence]]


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

    ends: dict[int, int] = {}  # horizons that idle weights have set

    def judge(plan: Plan) -> CheckResult:
        subject, reference = sides.trace, sides.free_reference(plan)
        first_epochs = partial(_first_steps, sides)
        while True:
            shortened = _ending_at(ends, reference)
            result = _judge(subject, shortened, sides.fixed, sides.reference.replay, first_epochs)
            found = result.divergence
            if not (
                found and found.replica and found.epoch and _idle_weights_explain(sides, found)
            ):
                return result
            ends[found.replica] = found.epoch

    result = judge(first)
    if found := result.divergence:
        # All twins must agree that it is a failure. Usually they need go no further than that.
        replicas, until = (found.replica or sides.replicas[0],), (found.epoch or 0) + 1
        confirmed = judge(replace(first, twins=TWINS, replicas=replicas, until=until))
        if confirmed.divergence:
            return replace(confirmed, details=result.details)
        result = judge(replace(first, twins=TWINS))
    return result


def _ending_at(ends: dict[int, int], reference: Trace) -> Trace:
    shortened = {
        number: replace(own, twin_noise=own.twin_noise[: ends[number]])
        for number, own in reference.replicas.items()
        if number in ends and own.twin_noise is not None
    }
    return replace(reference, replicas=reference.replicas | shortened)


def _idle_weights_explain(sides: Sides, found: Divergence) -> bool:
    """Noise moves an idle weight by whole steps, and may take it over a kink that no twin meets.

    So one more twin trains freely, with the subject's noise in those weights.
    """
    number, last, auditor = found.replica or 0, found.epoch or 0, StepAuditor.of(sides)
    steps = sides.trace.replicas[number].steps
    key = next((key for key, loss in FOLLOWED.items() if loss == found.typed), None)
    if sides.fixed or not key or not steps.keys() >= set(range(last + 1)):
        return False
    if sides.trace.layout != sides.reference.layout() or any(
        auditor(number, epoch, steps[epoch]).judgement.failure for epoch in range(last + 1)
    ):
        return False
    drifts = [auditor.idle.drifts.get((number, epoch), np.zeros(0)) for epoch in range(last + 1)]
    if not any(drift.any() for drift in drifts):
        return False
    after = steps[0].before
    for epoch, drift in enumerate(drifts):
        before = after
        after = sides.reference.step(number, epoch, before, before, None, None).after.copy()
        after[: len(drift)] += drift
    loss = getattr(sides.reference.step(number, last, before, after, None, None).losses, key)
    return bool(MULTIPLE * abs(loss - float(found.reference or 0)) > (found.difference or np.inf))


def _first_steps(sides: Sides, replicas: dict[int, ReplicaTrace]) -> Iterator[int | Divergence]:
    """From one start, the first epoch is a single step, which `losses` knows how to judge."""
    trace, unchecked = sides.trace, []
    for number, theirs in replicas.items():
        ours = trace.replicas[number]
        yield from start_divergences(
            number, ours.start, Start({}, theirs.start.state), trace.layout, ulps=sides.start_ulps
        )
        step = replace(ours.steps[0], losses=ours.history.at(0))
        status, mismatch, _ = StepAuditor.of(sides)(number, 0, step).judgement
        if mismatch and status == "different":
            yield mismatch.divergence(number, 0, _ADVICE)
        elif mismatch:
            unchecked.append({"replica": number, "epoch": 0})
        else:
            yield number
    left = unchecked_in_float64(sides, unchecked) if unchecked else []
    yield from (place["replica"] for place in unchecked if place not in left)


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    pairs = [(ours, reference.replicas[number]) for number, ours in subject.replicas.items()]
    if all(_identical(*pair) for pair in pairs):
        return CheckResult(NAME, "pass", "every epoch is the same, bit for bit")
    if any(theirs.twin_noise is None for _, theirs in pairs):
        summary = "the fits differ, and only a sequential trace tells how much rounding explains"
        return CheckResult(NAME, "error", summary)
    return _judge(subject, reference, None, replay, partial(_first_losses, subject))


def _first_losses(subject: Trace, replicas: dict[int, ReplicaTrace]) -> Iterator[int]:
    """Rounding seldom shakes the losses both before and after the first update."""
    for number, theirs in replicas.items():
        ours, noise = subject.replicas[number], theirs.first_noise
        if _identical(ours, theirs) or _never_finite(ours, theirs):
            yield number
        elif noise is not None and np.isfinite(noise).all():
            allowed = FLOOR[subject.dtype] + _FIRST_MULTIPLE * noise
            apart = relative_differences(ours.history.at(0), theirs.history.at(0))
            # One loss at least must be held as tightly as any epoch before a horizon is.
            if np.all(apart <= allowed) and allowed.min() <= MARGIN * DEPARTURE:
                yield number


def _never_finite(*replicas: ReplicaTrace) -> bool:
    return not any(np.isfinite(replica.history.training).any() for replica in replicas)


def _identical(ours: ReplicaTrace, theirs: ReplicaTrace) -> bool:
    return (
        ours.outcome == theirs.outcome
        and np.array_equal(ours.digests, theirs.digests)
        and not any(gaps(*pair).any() for pair in zip(ours.history, theirs.history, strict=True))
    )


def _judge(
    subject: Trace, reference: Trace, fixed: Fixed | None, replay: Replay, first_epochs: FirstEpochs
) -> CheckResult:
    horizons, divergences = {}, list[Divergence]()
    for number, theirs in reference.replicas.items():
        noise = np.zeros(0) if theirs.twin_noise is None else theirs.twin_noise
        horizons[number] = len(noise)
        divergences += _divergences(subject, number, theirs, noise, fixed, replay)
    parted = {n: reference.replicas[n] for n, horizon in horizons.items() if not horizon}
    for found in () if divergences else first_epochs(parted):
        if isinstance(found, Divergence):
            divergences.append(found)
            break
        horizons[found] = 1
    if divergences:
        first = min(divergences, key=lambda divergence: divergence.epoch or 0)
        return CheckResult.failed(NAME, first, horizons=horizons)

    dead = [n for n in parted if horizons[n] and _never_finite(subject.replicas[n], parted[n])]
    followed = {n: horizon for n, horizon in horizons.items() if horizon and n not in dead}
    result = CheckResult(NAME, "skip", "no replica has an epoch before its horizon")
    if followed:
        span = " to ".join(map(str, sorted({min(followed.values()), max(followed.values())})))
        summary = f"free-running fits agree up to the horizon, at epoch {span}"
        summary += ", depending on the replica" * (len(set(followed.values())) > 1)
        result = CheckResult(NAME, "pass", summary)
    return replace(result, details={"horizons": horizons}).given(
        _account(horizons, dead, subject.dtype)
    )


def _account(horizons: dict[int, int], dead: list[int], dtype: str) -> Iterator[Entry]:
    if followed := [n for n, horizon in horizons.items() if horizon and n not in dead]:
        yield compared(f"the free fits of replica {ranges(followed)}, each up to its horizon")
    if dead:
        yield left_out(f"the free fit of replica {ranges(dead)}", "neither side has a finite loss")
    if lost := [number for number, horizon in horizons.items() if not horizon]:
        yield unexplained(
            f"the free fit of replica {ranges(lost)}",
            "rounding could hide a difference even in its first epoch; try "
            + ("other seeds" if dtype == "float64" else "double precision"),
        )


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
        key, loss = list(FOLLOWED.items())[column]
        found, wanted = (float(getattr(side, key)[epoch]) for side in losses)
        size = abs(wanted) if np.isfinite(wanted) else 0.0
        tolerance = max(
            float(allowed[epoch]) * size, fixed.atol + fixed.rtol * size if fixed else 0
        )
        difference = float(gaps(np.array(found), np.array(wanted)))
        if difference > tolerance:
            yield Divergence.of(number, epoch, loss, found, wanted, _ADVICE, difference, tolerance)
            return

    best = theirs.outcome.best_epoch
    if best is not None and best == ours.outcome.best_epoch and best < epochs:
        for name, wanted in theirs.results.items():
            # Twins follow the losses and not these, hence the wider margin.
            size = abs(wanted) if np.isfinite(wanted) else 0.0
            found, tolerance = ours.results.get(name, np.nan), 10 * allowed[best] * size
            if (difference := float(gaps(np.array(found), np.array(wanted)))) > tolerance:
                values = found, wanted, _ADVICE, difference, tolerance
                yield Divergence.of(number, best, Quantity(Kind.RESULT, name), *values)

    # Losses that agree within rounding may still break a tie differently. So a stop differs
    # only if the rule does not draw it from the subject's own losses either.
    stops = [s for s in (ours.outcome.stop_epoch, theirs.outcome.stop_epoch) if s is not None]
    rule = subject.rule_of(number)
    if stops and min(stops) < len(noise) and ours.outcome != replay(rule, ours.history):
        expected = theirs.outcome
        if expected.stop_epoch is None:
            expected = Outcome("unfinished", None, ours.outcome.best_epoch)
        advice = "The losses agree, but the stops do not. The `stopping` check says more."
        yield from outcome_divergences(number, ours.outcome, expected, advice)
