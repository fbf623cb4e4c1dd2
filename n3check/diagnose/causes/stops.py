"""Why replicas stop differently: seen from scripted losses, or else from whole fits."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from n3check.checks.scripts import EPOCHS, RULE, descent, script
from n3check.checks.sides import Sides
from n3check.core.fit import Scripted
from n3check.core.quantity import Kind
from n3check.core.result import Divergence
from n3check.diagnose.finding import Finding
from n3check.fits.sequential.stopping import replay
from n3check.probe.plan import Plan
from n3check.probe.trace import Losses, Outcome, ReplicaTrace, digest
from n3check.probe.training import StoppingRule

MEANINGS = {
    "stopped-replica-revives": (
        "A replica that has stopped can still improve its best state while others train. Let only "
        "active replicas improve."
    ),
    "threshold-on-ensemble": (
        "A threshold is tested on all replicas together, so one decides for another. Test each "
        "replica's own χ² and positivity."
    ),
    "best-weights-not-copied": (
        "The fit returns its last weights: it never puts the best ones back, or they refer to the "
        "live ones. Copy them at each improvement, and restore that copy at the end."
    ),
    "best-weights-lost-when-epochs-run-out": (
        "The best weights are put back when patience ends the fit, but not when the epochs run "
        "out. Restore them in `on_train_end`."
    ),
    "shared-early-stopping": (
        "One stopping rule watches the loss of the whole ensemble, as Keras's own `EarlyStopping` "
        "does. Keep the best loss, the best weights and the patience for each replica."
    ),
    "ensemble-stop-epoch": (
        "Every replica reports the epoch at which the last one stopped. Record each replica's own."
    ),
    "patience-off-by-one": (
        "Replicas stop one epoch off. With its best at epoch b, a replica stops at epoch b + "
        "patience + 1."
    ),
    "epochs-rounded-down": (
        "The number of epochs is rounded down to a multiple of 100. Run the last, incomplete "
        "block too."
    ),
}
COUPLING = ("shared-early-stopping",)

#: Whether a cause holds, and what the experiment then shows.
Test = tuple[bool, str]
_EARLY_BEST = [9, 8, 10]  # under `RULE`, best at epoch 1 and stop at epoch 5


def _diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    """Only the causes that can change the differing quantity are tested."""
    finding.stage = "stopper"
    if not sides.problem.abilities.stacks:
        return
    if not sides.offers(Scripted):
        # The control of each excludes those after it.
        if not (
            finding.confirms("shared-early-stopping", *_one_rule_for_all(sides))
            or finding.confirms("stopped-replica-revives", *_later_best(sides))
        ):
            finding.decides(_last_weights_returned(sides, finding))
        return
    tests: tuple[Callable[[Sides, Finding], bool], ...] = (
        (_aliased_weights, _revival)
        if divergence.typed.kind is Kind.RETURNED_EPOCH
        else (_ensemble_stop, _patience, _revival, _shared_threshold, _rounded_budget)
    )
    any(test(sides, finding) for test in tests)


def _first(sides: Sides, *scripts: Losses, rule: StoppingRule = RULE) -> Outcome:
    """The outcome of the first script, with the others as its neighbours."""
    return sides.subject_as(Scripted).replay(rule, scripts)[0][0]


def _ensemble_stop(sides: Sides, finding: Finding) -> bool:
    dtype = sides.training.dtype
    early, later = script(dtype, _EARLY_BEST), script(dtype, [12, 11, 10, 9, 8, 7, 8])
    alone = _first(sides, early)
    beside, neighbour = sides.subject_as(Scripted).replay(RULE, [early, later])
    return finding.confirms(
        "ensemble-stop-epoch",
        beside[0].stop_epoch == neighbour[0].stop_epoch != alone.stop_epoch,
        f"a script that stops at epoch {alone.stop_epoch} alone reports its neighbour's stop, "
        f"{neighbour[0].stop_epoch}",
    )


def _patience(sides: Sides, finding: Finding) -> bool:
    losses, offsets = script(sides.training.dtype, _EARLY_BEST), set()
    for patience in (3, 11):
        outcome = _first(sides, losses, rule=replace(RULE, patience=patience))
        offsets.add((outcome.best_epoch, (outcome.stop_epoch or 0) - (patience + 2)))
    return finding.confirms(
        "patience-off-by-one",
        offsets in ({(1, -1)}, {(1, 1)})
        and _first(sides, descent(sides.training.dtype, EPOCHS)).stop_epoch == EPOCHS - 1,
        "with a patience of 3 and of 11, a lone script has the right best epoch and stops one "
        f"epoch {'early' if (1, -1) in offsets else 'late'}",
    )


def _revival(sides: Sides, finding: Finding) -> bool:
    dtype = sides.training.dtype
    late = script(dtype, [9, 8] + [10] * 13 + [1, 10])
    (outcome, kept), _ = sides.subject_as(Scripted).replay(RULE, [late, descent(dtype, EPOCHS)])
    stops_alone = (_first(sides, script(dtype, _EARLY_BEST)).stop_epoch or EPOCHS) < 15
    return finding.confirms(
        "stopped-replica-revives",
        15 in (outcome.best_epoch, kept) and stops_alone,
        "beside a replica that goes on, a script that stopped at epoch 5 takes its best from 15",
    )


def _shared_threshold(sides: Sides, finding: Finding) -> bool:
    """Neighbours that differ only in passing a threshold must not matter."""
    dtype = sides.training.dtype
    passing = script(dtype, _EARLY_BEST, score=[0])
    never_better = script(dtype, [RULE.initial_best], score=[0])

    def follows(first: Losses, failing: Losses) -> bool:
        plain = _first(sides, first, passing).best_epoch
        return (
            _first(sides, first, failing).best_epoch != plain
            and _first(sides, first, never_better).best_epoch == plain
        )

    failures = (
        script(dtype, _EARLY_BEST, score=[3]),
        script(dtype, _EARLY_BEST, score=[1e3]),
        script(dtype, _EARLY_BEST, penalty=[1e3]),
    )
    return finding.confirms(
        "threshold-on-ensemble",
        any(follows(first, failing) for failing in failures for first in (passing, failing)),
        "a script's best epoch changes when its neighbour fails a threshold, and not when that "
        "merely fails to improve",
    )


def _rounded_budget(sides: Sides, finding: Finding) -> bool:
    """The budget may be rounded in the stopper, which scripts show, or in the loop around it."""

    def last_epoch(epochs: int) -> int | None:
        endless = descent(sides.training.dtype, epochs)
        return _first(sides, endless, rule=replace(RULE, epochs=epochs)).stop_epoch

    if finding.confirms(
        "epochs-rounded-down",
        last_epoch(150) == 99 and last_epoch(290) == 199,
        "scripts that never stop end after 100 of 150 epochs, and after 200 of 290",
    ):
        return True
    fits = [(sides.problem.training_of(n).rule, r.history) for n, r in sides.trace.replicas.items()]
    cut = [(rule, history) for rule, history in fits if replay(rule, history).stop_epoch is None]
    holds = bool(cut) and all(history.epochs == rule.epochs // 100 * 100 for rule, history in cut)
    budget = 350 if sides.epochs // 100 == 2 else 250
    if holds:
        with sides.vary(sides.problem.lasting(budget)) as varied:
            other = varied.subject.run(Plan(sides.replicas[:2])).replicas.values()
        holds = max(replica.history.epochs for replica in other) == budget - 50
    evidence = f"the fit ends at a multiple of 100, and so does one of {budget} epochs"
    return finding.confirms("epochs-rounded-down", holds, evidence)


def _aliased_weights(sides: Sides, finding: Finding) -> bool:
    dtype = sides.training.dtype
    scripts = [script(dtype, _EARLY_BEST), script(dtype, [12, 11, 10, 9, 10])]
    answers = sides.subject_as(Scripted).replay(RULE, scripts)
    end = max(outcome.stop_epoch or 0 for outcome, _ in answers)
    in_scripts = all(o.best_epoch != kept in (o.stop_epoch, end) for o, kept in answers)
    evidence = "each script with an early best returns its last weights"
    return finding.confirms("best-weights-not-copied", in_scripts, evidence) or (
        finding.decides(_last_weights_returned(sides, finding))
    )


def _one_rule_for_all(sides: Sides) -> Test:
    """The rule, replayed on the ensemble's mean or summed loss, must give the end of the fit.

    The control: neither the replicas' own rules, nor a fit that merely keeps its last weights,
    may give that same end.
    """
    stack, rule = sides.replicas, sides.trace.rule_of(sides.replicas[0])
    whole = list(sides.subject.run(Plan(stack, past_stops=True)).replicas.values())
    mean = Losses(*(np.mean(c, axis=0) for c in zip(*(r.history for r in whole), strict=True)))
    mean = mean._replace(finite=mean.finite == 1)
    own = [sides.reference.replay(rule, replica.history) for replica in whole]
    stops = [outcome.stop_epoch for outcome in own]
    ends_rightly = None not in stops and max(stop or 0 for stop in stops) == mean.epochs - 1

    def explains(history: Losses) -> bool:
        _, stop, best = sides.reference.replay(rule, history)
        kept = {replica.outcome.best_epoch for replica in whole}
        shares_best = kept == {best} != {outcome.best_epoch for outcome in own}
        fits = stop == mean.epochs - 1 and kept in ({best}, {stop}) and stop != best
        return fits and (shares_best or not ends_rightly)

    def stops_rightly_alone() -> bool:
        (alone,) = sides.subject.run(Plan(stack[:1], past_stops=True)).replicas.values()
        return sides.reference.replay(rule, alone.history).stop_epoch == alone.history.epochs - 1

    return (
        len(stack) > 1
        and any(map(explains, (mean, mean._replace(validation=mean.validation * len(stack)))))
        and stops_rightly_alone(),
        "the rule, given the loss of the whole ensemble, ends the fit where it ended, at epoch "
        f"{mean.epochs - 1}; a replica alone stops rightly",
    )


def _expected_bests(sides: Sides) -> Iterable[tuple[int, ReplicaTrace, int]]:
    for number, replica in sides.trace.replicas.items():
        best = sides.reference.replay(sides.trace.rule_of(number), replica.history).best_epoch
        if best is not None:
            yield number, replica, best


def _last_weights_returned(sides: Sides, finding: Finding) -> dict[str, Test]:
    """If the epochs ran out, the control is a longer fit, which patience ends."""
    rules = {number: sides.trace.rule_of(number) for number in sides.replicas}

    def returned(of: Sides, epochs: int) -> tuple[set[str], bool]:
        """Which weights the replicas with an early best return, and whether patience ends all."""
        kinds, patient = set(), True
        for number, fit in of.subject.run(Plan(of.replicas, past_stops=True)).replicas.items():
            rule = replace(rules[number], epochs=epochs) if epochs else rules[number]
            _, stop, best = sides.reference.replay(rule, fit.history)
            if stop is None:  # the fit ends too soon, which its last weights do not explain
                return set(), True
            patient &= stop < rule.epochs - 1
            # Where the last epoch follows the best at once, an error of one epoch looks the same.
            ends = [e for e in (stop, fit.history.epochs - 1) if best is not None and e > best + 1]
            if ends:
                own = digest(fit.weights)
                last = "last" if own in fit.digests[ends] else "other"
                kinds.add("best" if own == fit.digests[best] else last)
        return kinds, patient

    never, at_budget = "best-weights-not-copied", "best-weights-lost-when-epochs-run-out"
    evidence = "each replica with an early best returns its last weights"
    kinds, patient = returned(sides, 0)
    if kinds != {"last"} or patient:
        return {never: (kinds == {"last"}, evidence), at_budget: (False, "")}
    epochs = 2 * sides.epochs + max(rule.patience for rule in rules.values()) + 2
    with sides.vary(sides.problem.lasting(epochs)) as longer:
        kinds, patient = returned(longer, epochs)
    if not patient:
        finding.experiments.append(f"{evidence}; patience does not end a fit of {epochs} epochs")
        return {}
    evidence += f"; with {epochs} epochs, where patience acts, each returns its"
    return {
        never: (kinds == {"last"}, f"{evidence} last too"),
        at_budget: (kinds == {"best"}, f"{evidence} best"),
    }


def _later_best(sides: Sides) -> Test:
    wrong = [n for n, fit, best in _expected_bests(sides) if fit.outcome.best_epoch != best]

    def revived(number: int) -> bool:
        fit = sides.trace.replicas[number]
        stop = sides.reference.replay(sides.trace.rule_of(number), fit.history).stop_epoch
        lowest = int(np.argmin(fit.history.validation))
        return stop is not None and stop < lowest == fit.outcome.best_epoch

    def right_alone(number: int) -> bool:
        alone = sides.subject.run(Plan((number,))).replicas[number]
        return alone.outcome == sides.reference.replay(sides.trace.rule_of(number), alone.history)

    return (
        bool(wrong) and all(map(revived, wrong)) and right_alone(wrong[0]),
        "each replica that differs returns a lower loss from after its stop, but not when alone",
    )


DIAGNOSES = {"stopping": _diagnose}
