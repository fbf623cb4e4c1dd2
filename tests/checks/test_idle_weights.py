"""Weights on which no loss depends move on rounding noise, and the rest is still judged."""

from functools import partial

import numpy as np
import pytest

import n3check

pytestmark = pytest.mark.keras

X = np.random.default_rng(0).normal(size=(24, 3))
Y = 300 * np.stack([X[:, 0] * X[:, 1], X[:, 2]], axis=1)


def first_output_centred(y, p):
    """The first output's bias cancels, and the second's does not."""
    from keras import ops

    errors = y - p
    return (errors - ops.mean(errors, axis=0) * ops.convert_to_tensor([1.0, 0.0])) ** 2


def build(rate=0.01):
    import keras

    dense = keras.layers.Dense
    model = keras.Sequential([keras.Input((3,)), dense(4, "tanh"), dense(2)])
    model.compile(keras.optimizers.Adam(rate), first_output_centred)
    return model


def towers(seeds, rate):
    """The same loss in another order, so that the two sides round differently."""
    import keras
    from keras import ops

    inputs, outputs = keras.Input((3,)), []
    for seed in seeds:
        keras.utils.set_random_seed(seed)
        outputs.append(build()(inputs))
    model = keras.Model(inputs, ops.stack(outputs, axis=1))
    model.compile(build(rate).optimizer, lambda y, p: 2 * first_output_centred(3 * y, 3 * p) / 9)
    return model


def losses(rate):
    models = n3check.Models(
        build, X, Y, epochs=12, batch_size=24, seeds=(1, 2), stacked=partial(towers, rate=rate),
        replica_weights=lambda model, index: model.layers[1 + index].weights,
    )  # fmt: skip
    (result,) = n3check.check(models, checks="losses", overrides={"n3check.diagnose": False}).checks
    return result


def test_only_the_number_that_cancels_is_left_out():
    result = losses(0.01)
    assert (result.status, result.details["unchecked"]) == ("pass", 0), result.summary
    (entry,) = (entry for entry in result.account if entry.fate == "left out")
    assert "1 of the 2 numbers of dense_1/bias" in entry.what


def test_an_error_of_1_percent_in_the_other_updates_is_still_caught():
    result = losses(0.0101)
    assert (result.status, result.divergence.quantity) == ("fail", "update dense_0/kernel")
    assert result.divergence.subject / result.divergence.reference == pytest.approx(1.01, abs=1e-3)
