"""Why replicas stop differently, from whole fits, for a stopper that takes no scripts."""

from collections.abc import Iterable

import numpy as np

from n3check.checks.sides import Sides
from n3check.core.fit import Plan
from n3check.core.trace import Losses, ReplicaTrace, digest
from n3check.diagnose.finding import Finding


def one_rule_for_all(sides: Sides, finding: Finding) -> bool:
    """The rule, replayed on the ensemble's mean or summed loss, must give the end of the fit."""
    stack, rule = sides.replicas, sides.trace.rule_of(sides.replicas[0])
    whole = list(sides.subject.run(Plan(stack, past_stops=True)).replicas.values())
    mean = Losses(*(np.mean(c, axis=0) for c in zip(*(r.history for r in whole), strict=True)))
    mean = mean._replace(finite=mean.finite == 1)

    def explains(history: Losses) -> bool:
        _, stop, best = sides.reference.replay(rule, history)
        kept = {replica.outcome.best_epoch for replica in whole}
        return stop == mean.epochs - 1 and kept in ({best}, {stop}) and stop != best

    def stops_rightly_alone() -> bool:
        (alone,) = sides.subject.run(Plan(stack[:1], past_stops=True)).replicas.values()
        return sides.reference.replay(rule, alone.history).stop_epoch == alone.history.epochs - 1

    return finding.confirms(
        "shared-early-stopping",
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


def last_weights_returned(sides: Sides, finding: Finding) -> bool:
    # Where the last epoch follows the best at once, an error of one epoch would look the same.
    telling = [own for _, own, best in _expected_bests(sides) if best < own.history.epochs - 2]
    return finding.confirms(
        "best-weights-not-copied",
        bool(telling) and all(digest(own.weights) == own.digests[-1] for own in telling),
        "each replica with an early best returns its last weights",
    )


def later_best(sides: Sides, finding: Finding) -> bool:
    wrong = [n for n, own, best in _expected_bests(sides) if own.outcome.best_epoch != best]

    def revived(number: int) -> bool:
        own = sides.trace.replicas[number]
        stop = sides.reference.replay(sides.trace.rule_of(number), own.history).stop_epoch
        lowest = int(np.argmin(own.history.validation))
        return stop is not None and stop < lowest == own.outcome.best_epoch

    def right_alone(number: int) -> bool:
        alone = sides.subject.run(Plan((number,))).replicas[number]
        return alone.outcome == sides.reference.replay(sides.trace.rule_of(number), alone.history)

    return finding.confirms(
        "stopped-replica-revives",
        bool(wrong) and all(map(revived, wrong)) and right_alone(wrong[0]),
        "each replica that differs returns a lower loss from after its stop, but not when alone",
    )
