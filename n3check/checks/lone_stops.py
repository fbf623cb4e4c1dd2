"""`stopping` for a fit of one model: each call of `fit` ends as its `EarlyStopping` says."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from n3check.checks.repeat import uninterrupted
from n3check.checks.sides import Sides
from n3check.core.account import Entry, assumed, compared, left_out, unexplained
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.probe.record import Call, Stopper

NAME = "stopping"
#: A divergence, with what n3check had to assume for it, if anything.
Suspicion = tuple[Divergence, list[Entry]]


def run(sides: Sides) -> CheckResult:
    straight = uninterrupted(sides)
    calls = straight.calls
    rules = {index: call.stoppers for index, call in enumerate(calls) if call.stoppers}
    if declared := straight.declared:
        validating = [i for i, call in enumerate(calls) if _monitored(call, declared)]
        rules = dict.fromkeys(validating or [len(calls) - 1], [declared])  # noqa: RUF024
    if not rules:
        why = "no call of fit has an EarlyStopping; for a stopper of your own, give `patience`"
        return CheckResult(NAME, "skip", why)
    account, ends = [], []
    for index, stoppers in rules.items():
        call, where = calls[index], f"in call {index + 1} of fit" * (len(calls) > 1)
        for divergence, doubts in _suspicions(call, stoppers, bool(declared)):
            found = divergence.about(divergence.typed.noting(where))
            sides.evidence[NAME] = call
            return CheckResult.failed(NAME, found).given(doubts)
        ends.append(last := call.begins + len(call.logs) - 1)
        account.append(compared(f"the stop at epoch {last}"))
        if _ends_early(call, stoppers):
            why = "another callback or your loop made it, before the rule would have"
            account[-1] = left_out(f"the stop at epoch {last}", why)
        if call.returned is None and any(own.restores for own in stoppers):
            account.append(unexplained("the final weights", "the loop never calls on_train_end"))
    summary = f"the stops (epoch {', '.join(map(str, ends))}) follow the rule"
    if any(own.restores for stoppers in rules.values() for own in stoppers):
        summary += ", and the best weights are put back"
    return CheckResult(NAME, "pass", summary).given(account)


def follow(
    rule: Stopper, call: Call, number: Callable[[float], float]
) -> tuple[int | None, int | None]:
    """The stop and the best of Keras's rule, as indices of the call's epochs."""
    sign, wait = -1 if rule.maximises else 1, 0
    best_value, best = None, None

    def beats(value: float, other: float | None) -> bool:
        return other is None or bool(number(sign * value + rule.delta) < number(sign * other))

    for index, logs in enumerate(call.logs):
        value, epoch = logs.get(rule.monitor), call.first_epoch + index
        if value is None or epoch < rule.start:
            continue
        wait += 1
        if beats(value, best_value):
            best_value, best = value, index
            wait = 0 if beats(value, rule.baseline) else wait
        elif wait >= rule.patience and epoch > 0:
            return index, best
    return None, best


def _readings(rule: Stopper, call: Call) -> list[tuple[int | None, int | None]]:
    """A stopper may compare in either precision."""
    with np.errstate(over="ignore"):
        return [follow(rule, call, number) for number in (lambda x: float(np.float32(x)), float)]


def _monitored(call: Call, rule: Stopper) -> bool:
    return any(rule.monitor in logs for logs in call.logs)


def _ends_early(call: Call, rules: list[Stopper]) -> bool:
    stops = any(stop is not None for rule in rules for stop, _ in _readings(rule, call))
    return not stops and call.first_epoch + len(call.logs) < (call.budget or 0)


def _suspicions(call: Call, rules: list[Stopper], declared: bool) -> Iterator[Suspicion]:
    last = len(call.logs) - 1

    def about(rule: Stopper, kind: Kind, index: int, *values: int | str) -> Divergence:
        found = Divergence.of(None, call.begins + index, Quantity(kind), *values)
        return replace(found, place=rule.name)

    def doubts(rule: Stopper) -> list[Entry]:
        why = "it overrides a method, so it may mean another; give `patience` to hold it to this"
        return [assumed(f"that {rule.name} has the rule of EarlyStopping", why)] * rule.overridden

    for rule in rules:
        stops = [stop for stop, _ in _readings(rule, call)]
        if not _monitored(call, rule):
            logged = ", ".join(sorted({name for logs in call.logs for name in logs}))
            advice = f"No epoch logs '{rule.monitor}', so it stops nothing. Watch one of: {logged}."
            missing = Quantity(Kind.OTHER, "quantity that is watched")
            found = Divergence.of(None, call.begins, missing, "absent", rule.monitor, advice)
            yield replace(found, place=rule.name, phase="stopping"), doubts(rule)
        elif all(stop is not None and stop < last for stop in stops):
            advice = (
                f"By then {rule.monitor} had not improved for {rule.patience} epochs, but the fit "
                "went on."
            )
            ends = call.begins + last, call.begins + (stops[0] or 0)
            yield about(rule, Kind.STOP_EPOCH, stops[0] or 0, *ends, advice), doubts(rule)
    if declared and _ends_early(call, rules):
        advice = f"The fit ended before val_loss had failed to improve for {rule.patience} epochs."
        end = call.begins + last
        yield about(rule, Kind.STOP_EPOCH, last, end, f"after {end}", advice), []
    for rule in [own for own in rules if own.restores][-1:]:
        bests = [best for _, best in _readings(rule, call) if best is not None]
        if (
            not bests
            or call.returned is None
            or any(call.returned in call.weights[b] for b in bests)
        ):
            continue
        epochs = [call.begins + i for i, own in enumerate(call.weights) if call.returned in own]
        advice = f"The fit does not end with the weights that gave the best {rule.monitor}."
        values = epochs[-1] if epochs else "no epoch of this fit", call.begins + bests[0], advice
        unknown = assumed("that no callback is meant to change the weights at the end", "one does")
        yield (
            about(rule, Kind.RETURNED_EPOCH, bests[0], *values),
            doubts(rule) + [unknown] * (not epochs and not declared),
        )
