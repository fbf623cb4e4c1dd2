"""The user's one-replica model, as the reference trains it."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
from keras import ops

from n3check.fits.keras.member import build_member, named_weights, require_alike
from n3check.fits.keras.problem import ModelsProblem
from n3check.fits.model import Data, Tensor, Validation

#: Of the validation data: predictions on so many rows stand for the fitted function.
SHOWN_ROWS = 8


class SingleKerasModel:
    training_terms = validation_terms = ("objective",)

    def __init__(self, problem: ModelsProblem, dtype: str) -> None:
        self._problem, self._table, self._dtype = problem, problem.table, dtype
        with _precision(dtype):
            self._model = build_member(problem.described.build, problem.seed(1))
            x, y = (array[:1].astype(dtype) for array in self._table[:2])
            self._model.compute_loss(x, y, self._model(x))  # this settles the loss's dtype
        self._first = build_member(problem.described.build, problem.seed(1))  # as it was built
        trained = set(map(id, self._model.trainable_weights))
        self.weights = named_weights(self._model)
        for weight in self.weights.values():
            weight.trainable = id(weight) in trained

    def initial_weights(self, replica: int) -> list[np.ndarray]:
        model = build_member(self._problem.described.build, seed := self._problem.seed(replica))
        require_alike(self._first, model, seed)
        return [np.array(weight.numpy()) for weight in named_weights(model).values()]

    def inputs(self, replica: int) -> dict[str, np.ndarray]:
        return {}

    def data(self, replica: int) -> dict[str, np.ndarray]:
        """Whole targets may be classes, which twins must not move."""
        table = self._table
        targets = {"y": table.y, "validation y": table.validation_y}
        if all(np.all((y == y.round()) & (abs(y) < 2**24)) for y in targets.values()):
            targets = {name: y.astype(np.int32) for name, y in targets.items()}
        return {"x": table.x, "validation x": table.validation_x, "one": np.ones(1)} | targets

    def schedules(self, replica: int, epoch: int) -> list[np.ndarray]:
        return self._table.rows(self._problem.seed(replica), epoch)

    def training(self, data: Data, rows: Tensor, draws: Data) -> Tensor:
        x, y = (ops.take(data[name], rows, axis=0) for name in "xy")
        return self._loss(data, x, y, training=True)[None]

    def validation(self, data: Data, rows: Tensor) -> Validation:
        loss = self._loss(data, data["validation x"], data["validation y"], training=False)
        return Validation(loss[None], loss, loss[None][:0])

    def _loss(self, data: Data, x: Tensor, y: Tensor, training: bool) -> Tensor:
        y, outputs = ops.cast(y, self._dtype), self._model(x, training=training)
        loss = self._model.compute_loss(x, y, outputs, training=training)
        if self._problem.described.stacked is None:
            return loss
        # Keras takes a cross-entropy from the logits if it can. In a stack it seldom can, and
        # then rounds the probabilities. So a twin, whose `one` has moved, rounds them too.
        rounded = self._model.compute_loss(x, y, outputs * data["one"], training=training)
        return ops.where(data["one"][0] == 1, loss, rounded)

    def results(self, data: Data) -> dict[str, Tensor]:
        return {"training loss": self._loss(data, data["x"], data["y"], training=False)}

    def intermediates(self, data: Data) -> dict[str, Tensor]:
        return {"prediction": self._model(data["x"][: self._table.batch_size])}

    def curves(self, data: Data) -> dict[str, Tensor]:
        outputs = self._model(data["validation x"][:SHOWN_ROWS])
        first = ops.reshape(outputs, (len(outputs), -1))[:, 0]
        return {"x": np.arange(len(outputs), dtype=float), "prediction": first}


@contextmanager
def _precision(dtype: str) -> Iterator[None]:
    floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)
    try:
        yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)
