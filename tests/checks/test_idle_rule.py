"""The rule for idle weights, on a loss that is small enough to write down."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np

from n3check.checks.idle import IdleWeights
from n3check.checks.numerics.step import StepJudge
from n3check.probe.trace import Layout, Losses, Step

LAYOUT = Layout({"used": (3,), "spare": (1,)}, {}, ("used", "spare"), ("chi2",), ("chi2",))
START = np.array([1.0, 2.0, 3.0, 0.0])


def step_from(before, twin, coupling):
    """SGD, with a gradient of the spare weight that is noise."""
    noise = 2e-14 * (1 + (twin.seed % 2 if twin else 0) / 4)
    gradient, loss = (
        np.append(before[:3], noise),
        before[:3] @ before[:3] / 2 + coupling * before[3],
    )
    losses = Losses(loss, loss, loss, np.zeros(0), np.array(True))
    norms = np.array([np.linalg.norm(before[:3]), noise])
    return Step(before, before - 1e-3 * gradient, losses, np.array([loss]), np.array([loss]), norms)


def status(coupling=0.0, jump=0.0):
    reference = partial(step_from, START, coupling=coupling)
    sides = SimpleNamespace(
        fixed=None,
        training=SimpleNamespace(dtype="float64"),
        reference=SimpleNamespace(layout=lambda: LAYOUT),
        reference_step=lambda _, __, step: partial(step_from, step.before, coupling=coupling),
    )
    right = reference(None)
    after = right.after + np.array([0, 0, 0, jump])
    subject = replace(right, gradient_norms=right.gradient_norms * [1, 9], after=after)
    judge = StepJudge(LAYOUT, 0, "float64", None, 0.0)
    assert judge(subject, reference).status == "different"
    return IdleWeights(sides).judged(judge, 1, 0, subject, reference)[1].status


def test_a_gradient_that_is_only_noise_may_differ():
    assert status() == "equal"


def test_but_not_if_a_loss_depends_on_its_weight():
    assert status(coupling=1e-6) == "different"


def test_a_step_of_noise_may_differ_where_no_twin_moves_and_a_leap_is_unchecked():
    assert (status(jump=1e-3), status(jump=1.0)) == ("equal", "unchecked")
