"""The `ensemble` check: on real fits, and on drawn samples whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from support import DATA, problem_of, sides_of

from n3check.checks import ensemble
from n3check.checks.numerics import paired
from n3check.checks.suite import run_check
from n3check.fits.faults import find_fault
from n3check.fits.sequential.fit import SequentialFit
from n3check.formats.trace import read_trace
from n3check.probe.trace import Outcome

pytestmark = pytest.mark.keras

TEMPLATE = read_trace(DATA / "parallel-1.h5")


def drawn(seed, replicas=30, chi2=0.0, gluon=0.0, width=1.0):
    """An ensemble with heavy tails."""
    random, x = np.random.default_rng(seed), np.geomspace(1e-4, 0.9, 20)

    def replica():
        stop = int(random.integers(100, 900))
        return replace(
            TEMPLATE.replicas[2],
            outcome=Outcome("good", stop, stop - 50),
            results={"chi2": random.lognormal(0, 0.1) + chi2},
            curves={"x": x, "g": gluon + width * random.standard_t(3, len(x))},
        )

    return replace(TEMPLATE, replicas={number: replica() for number in range(replicas)})


def test_right_ensembles_pass():
    statuses = {ensemble.of_traces(drawn(2 * n), drawn(2 * n + 1)).status for n in range(40)}
    assert statuses == {"pass"}


@pytest.mark.parametrize(
    ("change", "quantity"),
    [({"chi2": 0.3}, "chi2"), ({"gluon": 3}, "g at x"), ({"width": 10}, "spread of g")],
)
def test_a_shift_is_caught_and_named(change, quantity):
    result = ensemble.of_traces(drawn(0, **change), drawn(1))
    assert result.status == "fail"
    assert result.divergence.quantity.startswith(quantity)


def test_a_shift_beyond_what_a_pass_could_have_missed_fails():
    missed = ensemble.of_traces(drawn(0), drawn(1)).details["could_have_missed"]["chi2"]
    assert 0.05 < missed < 0.3
    assert ensemble.of_traces(drawn(0, chi2=2 * missed), drawn(1)).status == "fail"


def test_a_rounding_bias_in_pairs_that_never_parted_is_no_shift():
    assert ensemble.of_traces(drawn(0, chi2=1e-5), drawn(0)).status == "pass"


def test_a_subject_whose_replicas_all_break_fails():
    subject = drawn(0)
    for number, replica in subject.replicas.items():
        changes = {"weights": replica.weights * np.nan, "results": {"chi2": np.nan}}
        subject.replicas[number] = replace(replica, outcome=Outcome("nan", 500, None), **changes)
    divergence = ensemble.of_traces(subject, drawn(1)).divergence
    assert (divergence.quantity[:4], divergence.subject, divergence.reference) == ("good", 0, 1)


@pytest.mark.parametrize(
    ("changes", "count", "named"),
    [
        ({"results": {"chi2": np.nan}}, 30, "chi2"),
        ({"results": {"chi2": np.inf}}, 1, "chi2"),
        ({"results": {}}, 30, "chi2"),
        ({"results": {"chi2": 1.0, "other": 2.0}}, 30, "other"),
        ({"weights": np.full(3, np.nan), "outcome": Outcome("nan", 500, None)}, 8, "8 of 30 pairs"),
    ],
)
def test_what_the_tests_cannot_see_is_no_pass(changes, count, named):
    subject = drawn(0)
    for number in range(count):
        subject.replicas[number] = replace(subject.replicas[number], **changes)
    result = ensemble.of_traces(subject, drawn(1))
    assert (result.status, f"unexplained: {named}" in result.summary) == ("error", True)


def test_too_few_replicas_are_skipped_with_the_number_needed():
    result = ensemble.of_traces(drawn(0, 4), drawn(1, 4))
    assert (result.status, result.summary) == ("skip", "needs at least 20 replicas, not 4")


def test_a_test_rejects_at_its_level():
    random = np.random.default_rng(0)
    samples = random.standard_cauchy((1000, 20)).round()  # with ties and zeros
    assert (
        25 <= sum(paired.shift(sample, 0 * sample, 0.05).p_value < 0.05 for sample in samples) <= 65
    )


def test_the_distances_of_independent_equivalent_ensembles_are_about_one():
    random = np.random.default_rng(0)
    ours, theirs = random.normal(size=(2, 100, 2000))
    for distances in paired.distances(ours, theirs):
        assert np.mean(distances**2) == pytest.approx(1, abs=0.1)
    assert np.median(paired.distances(ours + 1, theirs)[0]) == pytest.approx(50**0.5, rel=0.05)


def test_it_passes_a_right_fit_and_catches_a_shared_norm_by_itself():
    problem = problem_of("quick.yml", {"n3check.replicas": "1-24", "parameters.epochs": 12})
    reference = SequentialFit(problem)
    result = run_check("ensemble", sides_of(problem, reference))
    assert result.status == "pass", result
    assert len(result.details["distances"]["g"]["spread"]) == len(result.details["x"])
    with find_fault("shared-clip-norm").planted():
        assert run_check("ensemble", sides_of(problem, reference)).status == "fail"
