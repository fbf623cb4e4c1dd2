"""The first set: mistakes in how the data reach a stack."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from n3check import Models
from planted import planted
from planted.kit import (
    HELD_OUT,
    INPUT,
    Linear,
    X,
    chain,
    ensemble,
    gradients,
    mlp,
    mlps,
    summed_mse,
)


@planted("data", "standardise", "hidden", *INPUT)
def statistics_of_all_rows(wrong: bool) -> Models:
    """The stack standardises with statistics that include the validation rows."""

    def standardise(rows: np.ndarray) -> keras.Layer:
        return layers.Normalization(mean=rows.mean(0), variance=rows.var(0), name="standardise")

    def build() -> keras.Model:
        dense = [layers.Dense(6, "tanh", name="hidden"), layers.Dense(1, name="head")]
        return chain([standardise(X), *dense], "mse")

    def stack(n: int) -> keras.Model:
        rows = np.vstack([X, HELD_OUT[0]]) if wrong else X
        dense = [Linear(n, 6, "tanh", name="hidden"), Linear(n, 1, name="head")]
        return chain([standardise(rows), *dense], summed_mse)

    return ensemble(build, stack)


@planted("data", "hidden", *INPUT)
def half_precision_rows(wrong: bool) -> Models:
    """The user's own step stages each batch in float16."""

    def step(model: keras.Model, x: Any, y: Any) -> None:
        staged = ops.cast(x, "float16" if wrong else "float32")
        slopes = gradients(model, ops.cast(staged, "float32"), y)
        model.optimizer.apply_gradients(zip(slopes, model.trainable_variables, strict=True))

    return ensemble(
        lambda: mlp(keras.optimizers.SGD(0.1)),
        lambda n: mlps(n, keras.optimizers.SGD(0.1)),
        step=step,
    )


@planted("data", "loss", "sample_weight", "sample weight", "weights of")
def bootstrap_counts_squared(wrong: bool) -> Models:
    """Each member's counts of the rows multiply the residuals, and not their squares."""

    class Bagged(keras.Sequential):
        def compute_loss(
            self,
            x: Any = None,
            y: Any = None,
            y_pred: Any = None,
            sample_weight: Any = None,
            training: bool = True,
        ) -> Any:
            counts = 1.0 if sample_weight is None else sample_weight
            residuals = (y - y_pred)[..., 0]
            terms = (counts * residuals) ** 2 if wrong else counts * residuals**2
            return ops.sum(ops.mean(terms, axis=0))

    def stack(n: int) -> keras.Model:
        dense = [Linear(n, 6, "tanh", name="hidden"), Linear(n, 5, "tanh", name="middle")]
        model = Bagged([keras.Input((4,)), *dense, Linear(n, 1, name="head")])
        model.compile(keras.optimizers.Adam(0.02), summed_mse)
        return model

    def bootstrap(seed: int) -> np.ndarray:
        return np.random.default_rng(seed).poisson(size=len(X)).astype("float32")

    return ensemble(mlp, stack, sample_weight=bootstrap)
