"""The judge, on a few literal numbers."""

import numpy as np
import pytest

from n3check.checks.numerics.tolerance import Fixed, Judge, Quantities

PARTS = Quantities.of([("loss", 1, "loss"), ("update", 2, "update")])
REFERENCE = np.array([100.0, 3.0, 4.0])


def judge(subject, noise=0.0, jump=0.0, fixed=None, reference=REFERENCE):
    """Twins err by `noise` for each ulp, and those that go far enough down cross a kink."""

    def twin_values(twin):
        return reference * (1 + noise * twin.ulps + jump * (twin.ulps < -4))

    return Judge(PARTS, "float32", fixed)(np.array(subject, float), reference, twin_values)


def test_a_difference_below_the_floor_asks_for_no_twin():
    assert Judge(PARTS, "float32")(REFERENCE * (1 + 1e-5), REFERENCE, None).status == "equal"


@pytest.mark.parametrize(
    ("error", "noise", "jump", "status"),
    [
        (1e-3, 0, 0, "different"),
        (1e-3, 1e-6, 0, "different"),
        (1e-3, 2e-4, 0, "equal"),
        (5e-2, 1e-2, 0, "unchecked"),  # the noise is beyond the cap
        (9e-1, 1e-2, 0, "different"),
        (1e-1, 1e-6, 1e-1, "unchecked"),  # a kink within rounding explains it
        (1e-1, 1e-6, 1e-3, "different"),
    ],
)
def test_the_noise_sets_the_tolerance(error, noise, jump, status):
    assert judge(REFERENCE * (1 + error), noise, jump).status == status


def test_the_first_quantity_and_its_worst_element_are_named():
    assert judge([101, 3, 5]).mismatch[:4] == ("loss", 101, 100, 1)
    mismatch = judge([100, 3, 5]).mismatch
    assert (mismatch.quantity, mismatch.subject, mismatch.element) == ("update", 5, 1)


def test_a_nan_matches_only_another_broken_number():
    broken = np.array([np.inf, 3, 4])
    assert judge([np.nan, 3, 4]).status == "different"
    assert judge([0, 3, 4], reference=broken).status == "different"
    assert judge([np.nan, 3, 4], reference=broken).status == "equal"
    assert judge([np.nan, 3, 5], reference=broken).status == "different"
    assert judge([1e38, 3, 4], reference=broken).status == "unchecked"


def test_fixed_tolerances_replace_the_measured_ones():
    assert judge([101, 3, 4], fixed=Fixed(0.02, 0)).status == "equal"
    assert judge([101, 3, 4], fixed=Fixed(0, 2)).status == "equal"
    assert judge([100.0001, 3, 4], noise=1, fixed=Fixed(1e-7, 0)).status == "different"
