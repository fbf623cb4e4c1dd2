"""The first set: mistakes in losses and penalties."""

from typing import Any

import keras
import numpy as np
from keras import ops

from n3check import Models
from planted import planted
from planted.kit import X, Y, ensemble, mlp, mlps


@planted("loss", "loss")
def default_huber_delta(wrong: bool) -> Models:
    """The stack's loss does not pass `delta` on."""
    options = {} if wrong else {"delta": 1.5}

    def loss(y: Any, predicted: Any) -> Any:
        return ops.sum(keras.losses.huber(y, predicted, **options), axis=1)

    return ensemble(lambda: mlp(loss=keras.losses.Huber(1.5)), lambda n: mlps(n, loss=loss))


@planted("loss", "loss")
def smoothing_counts_members(wrong: bool) -> Models:
    """The number of classes is read from the axis that now counts the members."""

    def loss(y: Any, logits: Any) -> Any:
        smooth = 0.9 * y + 0.1 / logits.shape[1 if wrong else -1]
        return -ops.sum(smooth * ops.log_softmax(logits), axis=(1, 2))

    def build() -> keras.Model:
        own = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
        return mlp(loss=own, outputs=4)

    classes = np.eye(4, dtype="float32")[X.argmax(axis=1)]
    return ensemble(build, lambda n: mlps(n, loss=loss, outputs=4), y=classes, batch_size=8)


@planted("loss", "loss")
def root_of_the_sum(wrong: bool) -> Models:
    """The members' squared distances are added before the root is taken."""

    def distance(y: Any, predicted: Any) -> Any:
        return ops.sqrt(ops.sum(ops.square(y - predicted), axis=-1))

    def distances(y: Any, predicted: Any) -> Any:
        if wrong:
            return ops.sqrt(ops.sum(ops.square(y - predicted), axis=(1, 2)))
        return ops.sum(distance(y, predicted), axis=1)

    return ensemble(
        lambda: mlp(loss=distance, outputs=2),
        lambda n: mlps(n, loss=distances, outputs=2),
        y=np.hstack([Y, X[:, :1] ** 2]),
    )


@planted("loss", "middle", "regulari", "penalty")
def halved_penalty(wrong: bool) -> Models:
    """The penalty has the textbook's half, which Keras's `L2` has not."""

    def penalty(kernel: Any) -> Any:
        return (0.5 if wrong else 1.0) * 0.02 * ops.sum(ops.square(kernel))

    return ensemble(
        lambda: mlp(keras.optimizers.SGD(0.1), kernel_regularizer=keras.regularizers.L2(0.02)),
        lambda n: mlps(n, keras.optimizers.SGD(0.1), kernel_regularizer=penalty),
    )


class Pinball(keras.losses.Loss):
    def call(self, y: Any, predicted: Any) -> Any:
        return ops.mean(ops.maximum(0.8 * (y - predicted), 0.2 * (predicted - y)), axis=-1)


@planted("loss", "loss")
def swapped_arguments(wrong: bool) -> Models:
    """An asymmetric loss is given the prediction first."""

    class Pinballs(Pinball):
        def call(self, y: Any, predicted: Any) -> Any:
            pair = (predicted, y) if wrong else (y, predicted)
            return ops.sum(super().call(*pair), axis=1)

    return ensemble(lambda: mlp(loss=Pinball()), lambda n: mlps(n, loss=Pinballs()), epochs=3)
