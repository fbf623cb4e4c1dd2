"""Random right fits that rounding makes hard to judge."""

import pytest
from support import ROOT

from n3check.launch.pool import Pool

#: Some of its networks die at once, so the gradients of their biases are pure noise.
DEAD = 3738


@pytest.fixture
def check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from right_fits import check_draw

    with Pool() as pool:
        yield lambda draw, keys=None: check_draw(pool, draw, **keys or {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(3381, id="noise has no bias"),
        pytest.param(3402, id="all twins share the sign of noise"),
        pytest.param(3471, id="noise takes an idle weight over a kink"),
        pytest.param(3540, id="noise shows in few steps of a long fit"),
    ],
)
def test_a_right_fit_agrees(check, draw):
    assert check(draw)["not_passed"] == {}


@pytest.mark.slow
def test_noise_whose_sign_clipping_hides_is_too_much_to_judge_and_no_fault(check):
    found = check(DEAD)
    assert (found["verdict"], list(found["not_passed"])) == ("untested", ["losses"])
    assert "too many to tell" in found["not_passed"]["losses"]


@pytest.mark.keras
def test_terms_that_the_references_own_sum_drops_fail_no_float64_fit(check):
    keys = {"double_precision": True, "parameters.epochs": 2, "n3check.checks": ["losses"]}
    found = check(DEAD, keys)
    assert found["verdict"] != "disagree", found
    assert found["unchecked"] < found["steps"] == 12
