"""Each check fails on a real fault in the subject, and says so when it cannot tell."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from keras import ops
from support import Altered, problem_of, sides_of

from n3check import MultiDense
from n3check.checks.numerics.tolerance import CAP, Judgement
from n3check.checks.suite import run_check
from n3check.core.check_names import DEFAULT_CHECKS
from n3check.core.errors import CouldNotRun, Crashed
from n3check.diagnose.diagnoser import Diagnoser
from n3check.driver.open_sides import open_sides
from n3check.driver.request import Request
from n3check.driver.subjects.choice import choose_case
from n3check.fits.pdf.stacked_model import StackedPdfModel
from n3check.fits.pdf.stacked_pdf import StackedPdf
from n3check.fits.sequential.fit import SequentialFit
from n3check.fits.stacked import stopper
from n3check.fits.stacked.fit import StackedFit
from n3check.formats.runcard.reader import content_of
from n3check.launch.pool import Pool
from n3check.probe.plan import Twin

pytestmark = pytest.mark.keras

PROBLEM = problem_of(overrides={"parameters.epochs": 30, "parameters.threshold_chi2": 1e6})


@pytest.fixture(scope="module")
def reference():
    return SequentialFit(PROBLEM)


@pytest.fixture(scope="module")
def right():
    return StackedFit(PROBLEM)


def failure(name, sides):
    result = run_check(name, sides)
    assert result.status == "fail", result
    return result.divergence


def wrap(monkeypatch, owner, name, change):
    """Pass a function's result through `change`."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: change(original(*arguments)))


@pytest.mark.slow
def test_one_percent_in_multidense_fails_the_first_loss(monkeypatch, reference):
    wrap(monkeypatch, MultiDense, "call", lambda outputs: outputs * 1.01)
    sides = sides_of(PROBLEM, reference)
    divergence = failure("losses", sides)
    assert (divergence.replica, divergence.epoch) == (1, 0)
    assert divergence.quantity.startswith("training chi2")
    assert divergence.difference > divergence.tolerance > 0
    assert failure("trajectory", sides).epoch == 0
    assert failure("stopping", sides).quantity == "best validation loss"

    found = Diagnoser(sides, survey=False).diagnosed("trajectory").divergence
    assert (found.stage, found.cause) == ("layer output: dense_0", None)
    assert "tf32" in found.ruled_out


def test_a_bias_below_each_steps_tolerance_is_found():
    def run(right_run, plan):
        trace = right_run(plan)
        for replica in trace.replicas.values():
            replica.history.score[:] *= 1 + 2e-5
        return trace

    problem = problem_of("sgd.yml", {"parameters.epochs": 20})
    divergence = failure("losses", sides_of(problem, subject=Altered(StackedFit(problem), run)))
    assert divergence.quantity.startswith("score (median ratio of 60 steps)")
    assert divergence.difference == pytest.approx(2e-5, rel=0.1)


def test_another_replicas_data_fail_inputs(monkeypatch, reference):
    original = StackedPdfModel._stack_samples
    monkeypatch.setattr(StackedPdfModel, "_stack_samples", lambda m, r: original(m, sorted(r)))
    divergence = failure("inputs", sides_of(PROBLEM, reference))
    assert divergence.quantity == "pseudodata in the stack 5, 4, 1"


def test_an_unnoticed_nan_fails_nan(monkeypatch, reference):
    wrap(monkeypatch, stopper, "broken", ops.zeros_like)
    divergence = failure("nan", sides_of(PROBLEM, reference))
    assert (divergence.replica, divergence.epoch, divergence.reference) == (4, 0, 0)


def test_a_broken_sum_rule_fails_losses_though_all_steps_agree(monkeypatch, reference, right):
    def doubled(rules):
        return [{k: v._replace(value=2 * v.value) for k, v in own.items()} for own in rules]

    wrap(monkeypatch, StackedPdf, "sum_rules", doubled)
    assert failure("losses", sides_of(PROBLEM, reference, right)).quantity == "momentum sum rule"


@pytest.mark.parametrize(("error", "status"), [(Crashed, "fail"), (CouldNotRun, "error")])
def test_a_crash_under_the_nan_fails_but_a_lost_worker_does_not(reference, right, error, status):
    def run(right_run, plan):
        if plan.poison:
            raise error("gone")
        return right_run(plan)

    assert run_check("nan", sides_of(PROBLEM, reference, Altered(right, run))).status == status


def test_a_subject_that_does_not_repeat_leaves_nan_untested(reference, right):
    random = np.random.default_rng(0)

    def run(right_run, plan):
        trace = right_run(plan)
        trace.replicas[2].history.training[3] *= 1 + random.uniform(1e-4, 1e-2)
        return trace

    result = run_check("nan", sides_of(PROBLEM, reference, Altered(right, run)))
    assert result.status == "error"
    assert "does not repeat" in result.summary


def test_a_bug_of_ours_is_no_verdict(reference, right):
    result = run_check("losses", sides_of(PROBLEM, reference, Altered(right, lambda *_: None)))
    assert result.status == "error"
    assert "a bug in n3check" in result.summary


def test_an_audit_reports_its_coverage(reference, right):
    details = run_check("losses", sides_of(PROBLEM, reference, right, audit_steps=16)).details
    assert 8 <= details["chosen"] <= 16 + 8 < details["steps"]


def test_a_fit_that_blows_up_by_itself_is_right():
    overrides = {"parameters.optimizer.learning_rate": 1e6, "parameters.epochs": 20}
    sides = sides_of(problem_of("sgd.yml", overrides))
    results = [run_check(name, sides) for name in DEFAULT_CHECKS]
    assert not [result for result in results if result.status in ("fail", "error")]
    assert "nan" in {replica.outcome.status for replica in sides.trace.replicas.values()}


def test_a_gradient_whose_terms_cancel_may_be_summed_in_any_order():
    """In replica 467's second step, 2,041 terms of a gluon weight's gradient cancel to 0.1%."""
    names = "NMC_NC_NOTFIXED_EM-F2", "SLAC_NC_NOTFIXED_D_EM-F2"
    basis = content_of(PROBLEM.card)["fitting"]["basis"]
    keys = {
        "trvlseed": 1593065451, "nnseed": 244112173, "mcseed": 897536403, "diagonal_basis": True,
        "n3check.replicas": "467-470", "parameters.epochs": 18,
        "parameters.initializer": "glorot_uniform", "parameters.nodes_per_layer": [13, 3, 8],
        "parameters.activation_per_layer": ["tanh", "relu", "linear"],
        "parameters.optimizer":
            {"optimizer_name": "Adadelta", "learning_rate": 0.213, "clipnorm": 1e12},
        "dataset_inputs": [{"dataset": name, "variant": "legacy", "frac": 0.75} for name in names],
        "fitting.basis": [flavour | {"trainable": False} for flavour in basis],
    }  # fmt: skip
    case = choose_case(Request("basic.yml", overrides=keys))
    # Only in workers do the two sides have different matrix kernels.
    with Pool() as pool, open_sides(pool, case, case.problem(pool, print)) as sides:
        result = run_check("losses", sides)
        assert result.status == "pass", result.divergence
        # Whether another replica's noise just reaches the cap depends on the processor.
        assert 467 not in [place["replica"] for place in result.details["first_unchecked"]]

        step = sides.trace.replicas[467].steps[1]
        reference = sides.reference_step(467, 1, step)
        plain, in_order = reference(None), reference(Twin(running_sums=True))
        np.testing.assert_allclose(in_order.gradient_norms, plain.gradient_norms, rtol=1e-4)
        after = step.after.copy()
        after[sides.subject.layout().slices["dense_2/kernel accumulated_delta_var"]] *= 1.01
        assert sides.step_judge(step)(replace(step, after=after), reference).status == "different"


def test_steps_that_single_precision_cannot_judge_are_taken_again_in_double(monkeypatch):
    """Replica 3 starts where one ulp moves its loss by 1%."""
    keys = {
        "trvlseed": 673996438, "nnseed": 2039790686, "mcseed": 957038861, "diagonal_basis": True,
        "n3check.replicas": 3, "parameters.epochs": 2, "parameters.initializer": "glorot_uniform",
        "parameters.nodes_per_layer": [6, 12, 8],
        "parameters.activation_per_layer": ["relu", "relu", "linear"],
        "dataset_inputs": [{"dataset": "NMC_NC_NOTFIXED_EM-F2", "variant": "legacy"}],
    }  # fmt: skip
    monkeypatch.setitem(CAP, "float32", 1e-4)  # so that any machine's rounding exceeds it
    sides = sides_of(problem_of(overrides=keys))
    double = sides_of(sides.problem.in_float64())
    sides.vary = lambda problem: nullcontext(double)
    result = run_check("losses", sides)
    assert (result.status, result.details["unchecked"]) == ("pass", 0)
    assert result.details["in_float64"]

    monkeypatch.setattr(double, "step_judge", lambda step: lambda *_: Judgement("different"))
    assert run_check("losses", sides).status == "error"
