"""`n3check.Ensemble`, against Keras's own `model.fit` on each member."""

from itertools import pairwise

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


def noisy(seed):
    """It draws, keeps moving statistics, and has a learning rate and a constant of its own."""
    shift = np.float32(seed % 2)
    moved = layers.Lambda(lambda x: x + shift, output_shape=(3,))
    hidden = layers.Dense(4, use_bias=False), layers.BatchNormalization(), layers.Dropout(0.3)
    model = keras.Sequential([keras.Input((3,)), moved, *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05 * (1 + seed), clipnorm=1), "mse", metrics=["mae"])
    return model


def test_any_member_trains_as_under_model_fit_with_its_own_rows_and_callbacks(capsys):
    def callbacks():
        stopper = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
        return [keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1), stopper]

    def rows(seed):
        return np.random.default_rng(seed).choice(50, 50)

    weights, ensemble = 1 + CLASSES / 2, Ensemble(noisy, SEEDS)
    options = {"epochs": 12, "batch_size": 25, "shuffle": False}
    options |= {"validation_data": (X[50:], Y[50:])}
    histories = ensemble.fit(
        X, Y, rows=rows, sample_weight=weights, callbacks=callbacks(), **options
    )
    assert "in 2 groups" in ensemble.method and ensemble.method in capsys.readouterr().err
    for index in (1, 2):
        keras.utils.set_random_seed(seed := SEEDS[index])
        alone, own, (x, y, w) = noisy(seed), callbacks(), (a[rows(seed)] for a in (X, Y, weights))
        fit = alone.fit(x, y, sample_weight=w, callbacks=own, verbose=0, **options)
        assert {"mae", "val_mae", "learning_rate"} < set(fit.history)
        for key, expected in fit.history.items():
            np.testing.assert_allclose(histories[index][key], expected, rtol=1e-4)
        assert len(set(fit.history["learning_rate"])) > 1
        assert histories[index]["best_epoch"] == own[1].best_epoch
        for predictions in (ensemble.replica(index)(X), ensemble.model(X)[:, index]):
            np.testing.assert_allclose(predictions, alone(X), atol=1e-4)
    assert len({history["stop_epoch"] for history in histories}) > 1


def test_a_dataset_trains_each_member_as_under_model_fit():
    import tensorflow as tf

    def build():
        return compiled(
            layers.Dense(3, "softmax"), optimizer="sgd", loss="sparse_categorical_crossentropy"
        )

    options = {"epochs": 2, "class_weight": {0: 3.0}, "shuffle": False, "verbose": 0}
    dataset = tf.data.Dataset.from_tensor_slices((X, CLASSES)).batch(32)
    history = Ensemble(build, SEEDS).fit(dataset, **options)[-1]
    keras.utils.set_random_seed(SEEDS[-1])
    complete = options | {"class_weight": {0: 3.0, 1: 1.0, 2: 1.0}}  # as Keras 3.10 needs it
    np.testing.assert_allclose(
        history["loss"], build().fit(dataset, **complete).history["loss"], 1e-5
    )
    with pytest.raises(BadInput, match="never ends"):
        Ensemble(build, SEEDS).fit(dataset.repeat(), **options)
    with pytest.raises(BadInput, match="did not end after"):
        Ensemble(build, SEEDS).fit(dataset.repeat().filter(lambda x, y: True), None, None, 2)


def test_a_later_fit_starts_from_the_weights_of_one_that_ran_in_another_way():
    ensemble, options = Ensemble(regressor, SEEDS), {"epochs": 1, "verbose": 0}
    losses, ways = [], []
    for weights in (None, np.ones(len(X)), None):
        losses.append(ensemble.fit(X, Y, sample_weight=weights, **options)[0])
        ways.append(ensemble.method == "as MultiDense layers")
    assert ways == [True, False, True]
    for earlier, later in pairwise(losses):
        np.testing.assert_allclose(later["loss"], earlier["val_loss"], rtol=1e-5)


@pytest.mark.parametrize("middle", [[], [layers.Flatten]], ids=["MultiDense", "side by side"])
def test_the_stacked_model_can_be_saved(tmp_path, middle):
    model = Ensemble(lambda: compiled(*(m() for m in middle), layers.Dense(1)), SEEDS).model
    model.save(tmp_path / "stack.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "stack.keras")(X), model(X))


SCALE = np.ones(1, "float32")


def changes_a_global(seed):
    SCALE[:] = seed
    return compiled(layers.Dense(1), loss=lambda y, p: SCALE * (y - p) ** 2)


def draws_unseeded():
    noise = layers.Lambda(lambda x: x + keras.random.normal((1,)), output_shape=(1,))
    return compiled(layers.Dense(1), noise)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: keras.Sequential([keras.Input((3,)), layers.Dense(1)]), "must be compiled"),
        (lambda seed: compiled(layers.Dense(1 + seed), layers.Dense(1)), "5 gives other layers"),
        (changes_a_global, "seed 5 it changes something"),
        (draws_unseeded, "SeedGenerator"),
    ],
)
def test_what_cannot_be_stacked_is_refused_by_name(build, message):
    with pytest.raises(BadInput, match=message):
        Ensemble(build, SEEDS).fit(X, Y, epochs=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": X[:, :2]}, "x has shape"),
        ({"x": X[:9]}, "9 rows"),
        ({"x": np.where(X > 2, np.nan, X)}, "NaN"),
        ({"x": iter([X]), "y": None}, "list_iterator is not supported"),
        ({"y": np.tile(Y, 2)[..., None] * np.ones(5)}, "the loss cannot be computed"),
        ({"rows": lambda seed: [seed * 20]}, "for the seed 5, rows"),
        ({"steps_per_epoch": 3}, "steps_per_epoch: is not supported"),
        ({"class_weights": {}}, "did you mean 'class_weight'"),
        (
            {"callbacks": [keras.callbacks.LambdaCallback(on_train_batch_end=print)]},
            "between epochs",
        ),
        ({"callbacks": [keras.callbacks.CSVLogger("log.csv")]}, "two members would write"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(options, message):
    with pytest.raises(BadInput, match=message):
        Ensemble(regressor, SEEDS[:2]).fit(**{"x": X, "y": Y, "epochs": 1} | options)


def test_what_a_copy_for_each_member_would_lose_is_refused():
    callback = keras.callbacks.Callback()
    callback.beta = keras.Variable(0.0, trainable=False)
    with pytest.raises(BadInput, match="holds a Variable"):
        Ensemble(regressor, SEEDS).fit(X, Y, epochs=1, callbacks=[callback])
    optimizer = keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    with pytest.raises(BadInput, match="exclude weights from decay"):
        Ensemble(lambda: compiled(layers.Dense(1), optimizer=optimizer), SEEDS).fit(X, Y, epochs=1)


@pytest.mark.slow
def test_lists_of_rows_are_taken_and_validation_is_one_batch():
    def build():
        return compiled(layers.Dense(1), loss=keras.losses.MeanSquaredError(reduction="sum"))

    ensemble = Ensemble(build, SEEDS)
    options = {"epochs": 1, "batch_size": 8, "validation_data": (list(X), Y[:, 0].tolist())}
    history, *_ = ensemble.fit(list(X), Y[:, 0].tolist(), **options)
    assert history["val_loss"] == pytest.approx([np.sum((ensemble.replica(0)(X) - Y) ** 2)])
