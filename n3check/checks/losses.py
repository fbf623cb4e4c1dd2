"""`losses`: from the subject's state at each epoch, the reference takes the same step."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from n3check.checks.bias import FEWEST_STEPS, bias_divergences
from n3check.checks.inputs import array_divergences, layout_divergences
from n3check.checks.sides import Sides
from n3check.checks.step_auditor import Judged, StepAuditor, unchecked_in_float64
from n3check.core.account import Entry, compared, left_out, unexplained
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.core.rounding import FLOOR
from n3check.core.words import ranges
from n3check.probe.trace import Trace

NAME = "losses"
MOST_UNCHECKED = 0.05

#: Each assumes that all that was compared before this kind of quantity has agreed.
_ADVICE = {
    Kind.TRAINING: "The training loss differs, though the epoch began from the same state.",
    Kind.GRADIENT: "The losses agree, but not their gradient. Look at what is differentiated.",
    Kind.UPDATE: "The losses agree, but the weights move differently.",
    Kind.OPTIMIZER: "The update agrees, but not the optimizer's state. Look at the scale of the "
    "clipped gradient, which Adam and its kin hide from the update.",
    Kind.VALIDATION: "Training agrees, but validation does not. It must use the weights after the "
    "update, and this replica's own data.",
    Kind.PENALTY: "The stopper is given other penalties than the validation loss holds.",
    Kind.SCORE: "The validation loss agrees, but not the score that the threshold tests. Look at "
    "this replica's number of validation points.",
}
_FIXED = " This tolerance is the runcard's; without n3check.tolerances it would be measured."
_ONCE = " It did not differ when the fit ran again, so look for a race or state left behind."
#: These may end the advice, and stay when a diagnosis replaces the rest.
NOTES = _FIXED, _ONCE


def run(sides: Sides) -> CheckResult:
    if reason := sides.problem.abilities.random_steps:
        return CheckResult(NAME, "error", reason)
    bias, auditor = sides.optimizer_bias, StepAuditor.of(sides)
    layouts = sides.subject.layout(), sides.reference.layout()
    if divergence := next(layout_divergences(*layouts), None):
        return CheckResult.failed(NAME, divergence)
    if not (trace := sides.follow(auditor.follow)):
        assert auditor.broken_off_by
        return CheckResult.failed(NAME, _divergence(sides, auditor.broken_off_by))
    chosen = sum(len(replica.steps) for replica in trace.replicas.values())
    first: Divergence | None = None
    judged: list[Judged] = []
    unchecked: list[dict[str, Any]] = []

    def is_earlier(epoch: int) -> bool:
        return not first or epoch < (first.epoch or 0)

    # Replica by replica, since the reference then keeps its data. The earliest epoch is reported.
    places = (
        (number, epoch, replace(step, losses=replica.history.at(epoch)))  # as the stopper got them
        for number, replica in trace.replicas.items()
        for epoch, step in replica.steps.items()
        if is_earlier(epoch)
    )
    for number, epoch, step in auditor.fetching(places):
        if not is_earlier(epoch):
            continue
        sides.progress("checking steps", len(judged), chosen)
        judged.append(auditor(number, epoch, step))
        status, mismatch, _ = judged[-1].judgement
        if mismatch and status == "different":
            first = _divergence(sides, judged[-1])
        elif mismatch:
            quantity = str(mismatch.quantity)
            unchecked.append({"replica": number, "epoch": epoch, "quantity": quantity})
    if not first and auditor.broken_off_by:
        first = _divergence(sides, auditor.broken_off_by, _ONCE)

    doubtful, screened = len(unchecked), _screened(trace, unchecked)
    if not first and (doubtful > MOST_UNCHECKED * chosen or _never_checked(trace, unchecked)):
        unchecked = unchecked_in_float64(sides, unchecked)
    steps = sum(replica.history.epochs for replica in trace.replicas.values())
    details = {
        "steps": steps,
        "chosen": chosen,
        "compared": len(judged),
        "unchecked": len(unchecked),
        **screened,
        "in_float64": doubtful - len(unchecked),
        "first_unchecked": unchecked[:20],
        "optimizer_bias": bias,
        "margins": _quantiles([own.judgement.margin for own in judged]),
    }
    biases = bias_divergences(sides, judged)
    others = chain(_changed_inputs(sides), _broken_invariants(trace), biases)
    if first := first or next(others, None):
        return CheckResult.failed(NAME, first, **details)
    in_doubt = {(place["replica"], place["epoch"]) for place in unchecked}
    agreed = (row for row in judged if (row.replica, row.epoch) not in in_doubt)
    if not any(np.isfinite(row.step.losses.training) for row in agreed):
        return CheckResult(NAME, "error", "no step had a finite loss to compare", details=details)
    share = len(unchecked) / chosen
    coverage = f"all {steps} steps" if chosen == steps else f"{chosen} of {steps} steps"
    if share > MOST_UNCHECKED:
        summary = (
            f"of {coverage}, {len(unchecked)} ({share:.1%}) differ by amounts that rounding might "
            "explain, which is too many to tell"
        )
        if not sides.problem.in_float64():
            summary += "; try double precision, or fewer batches in an epoch"
        return CheckResult(NAME, "error", summary, details=details)
    summary = f"compared {coverage}; {len(unchecked)} ({share:.1%}) unchecked"
    if chosen < steps and details["screened"]:
        summary += f"; screened the updates of all, and {details['odd']} looked odd"
    if again := details["in_float64"]:
        summary += f"; {again} agree in double precision, where rounding does not hide them"
    if any(
        len(fit.steps) < min(fit.history.epochs, FEWEST_STEPS) for fit in trace.replicas.values()
    ):
        summary += "; the audit is too sparse to show a small bias in one replica"
    if not trace.replicas[sides.replicas[0]].steps[0].gradient_norms.size:
        summary += "; this fit shows no gradients, so they are checked through the updates"
    if bias > FLOOR[trace.dtype]:
        summary += f"; the platforms' optimizers differ, so updates are checked to {bias:.0e} only"
    account = _account(trace, details, _never_checked(trace, unchecked))
    return CheckResult(NAME, "pass", summary, details=details).given(
        [*account, *_unsummed(trace, sides), *auditor.idle.account()]
    )


def _divergence(sides: Sides, judged: Judged, note: str = "") -> Divergence:
    mismatch = judged.judgement.mismatch
    assert mismatch
    kind, name, *_ = mismatch.quantity
    advice = _ADVICE[kind]
    if kind is Kind.OPTIMIZER and not sides.reference.layout().has_weight(name):
        advice = "The update agrees, but not this part of the state."
    advice += (_FIXED if sides.fixed else "") + note
    return mismatch.divergence(judged.replica, judged.epoch, advice)


def _quantiles(margins: list[float]) -> dict[str, float]:
    values = np.quantile(margins, [0.5, 0.99, 1], method="lower").tolist()
    return dict(zip(("median", "99%", "worst"), values, strict=True))


def _never_checked(trace: Trace, unchecked: list[dict[str, Any]]) -> list[int]:
    """Among many replicas, all steps of one are too few to exceed `MOST_UNCHECKED`."""
    counts = Counter(place["replica"] for place in unchecked)
    return [n for n, count in counts.items() if count == len(trace.replicas[n].steps)]


def _screened(trace: Trace, unchecked: list[dict[str, Any]]) -> dict[str, int]:
    """Taking an odd step again, in float64, would not clear it: a fault may have acted once."""
    fits = {n: (fit, fit.odd.tolist()) for n, fit in trace.replicas.items() if fit.odd is not None}
    odd = {(number, epoch) for number, (_, epochs) in fits.items() for epoch in epochs}
    kept = {(number, epoch) for number, (fit, _) in fits.items() for epoch in fit.steps}
    cleared = kept - {(place["replica"], place["epoch"]) for place in unchecked}
    return {
        "screened": sum(fit.history.epochs for fit, _ in fits.values()),
        "odd": len(odd),
        "odd_unchecked": len(odd - cleared),
    }


def _account(trace: Trace, details: dict[str, Any], never_checked: list[int]) -> Iterator[Entry]:
    steps, chosen, unchecked = details["steps"], details["chosen"], details["unchecked"]
    yield compared(f"{chosen - unchecked} steps of {len(trace.replicas)} replicas")
    if chosen < steps:
        why = "the audit takes a sample of the same loop; see n3check.audit_steps"
        what = f"{steps - chosen} of {steps} steps"
        if details["screened"]:
            yield compared(f"the updates of all {steps} steps, given the subject's own gradients")
            what = f"the losses and gradients of {what}"
        yield left_out(what, why)
    if unseen := details["odd_unchecked"]:
        why = "no full check has cleared them; try double precision, or fewer epochs"
        yield unexplained(f"{unseen} updates that the screen did not pass", why)
    if never_checked:
        why = "each differs by an amount that rounding might explain; try double precision"
        yield unexplained(f"all steps of replica {ranges(never_checked)}", why)
    elif unchecked:
        why = f"rounding can explain their differences, and they are under {MOST_UNCHECKED:.0%}"
        yield left_out(f"{unchecked} unchecked of {chosen} steps", why)


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    if divergence := next(chain(*map(_broken_invariants, (subject, reference))), None):
        return CheckResult.failed(NAME, divergence)
    result = CheckResult(NAME, "skip", "a trace holds no states to step from; use `n3check run`")
    return result.given(chain(_unsummed(subject), _unsummed(reference)))


def _changed_inputs(sides: Sides) -> Iterator[Divergence]:
    for number, replica in sides.trace.replicas.items():
        for name, array in sides.starts[number].inputs.items():
            advice = "A fit must leave its inputs as they are."
            quantity = Quantity(Kind.INPUT, name, "after the fit")
            after = replica.start.inputs[name]
            yield from array_divergences(number, quantity, after, array, advice)


def _unsummed(trace: Trace, sides: Sides | None = None) -> Iterator[Entry]:
    """A replica that blew up may overflow any sum. Another needs the reference's word."""
    for number, replica in trace.replicas.items():
        names = [name for name, own in replica.invariants.items() if not np.isfinite(own).all()]
        if names and replica.outcome.status != "nan":
            theirs = sides.reference.intermediates(number, replica.weights, None) if sides else {}
            if all(np.isfinite(values).all() for values in theirs.values()):
                what = (f"the {name} of replica {number}" for name in names)
                yield from (unexplained(own, "it is not finite") for own in what)
            else:  # as when a dead network is normalised, where no loss reads the result
                why = "its returned weights give values that are not finite, in the reference too"
                yield left_out(f"the {', '.join(names)} of replica {number}", why)


def _broken_invariants(trace: Trace) -> Iterator[Divergence]:
    """What must hold whatever the reference says, since a fault may hit both sides alike."""
    for number, replica in trace.replicas.items():
        for name, (value, target, scale) in replica.invariants.items():
            tolerance = 10 * FLOOR[trace.dtype] * scale  # it sums thousands of terms
            if abs(value - target) > tolerance:
                advice = "The returned weights break a rule that any weights must obey."
                epoch, difference = replica.outcome.best_epoch, abs(value - target)
                yield Divergence(number, epoch, name, value, target, advice, difference, tolerance)
