"""Checks of a user's Keras models, and the examples that show them."""

import shutil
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


def with_own_parts(seed, loss_seed=None):
    """It closes over a constant that follows the seed, and its χ² has a covariance of its own."""
    import keras
    from keras import ops

    waves = np.random.default_rng(seed).normal(size=(3, 4)).astype("float32")
    features = keras.layers.Lambda(lambda x: ops.sin(x @ waves), output_shape=(4,))
    model = keras.Sequential([keras.Input((3,)), features, keras.layers.Dense(1)])
    variance = keras.Variable([1.0 + (seed if loss_seed is None else loss_seed)], trainable=False)
    model.compile(keras.optimizers.SGD(0.1), lambda y, p: ops.sum((y - p) ** 2 / variance, -1))
    return model


def towers_with_own_parts(seeds, loss_seed=None):
    import keras
    from keras import ops

    inputs, members = keras.Input((3,)), []
    for seed in seeds:
        keras.utils.set_random_seed(seed)
        members.append(with_own_parts(seed, loss_seed))
    model = keras.Model(inputs, ops.stack([member(inputs) for member in members], axis=1))
    model.compile(
        keras.optimizers.SGD(0.1),
        lambda y, p: sum(member.loss(y[:, n], p[:, n]) for n, member in enumerate(members)),
    )
    return model


def test_each_replica_is_judged_by_its_own_loss_and_constants(check):
    right = models(with_own_parts, towers_with_own_parts)
    assert {r.status for r in check(right, "losses trajectory").values()} == {"pass"}
    wrong = models(with_own_parts, partial(towers_with_own_parts, loss_seed=0))
    found = check(wrong, "losses", diagnose=False)["losses"].divergence
    assert (found.replica, found.epoch, found.quantity) == (2, 0, "update dense_0/kernel")


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("convnet", "tensorflow"),
        ("vae_with_its_own_train_step", "tensorflow"),
        pytest.param("vae_with_its_own_train_step", "jax", marks=pytest.mark.slow),
        pytest.param("plateau_and_early_stopping", "tensorflow", marks=pytest.mark.slow),
        pytest.param("own_covariance_and_pseudodata", "jax", marks=pytest.mark.slow),
    ],
)
def test_an_ordinary_program_agrees(check, name, backend):
    subject, checks = f"{EXAMPLES / 'keras_programs.py'}:{name}", "inputs losses stopping nan"
    results = check(subject, f"{checks} trajectory", backend=backend, replicas="1-2")
    assert {name: r.summary for name, r in results.items() if r.status != "pass"} == {}


#: Each is a line of n3check's stacking, what it becomes, a program and the check that must fail.
FAULTS = {
    "one dropout mask for all": (
        "groups", "member.values(member.variables) for",
        "[b if 'int' in str(a.dtype) else a for a, b in zip(member.values(member.variables), "
        "first.values(first.variables))] for",
        "mlp_with_dropout", "losses",
    ),
    "moving statistics are lost": (
        "groups", "self.values[place] = np.array(new, old.dtype)",
        "self.values[place] = np.array(old if 'moving' in self.variables[place].name else new)",
        "batch_normalisation", "losses",
    ),
    "constants of the first seed": (
        "likeness", "yield _digest(thing)", "yield 0", "random_features", "losses",
    ),
    "targets of the first seed": (
        "groups", "any(array is not arrays[0] for array in arrays)", "False",
        "own_covariance_and_pseudodata", "losses",
    ),
    "the callbacks' learning rate is lost": (
        "loop", "self.way.take_back(self._latest)", "pass", "plateau_and_early_stopping", "losses",
    ),
    "a callback's stop is ignored": (
        "loop", "if self._members[slot].model.stop_training:", "if False:",
        "plateau_and_early_stopping", "stopping",
    ),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_stacking_of_any_model_is_caught(tmp_path, fault):
    module, right, wrong, name, failing = FAULTS[fault]
    shutil.copytree(ROOT / "n3check", tmp_path / "n3check")
    source = (path := tmp_path / f"n3check/fits/keras/{module}.py").read_text()
    assert source.count(right) == 1
    path.write_text(source.replace(right, wrong))
    words = ["run", "--subject", f"{EXAMPLES / 'keras_programs.py'}:{name}", "--checks", failing]
    words += ["--replicas", "1-2", "--set", "n3check.diagnose=false", "--out", "out"]
    result = subprocess.run([sys.executable, "-m", "n3check", *words], cwd=tmp_path)
    assert (result.returncode, read_report(tmp_path / "out")["verdict"]) == (1, "disagree")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial_epoch": 2}, "initial_epoch: is not supported"),
        ({"stacked": towers, "rows": lambda seed: [0]}, "rows: with `stacked`"),
    ],
)
def test_what_cannot_be_checked_is_refused_at_once(options, message):
    with pytest.raises(n3check.BadInput, match=message):
        n3check.Models(build, X, Y, epochs=1, **options)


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


@pytest.mark.slow
def test_the_hand_stacked_example_is_caught_with_its_causes(check):
    results = check(f"{EXAMPLES / 'hand_stacked.py'}:models", "inputs losses stopping")
    causes = {name: r.divergence and r.divergence.cause for name, r in results.items()}
    assert causes == {
        "inputs": None,
        "losses": "shared-clip-norm",
        "stopping": "shared-early-stopping",
    }
    assert results["losses"].divergence.seed is not None
    assert "hand_stacked" not in sys.modules  # the judge may lack the user's packages


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_reference_of_a_subject_on_jax_runs_on_tensorflow():
    report = n3check.assert_agrees(
        n3check.Models(build, X, Y, epochs=3, seeds=[1, 2]), backend="jax"
    )
    assert report.about["reference"]["backend"] == "tensorflow"
