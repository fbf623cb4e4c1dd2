"""Why a NaN is mishandled: plant one early and one later, and watch the victim and the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n3check.checks.nan import epoch_of, reference_stops_nans
from n3check.checks.sides import Sides
from n3check.core.errors import Crashed
from n3check.core.result import Divergence
from n3check.diagnose.finding import Finding
from n3check.probe.plan import Plan, Poison
from n3check.probe.trace import Losses, Trace

MEANINGS = {
    "nan-stops-all": (
        "One replica's NaN stops the healthy ones. Test each replica's own loss, not their sum."
    ),
    "nan-hidden": (
        "A NaN does not stop its replica: it is counted as zero, or never tested. Test the losses "
        "and weights with isfinite."
    ),
    "nan-spreads": (
        "One replica's NaN reaches the others through a reduction over replicas. Select with "
        "`where`, since zero times NaN is NaN."
    ),
    "nan-at-first-epoch": (
        "A NaN is handled, but not at the first epoch, when the history is still empty. Take the "
        "stop epoch from the epoch counter."
    ),
}

_LATER = 3  # updates
_EPOCHS = _LATER + 4


class _Response(NamedTuple):
    """What a fit did about one NaN. After a crash, it did none of these."""

    stopped_victim: bool = False
    missed_it: bool = False
    infected_others: bool = False
    stopped_others: bool = False


def _diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    finding.stage, stack = "stopper", sides.replicas
    if len(stack) == 1 and sides.problem.abilities.other_replicas:
        stack = (*stack, stack[0] + 1)
    clean = sides.subject.run(Plan(stack, until=_EPOCHS))
    victim = max(stack, key=lambda number: clean.replicas[number].history.epochs)
    first, later = (
        _respond(sides, stack, clean, Poison(victim, updates))
        for updates in (0, min(_LATER, clean.replicas[victim].history.epochs))
    )
    tests = {
        "nan-spreads": (
            first.infected_others or later.infected_others,
            "after a NaN in one replica, another's weights or losses are not finite",
        ),
        "nan-hidden": (
            first.missed_it and not later.stopped_victim,
            "a replica with a NaN weight trains on, and never gets the status `nan`",
        ),
        "nan-stops-all": (
            first.stopped_others,
            "replicas whose own losses and weights are finite stop at the epoch of another's NaN",
        ),
        "nan-at-first-epoch": (
            later.stopped_victim and not first.stopped_victim,
            "a later NaN stops its replica rightly, and one at the first epoch does not",
        ),
    }
    if divergence.typed.condition == "weights not finite":  # no other replica has a part in that
        tests = {"nan-hidden": tests["nan-hidden"]} | tests
    elif not reference_stops_nans(sides):  # so that is not what the two sides differ in
        del tests["nan-hidden"]
    any(finding.confirms(cause, *test) for cause, test in tests.items())
    if finding.cause == "nan-spreads":
        finding.stage = "update"
    elif finding.cause:  # a crash has no pass of its own
        finding.phase = divergence.phase or "stopping"


def _respond(sides: Sides, stack: Sequence[int], clean: Trace, poison: Poison) -> _Response:
    try:
        planted = sides.subject.run(Plan(tuple(stack), until=_EPOCHS, poison=poison)).replicas
    except Crashed:
        return _Response()
    epoch, victim = epoch_of(poison), planted[poison.replica]
    others = [
        (planted[number], fit)
        for number, fit in clean.replicas.items()
        if number != poison.replica and _finite(fit.history)
    ]
    return _Response(
        stopped_victim=victim.outcome[:2] == ("nan", epoch),
        missed_it=victim.outcome.status != "nan" and victim.history.epochs > epoch + 1,
        infected_others=any(not _finite(found.history) for found, _ in others),
        stopped_others=any(
            found.history.epochs == epoch + 1
            and (fit.history.epochs > epoch + 1 or found.outcome.status == "nan")
            for found, fit in others
        ),
    )


def _finite(history: Losses) -> bool:
    return bool(np.isfinite([history.training, history.validation]).all() and history.finite.all())


DIAGNOSES = {"nan": _diagnose}
