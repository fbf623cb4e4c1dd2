"""`baseline`: from recorded states, the subject takes the steps that it took then.

The expected values come from the file alone. Today's reference only measures the rounding noise,
so a change that hits both sides alike still shows.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import chain

import numpy as np

from n3check.checks.inputs import layout_divergences, start_divergences
from n3check.checks.losses import MOST_UNCHECKED
from n3check.checks.numerics.step import StepJudge, optimizer_bias
from n3check.checks.numerics.tolerance import Judgement
from n3check.checks.scripts import nan_scripts, stopping_scripts
from n3check.checks.sides import Sides, same_platform
from n3check.checks.stopping import answer_divergences, rules
from n3check.core.account import left_out, unexplained
from n3check.core.environment import changes, differences
from n3check.core.errors import CouldNotRun
from n3check.core.fit import Scripted
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Divergence
from n3check.core.rounding import FLOOR
from n3check.formats.baseline import Baseline, Stops
from n3check.probe.trace import Start, Step

NAME = "baseline"
_REPLICAS, _FEWEST_EPOCHS, _MOST_EPOCHS = 4, 5, 12
_STATE_BYTES = 400_000
#: A changed constant shows in the optimizer's probe too, so the bias that it excuses is capped.
_MOST_BIAS = 1e-4
_CHANGES_SHOWN = 25
_ADVICE = (
    "The fit is not the one that was recorded. If the change is meant, record it anew with "
    "--regenerate. `n3check blame` tells a commit from an environment, and `n3check bisect` "
    "with --baseline finds either."
)


def record(sides: Sides) -> Baseline:
    """Of the first replicas, each with the state that it had nearest to each chosen epoch."""
    if reason := sides.problem.abilities.random_steps:
        raise CouldNotRun(reason)
    trace, replicas = sides.trace, sides.replicas[:_REPLICAS]
    sides.progress("recording the baseline", 0, 0)
    kept = {number: trace.replicas[number].steps for number in replicas}
    steps = {}
    for epoch in _chosen_epochs(sides, replicas):
        nearest = {n: min(audited, key=lambda e: abs(e - epoch)) for n, audited in kept.items()}
        states = {n: kept[n][e].before for n, e in nearest.items()}
        steps[epoch] = _steps_in_stack(sides, sides.starts, epoch, states)
    _require_true_steps(sides, list(steps), "not recorded")
    starts = {number: sides.starts[number] for number in replicas}
    initial = {sides.reference.environment()["backend"]: sides.reference.start(replicas)}
    initial[trace.environment["backend"]] = starts
    scripts = stopping_scripts(trace.dtype) | nan_scripts(trace.dtype)
    scripts = scripts if sides.offers(Scripted) else {}
    return Baseline(
        trace.dtype, trace.rule_of(replicas[0]), _settings(sides), trace.environment, trace.layout,
        {number: start.inputs for number, start in starts.items()},
        {name: np.stack([drawn[n].state for n in replicas]) for name, drawn in initial.items()},
        steps, scripts,
        [
            Stops(rule, sides.subject_as(Scripted).replay(rule, list(scripts.values())))
            for rule in (rules(sides) if scripts else ())
        ],
        sides.stock.probe_optimizer().astype(trace.dtype),
        {n: rule for n in replicas if (rule := trace.rule_of(n)) != trace.rule_of(replicas[0])},
        {
            number: sides.stock.probe_optimizer(number).astype(trace.dtype)
            for number in replicas
            if sides.problem.training_of(number).optimizer != sides.problem.training_of(1).optimizer
        },
    )  # fmt: skip


def _steps_in_stack(
    sides: Sides, stack: dict[int, Start], epoch: int, states: dict[int, np.ndarray]
) -> dict[int, Step]:
    """A large stack may run other code than a small one, so its other replicas step too."""
    taken = sides.subject.step(epoch, {n: start.state for n, start in stack.items()} | states)
    return {number: taken[number] for number in states}


def _require_true_steps(sides: Sides, epochs: list[int], outcome: str) -> None:
    """`losses` vouches for the steps of the fit, and not for those that are taken on their own."""
    fitted = sides.trace.replicas
    epoch = max(e for e in (0, *epochs) if all(e in fit.steps for fit in fitted.values()))
    for number, taken in sides.subject.step(epoch, sides.states_before(epoch)).items():
        judge = StepJudge(
            sides.trace.layout, len(taken.losses.penalties), sides.training.dtype, sides.fixed, 0.0
        )
        in_the_fit = fitted[number].steps[epoch]
        if found := _judged(sides, judge, number, epoch, taken, in_the_fit).failure:
            raise CouldNotRun(
                f"{outcome}: taken on its own, epoch {epoch} of replica {number} gives another "
                f"{found.quantity} than in the fit"
            )


def _chosen_epochs(sides: Sides, replicas: tuple[int, ...]) -> list[int]:
    """The first two, both sides of the schedule's first change, the last, and some between."""
    last = max(sides.trace.replicas[number].history.epochs for number in replicas) - 1
    size = 2 * len(replicas) * sides.starts[replicas[0]].state.nbytes
    count = min(max(_STATE_BYTES // size, _FEWEST_EPOCHS), _MOST_EPOCHS)
    schedule = sides.problem.training_of(replicas[0]).schedule
    edge = [epoch + side for epoch in schedule[:1] for side in (0, -1)]
    between = np.geomspace(2, max(last, 2), max(count - 2 - len(edge), 1) + 1).round().astype(int)
    wanted = dict.fromkeys([0, 1, last, *edge, *between.tolist()[::-1]])
    return sorted([epoch for epoch in wanted if 0 <= epoch < sides.epochs][:count])


def run(sides: Sides, baseline: Baseline) -> CheckResult:
    if reason := sides.problem.abilities.random_steps:
        return CheckResult(NAME, "error", reason)
    sides.progress("checking the baseline", 0, 0)
    recorded = tuple(baseline.inputs)
    starts = sides.subject.start(sides.replicas if {*recorded} <= {*sides.replicas} else recorded)
    environment = sides.about.setdefault("subject", sides.subject.environment())
    if sides.problem.abilities.draws and not same_platform(environment, baseline.environment):
        return CheckResult(NAME, "error", "this platform draws other masks than the recorded ones")
    settings = _settings(sides)
    changed = [
        *differences(baseline.settings, settings),
        *changes(baseline.environment, environment),
    ]
    judgements: list[Judgement] = []
    unseen: list[str] = []
    divergences = chain(
        _unlike_fits(sides, baseline),
        _start_divergences(sides, baseline, starts, unseen),
        _step_divergences(sides, baseline, starts, judgements, unseen),
        _stop_divergences(sides, baseline),
    )
    if divergence := next(divergences, None):
        shown = changed[:_CHANGES_SHOWN] or ["nothing that is recorded"]
        shown += [f"and {more} more"] if (more := len(changed[_CHANGES_SHOWN:])) else []
        table = [f"{'' if index else 'changed':12}{line}" for index, line in enumerate(shown)]
        divergence = replace(divergence, advice=_ADVICE)
        return CheckResult.failed(NAME, divergence, changed=changed, table=table)

    unchecked = sum(judgement.status == "unchecked" for judgement in judgements)
    details = {"steps": len(judgements), "unchecked": unchecked, "changed": changed}
    if unchecked > MOST_UNCHECKED * len(judgements):
        summary = f"rounding might explain {unchecked} of {len(judgements)} steps: too many to tell"
        return CheckResult(NAME, "error", summary, details=details)
    if not any(np.isfinite(s.losses.training) for o in baseline.steps.values() for s in o.values()):
        return CheckResult(NAME, "error", "no recorded step has a finite loss", details=details)
    summary = (
        f"{len(judgements) - unchecked} steps of replica {', '.join(map(str, baseline.inputs))} "
        f"at {len(baseline.steps)} epochs are as recorded"
    )
    if keys := [k for k, value in baseline.settings.items() if settings.get(k, value) != value]:
        unseen.append(f"{', '.join(keys)} changed, but no recorded step shows it")
    result = CheckResult(NAME, "pass", "; ".join([summary, *unseen]), details=details)
    why = f"rounding can explain their differences, and they are under {MOST_UNCHECKED:.0%}"
    account = [left_out(f"{unchecked} recorded steps", why)] if unchecked else []
    if baseline.stops and not sides.offers(Scripted):
        account.append(unexplained("the recorded stops", "this subject's stopper takes no script"))
    return result.given(account)


def _settings(sides: Sides) -> dict[str, str]:
    settings = {str(key): str(value) for key, value in sides.problem.settings.items()}
    digest = getattr(sides.problem, "data_digest", None)
    return settings | ({"data": digest} if digest else {})


def _unlike_fits(sides: Sides, baseline: Baseline) -> Iterator[Divergence]:
    for number in baseline.inputs:
        now = asdict(sides.problem.training_of(number).rule) | {"precision": sides.training.dtype}
        then = baseline.rules.get(number, baseline.rule)
        replica = number if baseline.rules else None
        for key, value in (asdict(then) | {"precision": baseline.dtype}).items():
            if now[key] != value:
                yield Divergence(replica, None, key.replace("_", " "), now[key], value, "")
    yield from layout_divergences(sides.subject.layout(), baseline.layout)


def _start_divergences(
    sides: Sides, baseline: Baseline, starts: dict[int, Start], unseen: list[str]
) -> Iterator[Divergence]:
    """Backends draw other weights, so on a new one the reference's are compared."""
    backend, drawn = sides.about["subject"]["backend"], starts
    if backend not in baseline.initial:
        current, backend = backend, sides.reference.environment()["backend"]
        outcome = "those are not compared"
        if backend in baseline.initial:
            drawn = sides.reference.start(list(baseline.inputs))
            outcome = "the reference's are compared"
        unseen.append(f"it holds no initial weights of {current}, so {outcome}")
    for slot, (number, inputs) in enumerate(baseline.inputs.items()):
        ours = Start(starts[number].inputs, drawn[number].state)
        state = baseline.initial[backend][slot] if backend in baseline.initial else ours.state
        yield from start_divergences(number, ours, Start(inputs, state), baseline.layout, ulps=16)


def _step_divergences(
    sides: Sides,
    baseline: Baseline,
    stack: dict[int, Start],
    judgements: list[Judgement],
    unseen: list[str],
) -> Iterator[Divergence]:
    bias = 0.0
    if not same_platform(sides.about["subject"], baseline.environment):
        biases = [
            optimizer_bias(sides.stock.probe_optimizer(n), p) for n, p in baseline.probes.items()
        ]
        first = optimizer_bias(sides.stock.probe_optimizer(), baseline.probe)
        bias = min(max([first, *biases]), _MOST_BIAS)
    if bias > FLOOR[baseline.dtype]:
        unseen.append(
            f"the platforms' optimizers differ, so updates are checked to {bias:.0e} only"
        )
    for epoch, recorded in baseline.steps.items():
        taken = _steps_in_stack(sides, stack, epoch, {n: s.before for n, s in recorded.items()})
        for number, step in recorded.items():
            penalties = len(step.losses.penalties)
            judge = StepJudge(baseline.layout, penalties, baseline.dtype, sides.fixed, bias)
            judgements.append(_judged(sides, judge, number, epoch, taken[number], step))
            if mismatch := judgements[-1].failure:
                if epoch:  # a right fit may still skip to an epoch wrongly
                    short = replace(sides, until=2, about={}, plot_data=PlotData())
                    _require_true_steps(short, [1], "cannot be judged")
                yield mismatch.divergence(number, epoch, "")


def _judged(
    sides: Sides, judge: StepJudge, replica: int, epoch: int, taken: Step, recorded: Step
) -> Judgement:
    if not recorded.gradient_norms.size:
        zeros = np.zeros(len(sides.subject.layout().trainable))
        taken, recorded = (replace(step, gradient_norms=zeros) for step in (taken, recorded))
    without_noise = judge(taken, lambda twin: recorded)
    if without_noise.status == "equal" or not np.isfinite(without_noise.margin):
        return without_noise
    # Twins move about the recorded values. Validation follows the subject's own update.
    step = partial(sides.reference.step, replica, epoch, recorded.before)
    with np.errstate(all="ignore"):
        offset = judge.values(recorded) - judge.values(step(recorded.after, taken.draws, None))
    if not np.isfinite(offset).all():
        return without_noise
    return judge(taken, cache(partial(step, taken.after, taken.draws)), offset=offset)


def _stop_divergences(sides: Sides, baseline: Baseline) -> Iterator[Divergence]:
    for rule, answers in baseline.stops if sides.offers(Scripted) else ():
        if rule.delta and not sides.problem.abilities.stopping_delta:
            continue
        found = sides.subject_as(Scripted).replay(rule, list(baseline.scripts.values()))
        for name, ours, theirs in zip(baseline.scripts, found, answers, strict=True):
            yield from answer_divergences(ours, theirs, "", f"in the script '{name}'")
