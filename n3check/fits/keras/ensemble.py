"""`Ensemble`: train many seeds of one Keras model together, each as if it were alone."""

import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from n3check.fits.keras.batches import Batch
from n3check.fits.keras.callbacks import epoch_callbacks, require_own
from n3check.fits.keras.data import Data
from n3check.fits.keras.description import (
    checked_seeds,
    refuse_others,
    require_function,
    stopping_rule,
)
from n3check.fits.keras.groups import Groups
from n3check.fits.keras.loop import EpochLoop, fastest_way
from n3check.fits.keras.member import awaits_data, member_for
from n3check.fits.keras.members import build_members
from n3check.fits.keras.stacking import Stacking, stacking_of


class Ensemble:
    """One model for each seed, trained together.

    Args:
        build: Returns one compiled Keras model. It is called after
            `keras.utils.set_random_seed(seed)`, and may also take the seed as its argument.
            Anything may follow the seed, except the shapes of the weights.
        seeds: One for each replica.

    Attributes:
        method: How the latest fit ran its members, and why.

    Raises:
        BadInput: It names what cannot be done.

    Example:
        >>> import keras, numpy
        >>> def build():
        ...     model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        ...     model.compile("adam", "mse")
        ...     return model
        >>> x, y = numpy.eye(2), numpy.ones((2, 1))
        >>> histories = n3check.Ensemble(build, seeds=[1, 2, 3]).fit(x, y, epochs=2)
        >>> [history["status"] for history in histories]
        ['good', 'good', 'good']
    """

    def __init__(self, build: Callable[..., keras.Model], seeds: Iterable[int]) -> None:
        require_function("build", build)
        self._build, self.seeds, self.method = build, checked_seeds(seeds), ""
        self._set_up(None)

    def _set_up(self, sample: Batch | None) -> None:
        self._sample, self._members = sample, build_members(self._build, self.seeds, sample)
        self._stacking = stacking_of(self._members)
        self._side_by_side: keras.Model | None = None

    @property
    def model(self) -> keras.Model:
        """All members as one model, each of whose outputs is `(batch, replicas, ...)`."""
        if isinstance(self._stacking, Stacking):
            return self._stacking.model
        if self._side_by_side is None:
            self._side_by_side = SideBySide([own.model for own in self._members], name="ensemble")
        return self._side_by_side

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        *,
        validation_data: Any = None,
        patience: int | None = None,
        min_delta: float = 0.0,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        validation_split: float = 0.0,
        validation_batch_size: int | None = None,
        rows: Any = None,
        validation_rows: Any = None,
        callbacks: Callable[..., Sequence[Any]] | Sequence[Any] | None = None,
        verbose: int | str = "auto",
        **others: Any,
    ) -> list[dict[str, Any]]:
        """Train each member as `model.fit` would, from its present weights and a new optimizer.

        Clipping, stopping and NaNs concern each replica alone. `x`, `y`, `sample_weight`,
        `validation_data`, `rows` and `validation_rows` may be functions of a replica's seed.

        Args:
            x, y, sample_weight, class_weight, validation_split: As for `model.fit`.
            batch_size, validation_batch_size: By default, all rows are one batch.
            epochs: The most that a replica trains for.
            validation_data: By default, the training rows validate too.
            patience, min_delta: As for `EarlyStopping(restore_best_weights=True)`. Without
                patience, a replica keeps the weights of its last finite epoch.
            shuffle: Each replica has its own order of rows, from its seed and the epoch.
            rows, validation_rows: Indices or masks, of the rows that train and that validate.
            callbacks: A list, which is copied for each replica, or a function that returns one.
            verbose: 0 is silent. Otherwise it tells on standard error how the members run, unless
                as `MultiDense`. 1 and 2 add a line for each epoch.

        Returns:
            For each replica: the losses and metrics by epoch, `stop_epoch`, `best_epoch`, and
            `status`, which is `"good"`, or `"nan"` if a loss or a weight ceased to be finite.

        The class has an example.
        """
        refuse_others(others, list(inspect.signature(self.fit).parameters)[:-1])
        rule = stopping_rule(epochs, patience, min_delta)
        data = Data(
            x, y, batch_size, validation_data, shuffle, sample_weight, class_weight,
            validation_split, validation_batch_size, rows, validation_rows,
        )  # fmt: skip
        tables = list(map(data.tables(keras.config.floatx()), self.seeds))
        require_own(sets := [epoch_callbacks(callbacks, seed) for seed in self.seeds])
        if awaits_data(self._members[0].model):
            self._set_up(tables[0].sample())
        if isinstance(self._stacking, Stacking):
            self._stacking.give_weights()

        way = fastest_way(self._stacking, self._members, tables, rule, any(sets))
        self.method = way.method
        if verbose and (verbose != "auto" or isinstance(way, Groups)):
            print(f"n3check: {len(self.seeds)} members train {way.method}", file=sys.stderr)
        loop = EpochLoop(way, self._members, rule)
        loop.begin(sets, tables[0].batches)
        try:
            for epoch in range(rule.epochs):
                active, (losses, _) = loop.active, loop.update(epoch)
                loop.validate(epoch)
                loop.call_back(epoch)
                if verbose and verbose != "auto":
                    state = f"{active.sum()} members, median loss {np.median(losses[active]):.4g}"
                    print(f"epoch {epoch}: {state}", file=sys.stderr)
                if not loop.active.any():
                    break
            outcomes = loop.end()
        finally:  # on TensorFlow, the first of like members has held each one's values in turn
            if isinstance(way, Groups):
                way.lend(np.ones(len(self.seeds), bool), optimizers=False)
                if isinstance(self._stacking, Stacking):
                    self._stacking.take_weights()
        pairs = zip(loop.logs, outcomes, strict=True)
        return [_history(logs) | outcome._asdict() for logs, outcome in pairs]

    def replica(self, index: int) -> keras.Model:
        """A new, ordinary model from `build`, with the weights of the replica of `seeds[index]`."""
        if not -len(self.seeds) <= operator.index(index) < len(self.seeds):
            raise IndexError(f"replica index {index} is not in 0..{len(self.seeds) - 1}")
        model = member_for(self._build, self.seeds[index], self._sample)
        if isinstance(self._stacking, Stacking):
            model.set_weights([stack.numpy()[index] for stack in self._stacking.weights.values()])
        else:
            model.set_weights(self._members[index].model.get_weights())
        return model


def _history(logs: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    def column(values: list[Any]) -> np.ndarray:
        array = np.array(values)
        return array.astype(keras.config.floatx()) if array.dtype.kind == "f" else array

    names = dict.fromkeys(name for epoch in logs for name in epoch)
    return {name: column([epoch[name] for epoch in logs if name in epoch]) for name in names}


@keras.saving.register_keras_serializable(package="n3check")
class SideBySide(keras.Model):
    """Calls each of some models, and stacks their outputs on axis 1."""

    def __init__(self, members: Sequence[keras.Model], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.members, self.built = list(members), all(member.built for member in members)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        outputs = [member(inputs, training=training) for member in self.members]
        return keras.tree.map_structure(lambda *own: ops.stack(own, axis=1), *outputs)

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"name": self.name, "members": [own | {"compile_config": {}} for own in members]}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        members = list(map(keras.saving.deserialize_keras_object, config["members"]))
        return cls(members, name=config["name"])
