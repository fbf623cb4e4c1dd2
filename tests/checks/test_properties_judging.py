"""The two stoppers against the rule as docs/method.md words it, and laws of the comparator."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import seeded

from n3check.checks.numerics import bits, paired
from n3check.checks.numerics.tolerance import CAP, Fixed, Judge, Quantities, gaps
from n3check.core.horizon import relative_differences
from n3check.core.rounding import FLOOR
from n3check.fits.sequential.stopping import replay
from n3check.probe.trace import Losses
from n3check.probe.training import StoppingRule

SEEDS = st.integers(0, 2**32 - 1)
DTYPES = st.sampled_from(["float32", "float64"])
#: Few values, so that ties are common. Some are not exact in binary.
LEVELS = [0.0, 0.1, 0.2, 0.25, 0.3, 0.5, 0.75, 1.0]
RULES = st.builds(
    StoppingRule,
    epochs=st.sampled_from([12, 7, 2, 1]),
    patience=st.sampled_from([2, 0, 1, 4, 10**13]),
    delta=st.sampled_from([0.1, 0.0, 0.25]),
    score_threshold=st.sampled_from([0.3, 0.75, np.inf]),
    penalty_threshold=st.sampled_from([0.75, 1.0, np.inf]),
    initial_best=st.sampled_from([1.0, 1e9]),
)


def random_scripts(seed, count, epochs, dtype):
    random = np.random.default_rng(seed)
    numbers = random.choice(LEVELS, (count, 5, epochs))
    numbers[::2, 1] -= np.arange(epochs) / 8  # half of them descend
    broken = random.random(numbers.shape) < 0.015
    numbers[broken] = random.choice([np.nan, np.inf, -np.inf], broken.sum())
    sets = seed % 3
    return [
        Losses(*own[:3], own[3 : 3 + sets].T, random.random(epochs) > 0.015)
        for own in numbers.astype(dtype)
    ]


def by_the_manual(rule, script):
    """Lists the improvements of an endless fit, and then finds where a real one would stop."""
    number, improvements = script.validation.dtype.type, []
    sound = np.isfinite(script.training) & np.isfinite(script.validation) & script.finite
    for epoch in np.flatnonzero(sound):
        best = script.validation[improvements[-1]] if improvements else number(rule.initial_best)
        if (
            (improvements or script.score[epoch] < number(rule.score_threshold))
            and script.validation[epoch] < best - number(rule.delta)
            and np.all(script.penalties[epoch] < number(rule.penalty_threshold))
        ):
            improvements.append(epoch)
    ends = [
        b + rule.patience + 1
        for b in improvements
        if not any(b < later <= b + rule.patience + 1 for later in improvements)
    ]
    stop = min([*ends, *np.flatnonzero(~sound), rule.epochs - 1])
    best = max((b for b in improvements if b <= stop), default=None)
    if not sound[stop]:
        return "nan", stop, best
    return ("vetoed", stop, stop) if best is None else ("good", stop, best)


@seeded(60)
@given(RULES, SEEDS, DTYPES)
def test_the_reference_stops_as_the_manual_says(rule, seed, dtype):
    for script in random_scripts(seed, 20, rule.epochs, dtype):
        assert replay(rule, script) == by_the_manual(rule, script)


@pytest.mark.keras
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@settings(seeded(4), phases=[Phase.generate])  # each example is compiled, so none is shrunk
@given(RULES, st.integers(2, 10**6))
def test_the_stack_stops_as_the_reference_and_the_manual_do(dtype, rule, seed):
    from n3check.fits.stacked.stopper import replay_scripts

    scripts = random_scripts(seed, 400, rule.epochs, dtype)
    for script, (outcome, kept) in zip(scripts, replay_scripts(rule, scripts, dtype), strict=True):
        assert outcome == replay(rule, script) == by_the_manual(rule, script)
        assert kept == (outcome.stop_epoch if outcome.best_epoch is None else outcome.best_epoch)


PARTS = Quantities.of([("a", 1, "loss"), ("b", 1, "loss"), ("c", 4, "update")])
NAMES = "abcccc"
ANY = arrays(float, 6)
SIZABLE = arrays(float, 6, elements=st.floats(0.5, 2) | st.floats(-2, -0.5), fill=st.nothing())
SCALES = st.integers(-30, 30).map(lambda power: 2.0**power)
ELEMENTS = st.integers(0, 5)


def no_twin(twin):
    raise AssertionError("a twin was asked for")


def moved(values, element, by):
    return values + np.where(np.arange(len(values)) == element, by, 0)


@seeded(40)
@given(ANY, DTYPES)
def test_equal_numbers_agree_without_twins(values, dtype):
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.where(np.isfinite(values), values / 8, values)  # so that no norm overflows
        assert Judge(PARTS, dtype)(values, values.copy(), no_twin).status == "equal"


@seeded(50)
@given(SIZABLE, SCALES, DTYPES, ELEMENTS)
def test_without_noise_the_floor_decides_at_any_scale(values, scale, dtype, element):
    judge, values = Judge(PARTS, dtype), values * scale
    floor = FLOOR[dtype] * np.linalg.norm(values[[name == NAMES[element] for name in NAMES]])
    assert judge(moved(values, element, 0.9 * floor), values, no_twin).status == "equal"
    status, mismatch, _ = judge(moved(values, element, 1.1 * floor), values, lambda twin: values)
    assert (status, mismatch.quantity) == ("different", NAMES[element])
    assert mismatch.element == (element - 2 if element >= 2 else None)


@seeded(50)
@given(SIZABLE, DTYPES, ELEMENTS, st.integers(-12, 2))
def test_one_more_twin_never_fails_and_no_noise_excuses_a_gross_error(
    values, dtype, element, power
):
    judge, noisy = Judge(PARTS, dtype), moved(values, element, 10.0**power)
    assert judge(noisy, values, lambda twin: noisy).status != "different"
    gross = moved(values, element, 5 * CAP[dtype])
    assert judge(gross, values, lambda twin: noisy).status != "equal"


@seeded(30)
@given(SIZABLE, DTYPES, ELEMENTS, st.sampled_from([np.nan, np.inf, -np.inf]), st.booleans())
def test_a_nan_on_one_side_is_a_difference(values, dtype, element, bad, fixed):
    judge = Judge(PARTS, dtype, Fixed(0.5, 9) if fixed else None)
    broken = moved(values, element, bad)
    assert judge(broken, values, lambda twin: values).status == "different"
    assert judge(values, broken, lambda twin: broken).status == "different"


@seeded(50)
@given(ANY, ANY)
def test_gaps_are_symmetric_and_never_nan(ours, theirs):
    found = gaps(ours, theirs)
    assert np.array_equal(found, gaps(theirs, ours))
    assert np.array_equal(found == 0, (ours == theirs) | ~(np.isfinite(ours) | np.isfinite(theirs)))
    relative = relative_differences(*(Losses(*[side] * 5) for side in (ours, theirs)))
    assert np.all(relative >= 0)
    assert np.array_equal(relative[:, 0] == 0, found == 0)


@seeded(40)
@given(arrays(np.float32, 6), ELEMENTS)
def test_one_ulp_is_not_the_same(values, element):
    other = values.copy()
    assert bits.same(values, np.where(np.isnan(other), -other, other))
    with np.errstate(all="ignore"):
        other[element] = np.nextafter(other[element], np.float32(-1 if other[element] > 0 else 1))
    assert bits.same(values, other) == bool(np.isnan(values[element]))


@seeded(25)
@given(SEEDS, st.integers(20, 60), SCALES, st.booleans())
def test_the_paired_test_knows_no_side_and_no_unit(seed, pairs, scale, of_spread):
    ours, theirs = np.random.default_rng(seed).normal(size=(2, pairs))
    found = paired.shift(ours, theirs, 1e-3, of_spread).p_value
    assert paired.shift(theirs * scale, ours * scale, 1e-3, of_spread).p_value == pytest.approx(
        found
    )
    assert paired.shift(ours * (1 + 1e-4), ours, 1e-3, of_spread).p_value == 1
    assert paired.shift(ours + 1, ours, 1e-3).p_value < 1e-5
