"""What `inspect` finds in the course of a loss, and what it lets pass."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_process import n3check
from support import DATA, read_report

from n3check.checks.logs.departures import has_diverged
from n3check.checks.logs.inspection import inspect_log
from n3check.formats.logs.log import Log, Series

SAMPLES = DATA / "logs/findings"
T = np.linspace(0, 1, 200)
NAN, INF = np.nan, np.inf


def inspect(**columns):
    series = {name: Series(np.arange(len(c)), np.array(c, float)) for name, c in columns.items()}
    return inspect_log(Log(Path(), "table", "step", series))


def failures(**columns):
    """Each check that does not pass, with its step, in the order of the report."""
    checks = [check for check in inspect(**columns).checks if check.status != "pass"]
    return [(check.name, check.divergence and check.divergence.epoch) for check in checks]


def noisy(curve, noise=0.01):
    return curve * np.random.default_rng(0).lognormal(0, noise, len(curve))


def falling(count, noise=0.01):
    return noisy(2 + 2 * np.exp(-6 * np.linspace(0, 1, count)), noise)


@pytest.mark.parametrize(
    ("name", "failed", "words"),
    [
        ("falls-to-zero.csv", {"collapse": 410}, "to exactly 0 at step 410 and stays"),
        ("reaches-zero.csv", {}, "nothing found"),
        ("rises-and-stays.csv", {"spike": 15500}, "rises at step 15500 and stays"),
        ("small-spike.csv", {"spike": 910}, "a spike at step 910"),
        ("mixed-precision.jsonl", {}, "grad_norm overflows at step 50 and 1 more"),
        ("dead-gradients.jsonl", {"nan": 1050}, "grad_norm is NaN from step 1050"),
    ],
)
def test_each_sample_gives_its_finding(name, failed, words, tmp_path):
    status, text = n3check("inspect", SAMPLES / name, "--out", tmp_path)
    checks = read_report(tmp_path)["checks"]
    assert {n: c["divergence"]["epoch"] for n, c in checks.items() if c["divergence"]} == failed
    assert status == bool(failed)
    assert words in text


@pytest.mark.parametrize("scale", [1e-5, 1, 1e6])
@pytest.mark.parametrize("count", [10, 40, 1000, 50_000])
@pytest.mark.parametrize(
    ("check", "factor", "length"), [("collapse", 0, None), ("spike", 2.2, None), ("spike", 2.2, 1)]
)
def test_a_sudden_fault_is_found_at_its_step(check, factor, length, count, scale):
    loss, start = scale * falling(count), count * 6 // 10
    assert failures(loss=loss) == []
    loss[start:][:length] *= factor
    assert failures(loss=loss) == [(check, start)]


@pytest.mark.parametrize("count", [12, 200, 50_000])
@pytest.mark.parametrize(
    ("check", "growth"),
    [
        ("spike", lambda t: 1e4**t),
        ("spike", lambda t: 1 + 1e3 * t),
        ("collapse", lambda t: 1 - 100 * t),
        ("collapse", lambda t: 2 - 1e9**t),
    ],
)
def test_a_runaway_is_found_soon_after_it_begins(check, growth, count):
    since = np.maximum(np.linspace(-1, 1, count), 0)
    ((name, step),) = failures(loss=falling(count, 0.05) * growth(since))
    assert name == check
    assert 0.49 * count <= step <= 0.6 * count


def test_a_step_that_single_records_hide_is_found_in_a_long_log():
    loss = falling(100_000, 0.4)
    loss[70_000:] *= 2
    ((name, step),) = failures(loss=loss)
    assert name == "spike"
    assert abs(step - 70_000) < 20


def test_a_rise_may_take_some_records():
    ((name, step),) = failures(loss=falling(200) * np.interp(T, [0.6, 0.66], [1, 2.5]))
    assert name == "spike"
    assert 120 <= step <= 123


FAULTY = {
    "only zeros": ([0] * 10, "collapse", 0),
    "zeros after one record": ([2.3] + [0] * 11, "collapse", 1),
    "zeros on a steep fall": ([3.03, 2.48, 2.01, 1.73, 1.51, 1.32, 1.18] + [0] * 5, "collapse", 7),
    "a mean that is partly zeros": ([*falling(30), 0.7, 0, 0, 0], "collapse", 31),
    "zeros among wide noise": ([*falling(100, 0.7), *[0] * 20], "collapse", 100),
    "zeros far below the start": ([*noisy(0.004 + 10 * np.exp(-30 * T)), 0, 0], "collapse", 200),
    "a spike in ten": ([82, 63, 50, 40, 34, 29, 26, 7022, 22, 20], "spike", 7),
    "a spike at once": ([7.4, 18.9, *noisy(np.full(50, 6.9))], "spike", 1),
    "worse from the start": ([2.5, 4, 6.7, 7.4, 7.9, 8.2, 8.9, 9.4, 10.3, 10.7], "spike", 1),
}


@pytest.mark.parametrize("kind", FAULTY)
def test_a_faulty_course_is_found(kind):
    loss, check, step = FAULTY[kind]
    assert failures(loss=loss) == [(check, step)]


LOSS = falling(200)
HEALTHY = {
    "rounds to 0 quickly": {"loss": np.round(2 * 0.2 ** np.arange(20), 4)},
    "rounds to 0 slowly": {"loss": np.round(noisy(np.exp(-9 * T), 0.1), 2)},
    "underflows to 0": {"loss": np.where(T < 0.8, np.exp(-20 * T), 0)},
    "a hinge reaches 0": {"loss": np.maximum(1.003 - 2 * T, 0)},
    "a short hinge": {"loss": [1.03, 0.83, 0.63, 0.43, 0.23, 0.03, 0, 0, 0, 0]},
    "a term is always 0": {"loss": LOSS, "aux_loss": 0 * T},
    "a term is switched on": {"loss": LOSS, "l1_loss": np.where(T < 0.7, 0, LOSS / 5)},
    "a term grows from nothing": {
        "loss": LOSS,
        "kl_loss": noisy(1e-6 + 0.3 / (1 + 3e5 ** (1 - 3 * T))),
    },
    "overfits": {"loss": LOSS, "val_loss": noisy(0.2 + np.exp(-20 * T) + 2 * T**2)},
    "overfits at once": {"val_loss": [0.4, 0.31, 0.3, 0.3, 0.3, 0.3, 0.6, 0.9, 1.2, 1.5]},
    "overfits and levels": {"val_loss": noisy(np.interp(T, [0, 0.2, 0.5], [1, 0.3, 1.2]))},
    "overfits by epochs": {"eval_loss": noisy(np.select([T < 0.4, T < 0.7], [1, 1.4], 1.9))},
    "a likelihood settles": {"nll": noisy(-300 + 302 * np.exp(-5 * T))},
    "a likelihood slows": {"nll": noisy(2 - 30 * np.log1p(50 * T))},
    "a critic settles": {"d_loss": noisy(-20 * (1 - np.exp(-8 * T)) - 0.001, 0.1)},
    "a critic comes back": {"d_loss": noisy(-1 - 200 * T * np.exp(-6 * T), 0.05)},
    "restarts": {"loss": noisy((1.5 - T) * (1 + 0.3 * np.cos(np.pi * (3.7 * T % 1))))},
    "image sizes alternate": {"loss": noisy(np.repeat([17, 8, 14, 5, 12, 12, 8, 14, 5.0], 10))},
    "counts beside a nameless loss": {"objective": LOSS, "tokens": 1e3 * np.arange(1, 201)},
}


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_course_passes(kind):
    assert inspect(**HEALTHY[kind]).verdict == "agree"


def test_the_earliest_finding_comes_first():
    loss = np.where(T < 0.5, LOSS, 0)
    found = failures(loss=loss, val_loss=np.where(T < 0.8, LOSS, NAN))
    assert found == [("collapse", 100), ("nan", 160)]


def norms(records, value=INF):
    return np.where(np.isin(np.arange(200), records), value, 1.0)


@pytest.mark.parametrize("value", [INF, NAN])
@pytest.mark.parametrize("name", ["grad_norm", "train/gradient_norm", "gnorm"])
@pytest.mark.parametrize("records", [[70], [0, 70, 71, 150], range(15)])
def test_a_rare_overflow_is_a_note(records, name, value):
    report = inspect(loss=LOSS, **{name: norms(records, value)})
    assert report.verdict == "agree"
    (entry,) = [entry for _, entry in report.account if entry.fate == "left out"]
    assert f"{name} overflows at step {records[0]}" in entry.what
    assert entry.what in report.about["notes"][0]


@pytest.mark.parametrize(
    ("records", "step"),
    [(range(5, 200, 6), 5), (range(80, 100), 80), ([20, *range(190, 200)], 190), (range(200), 0)],
)
def test_an_overflow_that_is_frequent_or_stays_fails(records, step):
    assert failures(loss=LOSS, grad_norm=norms(records)) == [("infinity", step)]


def test_an_overflow_is_excused_only_in_a_gradient_and_beside_a_loss_that_goes_on():
    assert failures(loss=LOSS, weight_norm=norms([70])) == [("infinity", 70)]
    assert ("infinity", 70) in failures(grad_norm=norms([70]))
    dead = np.where(np.arange(200) < 70, LOSS, NAN)
    assert failures(loss=dead, grad_norm=norms([70])) == [("infinity", 70), ("nan", 70)]
    assert inspect(loss=LOSS, grad_norm=norms([199])).verdict == "untested"


@pytest.mark.parametrize("power", range(1, 7))
def test_a_seed_whose_validation_loss_explodes_has_diverged(power):
    assert has_diverged(2 * 10.0 ** (power * np.arange(10)), validation=True, scale=3)
    assert not has_diverged(2 / np.arange(1, 11), validation=True, scale=3)


@pytest.mark.parametrize("end", [[NAN], [INF], [0, 0, 0], [-30, -300, -3000], [6, 6, 6]])
def test_a_seed_that_ends_badly_has_diverged(end):
    assert has_diverged(np.append(falling(20), end))


@pytest.mark.filterwarnings("error")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats() | st.sampled_from([0, 1, -1]), st.integers(1, 30))))
def test_no_curve_breaks_the_findings(runs):
    values = np.array([value for value, times in runs for _ in range(times)], float)
    if len(values):
        report = inspect(loss=values, grad_norm=values[::-1])
        assert report.verdict == "disagree" or np.isfinite(values).all()
    assert has_diverged(values) or np.isfinite(values[-1:]).all()


@pytest.mark.parametrize(
    ("name", "held_out"),
    [
        *(
            (name, False)
            for name in ("retrieval_loss", "interval_loss", "latest_loss", "value_loss")
        ),
        *((name, True) for name in ("val_loss", "valloss", "loss/validation", "eval/loss")),
        *((name, True) for name in ("valid1_loss", "testloss", "dev-loss", "held_out_mse")),
    ],
)
def test_only_a_loss_on_held_out_data_may_step_up_by_half(name, held_out):
    curve = noisy(np.where(T < 0.5, 1, 1.6))
    assert failures(**{name: curve}) == ([] if held_out else [("spike", 100)])
