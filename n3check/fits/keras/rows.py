"""See which rows a model's training step is given, without changing what it computes."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Tensor

_MOST_ROWS = 4096  # of one batch


def watch_rows(model: keras.Model) -> Callable[[], np.ndarray | None]:
    """Returns what gives a checksum of each row of the latest step, or None if there was none."""
    note, read = _on_jax() if keras.backend.backend() == "jax" else _on_tensorflow()
    step = model.train_step

    def train_step(*arguments: Any) -> Any:
        x = keras.tree.flatten(arguments[-1])[0]
        dense = ops.is_tensor(x) and not hasattr(x, "indices") and not hasattr(x, "row_splits")
        if dense and len(x.shape) and "string" not in str(x.dtype):
            note(ops.cast(x[:_MOST_ROWS], "float32"))
        return step(*arguments)

    model.train_step = train_step
    return read


# A sum of integers is exact in any order, so the checksums repeat where a sum of floats may not.


def _on_tensorflow() -> tuple[Callable[[Tensor], None], Callable[[], np.ndarray | None]]:
    import tensorflow as tf

    latest = tf.Variable(np.zeros(_MOST_ROWS + 1, np.int64), trainable=False)  # count, checksums

    def note(x: Tensor) -> None:
        rows = tf.shape(x)[0]
        bits = tf.cast(tf.bitcast(tf.reshape(x, (rows, -1)), tf.int32), tf.int64)
        places = tf.range(1, tf.shape(bits, tf.int64)[1] + 1)
        sums = tf.concat([[tf.cast(rows, tf.int64)], tf.reduce_sum(bits * places, axis=1)], 0)
        latest.assign(tf.pad(sums, [[0, _MOST_ROWS - rows]]))

    def read() -> np.ndarray | None:
        values = latest.numpy()
        return values[1 : values[0] + 1] if values[0] else None

    return note, read


def _on_jax() -> tuple[Callable[[Tensor], None], Callable[[], np.ndarray | None]]:
    import jax

    latest: list[np.ndarray | None] = [None]

    def keep(x: Any) -> None:
        bits = np.array(x).reshape(len(x), -1).view(np.int32).astype(np.int64)
        latest[0] = bits @ np.arange(1, bits.shape[1] + 1)

    def read() -> np.ndarray | None:
        jax.effects_barrier()
        return latest[0]

    return lambda x: jax.debug.callback(keep, x), read
