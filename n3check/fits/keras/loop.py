"""Train a stacked model on batches. An epoch is one compiled call, and its validation another."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from n3check.core.errors import BadInput
from n3check.fits.keras.description import Table
from n3check.fits.keras.losses import ReplicaLosses, for_each_replica
from n3check.fits.keras.stacking import Stacking
from n3check.fits.model import Data, Tensor, assign
from n3check.fits.stacked import backend
from n3check.fits.stacked.optimizer import StackedOptimizer, replica_norms
from n3check.fits.stacked.rows import as_rows, from_rows
from n3check.fits.stacked.stopper import StackedStopper
from n3check.probe.trace import Losses
from n3check.probe.training import Training

#: Their rules act on each element alone. Others take norms or factors of a whole variable.
_OPTIMIZERS = (
    "SGD", "Adam", "AdamW", "Nadam", "Adamax", "RMSprop", "Adagrad", "Adadelta", "Lion", "Ftrl",
)  # fmt: skip


class BatchLoop:
    def __init__(
        self, stacking: Stacking, training: Training, table: Table, seeds: Sequence[int]
    ) -> None:
        kind = type(stacking.member.optimizer)
        if kind not in (getattr(keras.optimizers, name) for name in _OPTIMIZERS):
            known = ", ".join(_OPTIMIZERS)
            raise BadInput(f"the optimizer {kind.__name__} cannot be stacked; choose from: {known}")
        self.stacking, self._table, self._seeds, dtype = stacking, table, seeds, training.dtype
        self._losses = ReplicaLosses(stacking.member, table, stacking.head)
        self.optimizer = StackedOptimizer(training, stacking.weights)
        self._weights = list(stacking.weights.values())
        count = sum(int(np.prod(weight.shape[1:])) for weight in self._weights)
        self.stopper = StackedStopper(training.rule, len(seeds), count, dtype)
        self._batch = keras.Variable(0, dtype="int", trainable=False)
        self.variables = [
            *self._weights, *self.optimizer.variables, *self.stopper.variables.values(), self._batch
        ]  # fmt: skip
        arrays = [ops.convert_to_tensor(array.astype(dtype)) for array in table[:4]]
        self.training_rows, self._validation_rows = arrays[:2], arrays[2:]
        shapes = [(table.batches, len(seeds), n) for n in (1, len(self.optimizer.trainable))]
        self._updates = backend.compile_loop(self._one_update, self.variables, shapes, dtype)
        self._judge = backend.compile_loop(
            self._judgement, self.variables, [(1, len(seeds))], dtype
        )

    def update(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each replica's mean loss over the rows, and its first batch's gradient norms."""
        table, (x, y) = self._table, self.training_rows
        order = np.stack([table.order(seed, epoch) for seed in self._seeds], axis=1)
        whole = len(order) // table.batch_size * table.batch_size
        parts = order[:whole].reshape(-1, table.batch_size, len(self._seeds)), order[None, whole:]
        losses, norms, sizes = [], [], []
        for rows in (part for part in parts if part.size):
            records = self._updates({"x": x, "y": y, "rows": rows}, len(rows))
            losses.append(np.array(records[0])[:, :, 0])
            norms.append(np.array(records[1])[0])
            sizes += [rows.shape[1]] * len(rows)
        with np.errstate(all="ignore"):
            return np.average(np.concatenate(losses), 0, sizes).astype(norms[0].dtype), norms[0]

    def validate(self, epoch: int, training: np.ndarray) -> np.ndarray:
        """Returns each replica's validation loss, which the stopper has then judged."""
        x, y = self._validation_rows
        number = np.array(epoch, self._batch.dtype)
        (losses,) = self._judge({"x": x, "y": y, "epoch": number, "training": training}, 1)
        return np.array(losses)[0]

    @property
    def finished(self) -> bool:
        return not self.stopper.active.numpy().any()

    def keep_best(self) -> None:
        rows = self.stopper.returned_weights(np.array(as_rows(self._weights)))
        best = from_rows(ops.convert_to_tensor(rows), [w.shape[1:] for w in self._weights])
        assign(self._weights, best)

    def losses(self, x: Tensor, y: Tensor) -> Tensor:
        """Each replica's, on the same rows."""
        return self._own_losses(*(for_each_replica(a, len(self._seeds)) for a in (x, y)))

    def _own_losses(self, x: Tensor, y: Tensor) -> Tensor:
        return self._losses(y, self.stacking.body(x), list(self.optimizer.trainable.values()))

    def _one_update(self, data: Data) -> tuple[Tensor, Tensor]:
        batch = ops.copy(self._batch)
        rows = ops.take(data["rows"], batch, axis=0)
        self._batch.assign((batch + 1) % data["rows"].shape[0])

        def objective() -> tuple[Tensor, Tensor]:
            losses = self._own_losses(*(ops.take(data[key], rows, axis=0) for key in "xy"))
            return ops.sum(losses), losses

        gradients, losses = backend.gradients(objective, self._weights)
        self.optimizer.apply(gradients, ops.copy(self.stopper.active))
        return losses[:, None], ops.stack([replica_norms(own) for own in gradients], axis=1)

    def _judgement(self, data: Data) -> tuple[Tensor]:
        loss, weights = self.losses(data["x"], data["y"]), as_rows(self._weights)
        finite = ops.all(ops.isfinite(weights), axis=1)
        losses = Losses(data["training"], loss, loss, loss[:, None][:, :0], finite)
        self.stopper.observe(data["epoch"], losses, weights)
        return (loss,)
