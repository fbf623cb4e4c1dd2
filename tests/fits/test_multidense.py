"""`MultiDense` against one stock `Dense` for each replica."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest

import n3check
from n3check import MultiDense

pytestmark = pytest.mark.keras

SEEDS = [0, 7, 2**31 - 2]


def dense(seed, features, units=3, initializer="glorot_uniform"):
    seeded = keras.initializers.get({"class_name": initializer, "config": {"seed": seed}})
    layer = keras.layers.Dense(units, "tanh", kernel_initializer=seeded)
    layer.build((None, features))
    return layer


def numbers(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


@pytest.mark.parametrize("initializer", ["glorot_normal", "he_uniform", "orthogonal"])
def test_each_replica_starts_as_a_dense_with_its_seed(initializer):
    layer = MultiDense(5, SEEDS, kernel_initializer=initializer)
    layer.build((None, 4))
    for index, seed in enumerate(SEEDS):
        expected = dense(seed, 4, 5, initializer).get_weights()
        for ours, theirs in zip(layer.get_replica_weights(index), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("shape", "flag", "shared"),
    [
        ((3, 3), None, True),
        ((3, 3, 3), None, False),
        ((3, 3, 3), True, True),
        ((2, 3, 5, 4), None, False),
        ((2, 6, 5, 4), True, True),
    ],
)
def test_outputs_are_those_of_separate_layers(shape, flag, shared):
    inputs = numbers(*shape)
    layer = MultiDense(3, SEEDS, activation="tanh", shared_input=flag)
    outputs = np.array(layer(inputs))
    assert outputs.shape == layer.compute_output_shape(shape)
    for index, seed in enumerate(SEEDS):
        expected = dense(seed, shape[-1])(inputs if shared else inputs[:, index])
        np.testing.assert_allclose(outputs[:, index], expected, atol=1e-6)


def test_setting_one_replica_leaves_the_others():
    layer = MultiDense(2, SEEDS)
    layer.build((None, 4))
    kernel, bias = layer.get_weights()
    kernel[1], bias[1] = numbers(4, 2), [5, 6]
    layer.set_replica_weights(1, [kernel[1], bias[1]])
    np.testing.assert_array_equal(layer.get_weights()[0], kernel)
    np.testing.assert_array_equal(layer.get_weights()[1], bias)


def test_a_trained_model_survives_a_keras_file(tmp_path):
    model = keras.Sequential(
        [keras.Input((4,)), MultiDense(3, SEEDS, activation="tanh"), MultiDense(1, SEEDS)]
    )
    model.compile("sgd", "mse")
    history = model.fit(numbers(8, 4), np.ones((8, 3, 1)), epochs=3, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(numbers(5, 4)), model(numbers(5, 4)))


def test_the_config_rebuilds_the_same_layer():
    options = {"activation": "relu", "use_bias": False, "kernel_initializer": "he_normal"}
    layer = MultiDense(2, SEEDS, shared_input=True, **options)
    copy = MultiDense.from_config(layer.get_config())
    np.testing.assert_array_equal(copy(numbers(2, 3, 4)), layer(numbers(2, 3, 4)))
    assert len(copy.weights) == 1


def test_misuse_is_explained():
    layer = MultiDense(2, SEEDS)
    with pytest.raises(ValueError, match="no weights until"):
        layer.get_replica_weights(0)
    with pytest.raises(ValueError, match="shared_input=True"):
        layer(numbers(2, 5, 4))
    layer.build((None, 4))
    with pytest.raises(IndexError, match=r"0\.\.2"):
        layer.get_replica_weights(3)
    with pytest.raises(ValueError, match="shapes"):
        layer.set_replica_weights(0, [numbers(2, 4), numbers(2)])
    with pytest.raises(TypeError, match="list of whole seeds"):
        MultiDense(2, 3)


def test_only_the_public_keras_api_is_used():
    assert not issubclass(MultiDense, keras.layers.Dense)
    attribute = r"(?<!self)(?<!os)\._(?!asdict|fields|replace|make|train_and_fit)[a-z]"
    private = re.compile(rf"keras\.src|tensorflow\.python|{attribute}")
    for path in Path(n3check.__file__).parent.rglob("*.py"):
        if "keras" in (source := path.read_text()):
            assert not private.findall(source), path


@pytest.mark.parametrize("activation", ["tanh", "softmax"])
@pytest.mark.parametrize(
    ("shape", "shared"), [((2, 4), True), ((2, 5, 4), True), ((2, 3, 5, 6, 4), False)]
)
def test_features_first_moves_one_axis_and_nothing_else(shape, shared, activation):
    options = {
        "activation": activation,
        "shared_input": shared,
        "bias_initializer": "random_normal",
    }
    inputs, plain = numbers(*shape), MultiDense(7, SEEDS, **options)
    moved = MultiDense.from_config(
        MultiDense(7, SEEDS, features_first=True, **options).get_config()
    )
    turned = np.moveaxis(inputs, -1, 1 if shared else 2)
    expected = np.moveaxis(plain(inputs), -1, 2)
    np.testing.assert_allclose(moved(turned), expected, rtol=1e-5, atol=1e-6)
    assert moved.compute_output_shape(turned.shape) == expected.shape
