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

_BY_STAGE = {
    "subtraction at x = 1": "first-replica-subtraction",
    "sum rule": "first-replica-sum-rule",
}


def _from_first_replica(failing: FailingStep, finding: Finding) -> bool:
    """The first replica may be the one that fails, since it gets the others' gradients."""
    first, *others = failing.states
    if not others:
        return False
    other = others[0] if failing.replica == first else failing.replica
    if not (place := _first_wrong(failing, other)) or place[0] not in _BY_STAGE:
        return False
    holds = (
        failing.vanishes_alone
        and not _first_wrong(failing, first)
        and not _first_wrong(failing, other, copied_into=first)
    )
    if holds:
        finding.stage, finding.source = place
    return finding.confirms(
        _BY_STAGE[place[0]],
        holds,
        f"the forward pass of replica {first} is right; that of replica {other} is wrong from "
        f"here on, but right once replica {first} has the same weights",
    )


def _first_wrong(
    failing: FailingStep, replica: int, copied_into: int | None = None
) -> tuple[str, str] | None:
    """Where a replica's forward pass first differs, perhaps with its state in another slot too."""
    own, state = copy(failing), failing.states[replica]
    own.replica, own.states = replica, failing.states | {copied_into or replica: state}
    return own.first_intermediate(state)


STEP_EXPERIMENTS = dict.fromkeys((*_BY_STAGE, "gradient"), (_from_first_replica,))
