"""`nan`: a NaN stops its own replica, at the reference's epoch, and leaves all others alone."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from n3check.checks.numerics.tolerance import gaps
from n3check.checks.scripts import RULE, nan_scripts, script
from n3check.checks.sides import Sides
from n3check.checks.stopping import (
    Replay,
    outcome_divergences,
    script_divergences,
    weight_divergences,
)
from n3check.core.errors import CouldNotRun, Crashed
from n3check.core.fit import Scripted
from n3check.core.horizon import FOLLOWED
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.fits.sequential.stopping import replay
from n3check.probe.plan import Plan, Poison
from n3check.probe.trace import Losses, ReplicaTrace, Trace

NAME = "nan"
_LATEST = 700  # no NaN is planted after this epoch,
_FOLLOWED_FOR = 500  # and the other replicas are followed for this many more
_VICTIM_ADVICE = (
    "A replica whose loss or weights are not finite must stop at that epoch with the status "
    "`nan`, and keep its best weights. Test with isfinite, and never count a NaN as zero."
)
_OTHERS_ADVICE = (
    "One replica's NaN changed another. Look for a norm over all replicas, such as Keras's own "
    "clipnorm, or for what acts on their total loss, such as TerminateOnNaN or ReduceLROnPlateau."
)


def run(sides: Sides) -> CheckResult:
    if sides.problem.abilities.raises_at_nan:
        why = "a member alone raises an exception at a NaN, so one would end the whole stack too"
        return CheckResult(NAME, "skip", why)
    poisons = choose_poisons(sides.trace)
    scripts = nan_scripts(sides.training.dtype)
    divergences = chain(
        *(planted_divergences(sides, poison) for poison in poisons),
        _natural_divergences(sides.trace, sides.reference.replay),
        script_divergences(sides, RULE, scripts, f"{_VICTIM_ADVICE} It must stop no other."),
    )
    details = {"planted": [{"replica": p.replica, "epoch": epoch_of(p)} for p in poisons]}
    if divergence := next(divergences, None):
        return CheckResult.failed(NAME, divergence, **details)
    epochs = " and ".join(str(epoch) for epoch in sorted({epoch_of(p) for p in poisons}))
    others = "and changes no bit of the others" if len(sides.replicas) > 1 else "(the only one)"
    summary = f"a NaN planted at epoch {epochs} stops its replica {others}"
    if not sides.offers(Scripted):
        summary = (
            f"a NaN planted at epoch {epochs} stays in its replica {others}; this fit reports no "
            "status, so what becomes of that replica is not checked"
        )
    elif not reference_stops_nans(sides):
        summary = (
            f"a NaN planted at epoch {epochs} stays in its replica {others}; it does not stop that "
            "replica, but neither does it in the reference"
        )
    return CheckResult(NAME, "pass", summary, details=details)


def reference_stops_nans(sides: Sides) -> bool:
    broken = script(sides.training.dtype)
    broken.finite[1:] = False
    return sides.reference.replay(RULE, broken).status == "nan"


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    traces = (subject, reference)
    if divergence := next(chain(*(_natural_divergences(t, replay) for t in traces)), None):
        return CheckResult.failed(NAME, divergence)
    if any(r.outcome.status == "nan" for trace in traces for r in trace.replicas.values()):
        return CheckResult(NAME, "pass", "each NaN in these fits stopped its own replica alone")
    return CheckResult(NAME, "skip", "neither fit met a NaN, and only `n3check run` can plant one")


def choose_poisons(clean: Trace) -> list[Poison]:
    """One at the start. One in another slot, when a replica may have best weights to keep."""
    numbers = list(clean.replicas)
    replica = clean.replicas[numbers[0]]
    target = min(2 * replica.history.epochs // 3, _LATEST)
    epoch = min(replica.steps, key=lambda audited: abs(audited - target))
    return [Poison(numbers[-1], 0), Poison(numbers[0], epoch + 1)]


def epoch_of(poison: Poison) -> int:
    """A NaN that follows an update belongs to that update's epoch, whose validation meets it."""
    return max(poison.updates - 1, 0)


def planted_divergences(sides: Sides, poison: Poison) -> Iterator[Divergence]:
    clean, epoch = sides.trace, epoch_of(poison)
    plan = Plan(sides.replicas, until=sides.until or poison.updates + _FOLLOWED_FOR, poison=poison)
    try:
        planted = sides.subject.run(plan)
    except Crashed as crash:
        _confirm_crash(sides, plan)
        yield Divergence(
            poison.replica, epoch, "response to a NaN", str(crash), "nan", _VICTIM_ADVICE
        )
        return

    victim, where = planted.replicas[poison.replica], "with a planted NaN"
    history = _poisoned_history(sides, poison, victim)
    expected = sides.reference.replay(clean.rule_of(poison.replica), history)
    of_victim = chain(
        outcome_divergences(poison.replica, victim.outcome, expected, _VICTIM_ADVICE, where),
        weight_divergences(poison.replica, victim, _VICTIM_ADVICE),
    )
    yield from _counted_as_good(poison.replica, victim)
    if expected.status == "nan":  # otherwise it trains on, and what befalls the others says more
        yield from of_victim

    where = f"with a NaN in replica {sides.named(poison.replica)}"
    others = [number for number in sides.replicas if number != poison.replica]
    for number in others:
        for divergence in _changes(number, planted.replicas[number], clean.replicas[number], plan):
            again = sides.subject.run(replace(plan, poison=None)).replicas[number]
            if any(_changes(number, again, clean.replicas[number], plan)):
                raise CouldNotRun("the subject does not repeat itself, so a NaN's effect is hidden")
            yield divergence.about(divergence.typed.noting(where))
    yield from of_victim


def _confirm_crash(sides: Sides, plan: Plan) -> None:
    """A crash is the NaN's only if a new process runs without the NaN, and crashes with it."""
    with sides.fresh_subject() as subject:
        subject.run(replace(plan, poison=None))
        try:
            subject.run(plan)
        except Crashed:
            return
    raise CouldNotRun("the subject crashed once under a planted NaN, but not a second time")


def _poisoned_history(sides: Sides, poison: Poison, victim: ReplicaTrace) -> Losses:
    """The clean losses before the NaN, the reference's at the NaN, and the victim's after it."""
    replica, epoch = sides.trace.replicas[poison.replica], epoch_of(poison)
    before, after = replica.steps[epoch].before.copy(), replica.steps[epoch].after.copy()
    after[0] = np.nan
    if poison.updates == 0:
        before[0] = np.nan
    draws = replica.steps[epoch].draws
    last = sides.reference.step(poison.replica, epoch, before, after, draws, None).losses
    later = map(victim.history.at, range(epoch + 1, victim.history.epochs))
    return Losses.stack([*map(replica.history.at, range(epoch)), last, *later])


def _changes(
    number: int, found: ReplicaTrace, clean: ReplicaTrace, plan: Plan
) -> Iterator[Divergence]:
    """How a replica differs from itself in the clean fit, which may have run for longer."""
    epochs = min(clean.history.epochs, plan.until or clean.history.epochs)
    common = min(epochs, found.history.epochs)
    first = []
    for key, loss in FOLLOWED.items():
        ours, theirs = (getattr(side.history, key)[:common] for side in (found, clean))
        for epoch in np.flatnonzero(gaps(ours, theirs))[:1].tolist():
            values = float(ours[epoch]), float(theirs[epoch])
            first.append(Divergence.of(number, epoch, loss, *values, _OTHERS_ADVICE))
    for epoch in np.flatnonzero(found.digests[:common] != clean.digests[:common])[:1].tolist():
        first.append(Divergence(number, epoch, "weights", "changed", "unchanged", _OTHERS_ADVICE))
    yield from sorted(first, key=lambda divergence: divergence.epoch or 0)

    if epochs == clean.history.epochs:
        yield from outcome_divergences(number, found.outcome, clean.outcome, _OTHERS_ADVICE)
        if gaps(found.weights, clean.weights).any():
            epoch = clean.outcome.best_epoch
            yield Divergence(
                number, epoch, "returned weights", "changed", "unchanged", _OTHERS_ADVICE
            )
        for name, value in clean.results.items():
            if gaps(np.array(found.results[name]), np.array(value)):
                epoch, result = clean.outcome.best_epoch, Quantity(Kind.RESULT, name)
                yield Divergence.of(
                    number, epoch, result, found.results[name], value, _OTHERS_ADVICE
                )
    elif found.history.epochs < epochs or found.outcome.status == "nan":
        last, stop = found.history.epochs - 1, Quantity(Kind.STOP_EPOCH)
        yield Divergence.of(number, last, stop, last, clean.outcome.stop_epoch, _OTHERS_ADVICE)


def _natural_divergences(trace: Trace, replay: Replay) -> Iterator[Divergence]:
    for number, replica in trace.replicas.items():
        outcome, expected = replica.outcome, replay(trace.rule_of(number), replica.history)
        if expected.status == "nan":
            yield from outcome_divergences(number, outcome, expected, _VICTIM_ADVICE)
        elif outcome.status == "nan":
            advice = f"This replica's own losses are finite. {_OTHERS_ADVICE}"
            status = Quantity(Kind.STATUS)
            yield Divergence.of(number, outcome.stop_epoch, status, "nan", expected.status, advice)
        yield from _counted_as_good(number, replica)


def _counted_as_good(number: int, replica: ReplicaTrace) -> Iterator[Divergence]:
    """This is wrong even if the reference does it too."""
    status, _, best = replica.outcome
    if status == "good" and not np.isfinite(replica.weights).all():
        quantity = Quantity(
            Kind.STATUS, "", "with weights that are not finite", "weights not finite"
        )
        yield Divergence.of(number, best, quantity, status, "nan", _VICTIM_ADVICE)
