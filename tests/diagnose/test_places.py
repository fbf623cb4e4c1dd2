"""Faults of no known kind in a user's stack get their place, their pass and their kind."""

from contextlib import nullcontext
from dataclasses import replace

import cloudpickle
import keras
import numpy as np
import pytest
from keras import ops

import n3check
from n3check.checks.sides import Sides
from n3check.core.fit import no_progress
from n3check.diagnose.diagnoser import Diagnoser
from n3check.fits.keras.fit import Describer
from n3check.fits.keras.models_fit import ModelsFit
from n3check.fits.keras.problem import UNDESCRIBED, ModelsProblem
from n3check.fits.keras.reference import KerasReference
from n3check.report.text import result_lines

pytestmark = pytest.mark.keras

X = np.random.default_rng(0).normal(size=(10, 3))
Y = X[:, :1] * X[:, 1:2]
LIMIT, DECAY = 0.7, 0.01


def optimizer(**changes):
    return keras.optimizers.SGD(
        **{"learning_rate": 0.1, "momentum": 0.5, "clipvalue": 0.2} | changes
    )


def build():
    hidden = keras.layers.Dense(4, kernel_constraint=keras.constraints.MaxNorm(LIMIT))
    last = keras.layers.Dense(1, kernel_regularizer=keras.regularizers.L2(DECAY))
    layers = [hidden, keras.layers.Activation("tanh"), keras.layers.Dense(4, "tanh"), last]
    (model := keras.Sequential([keras.Input((3,)), *layers])).compile(optimizer(), "mse")
    return model


class Stacked(keras.layers.Layer):
    def __init__(self, kernels, after, **options):
        super().__init__()
        self.after, (replicas, _, units) = after, kernels.shape
        self.kernel = self.add_weight(kernels.shape, lambda *_, **__: kernels, **options)
        self.bias = self.add_weight((replicas, units), "zeros")

    def call(self, x, training=False):
        x = ops.einsum("bi,rio->bro" if len(x.shape) == 2 else "bri,rio->bro", x, self.kernel)
        return self.after(x + self.bias, training)


def summed(y, predictions):
    return ops.sum(ops.square(y - predictions), axis=(1, 2))


def models(fault, **options):
    """The first layer is fused with its activation, which is no fault."""
    parts = {
        "second": lambda x, training: ops.tanh(x),
        "constraint": keras.constraints.MaxNorm(LIMIT, axis=1),
        "decay": DECAY,
        "loss": summed,
        "optimizer": {},
    } | fault

    def stacked(seeds):
        members = []
        for seed in seeds:
            keras.utils.set_random_seed(seed)
            members.append(build().get_weights()[::2])
        first, second, last = map(np.stack, zip(*members, strict=True))
        layers = [
            Stacked(first, lambda x, _: ops.tanh(x), constraint=parts["constraint"]),
            Stacked(second, parts["second"]),
            Stacked(last, lambda x, _: x, regularizer=keras.regularizers.L2(parts["decay"])),
        ]
        model = keras.Sequential([keras.Input((3,)), *layers])
        model.compile(optimizer(**parts["optimizer"]), parts["loss"])
        return model

    return n3check.Models(build, X, Y, stacked=stacked, seeds=(5, 9), **{"epochs": 3} | options)


def diagnosed(subject, check="losses"):
    def sides(problem):
        fit, reference = ModelsFit(problem, no_progress), KerasReference(problem)
        fresh, vary = lambda: nullcontext(fit), lambda other: nullcontext(sides(other))
        return Sides(fit, reference, reference, fresh, vary, problem, (1, 2), 100)

    source = cloudpickle.dumps((subject, {}))
    problem = Describer(ModelsProblem(source, UNDESCRIBED), no_progress).describe()
    return Diagnoser(sides(problem)).diagnosed(check)


def halving():
    return [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / (1 + (epoch == 2)))]


def doubling(model, x, y):
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = 2 * (ops.mean(summed(y, model(x, training=True))) + sum(model.losses))
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


def in_half_precision(model, x, y):
    model.train_step((ops.cast(ops.cast(x, "float16"), "float32"), y))


class Falling(keras.optimizers.schedules.LearningRateSchedule):
    """Keras cannot rebuild it, and an optimizer that has it has no variable for its rate."""

    def __call__(self, step):
        return 0.1 / (1 + ops.cast(step, "float32"))


def case(name, fault, phase, place, traits=(), slow=True, **options):
    marks = [pytest.mark.slow] * slow
    return pytest.param(fault, options, phase, place, set(traits), id=name, marks=marks)


def second(function):
    return {"second": lambda x, training: function(x)}


@pytest.mark.parametrize(
    ("fault", "options", "phase", "place", "traits"),
    [
        case("scale", second(lambda x: 2 * ops.tanh(x)), "forward", "dense_1", ["constant factor"]),
        case(
            "mixed",
            second(lambda x: ops.tanh(x + ops.sum(x, 1, keepdims=True) - x[:, ::-1] * 0.9 - x)),
            "forward", "dense_1", ["neighbours"],
        ),
        case(
            "slot",
            second(lambda x: ops.tanh(x + ops.arange(x.shape[1], dtype="float32")[:, None])),
            "forward", "dense_1", ["slot"],
        ),
        case(
            "half", second(lambda x: ops.cast(ops.cast(ops.tanh(x), "float16"), "float32")),
            "forward", "dense_1", ["precision"],
        ),
        case(
            "inference", {"second": lambda x, training: ops.tanh(x) if training else ops.sin(x)},
            "forward", "dense_1",
        ),
        case(
            "gradient", second(lambda x: (ops.tanh(x) + ops.stop_gradient(ops.tanh(x))) / 2),
            "backward", "dense_1/bias", ["constant factor"],
        ),
        case("loss", {"loss": lambda y, p: ops.sum(ops.abs(y - p), axis=(1, 2))}, "loss", "loss"),
        case(
            "short batch", {"loss": lambda y, p: ops.sum(summed(y, p)) / 6}, "loss", "loss",
            batch_size=6,
        ),
        case("penalty", {"decay": 2 * DECAY}, "loss", "dense_2/kernel"),
        case("clipping", {"optimizer": {"clipvalue": 0.1}}, "clipping", "dense_2/"),
        case("momentum", {"optimizer": {"momentum": 0.6}}, "optimizer", "dense_2/"),
        case(
            "constraint", {"constraint": keras.constraints.MaxNorm(LIMIT)}, "constraint",
            "dense_0/kernel", ["neighbours"], slow=False,
        ),
        case("own step", {}, "backward", "dense_2/bias", ["constant factor"], step=doubling),
        case("input", {}, "data", "input of the model", ["precision"], step=in_half_precision),
        case("rate", {"optimizer": {"learning_rate": 0.2}}, "optimizer", "learning_rate"),
        case("schedule", {"optimizer": {"learning_rate": Falling()}}, "optimizer", "learning_rate"),
        case("callback", {}, "callback", "learning_rate", callbacks=halving),
    ],
)  # fmt: skip
def test_a_fault_is_placed(fault, options, phase, place, traits):
    result = diagnosed(models(fault, **options))
    found, text = result.divergence, "\n".join(result_lines(result))
    assert (found.phase, found.cause) == (phase, None), text
    assert found.place.startswith(place)
    assert set(found.traits) - {"constant factor"} <= traits <= set(found.traits)
    assert f"replica {found.replica} (seed {(5, 9)[found.replica - 1]})" in result.summary
    assert not [word for word in ("PDF", "mask", "multiplier", "χ²") if word in text]


@pytest.mark.slow
def test_a_callback_that_gets_a_schedule_wrong_is_blamed():
    def scheduled():
        (model := build()).compile(optimizer(learning_rate=Falling()), "mse")
        return model

    def callbacks():
        return [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / (1 + epoch))]

    found = diagnosed(replace(models({}, callbacks=callbacks), build=scheduled)).divergence
    assert (found.epoch, found.phase, found.place) == (2, "callback", "learning_rate")


@pytest.mark.slow
def test_a_schedule_that_the_members_lack_gives_no_verdict():
    keys = {"n3check.diagnose": False}
    report = n3check.check(subject=models({}, callbacks=halving), checks="losses", overrides=keys)
    assert report.verdict == "untested"
    assert "a callback changes the stack's in epoch 2" in report.checks[0].summary


@pytest.mark.slow
def test_the_stack_without_a_fault_passes():
    assert diagnosed(models({}, batch_size=6)).status == "pass"


class Stopper(keras.callbacks.Callback):
    """It keeps each replica's best weights, and puts them back only when patience runs out."""

    def on_train_begin(self, logs=None):
        self.best, self.low, self.waited = self.model.get_weights(), np.inf, 0

    def on_epoch_end(self, epoch, logs=None):
        losses = np.square(np.array(self.model(X)) + Y[:, None]).mean((0, 2))
        losses += DECAY * np.square(self.model.get_weights()[-2]).sum((1, 2))
        better, self.low = losses < self.low, np.minimum(losses, self.low)
        self.waited = np.where(better, 0, self.waited + 1)
        for best, weight in zip(self.best, self.model.get_weights(), strict=True):
            best[better] = weight[better]
        if self.waited.min() >= 20:
            self.model.stop_training = True
            self.model.set_weights(self.best)


@pytest.mark.slow
def test_best_weights_that_are_lost_when_the_epochs_run_out_are_no_shared_stopper():
    options = {"validation_data": (X, -Y), "patience": 20, "epochs": 15}
    found = diagnosed(models({}, callbacks=lambda: [Stopper()], **options), "stopping").divergence
    assert found.cause == "best-weights-lost-when-epochs-run-out", found
    assert "shared-early-stopping" in found.ruled_out
