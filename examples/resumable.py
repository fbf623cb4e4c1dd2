"""Ordinary Keras programs, which resume exactly because they train with `n3check.Resume`.

n3check run --subject examples/resumable.py:mlp
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from keras.callbacks import EarlyStopping, LearningRateScheduler, ReduceLROnPlateau

import n3check

_random = np.random.default_rng(0)
X = _random.normal(size=(64, 16)).astype("float32")
Y = X[:, :1] * X[:, 1:2] + _random.normal(size=(64, 1)).astype("float32")
IMAGES, WORDS, CLASSES = X.reshape(-1, 4, 4, 1), (abs(X) * 5).astype("int32"), (Y > 0)[:, 0] * 1


def program(train: Any) -> n3check.KerasFit:
    def seeded(seed: int, folder: Path, watch: Any) -> None:
        keras.utils.set_random_seed(seed)
        train(folder)

    return n3check.KerasFit(seeded)


def regression(optimizer: Any, **options: Any) -> keras.Model:
    hidden = [layers.Dense(16, "relu"), layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input((16,)), *hidden, layers.Dense(1)])
    model.compile(optimizer, "mse", **options)
    return model


@program
def mlp(folder: Path) -> None:
    """Shuffled arrays, dropout, and two callbacks that watch the validation loss."""
    callbacks = [
        EarlyStopping(patience=4, restore_best_weights=True),
        ReduceLROnPlateau(patience=1),
    ]
    regression(keras.optimizers.Adam(0.02)).fit(
        X, Y, 16, 12, 0, [n3check.Resume(folder, callbacks)], validation_split=0.25
    )


@program
def convnet(folder: Path) -> None:
    """A `tf.data` pipeline that reshuffles, augmentation, moving statistics and a schedule."""
    data = tf.data.Dataset.from_tensor_slices((IMAGES, CLASSES))
    model = keras.Sequential([
        keras.Input((4, 4, 1)), layers.RandomFlip(), layers.Conv2D(4, 3),
        layers.BatchNormalization(), layers.ReLU(), layers.Flatten(), layers.Dense(2, "softmax"),
    ])  # fmt: skip
    rate = keras.optimizers.schedules.CosineDecay(0.1, 24)
    model.compile(
        keras.optimizers.SGD(rate, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    callbacks = [
        keras.callbacks.ModelCheckpoint(folder / "best.weights.h5", "val_loss", 0, True, True),
        keras.callbacks.CSVLogger(folder / "log.csv", append=True),
    ]
    model.fit(
        data.take(48).shuffle(48).batch(16),
        validation_data=data.skip(48).shuffle(16).batch(8),
        epochs=8,
        callbacks=[n3check.Resume(folder, callbacks)],
        verbose=0,
    )


@program
def text(folder: Path) -> None:
    """A model that only `fit` builds, class weights, and a rate that follows its last value."""
    model = keras.Sequential(
        [layers.Embedding(32, 4), layers.GRU(4, dropout=0.2), layers.Dense(1, "sigmoid")]
    )
    model.compile("rmsprop", "binary_crossentropy", metrics=["accuracy"])
    callbacks = [
        LearningRateScheduler(lambda epoch, rate: rate * math.exp(-0.1)),
        EarlyStopping("val_accuracy", patience=5),
    ]
    model.fit(
        WORDS, CLASSES, 16, 8, 0, [n3check.Resume(folder, callbacks)],
        validation_split=0.25, class_weight={0: 1.0, 1: 2.0},
    )  # fmt: skip


class Pairs(keras.utils.PyDataset):
    def __init__(self) -> None:
        super().__init__()
        self.order = np.arange(len(X))

    def __len__(self) -> int:
        return len(X) // 16

    def __getitem__(self, batch: int) -> Any:
        rows = self.order[16 * batch : 16 * (batch + 1)]
        return (X[rows], WORDS[rows]), (Y[rows], CLASSES[rows])

    def on_epoch_end(self) -> None:
        np.random.shuffle(self.order)


@program
def two_heads(folder: Path) -> None:
    """Two inputs and outputs from a loader that shuffles itself, and averaged weights."""
    numbers, words = keras.Input((16,)), keras.Input((16,), dtype="int32")
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(32, 4)(words))
    both = layers.GaussianNoise(0.1)(layers.Concatenate()([numbers, pooled]))
    model = keras.Model((numbers, words), (layers.Dense(1)(both), layers.Dense(1, "sigmoid")(both)))
    model.compile(keras.optimizers.AdamW(0.01, use_ema=True), ("mse", "binary_crossentropy"))
    model.fit(Pairs(), epochs=8, callbacks=[n3check.Resume(folder)], verbose=0)


class Autoencoder(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = layers.Dense(4), layers.Dense(16)
        self.generator = keras.random.SeedGenerator()
        self.beta = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, x: Any) -> Any:
        mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
        self.add_loss(self.beta * ops.mean(mean**2 + ops.exp(log_variance) - log_variance))
        noise = keras.random.normal(ops.shape(mean), seed=self.generator)
        return self.decoder(mean + ops.exp(log_variance / 2) * noise)


class Annealing(keras.callbacks.Callback):
    steps = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps += 1
        self.model.beta.assign(self.steps / 100 * np.random.uniform(0.9, 1.1))


@program
def vae(folder: Path) -> None:
    """A subclassed model that samples, and a callback that counts and draws."""
    (model := Autoencoder()).compile("nadam", "mse")
    model.fit(X, X, 16, 8, 0, [n3check.Resume(folder, [Annealing()])])


@program
def fine_tuning(folder: Path) -> None:
    """Two calls of `fit`: the last layer first, and then all."""
    model = regression("adam")
    for thawed, rate in ((False, 0.05), (True, 0.02)):
        model.layers[0].trainable = thawed
        model.compile(keras.optimizers.Adam(rate), "mse")
        stopper = EarlyStopping(patience=3, restore_best_weights=True)
        model.fit(X, Y, 16, 6, 0, [n3check.Resume(folder, [stopper])], validation_split=0.25)


@program
def endless(folder: Path) -> None:
    """A generator without an end, several steps in one call, and accumulated gradients."""

    def batches() -> Iterator[Any]:
        while True:
            rows = np.random.randint(len(X), size=16)
            yield X[rows], Y[rows]

    optimizer = keras.optimizers.Adam(0.01, gradient_accumulation_steps=3)
    regression(optimizer, steps_per_execution=2).fit(
        batches(), epochs=8, steps_per_epoch=4, callbacks=[n3check.Resume(folder)], verbose=0
    )
