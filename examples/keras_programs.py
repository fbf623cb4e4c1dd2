"""Ordinary Keras programs, after the kinds on keras.io, small enough to check in seconds.

n3check run --subject examples/keras_programs.py:convnet
python benchmarks/ordinary_programs.py

Each function returns a `Models`. Its data are random, with a signal that the model can learn.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from n3check import Models

RANDOM = np.random.default_rng(0)
ROWS = 40
X = RANDOM.normal(size=(ROWS, 6)).astype("float32")
Y = (X[:, :1] * X[:, 1:2] + 0.1 * RANDOM.normal(size=(ROWS, 1))).astype("float32")
CLASSES = X[:, :3].argmax(axis=1)
RARE = (X[:, 0] > 0.7).astype("float32")
IMAGES = (RANDOM.uniform(size=(ROWS, 8, 8, 1)) ** (1 + CLASSES[:, None, None, None])).astype("f")
SERIES = RANDOM.normal(size=(ROWS, 7, 2)).astype("float32")
WORDS = RANDOM.integers(1, 20, size=(ROWS, 7)) * (np.arange(7) < RANDOM.integers(3, 8, (ROWS, 1)))
LIKED = (WORDS[:, 0] > 9).astype("float32")
SPARSE = "sparse_categorical_crossentropy"
ON_JAX = keras.backend.backend() == "jax"

PROGRAMS: dict[str, Callable[[], Models]] = {}


def program(function: Callable[[], Models]) -> Callable[[], Models]:
    PROGRAMS[function.__name__] = function
    return function


def described(build: Callable[..., keras.Model], x: Any, y: Any = None, **more: Any) -> Models:
    return Models(build, x, y, **{"epochs": 4, "batch_size": 16, "seeds": (0, 7, 8)} | more)


def chain(shape: tuple[int, ...], *parts: Any, **compiling: Any) -> keras.Model:
    model = keras.Sequential([keras.Input(shape), *parts])
    model.compile(**{"optimizer": "adam", "loss": "mse"} | compiling)
    return model


def regressor(**compiling: Any) -> keras.Model:
    return chain((6,), layers.Dense(8, "tanh"), layers.Dense(1), **compiling)


@program
def mlp() -> Models:
    return described(regressor, X, Y, validation_split=0.2, patience=1)


@program
def mlp_with_dropout() -> Models:
    def build() -> keras.Model:
        parts = layers.Dense(12, "relu"), layers.Dropout(0.3), layers.Dense(3, "softmax")
        return chain((6,), *parts, optimizer="rmsprop", loss=SPARSE, metrics=["accuracy"])

    return described(build, X, CLASSES, validation_split=0.2)


@program
def batch_normalisation() -> Models:
    def build() -> keras.Model:
        hidden = layers.Dense(8, use_bias=False), layers.BatchNormalization(), layers.PReLU()
        optimizer = keras.optimizers.SGD(0.05, momentum=0.9, nesterov=True, clipnorm=0.5)
        return chain((6,), *hidden, layers.Dense(1), optimizer=optimizer, metrics=["mae"])

    return described(build, X, Y)


@program
def adapted_normalisation() -> Models:
    def build() -> keras.Model:
        scaler = layers.Normalization()
        scaler.adapt(3 * X + 1)
        hidden = layers.Dense(8, "gelu", kernel_regularizer="l2"), layers.LayerNormalization()
        return chain((6,), scaler, *hidden, layers.Dense(1), optimizer="lamb", loss="huber")

    return described(build, 3 * X + 1, Y)


@program
def imbalanced_classes() -> Models:
    def build() -> keras.Model:
        metrics = [keras.metrics.Precision(name="precision"), keras.metrics.AUC(name="auc")]
        parts = layers.Dense(8, "relu"), layers.Dense(1, "sigmoid")
        return chain((6,), *parts, loss="binary_crossentropy", metrics=metrics)

    return described(build, X, RARE, class_weight={0: 0.6, 1: 3.0}, validation_split=0.2)


def small_convnet() -> keras.Model:
    return chain(
        (8, 8, 1),
        layers.Conv2D(4, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.25),
        layers.Dense(3, "softmax"),
        loss=SPARSE,
        metrics=["accuracy"],
    )


@program
def convnet() -> Models:
    return described(small_convnet, IMAGES, CLASSES, validation_split=0.2)


@program
def residual_convnet() -> Models:
    def build() -> keras.Model:
        inputs = keras.Input((8, 8, 1))
        first = layers.Conv2D(4, 3, padding="same")(layers.Rescaling(2, -1)(inputs))
        block = layers.SeparableConv2D(4, 3, padding="same", use_bias=False)(first)
        block = layers.Activation("swish")(layers.BatchNormalization()(block))
        pooled = layers.GlobalAveragePooling2D()(layers.add([first, block]))
        model = keras.Model(inputs, layers.Dense(3)(pooled))
        rate = keras.optimizers.schedules.CosineDecay(0.01, 12)
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
        model.compile(keras.optimizers.AdamW(rate, global_clipnorm=1.0), loss)
        return model

    return described(build, IMAGES, np.eye(3)[CLASSES])


@program
def augmentation() -> Models:
    def build() -> keras.Model:
        random = layers.RandomFlip("horizontal"), layers.GaussianNoise(0.1)
        return chain((8, 8, 1), *random, layers.Flatten(), layers.Dense(3, "softmax"), loss=SPARSE)

    return described(build, IMAGES, CLASSES)


@program
def convolutional_autoencoder() -> Models:
    def build() -> keras.Model:
        down = layers.Conv2D(3, 3, 2, "same", activation="elu")
        up = layers.Conv2DTranspose(1, 3, 2, "same", activation="sigmoid")
        return chain((8, 8, 1), down, up, loss="binary_crossentropy")

    return described(build, IMAGES, IMAGES)


@program
def transfer_learning() -> Models:
    def build() -> keras.Model:
        base = keras.Sequential([layers.Dense(8, "tanh"), layers.BatchNormalization()])
        base.trainable = False
        inputs = keras.Input((6,))
        model = keras.Model(inputs, layers.Dense(1)(base(inputs, training=False)))
        model.compile("nadam", "mse")
        return model

    return described(build, X, Y)


@program
def text_convolution() -> Models:
    def build() -> keras.Model:
        words = layers.Embedding(20, 4), layers.Conv1D(5, 3, activation="tanh")
        head = layers.GlobalMaxPooling1D(), layers.Dense(1, "sigmoid")
        return chain((7,), *words, *head, loss="binary_crossentropy", metrics=["accuracy"])

    return described(build, WORDS, LIKED)


@program
def bidirectional_lstm() -> Models:
    def build() -> keras.Model:
        words = layers.Embedding(20, 4, mask_zero=True), layers.Bidirectional(layers.LSTM(3))
        return chain((7,), *words, layers.Dense(1, "sigmoid"), loss="binary_crossentropy")

    return described(build, WORDS, LIKED, batch_size=20)


class TransformerBlock(layers.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, width // 2, use_bias=False)
        self.dense, self.dropout = layers.Dense(width, "gelu"), layers.Dropout(0.1)
        self.norms = [layers.LayerNormalization(), layers.LayerNormalization()]

    def call(self, inputs: Any, training: bool = False) -> Any:
        mixed = self.dropout(self.attention(inputs, inputs), training=training)
        hidden = self.norms[0](inputs + mixed)
        return self.norms[1](hidden + self.dense(hidden))


@program
def transformer() -> Models:
    def build() -> keras.Model:
        body = layers.Embedding(20, 4), TransformerBlock(4), layers.GlobalAveragePooling1D()
        return chain((7,), *body, layers.Dense(2, "softmax"), loss=SPARSE)

    return described(build, WORDS, LIKED, batch_size=20)


@program
def time_series_from_a_dataset() -> Models:
    import tensorflow as tf

    def build() -> keras.Model:
        return chain((7, 2), layers.GRU(4), layers.Dense(1), metrics=["mae"])

    rows = tf.data.Dataset.from_tensor_slices((SERIES, SERIES[:, -2:, 0].sum(1, keepdims=True)))
    held_out = rows.skip(32).batch(8)
    return described(build, rows.take(32).batch(16), batch_size=None, validation_data=held_out)


@program
def several_inputs_and_outputs() -> Models:
    def build() -> keras.Model:
        title, tags = keras.Input((7,), dtype="int32", name="title"), keras.Input((6,), name="tags")
        words = layers.GlobalAveragePooling1D()(layers.Embedding(20, 4)(title))
        hidden = layers.Dense(8, "tanh")(layers.concatenate([words, tags]))
        outputs = {
            "priority": layers.Dense(1, name="priority")(hidden),
            "team": layers.Dense(3, "softmax", name="team")(hidden),
        }
        model = keras.Model({"title": title, "tags": tags}, outputs)
        model.compile(
            "adam",
            {"priority": "mse", "team": SPARSE},
            loss_weights={"priority": 1.0, "team": 0.2},
            metrics={"team": ["accuracy"]},
        )
        return model

    x, y = {"title": WORDS, "tags": X}, {"priority": Y, "team": CLASSES}
    return described(build, x, y, sample_weight=1 + RARE, validation_split=0.2)


@program
def siamese_network() -> Models:
    def contrastive(same: Any, distance: Any) -> Any:
        return same * ops.square(distance) + (1 - same) * ops.square(ops.relu(1 - distance))

    def build() -> keras.Model:
        tower = keras.Sequential([layers.Dense(5, "tanh"), layers.Dense(3, use_bias=False)])
        pair = [keras.Input((6,)), keras.Input((6,))]
        squares = ops.sum(ops.square(tower(pair[0]) - tower(pair[1])), axis=1, keepdims=True)
        model = keras.Model(pair, ops.sqrt(squares + 1e-6))
        model.compile("rmsprop", contrastive)
        return model

    return described(build, [X, X[::-1]], np.equal(CLASSES, CLASSES[::-1])[:, None] * 1.0)


class Recommender(keras.Model):
    """Subclassed, and without weights until it sees data."""

    def __init__(self) -> None:
        super().__init__()
        self.users = layers.Embedding(20, 3, embeddings_regularizer=keras.regularizers.L2(1e-3))
        self.films, self.head = layers.Embedding(20, 3), layers.Dense(1, "sigmoid")

    def call(self, pairs: Any) -> Any:
        return self.head(self.users(pairs[:, 0]) * self.films(pairs[:, 1]))


@program
def collaborative_filtering() -> Models:
    def build() -> keras.Model:
        model = Recommender()
        model.compile(keras.optimizers.Adagrad(0.1), "binary_crossentropy")
        return model

    return described(build, WORDS[:, :2], LIKED)


class Sampling(layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.generator = keras.random.SeedGenerator()

    def call(self, moments: Any) -> Any:
        mean, log_variance = ops.split(moments, 2, axis=1)
        divergence = ops.exp(log_variance) + ops.square(mean) - 1 - log_variance
        self.add_loss(0.5 * ops.mean(ops.sum(divergence, axis=1)))
        noise = keras.random.normal(ops.shape(mean), seed=self.generator)
        return mean + ops.exp(log_variance / 2) * noise


@program
def vae_with_add_loss() -> Models:
    def build() -> keras.Model:
        return chain((6,), layers.Dense(8, "tanh"), layers.Dense(4), Sampling(), layers.Dense(6))

    return described(build, X, X, validation_split=0.2)


class OwnStepVAE(keras.Model):
    """It has no compiled loss, and its `train_step` is written for each backend."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = keras.Sequential([keras.Input((6,)), layers.Dense(4), Sampling()])
        self.decoder = keras.Sequential([keras.Input((2,)), layers.Dense(6)])
        self.tracker = keras.metrics.Mean(name="loss")

    @property
    def metrics(self) -> list[Any]:
        return [self.tracker]

    def call(self, x: Any) -> Any:
        return self.decoder(self.encoder(x))

    def train_step(self, *arguments: Any) -> Any:
        return self.on_jax(*arguments) if ON_JAX else self.on_tensorflow(*arguments)

    def on_tensorflow(self, x: Any) -> Any:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss = ops.mean(ops.square(x - self(x))) + sum(self.losses)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}

    def on_jax(self, state: Any, x: Any) -> Any:
        import jax

        weights, others, moments, tracked = state

        def objective(weights: Any) -> Any:
            output, changed, losses = self.stateless_call(weights, others, x, return_losses=True)
            return ops.mean(ops.square(x - output)) + sum(losses), changed

        (loss, others), gradients = jax.value_and_grad(objective, has_aux=True)(weights)
        weights, moments = self.optimizer.stateless_apply(moments, gradients, weights)
        tracked = self.tracker.stateless_update_state(tracked, loss)
        return {"loss": self.tracker.stateless_result(tracked)}, (weights, others, moments, tracked)


@program
def vae_with_its_own_train_step() -> Models:
    def build() -> keras.Model:
        model = OwnStepVAE()
        model.compile("adam")
        return model

    return described(build, X)


class Distiller(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.teacher = keras.Sequential([keras.Input((6,)), layers.Dense(3)], trainable=False)
        self.student = keras.Sequential([keras.Input((6,)), layers.Dense(3)])

    def call(self, x: Any) -> Any:
        return self.student(x)

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Any:
        soft = [ops.softmax(logits / 3) for logits in (self.teacher(x), y_pred)]
        hard = keras.losses.sparse_categorical_crossentropy(y, y_pred, from_logits=True)
        return ops.mean(0.1 * hard + 9 * keras.losses.kl_divergence(*soft))


@program
def distillation() -> Models:
    def build() -> keras.Model:
        model = Distiller()
        model.compile("adam", metrics=[keras.metrics.SparseCategoricalAccuracy()])
        return model

    return described(build, X, CLASSES)


@program
def plateau_and_early_stopping() -> Models:
    def callbacks() -> list[keras.callbacks.Callback]:
        return [
            keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1),
            keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        ]

    def build() -> keras.Model:
        return regressor(optimizer=keras.optimizers.Adam(0.1))

    return described(build, X, Y, epochs=12, validation_split=0.2, callbacks=callbacks)


@program
def bagging_with_own_learning_rates() -> Models:
    def build(seed: int) -> keras.Model:
        return regressor(optimizer=keras.optimizers.Adam(0.01 * (1 + seed % 5)))

    return described(build, X, Y, rows=lambda seed: np.random.default_rng(seed).choice(ROWS, ROWS))


@program
def cross_validation() -> Models:
    def fold(seed: int) -> np.ndarray:
        return np.arange(ROWS) % 3 == seed % 3

    return described(regressor, X, Y, rows=lambda seed: ~fold(seed), validation_rows=fold)


@program
def own_covariance_and_pseudodata() -> Models:
    def build(seed: int) -> keras.Model:
        root = np.eye(2) + 0.3 * np.random.default_rng(seed).normal(size=(2, 2))
        inverse = keras.Variable(root @ root.T, dtype=keras.config.floatx(), trainable=False)

        def chi2(y: Any, predictions: Any) -> Any:
            return ops.sum(ops.matmul(y - predictions, inverse) * (y - predictions), axis=1)

        return chain((6,), layers.Dense(8, "tanh"), layers.Dense(2), loss=chi2)

    def pseudodata(seed: int) -> np.ndarray:
        return X[:, :2] + 0.1 * np.random.default_rng(seed).normal(size=(ROWS, 2))

    return described(build, X, pseudodata)


@program
def random_features() -> Models:
    def build(seed: int) -> keras.Model:
        waves = np.random.default_rng(seed).normal(size=(6, 5)).astype(keras.config.floatx())
        features = layers.Lambda(lambda x: ops.sin(ops.matmul(x, waves)), output_shape=(5,))
        return chain((6,), features, layers.Dense(1))

    return described(build, X, Y)
