"""Checks of a user's Keras models, and the examples that show them."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support import ROOT, command, read_report, refusal

import n3check
from n3check.driver.request import Request
from n3check.driver.run import Run
from n3check.driver.setup import Setup
from n3check.launch.pool import Pool

pytestmark = pytest.mark.keras

EXAMPLES = ROOT / "examples"
X = np.random.default_rng(0).normal(size=(24, 3))
Y = X[:, :1] * X[:, 1:2]


def build(clipnorm=0.05):
    import keras

    dense = keras.layers.Dense
    model = keras.Sequential([keras.Input((3,)), dense(4, "tanh"), dense(1)])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5, clipnorm=clipnorm), "mse")
    return model


def towers(seeds, reduce="sum", clipnorm=0.05):
    """Each replica has variables of its own, so Keras's `clipnorm` is right here."""
    import keras
    from keras import ops

    inputs, outputs = keras.Input((3,)), []
    for seed in seeds:
        keras.utils.set_random_seed(seed)
        outputs.append(build()(inputs))
    model = keras.Model(inputs, ops.stack(outputs, axis=1))
    model.compile(
        build(clipnorm).optimizer, lambda y, p: getattr(ops, reduce)((y - p) ** 2, axis=(1, 2))
    )
    return model


def tower(model, index):
    return model.layers[1 + index].weights


def step(model, x, y):
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.reduce_mean((model(x) - y) ** 2, axis=0))
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


def models(member=build, stacked=towers, **options):
    options = {"epochs": 6, "seeds": (0, 7), "replica_weights": tower} | options
    return n3check.Models(member, X, Y, stacked=stacked, **options)


@pytest.fixture(scope="module")
def check():
    with Pool() as pool:

        def run(subject, checks, **options):
            keys = {f"n3check.{key}": value for key, value in options.items()}
            with Run(Setup.of(Request(subject=subject, overrides=keys)), pool=pool) as current:
                return {name: current.check(name) for name in checks.split()}

        yield run


@pytest.mark.parametrize("options", [{"batch_size": 10}, {"step": step}], ids=["fit", "own step"])
def test_a_right_hand_stacked_model_passes(check, options):
    results = check(models(**options), "inputs losses stopping nan trajectory")
    assert {name: r.summary for name, r in results.items() if r.status != "pass"} == {}


def test_a_callback_that_changes_the_weights_between_epochs_is_caught(check):
    def callbacks():
        import keras

        class Shrink(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                self.model.weights[0].assign(self.model.weights[0] * (0.99 if epoch == 4 else 1))

        return [Shrink()]

    result = check(models(callbacks=callbacks), "losses", audit_steps=4, diagnose=False)["losses"]
    assert (result.divergence.replica, result.divergence.epoch) == (1, 5)


def test_averaged_losses_are_named(check):
    averaged = models(partial(build, None), partial(towers, reduce="mean", clipnorm=None))
    assert check(averaged, "losses")["losses"].divergence.cause == "mean-over-replicas"


def test_the_hand_stacked_example_is_caught_with_its_causes(check):
    results = check(f"{EXAMPLES / 'hand_stacked.py'}:models", "inputs losses stopping")
    causes = {name: r.divergence and r.divergence.cause for name, r in results.items()}
    assert causes == {
        "inputs": None,
        "losses": "shared-clip-norm",
        "stopping": "shared-early-stopping",
    }


def test_the_deep_ensemble_example_trains_and_agrees():
    script = EXAMPLES / "deep_ensemble.py"
    for words, expected in (
        ([script], "validation error of the ensemble: 0."),
        (["-m", "pytest", "-p", "no:cacheprovider", script], "1 passed"),
    ):
        result = subprocess.run([sys.executable, *words], capture_output=True, text=True)
        assert expected in result.stdout, result.stdout + result.stderr


def test_an_exception_shows_the_users_traceback_and_is_untested(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import n3check\n"
        "def build():\n"
        "    return {}['width']\n"
        "models = n3check.Models(build, [[1.0]], [1.0], epochs=1)\n"
    )
    result = command("run", "--subject", "mine:models", "--out", tmp_path, cwd=tmp_path)
    assert (result.returncode, read_report(tmp_path)["verdict"]) == (125, "untested")
    assert 'mine.py", line 3, in build' in result.stdout
    assert result.stdout.count('File "') == result.stdout.count('mine.py", line')


def test_a_runcard_names_no_code(tmp_path):
    (card := tmp_path / "card.yml").write_text("n3check: {subject: 'mine:models'}")
    assert "n3check.subject: unknown key" in refusal("run", card)
