"""`stopping`: each replica stops, and keeps its weights, as the reference's rule says."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from n3check.checks import lone_stops
from n3check.checks.numerics.tolerance import Judge, Quantities
from n3check.checks.scripts import RULE, RULES, descent, stopping_scripts
from n3check.checks.sides import Sides
from n3check.core.account import left_out
from n3check.core.fit import Scripted
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.core.words import ranges
from n3check.fits.sequential.stopping import replay
from n3check.probe.plan import Twin
from n3check.probe.trace import Losses, Outcome, ReplicaTrace, Trace, digest
from n3check.probe.training import StoppingRule

NAME = "stopping"
NEEDS = "repeats", "this KerasFit has no `train`"
_ODD_BUDGET = 131  # no multiple of any likely block of epochs
_RULE_ADVICE = (
    "The reference's rule, given these very losses, decides otherwise. Let each replica keep "
    "its own best loss and patience, and freeze them when it stops."
)
_WEIGHT_ADVICE = "Copy a replica's weights when it improves, and return that copy."

#: The reference's stopping rule.
Replay = Callable[[StoppingRule, Losses], Outcome]


def run(sides: Sides) -> CheckResult:
    if not sides.problem.abilities.stacks:
        return lone_stops.run(sides)
    if sides.problem.abilities.is_loop:
        return CheckResult(NAME, "skip", "a loop makes all its steps")
    trace, scripts = sides.trace, stopping_scripts(sides.training.dtype)
    sides.progress("replaying the stopping rule", 0, 0)
    long = {f"a descent of {_ODD_BUDGET} epochs": descent(trace.dtype, _ODD_BUDGET)}
    unchecked: list[int] = []
    sides.plot_data.outcomes["rule"] = expected = _replayed(trace, sides.reference.replay)
    divergences = chain(
        _recorded_divergences(trace, expected),
        *(script_divergences(sides, rule, scripts, _RULE_ADVICE) for rule in rules(sides)),
        script_divergences(sides, replace(RULE, epochs=_ODD_BUDGET), long, _RULE_ADVICE),
        *(_result_divergences(sides, number, unchecked) for number in trace.replicas),
    )
    if divergence := next(divergences, None):
        return CheckResult.failed(NAME, divergence)
    scripted = f"so do those on {len(scripts) * len(rules(sides)) + len(long)} made-up loss curves"
    if not sides.offers(Scripted):
        scripted = "this stopper cannot be given made-up losses, so only these stops are checked"
    summary = f"{_describe(trace)}; {scripted}"
    early = (n for n, fit in trace.replicas.items() if fit.history.epochs < trace.rule_of(n).epochs)
    if any(replay(trace.rule_of(n), trace.replicas[n].history).stop_epoch is None for n in early):
        ended = max(fit.history.epochs for fit in trace.replicas.values())
        summary += f"; the reference too ends after {ended} of {sides.epochs} epochs"
    result = CheckResult(NAME, "pass", summary, details={"unchecked_results": unchecked})
    why = "rounding can explain their differences, and the weights are the best epoch's"
    hidden = left_out(f"the final results of replica {ranges(unchecked)}", why)
    lacking = left_out("the scripts with a stopping_delta", "this stopper has none")
    return result.given([hidden] * bool(unchecked) + [lacking] * (rules(sides) != list(RULES)))


def rules(sides: Sides) -> list[StoppingRule]:
    """Those for scripts that the subject's stopper can be given."""
    return [rule for rule in RULES if sides.problem.abilities.stopping_delta or not rule.delta]


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    for name, trace in (("subject", subject), ("reference", reference)):
        if divergence := next(_recorded_divergences(trace, _replayed(trace, replay)), None):
            return CheckResult.failed(NAME, divergence, trace=name)
    return CheckResult(NAME, "pass", f"{_describe(subject)}; so do the reference's")


def _describe(trace: Trace) -> str:
    stops = [replica.outcome.stop_epoch or 0 for replica in trace.replicas.values()]
    listed = ", ".join(map(str, stops)) if len(stops) <= 8 else f"{min(stops)} to {max(stops)}"
    return f"the stops (epoch {listed}) follow the rule"


def _replayed(trace: Trace, replay: Replay) -> dict[int, Outcome]:
    return {n: replay(trace.rule_of(n), fit.history) for n, fit in trace.replicas.items()}


def _recorded_divergences(trace: Trace, outcomes: Mapping[int, Outcome]) -> Iterator[Divergence]:
    for number, replica in trace.replicas.items():
        expected, last = outcomes[number], replica.history.epochs - 1
        if expected.stop_epoch is None:
            advice = "The fit ended while the rule lets this replica go on. " + _RULE_ADVICE
            stop = Quantity(Kind.STOP_EPOCH)
            yield Divergence.of(number, last, stop, last, f"after {last}", advice)
        yield from outcome_divergences(number, replica.outcome, expected, _RULE_ADVICE)
        yield from weight_divergences(number, replica, _WEIGHT_ADVICE)


def outcome_divergences(
    replica: int | None, ours: Outcome, theirs: Outcome, advice: str, where: str = ""
) -> Iterator[Divergence]:
    stops = ours.stop_epoch, theirs.stop_epoch
    bests = ours.best_epoch, theirs.best_epoch
    for kind, values, epochs in (
        (Kind.STOP_EPOCH, stops, stops),
        (Kind.BEST_EPOCH, bests, bests),
        (Kind.STATUS, (ours.status, theirs.status), stops),
    ):
        if values[0] != values[1]:
            epoch = min((epoch for epoch in epochs if epoch is not None), default=None)
            yield Divergence.of(replica, epoch, Quantity(kind, note=where), *values, advice)


def weight_divergences(number: int, replica: ReplicaTrace, advice: str) -> Iterator[Divergence]:
    """The returned weights must be the best epoch's, or the last epoch's if there is no best."""
    epoch = replica.outcome.best_epoch
    epoch = replica.history.epochs - 1 if epoch is None else epoch
    matches = np.flatnonzero(replica.digests == digest(replica.weights)).tolist()
    if epoch not in matches:
        found = matches[0] if matches else "no epoch of this replica"
        yield Divergence.of(number, epoch, Quantity(Kind.RETURNED_EPOCH), found, epoch, advice)


def script_divergences(
    sides: Sides, rule: StoppingRule, scripts: Mapping[str, Losses], advice: str
) -> Iterator[Divergence]:
    """All scripts go through the subject's stopper together, as replicas of one stack."""
    if not sides.offers(Scripted):
        return
    answers = sides.subject_as(Scripted).replay(rule, list(scripts.values()))
    for (name, script), answer in zip(scripts.items(), answers, strict=True):
        expected = sides.reference.replay(rule, script)
        where = f"in the script '{name}' (patience {rule.patience}, delta {rule.delta:g})"
        epoch = expected.stop_epoch if expected.best_epoch is None else expected.best_epoch
        yield from answer_divergences(answer, (expected, epoch), advice, where)


def answer_divergences(
    ours: tuple[Outcome, int], theirs: tuple[Outcome, int | None], advice: str, where: str
) -> Iterator[Divergence]:
    """An answer to a script is its outcome, and the epoch whose weights were kept."""
    yield from outcome_divergences(None, ours[0], theirs[0], advice, where)
    if (epoch := theirs[1]) not in (None, ours[1]):
        quantity = Quantity(Kind.RETURNED_EPOCH, note=where)
        yield Divergence.of(None, epoch, quantity, ours[1], epoch, _WEIGHT_ADVICE)


def _result_divergences(sides: Sides, number: int, unchecked: list[int]) -> Iterator[Divergence]:
    """The returned weights must give the recorded best loss, and the results that are reported."""
    replica, layout = sides.trace.replicas[number], sides.trace.layout
    epoch = replica.outcome.best_epoch
    if epoch is None:
        return
    state = np.concatenate([replica.weights, replica.start.state[layout.weight_count :]])
    names = [Quantity(Kind.BEST_LOSS), *(Quantity(Kind.RESULT, name) for name in replica.results)]

    def values(twin: Twin | None) -> np.ndarray:
        loss = sides.reference.step(number, epoch, state, state, None, twin).losses.validation
        results = sides.reference.results(number, replica.weights, twin)
        return np.array([loss, *(results[name] for name in replica.results)], float)

    judge = Judge(Quantities.of((n, 1, str(n)) for n in names), sides.trace.dtype, sides.fixed)
    reported = np.array([replica.history.validation[epoch], *replica.results.values()], float)
    status, mismatch, _ = judge(reported, values(None), values)
    if mismatch and status == "different":
        advice = (
            "The returned weights do not give what the fit reports. See whether `losses` fails."
        )
        yield mismatch.divergence(number, epoch, advice)
    elif mismatch:
        unchecked.append(number)
