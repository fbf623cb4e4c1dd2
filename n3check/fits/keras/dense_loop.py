"""The fast way of training, for `MultiDense` layers. A run of batches is one compiled call."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from n3check.fits.keras.batches import Arrays, Table
from n3check.fits.keras.member import blaming_data, overrides, prepare
from n3check.fits.keras.members import Member
from n3check.fits.keras.settings import optimizer_settings
from n3check.fits.keras.stacking import NotDense, Stacking
from n3check.fits.model import Data, Tensor, assign
from n3check.fits.stacked import backend
from n3check.fits.stacked.optimizer import StackedOptimizer, replica_norms
from n3check.fits.stacked.rows import from_rows
from n3check.probe.training import StoppingRule

#: Their rules act on each element alone. Others take norms or factors of a whole variable.
_OPTIMIZERS = (
    "SGD", "Adam", "AdamW", "Nadam", "Adamax", "RMSprop", "Adagrad", "Adadelta", "Lion", "Ftrl",
)  # fmt: skip


class DenseLoop:
    """Raises `NotDense` for a fit that is more than one loss and one element-wise optimizer."""

    method, validates = "as MultiDense layers", True

    def __init__(
        self,
        stacking: Stacking,
        members: Sequence[Member],
        tables: Sequence[Table],
        rule: StoppingRule,
    ) -> None:
        self.stacking, self._tables, self._members = stacking, tables, members
        member, self._dtype = stacking.member, keras.config.floatx()
        _require_plain_data(tables)
        _require_plain_training(members)
        prepare(member, tables[0].sample())
        members[0].later_variables()
        self._scorer = self._checked_scorer()
        training = optimizer_settings(member, rule, tables[0].batches)
        if not training.optimizer:
            raise NotDense("the optimizer cannot be rebuilt from its config")
        self.optimizer = StackedOptimizer(training, stacking.weights)
        self._weights = list(stacking.weights.values())
        self._batch = keras.Variable(0, dtype="int", trainable=False)
        self.variables = [*self._weights, *self.optimizer.variables, self._batch]
        most = max(sum(len(run.rows) for run in source.runs(0, 0)) for source in tables[0])
        shapes = [(most, len(members), n) for n in (1, len(self.optimizer.trainable))]
        self._updates = backend.compile_loop(self._one_update, self.variables, shapes, self._dtype)
        self._scores = backend.compile_loop(
            self._one_score, self.variables, shapes[:1], self._dtype
        )

    def update(self, epoch: int, active: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns each replica's mean loss over the rows, and its first batch's gradient norms."""
        loss, (norms,) = self._pass(self._updates, "training", epoch, active)
        return {"loss": loss}, norms

    def evaluate(self, source: str, epoch: int, active: np.ndarray) -> dict[str, np.ndarray]:
        return {"loss": self._pass(self._scores, source, epoch, active)[0]}

    def weights(self) -> np.ndarray:
        return np.hstack([np.reshape(w.numpy(), (len(self._members), -1)) for w in self._weights])

    def set_weights(self, rows: np.ndarray) -> None:
        shapes = [weight.shape[1:] for weight in self._weights]
        assign(self._weights, from_rows(ops.convert_to_tensor(rows), shapes))

    def _pass(
        self, loop: backend.Loop, source: str, epoch: int, active: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        pairs = zip(self._members, self._tables, strict=True)
        each = [getattr(table, source).runs(member.seed, epoch) for member, table in pairs]
        x, y, _ = each[0][0].arrays
        x, y = self.shaped(x), y.astype(self._dtype, copy=False)
        losses, firsts, sizes = [], [], []
        for runs in zip(*each, strict=True):
            rows = np.stack([run.rows for run in runs], axis=2)
            loss, *others = loop({"x": x, "y": y, "rows": rows, "active": active}, len(rows))
            losses.append(np.array(loss)[:, :, 0])
            firsts.append([np.array(record)[0] for record in others])
            sizes += [rows.shape[1]] * len(rows)
        with np.errstate(all="ignore"):
            return np.average(np.concatenate(losses), 0, sizes).astype(self._dtype), firsts[0]

    def shaped(self, x: np.ndarray) -> np.ndarray:
        """Keras adds or drops a last axis of length 1."""
        wanted = len(self.stacking.member.inputs[0].shape)
        x = x[..., None] if x.ndim < wanted else x[..., 0] if x.ndim > wanted else x
        return x.astype(self._dtype, copy=False)

    def _next_batch(self, data: Data) -> list[Tensor]:
        batch = ops.copy(self._batch)
        rows = ops.take(data["rows"], batch, axis=0)
        self._batch.assign((batch + 1) % data["rows"].shape[0])
        return [ops.take(data[key], rows, axis=0) for key in "xy"]

    def _one_update(self, data: Data) -> tuple[Tensor, Tensor]:
        x, y = self._next_batch(data)

        def objective() -> tuple[Tensor, Tensor]:
            losses = self._losses(x, y)
            return ops.sum(losses), losses

        gradients, losses = backend.gradients(objective, self._weights)
        self.optimizer.apply(gradients, data["active"])
        return losses[:, None], ops.stack([replica_norms(own) for own in gradients], axis=1)

    def _one_score(self, data: Data) -> tuple[Tensor]:
        return (self._losses(*self._next_batch(data))[:, None],)

    def _losses(self, x: Tensor, y: Tensor) -> Tensor:
        """Keras's own loss for each replica, from `x` and `y` of (batch, replicas, ...).

        It takes a cross-entropy from the logits only where nothing lies between the two, so the
        last activation is applied here.
        """

        def loss(pair: list[Tensor]) -> Tensor:
            return self._scorer.compute_loss(y=pair[0], y_pred=self.stacking.head(pair[1]))

        by_replica = [ops.swapaxes(own, 0, 1) for own in (y, self.stacking.body(x))]
        weights = list(self.optimizer.trainable.values())
        return ops.vectorized_map(loss, by_replica) + self._penalties(weights)

    def _penalties(self, weights: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.stacking.member.trainable_weights, weights, strict=True)
        return sum(
            ops.vectorized_map(own.regularizer, ops.convert_to_tensor(stacked))
            for own, stacked in pairs
            if own.regularizer
        )

    def _checked_scorer(self) -> keras.Model:
        """A model that has the members' compiled loss, and none of their regularizers."""
        member, sample = self.stacking.member, self._tables[0].sample()
        x, y = self.shaped(sample[0]), sample[1].astype(self._dtype)
        with blaming_data(member, sample):
            outputs = member(x, training=False)
            expected = float(member.compute_loss(x, y, outputs))
        scorer = keras.Sequential([keras.Input(outputs.shape[1:]), keras.layers.Identity()])
        scorer.compile(loss=member.loss)
        weights = [weight[None] for weight in member.trainable_weights]
        found = scorer.compute_loss(y=y, y_pred=outputs) + self._penalties(weights)
        if not np.allclose(found, expected, rtol=1e-5, atol=0, equal_nan=True):
            raise NotDense("the loss holds more than the compiled loss and weights' regularizers")
        return scorer


def _require_plain_data(tables: Sequence[Table]) -> None:
    for table in tables:
        for ours, first in zip(table, tables[0], strict=True):
            if not (isinstance(ours, Arrays) and isinstance(first, Arrays)):
                raise NotDense("the data come from a dataset")
            x, y, weights = ours.arrays
            if weights is not None:
                raise NotDense("the rows have weights")
            if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
                raise NotDense("x and y are not one array each")
            if x is not first.arrays[0] or y is not first.arrays[1]:
                raise NotDense("each member has its own data")
            if len(ours.rows) != len(first.rows):
                raise NotDense("the members have unequal numbers of rows")


def _require_plain_training(members: Sequence[Member]) -> None:
    model = members[0].model
    for method in ("train_step", "test_step", "compute_loss", "compute_metrics"):
        if overrides(model, method):
            raise NotDense(f"the model has its own {method}")
    if not model.loss or isinstance(model.loss, dict | list | tuple):
        raise NotDense("the model is not compiled with one loss")
    if any(metric.name != "loss" for metric in model.metrics):
        raise NotDense("the model has metrics")
    if (kind := type(model.optimizer)) not in (getattr(keras.optimizers, n) for n in _OPTIMIZERS):
        raise NotDense(f"the optimizer {kind.__name__} does not act on each number alone")
    config = model.optimizer.get_config()
    for key in ("use_ema", "gradient_accumulation_steps", "loss_scale_factor"):
        if config.get(key):
            raise NotDense(f"the optimizer has {key}")
    if any("exclude_from_weight" in key and own for key, own in vars(model.optimizer).items()):
        raise NotDense("the optimizer has exclude_from_weight_decay")

    def settings(member: Member) -> list[bytes]:
        weights = set(map(id, member.model.weights))
        others = [variable for variable in member.variables if id(variable) not in weights]
        return [value.tobytes() for value in member.values(others)]

    for member in members[1:]:
        if settings(member) != settings(members[0]):
            raise NotDense(f"the seed {member.seed} has its own loss or learning rate")
