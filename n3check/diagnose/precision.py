"""Tests of the causes that lose digits."""

from itertools import count, takewhile

import numpy as np

from n3check.core.fit import Imitation, Plan
from n3check.core.quantity import TRAINING_LOSS
from n3check.core.trace import ReplicaTrace
from n3check.diagnose.failing_step import FailingStep
from n3check.diagnose.finding import Finding

_SINGLE_EPS = float(np.finfo(np.float32).eps)
_RUNNING_EPOCHS = 64  # errors need about 40 to cancel


def tf32(failing: FailingStep, finding: Finding) -> bool:
    """Rounded inputs make a fit blind to the low bits of a matrix, which the reference sees."""
    layout, state = failing.sides.trace.layout, failing.recorded.before
    if state.dtype != np.float32:
        return False

    def blind(name: str) -> bool:
        steps = []
        # Whether the subject rounds or truncates, the first two are the same to it.
        for low_bits in (0, 0x0F00, 0x2000):
            changed = state.copy()
            bits = changed[layout.slices[name]].view(np.uint32)
            bits[:] = (bits & 0xFFFF0000) + low_bits  # nothing carries into bfloat16's bits
            states = failing.states | {failing.replica: changed}
            steps.append(failing.sides.subject.step(failing.epoch, states)[failing.replica])
        ours = [np.hstack([step.training_terms, step.gradient_norms]) for step in steps]
        if not np.array_equal(ours[0], ours[1]) or np.array_equal(ours[0], ours[2]):
            return False
        first, second = (
            failing.sides.reference_step(failing.replica, failing.epoch, s)(None) for s in steps[:2]
        )
        return not np.allclose(first.training_terms, second.training_terms, 10 * _SINGLE_EPS, 0)

    return finding.confirms(
        "tf32",
        any(blind(name) for name, shape in layout.weights.items() if len(shape) > 1),
        "the subject's loss follows a kernel's 10th mantissa bit, but none below it",
    )


def leak(failing: FailingStep, finding: Finding) -> bool:
    """Let the reference round each of its constants to single precision, and then all."""
    if failing.sides.training.dtype != "float64":
        return False
    names = failing.sides.reference.constants(failing.replica)
    for rounded in (*((name,) for name in names), tuple(names)):
        holds = (
            failing.status(imitation=Imitation(single_precision=rounded), only=failing.kin)
            == "equal"
        )
        which = f"'{rounded[0]}'" if len(rounded) == 1 else "its constants"
        evidence = f"when the reference rounds {which} to float32, the difference vanishes"
        if finding.confirms("float32-leak", holds, evidence):
            return True
    return False


def _with_first_steps(failing: FailingStep) -> ReplicaTrace:
    """The replica's trace, from a short fit if the audit kept too few of its first epochs."""
    sides, replica = failing.sides, failing.sides.trace.replicas[failing.replica]
    first = frozenset(range(min(_RUNNING_EPOCHS, failing.training.rule.epochs)))
    if first <= replica.steps.keys():
        return replica
    audit = dict.fromkeys(sides.replicas, frozenset[int]()) | {failing.replica: first}
    return sides.subject.run(Plan(sides.replicas, len(first), audit=audit)).replicas[
        failing.replica
    ]


def running_means(failing: FailingStep, finding: Finding) -> bool:
    """Errors that come from differencing a running mean cancel in the running sum."""
    if failing.quantity != TRAINING_LOSS:
        return False
    replica = _with_first_steps(failing)
    epochs = list(takewhile(replica.steps.__contains__, count()))
    true = np.array([replica.steps[epoch].training_terms.sum(dtype=float) for epoch in epochs])
    known = np.isfinite(true)
    true, errors = true[known], (replica.history.training[epochs] - true)[known]
    holds = False
    if true.size and true.all():
        single = np.max(abs(errors / true))
        summed = np.max(abs(np.cumsum(errors)) / np.cumsum(abs(true)))
        cancel = np.max(abs(np.cumsum(errors))) < np.sum(abs(errors)) / 2
        # A typical error is a good part of the running sum's last place.
        typical = np.median(abs(errors) / np.cumsum(abs(true))) / _SINGLE_EPS
        holds = bool(
            cancel
            and typical > 0.01
            and summed < 16 * _SINGLE_EPS
            and single > 4 * max(summed, _SINGLE_EPS)
        )
    return finding.confirms(
        "running-mean-losses",
        holds,
        "the recorded losses are not the sums of their terms, but their running means agree to "
        "single precision",
    )
