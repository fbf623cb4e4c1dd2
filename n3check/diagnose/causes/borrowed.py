"""The causes by which all replicas take a part of their forward pass from the first one."""

from copy import copy

from n3check.diagnose.failing_step import FailingStep
from n3check.diagnose.finding import Finding

MEANINGS = {
    "first-replica-subtraction": (
        "The first replica's network at x = 1 is subtracted from every replica's. Keep the replica "
        "axis in that subtraction."
    ),
    "first-replica-sum-rule": (
        "A sum rule normalises every replica with an integral of the first one. Keep the replica "
        "axis in each integral."
    ),
    "shared-dropout-mask": (
        "Every replica drops the same units as the first one. Draw each replica's mask from its "
        "own seed."
    ),
}
COUPLING = tuple(MEANINGS)

_MOST_TRIED = 12
_BY_STAGE = {
    "subtraction at x = 1": "first-replica-subtraction",
    "sum rule": "first-replica-sum-rule",
}


def _from_first_replica(failing: FailingStep, finding: Finding) -> bool:
    """The first replica may be the one that fails, since it gets the others' gradients.

    Replicas of unlike settings are stacked apart, so any may be the first of another's stack.
    """
    first, *others = failing.states
    suspects = others[:_MOST_TRIED] if failing.replica == first else [failing.replica]
    wrong = ((number, _first_wrong(failing, number)) for number in suspects)
    other, place = next(((number, own) for number, own in wrong if own), (first, None))
    if not place or place[0] not in _BY_STAGE:
        return False
    earlier = list(failing.states)[: list(failing.states).index(other)][:_MOST_TRIED]
    lenders = (
        number
        for number in earlier
        if not _first_wrong(failing, number) and not _first_wrong(failing, other, number)
    )
    lender = next(lenders, None) if failing.vanishes_alone else None
    if lender is not None:
        finding.stage, finding.source = place
    return finding.confirms(
        _BY_STAGE[place[0]],
        lender is not None,
        f"the forward pass of replica {lender} is right; that of replica {other} is wrong from "
        f"here on, but right once replica {lender} has the same weights",
    )


def _first_wrong(
    failing: FailingStep, replica: int, copied_into: int | None = None
) -> tuple[str, str] | None:
    """Where a replica's forward pass first differs, perhaps with its state in another slot too."""
    own, state = copy(failing), failing.states[replica]
    own.replica, own.states = replica, failing.states | {copied_into or replica: state}
    return own.first_intermediate(state)


STEP_EXPERIMENTS = dict.fromkeys((*_BY_STAGE, "gradient"), (_from_first_replica,))
