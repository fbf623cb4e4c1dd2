"""What a real GPU does otherwise than a CPU. `make gpu` runs these beside the catalogue."""

from dataclasses import replace

import numpy as np
import pytest
from support import ROOT

import n3check
from n3check.diagnose.diagnoser import Diagnoser
from n3check.driver.open_sides import open_sides
from n3check.driver.request import Request
from n3check.driver.subjects.choice import choose_case
from n3check.launch.conditions import changed_by
from n3check.launch.pool import Pool
from n3check.launch.settings import default_backend

pytestmark = [pytest.mark.keras, pytest.mark.gpu]

EXAMPLES = ROOT / "examples"
X = np.random.default_rng(0).normal(size=(1024, 64)).astype("float32")


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", default_backend())


@pytest.fixture
def card(device):
    if device != "gpu":
        pytest.skip("a CPU has no TF32")
    return device


def test_the_stacked_fit_repeats_and_tf32_changes_its_bits(card):
    report = n3check.assert_agrees("quick.yml", device=card, checks="repeat", conditions="tf32")
    assert report.about["subject"]["device"] == "gpu"
    _, tf32 = report.checks[0].details["conditions"]
    assert tf32["first_differs"] == 0


def test_the_cards_own_tf32_is_caught_and_named(card):
    case = choose_case(Request("basic.yml", device=card))
    with Pool() as pool, open_sides(pool, case, case.problem(pool, print)) as sides:
        _, change = changed_by("tf32", {"device": card, "backend": default_backend()})
        with sides.fresh_subject(change) as rounding:
            result = Diagnoser(replace(sides, subject=rounding), survey=False).diagnosed("losses")
    assert result.status == "fail", result
    assert result.divergence.cause == "tf32", result


def wide(seed):
    import keras

    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(128, activation="tanh") for _ in range(2)]
    model = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1, gradient_accumulation_steps=4), "mse")
    return model


@pytest.mark.parametrize(("rows", "cause"), [(1024, None), (1000, "mean-of-means")])
def test_accumulation_is_judged_with_the_users_own_tf32(device, rows, cause):
    x, y = X[:rows], np.tanh(X[:rows, :1] * X[:rows, 1:2])
    fit = n3check.KerasFit(build=wide, x=x, y=y, batch_size=64, seed=1)
    (result,) = n3check.check(fit, device=device).checks
    assert result.divergence.cause == cause if cause else result.status == "pass", result


@pytest.mark.parametrize("name", ["mlp", "mlp_with_dropout", "batch_normalisation", "convnet"])
def test_an_ordinary_program_agrees(device, monkeypatch, name):
    monkeypatch.syspath_prepend(EXAMPLES)
    from keras_programs import PROGRAMS

    report = n3check.assert_agrees(PROGRAMS[name](), device=device)
    assert report.about["subject"]["device"] == device


def test_a_stack_with_keras_own_clipping_is_caught(device):
    subject = f"{EXAMPLES / 'hand_stacked.py'}:models"
    (result,) = n3check.check(
        subject=subject, replicas="1-3", device=device, checks="losses"
    ).checks
    assert result.divergence.cause == "shared-clip-norm", result
