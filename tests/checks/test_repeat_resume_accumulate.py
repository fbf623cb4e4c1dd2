"""`repeat`, `resume` and `accumulate`: on right fits, and on fits as users write them."""

import os
from functools import partial

import numpy as np
import pytest
from support import ROOT, causes_of, diagnosed_here

import n3check
from n3check.checks.kills import choose_kills
from n3check.checks.numerics.bits import first_difference
from n3check.probe import record as records
from n3check.probe.record import Record
from n3check.probe.segment import Kill

pytestmark = pytest.mark.keras

EXAMPLES = ROOT / "examples"
X = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
Y = X[:, :1] * X[:, 1:2]


def causes(report):
    return {c.name: causes_of(c) for c in report.checks}


def test_the_minibatch_fit_repeats_resumes_and_accumulates():
    report = n3check.assert_agrees("minibatch.yml", conditions="onednn,tf32")
    repeat, resume, accumulate = report.checks
    for place in ("mid-epoch", "during the write", "schedule step", "patience window"):
        assert place in resume.summary
    assert resume.details["resumed"] == 4
    assert "clipping acts, and there is weight decay" in accumulate.summary
    _, onednn, tf32 = repeat.details["conditions"]
    assert onednn["repeats"]
    assert onednn["change"] < 1e-3
    assert "GPU" in tf32["not_tried"]


def test_the_stacked_fit_resumes():
    (resume,) = n3check.assert_agrees("resume.yml", checks="resume").checks
    assert "during the write" in resume.summary


@pytest.mark.slow
def test_the_stacked_fit_repeats_and_resumes():
    keys = {"parameters.epochs": 110, "parameters.stopping_patience": 1}
    assert "schedule step" in n3check.assert_agrees("resume.yml", overrides=keys).checks[1].summary


@pytest.mark.slow
def test_the_example_with_keras_own_tools_is_caught():
    report = n3check.check(
        subject=f"{EXAMPLES / 'backup_and_restore.py'}:fit", checks="resume,accumulate"
    )
    assert causes(report) == {
        "resume": ["patience-not-restored", "checkpoint-overwritten-in-place"],
        "accumulate": ["mean-of-means"],
    }


def build(**settings):
    import keras

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.1, **settings), "mse")
    return model


def train_and_overwrite(seed, folder, watch):
    import keras

    keras.utils.set_random_seed(seed)
    path = folder / "model.keras"
    model = keras.saving.load_model(path) if path.exists() else build()
    first = int(model.optimizer.iterations.numpy()) // 2
    callbacks = watch([keras.callbacks.ModelCheckpoint(path)])
    model.fit(X, Y, 10, 4, 0, callbacks, shuffle=False, initial_epoch=first)


@pytest.mark.slow
def test_a_checkpoint_that_is_overwritten_in_place_is_lost():
    report = n3check.check(n3check.KerasFit(train_and_overwrite), checks="resume")
    assert causes(report) == {"resume": ["checkpoint-overwritten-in-place"]}


def train_with_a_set(seed, folder, watch):
    import keras

    keras.utils.set_random_seed(seed)
    watch.see("hits", np.random.default_rng(list(os.urandom(4))).permutation(50))
    build().fit(X, Y, verbose=0, callbacks=watch())


def test_a_tensor_with_the_same_values_in_another_order_is_named():
    result = diagnosed_here(n3check.KerasFit(train_with_a_set, seed=1), "repeat")
    assert (result.divergence.quantity, result.divergence.cause) == ("tensor hits", None)
    assert "same values in another order" in result.summary


def train_with_numbered_names(seed, folder, watch):
    import keras

    keras.utils.set_random_seed(seed)
    model = build()
    model.compile("nadam", "mse", metrics=[keras.metrics.AUC(from_logits=True)])
    model.fit(X, Y > 0, verbose=0, callbacks=watch())


def test_names_that_keras_numbers_make_no_difference():
    assert diagnosed_here(n3check.KerasFit(train_with_numbered_names), "repeat").status == "pass"


def test_kills_come_after_the_first_checkpoint_and_cut_a_later_one():
    record = Record(writes=[5, 10], waiting=11, schedule_step=2)
    for epoch in range(12):
        record.add("update", epoch, 3, {})
    assert list(choose_kills(record)) == [Kill(5, 2), Kill(9, 3, writing=True), Kill(11)]


def train_unwatched(seed, folder, watch):
    build().train_on_batch(X, Y)


def test_a_loop_that_is_not_watched_is_no_pass():
    assert diagnosed_here(n3check.KerasFit(train_unwatched), "repeat").status == "error"


def accumulate_by_habit(model, batches, habit):
    import tensorflow as tf

    for start in range(0, len(batches), 3):
        window = batches[start : start + 3]
        rows = sum(len(x) for x, _ in window) * (3 / len(window) if habit == "divisor" else 1)
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_sum((model(x) - y) ** 2) for x, y in window) / rows
        if habit == "count":
            model.optimizer.iterations.assign_add(len(window) - 1)
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


@pytest.mark.parametrize(
    ("habit", "cause"),
    [
        (None, None),
        ("divisor", "short-window-mishandled"),
        ("count", "per-micro-batch-update-rule"),
    ],
)
def test_a_users_accumulation(habit, cause):
    own = partial(accumulate_by_habit, habit=habit)
    fit = n3check.KerasFit(build=build, x=X, y=Y, batch_size=4, accumulate=own, window=3)
    result = diagnosed_here(fit, "accumulate")
    assert result.divergence.cause == cause if cause else result.status == "pass"


def test_keras_own_accumulation_passes_on_equal_batches():
    own = partial(build, gradient_accumulation_steps=2, clipnorm=0.1, weight_decay=0.1)
    result = diagnosed_here(n3check.KerasFit(build=own, x=X, y=Y, batch_size=5), "accumulate")
    assert result.status == "pass", result


def test_right_accumulation_passes_where_products_are_rounded_as_by_tf32(monkeypatch):
    import keras
    import tensorflow as tf

    def rounded(matrix):
        scaled = matrix * (2**13 + 1)
        return scaled - (scaled - matrix)

    @tf.custom_gradient
    def product(a, b):
        a, b = rounded(a), rounded(b)
        return a @ b, lambda g: (rounded(g) @ tf.transpose(b), tf.transpose(a) @ rounded(g))

    def dense(layer, inputs, training=None):
        return product(inputs, tf.convert_to_tensor(layer.kernel)) + layer.bias

    monkeypatch.setattr(keras.layers.Dense, "call", dense)
    model = partial(build, gradient_accumulation_steps=3)
    result = diagnosed_here(n3check.KerasFit(build=model, x=X, y=Y, batch_size=5), "accumulate")
    assert result.status == "pass", result


def build_summing():
    import keras

    model = build(gradient_accumulation_steps=2)
    model.compile(model.optimizer, keras.losses.MeanSquaredError(reduction="sum"))
    return model


def test_a_loss_that_sums_its_rows_is_not_taken_for_a_mean_of_means():
    fit = n3check.KerasFit(build=build_summing, x=X, y=Y, batch_size=5)
    divergence = diagnosed_here(fit, "accumulate").divergence
    assert (divergence.cause, divergence.phase) == (None, "loss")


def test_a_large_record_still_shows_a_bit_and_an_order(monkeypatch):
    monkeypatch.setattr(records, "_KEPT_BYTES", 0)

    def moments(array):
        record = Record()
        record.add("update", 0, 0, {("weights", "w"): array})
        return record.moments

    assert not first_difference(moments(X), moments(X.copy()))
    assert first_difference(moments(X), moments(X[::-1])).permuted
    assert not first_difference(moments(X), moments(np.nextafter(X, 9))).permuted


def with_an_idle_generator(seed, folder, watch):
    import keras

    keras.utils.set_random_seed(seed)
    layer = keras.layers.Dense(1)
    layer.idle = keras.random.SeedGenerator(int.from_bytes(os.urandom(3)))
    model = keras.Sequential([keras.Input((3,)), layer])
    model.compile("sgd", "mse")
    model.fit(X, Y, epochs=2, verbose=0)


@pytest.mark.slow
def test_a_generator_that_nothing_draws_from_counts_under_no_condition():
    fit = n3check.KerasFit(with_an_idle_generator)
    (repeat,) = n3check.assert_agrees(fit, checks="repeat", conditions="threads").checks
    assert [row["repeats"] for row in repeat.details["conditions"]] == [True, True]
