"""`compare` and `inspect` on logs whose truth is known."""

from itertools import count, product

import numpy as np
import pytest
from in_process import n3check
from support import read_report

STEPS = np.arange(200)
LOSS = np.float32(0.3 + 2 * np.exp(-STEPS / 40)).astype(float)


@pytest.fixture
def write(tmp_path):
    numbers = count()

    def write(loss=LOSS, steps=STEPS, form="", **others):
        columns = {"loss": loss, **others} if loss is not None else others
        rows = zip(steps, *(np.asarray(c, float).tolist() for c in columns.values()), strict=False)
        lines = [",".join([str(step), *(format(v, form) for v in row)]) for step, *row in rows]
        path = tmp_path / f"{next(numbers)}.csv"
        path.write_text("\n".join([",".join(["step", *columns]), *lines, ""]))
        return path

    return write


@pytest.fixture
def outcome(tmp_path):
    """The exit status, the first step that a check names, and the output."""

    def outcome(*arguments):
        status, text = n3check(*arguments, "--out", tmp_path)
        found = [check["divergence"] for check in read_report(tmp_path)["checks"].values()]
        return status, next((divergence["epoch"] for divergence in found if divergence), None), text

    return outcome


def growing(start=50):
    return LOSS * (1 + np.where(start > STEPS, 0, np.minimum(1e-7 * 1.5 ** (STEPS - start), 0.1)))


@pytest.mark.waits
@pytest.mark.parametrize("size", [1e-4, 1e-2, 1, np.nan, np.inf])
def test_one_wrong_value_is_a_jump(write, outcome, size):
    assert outcome("compare", write(), write(LOSS * np.where(STEPS == 70, 1 + size, 1)))[:2] == (
        1,
        70,
    )


def test_rounding_that_grows_is_neither_passed_nor_failed(write, outcome):
    status, step, text = outcome("compare", write(), write(growing()))
    assert (status, step) == (125, 50)
    assert "rounding of 1.0e-07 that grows" in text
    assert outcome("compare", write(), write(growing()), "--rtol", 0.2)[0] == 0
    assert outcome("compare", write(), write(growing()), "--rtol", 1e-3)[:2] == (1, 73)


def test_rounding_that_stays_agrees_but_hides_no_jump(write, outcome):
    other = LOSS * (1 + 2e-7 * np.cos(STEPS))
    assert outcome("compare", write(), write(other))[0] == 0
    assert outcome("compare", write(), write(other), "--rtol", 0)[:2] == (1, 0)
    assert outcome("compare", write(), write(other * np.where(STEPS < 90, 1, 1.01)))[:2] == (1, 90)


def test_an_accuracy_that_follows_rounding_is_no_jump(write, outcome):
    right, moved = np.full(200, 0.5), np.where(STEPS < 55, 0.5, 0.52)
    assert outcome("compare", write(acc=right), write(growing(), acc=moved))[0] == 125
    assert outcome("compare", write(acc=right), write(acc=moved))[:2] == (1, 55)


@pytest.mark.waits
@pytest.mark.parametrize("form", [".3f", ".4g", ".6f", ".9g", ".15g"])
def test_fewer_digits_are_no_difference(write, outcome, form):
    assert outcome("compare", write(), write(form=form))[0] == 0
    assert outcome("compare", write(), write(LOSS + 0.1 * (STEPS > 9), form=form))[:2] == (1, 10)


def test_a_coarse_log_shows_a_jump_beyond_its_last_digit(write, outcome):
    logs = [write([0.95, 0.85, 0.75, fourth, 0.55]) for fourth in (0.65, 0.66, 0.7)]
    assert [outcome("compare", logs[0], log)[0] for log in logs] == [0, 125, 1]


def test_a_round_number_is_not_taken_for_a_rounded_one(write, outcome):
    logs = (write(lr=np.full(200, rate)) for rate in (0.001, 0.0013))
    assert outcome("compare", *logs)[:2] == (1, 0)


def test_logs_are_aligned_by_step(write, outcome):
    assert outcome("compare", write(), write(LOSS[::7], STEPS[::7]))[0] == 0
    assert outcome("compare", write(), write(LOSS[80:], STEPS[80:]))[0] == 0
    replayed = np.r_[0:100, 80:200]
    assert outcome("compare", write(), write(LOSS[replayed], replayed))[0] == 0
    assert outcome("compare", write(), write(LOSS, STEPS + 1))[:2] == (1, 1)


def test_all_records_of_a_step_are_compared(write, outcome):
    wrong = write(LOSS + (STEPS == 41), STEPS // 10)
    assert outcome("compare", write(LOSS, STEPS // 10), wrong)[:2] == (1, 4)


def test_a_run_that_ends_early_is_not_passed(write, outcome):
    status, _, text = outcome("compare", write(), write(LOSS[:150]))
    assert status == 125
    assert "--until 149" in text
    assert outcome("compare", write(), write(LOSS[:150]), "--until", 149)[0] == 0


def test_nothing_in_common_is_untested(write, outcome):
    rate, nan = np.full(200, 0.1), np.full(200, np.nan)
    for first, second, words in (
        (write(lr=rate), write(None, cost=LOSS, lr=rate), "no metric in common"),
        (write(), write(LOSS, STEPS + 200), "no step in common"),
        (write(nan), write(nan), "finite value"),
    ):
        status, _, text = outcome("compare", first, second)
        assert status == 125
        assert words in text


def test_a_log_by_step_meets_a_log_by_epoch(write, outcome, tmp_path):
    (tmp_path / "epochs").write_text("epoch,loss\n0,3\n1,2\n2,1\n")
    by_step = write([3, 2, 1], [9, 19, 29], epoch=[0, 1, 2])
    assert outcome("compare", by_step, tmp_path / "epochs")[0] == 0


def test_n3fit_logs_fail_only_for_what_rounding_cannot_do(outcome, tmp_path):
    def compare(first, second):
        for name, (loss, stop) in {"a": first, "b": second}.items():
            text = f"[INFO]: Epoch 100/500: loss: {loss:.7f}\n[INFO]: Stopped at epoch={stop}\n"
            (tmp_path / name).write_text(text)
        return outcome("compare", tmp_path / "a", tmp_path / "b")[:2]

    assert compare((1234.567, 150), (1234.567, 150)) == (0, None)
    assert compare((1234.567, 150), (1234.567, 160)) == (1, 150)
    assert compare((1234.567, 150), (1534.567, 160)) == (125, 100)


def test_a_name_cannot_steer_the_terminal(write, outcome):
    logs = [write(None, **{"\x1b[2Jloss": LOSS + shift}) for shift in (0, 1)]
    assert r"\x1b[2jloss differs" in outcome("compare", *logs)[2]


NOISES = {
    "smooth": (lambda random: 1, 4),
    "5%": (lambda random: random.normal(1, 0.05, 200), 4),
    "lognormal": (lambda random: random.lognormal(0, 0.3, 200), 30),
    "small batches": (lambda random: random.chisquare(8, 200) / 8, 100),
    "a hard batch": (lambda random: np.where(STEPS % 23 == 22, 5, 1), 30),
}


@pytest.mark.waits
@pytest.mark.parametrize(("noise", "seed"), list(product(NOISES, range(4))))
def test_noise_is_no_finding_and_hides_no_spike(write, outcome, noise, seed):
    draw, factor = NOISES[noise]
    loss = LOSS * draw(np.random.default_rng(seed))
    assert outcome("inspect", write(loss))[0] == 0
    loss[120] = factor * LOSS[120]
    assert outcome("inspect", write(loss))[:2] == (1, 120)


def test_a_score_may_leap(write, outcome):
    leap = np.where(STEPS < 90, 0.01, 0.9)
    assert outcome("inspect", write(None, accuracy=leap))[0] == 0
    assert outcome("inspect", write(None, objective=leap))[:2] == (1, 90)


def test_a_loss_may_follow_its_schedule(write, outcome):
    loss, rate = LOSS * np.where(STEPS < 150, 1, 4), np.where(STEPS < 150, 1e-4, 1e-2)
    assert outcome("inspect", write(loss))[:2] == (1, 150)
    assert outcome("inspect", write(loss, lr=rate))[0] == 0


@pytest.mark.parametrize(
    ("steps", "step", "words"),
    [
        (np.r_[0:50, 60:200], 50, "steps 50–59 are missing"),
        (np.r_[0:500:50, 550:900:50], 500, "step 500 is missing"),
        (np.r_[0:50, 49:99], 49, "step 49 is logged twice, with the same values"),
        (np.r_[0:50, 0:99], 0, "goes back from 49 to 0"),
        (np.r_[0:50, 50:900:25], None, "none goes back"),
        (np.r_[1, 100:900:100, 830], None, "none goes back"),
        (2 ** np.arange(12), None, "none goes back"),
    ],
)
def test_broken_steps_are_found(write, outcome, steps, step, words):
    _, found, text = outcome("inspect", write(1 / (1 + steps), steps))
    assert found == step
    assert words in text


def test_a_log_without_metrics_is_untested(write, outcome):
    assert outcome("inspect", write(None, time=STEPS))[0] == 125


def test_losses_that_turn_empty_may_be_nans(tmp_path):
    """As pandas writes them, with its unnamed index."""
    rows = [f"{epoch},{1 / (epoch + 1) if epoch < 20 else ''},0.5\n" for epoch in range(30)]
    (log := tmp_path / "history.csv").write_text("".join([",loss,accuracy\n", *rows]))
    status, text = n3check("inspect", log)
    assert status == 125
    assert "empty from epoch 20" in text
    log.write_text("".join([",loss,accuracy\n", *rows[:20]]))
    assert n3check("inspect", log).status == 0


def test_a_clock_in_camel_case_is_ignored_and_an_error_of_a_time_is_not(write, outcome):
    assert outcome("compare", write(wallTimeMs=STEPS), write(wallTimeMs=2 * STEPS))[0] == 0
    assert outcome("compare", write(time_mae=LOSS), write(time_mae=2 * LOSS))[0] == 1
