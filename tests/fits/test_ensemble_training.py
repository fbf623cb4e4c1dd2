"""`n3check.Ensemble`, against Keras's own `model.fit` on each member."""

import keras
import numpy as np
import pytest
from keras import layers

from n3check import BadInput, Ensemble

pytestmark = pytest.mark.keras

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(70, 3)).astype("float32")
Y = (X[:, :1] * X[:, 1:2] + RANDOM.normal(size=(70, 1))).astype("float32")
CLASSES = X.argmax(axis=1)
SEEDS = [0, 5, 6]  # as many as the inputs


def compiled(*middle, optimizer=None, loss="mse"):
    model = keras.Sequential([keras.Input((3,)), *middle])
    model.compile(optimizer or keras.optimizers.Adam(0.05, clipnorm=0.1), loss)
    return model


def regressor():
    return compiled(layers.Dense(8, "tanh"), layers.Dense(1))


def classifier():
    inputs = keras.Input((3,))
    hidden = layers.Dense(3, kernel_regularizer="l2", kernel_constraint="unit_norm")(inputs)
    joined = layers.Concatenate()([layers.LeakyReLU()(hidden) + inputs, inputs])
    model = keras.Model(inputs, layers.Dense(3, "softmax", use_bias=False)(joined))
    optimizer = keras.optimizers.AdamW(0.05, weight_decay=0.1, global_clipnorm=0.1)
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return model


@pytest.mark.parametrize(("build", "y", "size"), [(regressor, Y, 50), (classifier, CLASSES, 16)])
def test_each_replica_trains_and_stops_as_under_model_fit(build, y, size):
    options = {"epochs": 12, "batch_size": size, "shuffle": False}
    options |= {"validation_data": (X[50:], y[50:])}
    ensemble = Ensemble(build, SEEDS)
    histories = ensemble.fit(X[:50], y[:50], patience=2, **options)
    for index in (0, 2):
        keras.utils.set_random_seed(SEEDS[index])
        alone, stopper = build(), keras.callbacks.EarlyStopping("val_loss", 0, 2, 0, "min")
        stopper.restore_best_weights = True
        expected = alone.fit(X[:50], y[:50], callbacks=[stopper], verbose=0, **options).history
        for key in ("loss", "val_loss"):
            np.testing.assert_allclose(histories[index][key], expected[key], rtol=1e-4)
        assert histories[index]["best_epoch"] == stopper.best_epoch
        for predictions in (ensemble.replica(index)(X), ensemble.model(X)[:, index]):
            np.testing.assert_allclose(predictions, alone(X), atol=1e-4)
    assert build is classifier or len({history["stop_epoch"] for history in histories}) > 1


def test_a_nan_stops_its_replica_and_changes_no_bit_of_the_others():
    def broken(seed):
        model = regressor()
        model.weights[0].assign(model.weights[0] * (np.nan if seed == 5 else 1))
        return model

    clean, planted = (
        Ensemble(build, SEEDS).fit(X, Y, epochs=4, batch_size=32) for build in (regressor, broken)
    )
    assert [history["status"] for history in planted] == ["good", "nan", "good"]
    assert planted[1]["stop_epoch"] == 0
    for index in (0, 2):
        np.testing.assert_array_equal(planted[index]["val_loss"], clean[index]["val_loss"])


def test_the_stacked_model_can_be_saved(tmp_path):
    model = Ensemble(regressor, SEEDS).model
    model.save(tmp_path / "stack.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "stack.keras")(X), model(X))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: compiled(layers.Dense(1), layers.Dropout(0.1, name="drop")), "Dropout 'drop'"),
        (lambda: compiled(layers.BatchNormalization(), layers.Dense(1)), "BatchNormalization"),
        (lambda: compiled(layers.Dense(1), layers.PReLU()), "PReLU"),
        (lambda: compiled(layers.Dense(1), optimizer="lamb"), "optimizer Lamb"),
        (lambda: compiled(layers.Dense(1, activity_regularizer="l2")), "activity_regularizer"),
        (lambda: keras.Sequential([keras.Input((3,)), layers.Dense(1)]), "must be compiled"),
        (lambda seed: compiled(layers.Dense(1 + seed), layers.Dense(1)), "gives other layers"),
        (
            lambda seed: compiled(layers.Dense(1), optimizer=keras.optimizers.SGD(0.1 + seed)),
            "other optimizer",
        ),
    ],
)
def test_what_cannot_be_stacked_is_refused_by_name(build, message):
    with pytest.raises(BadInput, match=message):
        Ensemble(build, SEEDS).fit(X, Y, epochs=1)


@pytest.mark.parametrize(
    ("x", "message"),
    [(X[:, :2], "x has shape"), (X[:9], "9 rows"), (np.where(X > 2, np.nan, X), "NaN")],
)
def test_data_that_do_not_fit_are_refused(x, message):
    with pytest.raises(BadInput, match=message):
        Ensemble(regressor, SEEDS).fit(x, Y, epochs=1)
