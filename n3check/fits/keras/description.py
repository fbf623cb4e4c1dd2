"""`Models` and `KerasFit`: a user's descriptions of what to check. Keras is not imported."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from n3check.core.errors import BadInput
from n3check.probe.training import StoppingRule


@dataclass(frozen=True, eq=False)
class Models:
    """A one-replica Keras model and its stacked form, for `n3check.check`.

    Args:
        build: Returns one compiled model. It may take the replica's seed.
        x, y, epochs, batch_size, validation_data, patience, min_delta: As for `Ensemble.fit`.
        seeds: One for each replica.
        stacked: Takes a list of seeds, and returns your compiled stacked model, whose output is
            `(batch, replicas, ...)`. By default `Ensemble` stacks `build`.
        callbacks: Returns new callbacks for training your stacked model.
        step: Your own update, `step(model, x, y)`, in place of `model.fit`.
        replica_weights: For a stacked model in which each replica has variables of its own:
            `replica_weights(model, index)` returns them, in the order of the one-replica model's.
    """

    build: Callable[..., Any]
    x: Any
    y: Any
    _: KW_ONLY
    epochs: int
    batch_size: int | None = None
    validation_data: tuple[Any, Any] | None = None
    patience: int | None = None
    min_delta: float = 0.0
    seeds: Iterable[int] = (1, 2, 3, 4)
    stacked: Callable[[list[int]], Any] | None = None
    callbacks: Callable[[], Sequence[Any]] | None = None
    step: Callable[[Any, Any, Any], Any] | None = None
    replica_weights: Callable[[Any, int], Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "seeds", checked_seeds(self.seeds))
        for name, function in self.functions.items():
            require_function(name, function)
            if name != "build" and self.stacked is None:
                raise BadInput(f"{name}: applies only to your own model; give `stacked` too")
        Table.of(self.x, self.y, self.validation_data, self.batch_size, shuffle=False)
        stopping_rule(self.epochs, self.patience, self.min_delta)

    @property
    def functions(self) -> dict[str, Any]:
        names = ("stacked", "callbacks", "step", "replica_weights")
        given = {name: getattr(self, name) for name in names}
        return {"build": self.build} | {name: own for name, own in given.items() if own is not None}


@dataclass(frozen=True, eq=False)
class KerasFit:
    """One Keras model's training, for the checks `repeat`, `resume` and `accumulate`.

    Args:
        train: `train(seed, folder, watch)` does the whole fit. It saves in `folder`, resumes from
            what is there, and trains with the callbacks that `watch(your_callbacks)` returns.
        seed: Is passed to `train` and `build`.
        build, x, y: For `accumulate`: a function that returns the compiled model, and its data.
        batch_size: The rows of one micro-batch.
        accumulate: `accumulate(model, batches)` trains on a list of micro-batches `(x, y)`. By
            default, `train_on_batch` does, with the optimizer's `gradient_accumulation_steps`.
        window: The number of micro-batches from which your `accumulate` makes one update.
    """

    train: Callable[[int, Path, Any], Any] | None = None
    _: KW_ONLY
    seed: int = 0
    build: Callable[..., Any] | None = None
    x: Any = None
    y: Any = None
    batch_size: int = 32
    accumulate: Callable[[Any, list[tuple[Any, Any]]], Any] | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        checked_seeds([self.seed])
        for name, function in self.functions.items():
            require_function(name, function)
        if not (self.train or self.build):
            raise BadInput("a KerasFit needs `train`, or `build` with `x` and `y`")
        if self.accumulate and not self.build:
            raise BadInput("accumulate: needs `build`, `x` and `y` too")
        if self.accumulate or self.window is not None:
            whole_number("window", self.window, 2)
        if self.build:
            Table.of(self.x, self.y, None, self.batch_size, shuffle=False)

    @property
    def functions(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("train", "build", "accumulate")}
        return {name: function for name, function in given.items() if function is not None}


def require_function(name: str, function: Any) -> None:
    if not callable(function) or hasattr(function, "trainable_weights"):
        raise BadInput(f"{name}: must be a function, not a {type(function).__name__}")


def checked_seeds(seeds: Any) -> tuple[int, ...]:
    try:
        given = tuple(map(operator.index, seeds))
    except TypeError:
        raise BadInput(f"seeds: must be a list of whole numbers, not {seeds!r}") from None
    if not given or not all(0 <= seed < 2**32 for seed in given):
        raise BadInput("seeds: needs at least one, each from 0 to 2**32 - 1")
    if len(set(given)) < len(given):
        raise BadInput("seeds: two are equal, so their replicas would be too")
    return given


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise BadInput(f"{name}: must be a whole number of at least {least}, not {value!r}")
    return int(value)


def stopping_rule(epochs: int, patience: int | None, min_delta: float) -> StoppingRule:
    """That of Keras's `EarlyStopping`. Without patience, each epoch counts as the best so far."""
    epochs = whole_number("epochs", epochs, 1)
    if not (isinstance(min_delta, numbers.Real) and 0 <= min_delta < math.inf):
        raise BadInput(f"min_delta: must be a number of at least 0, not {min_delta!r}")
    if patience is None:
        return StoppingRule(epochs, epochs, -math.inf, initial_best=math.inf)
    waits = max(whole_number("patience", patience, 0) - 1, 0)
    return StoppingRule(epochs, waits, float(min_delta), initial_best=math.inf)


class Table(NamedTuple):
    """The data, and their division into batches. The training rows validate if no others do."""

    x: np.ndarray
    y: np.ndarray
    validation_x: np.ndarray
    validation_y: np.ndarray
    batch_size: int
    shuffle: bool

    @classmethod
    def of(cls, x: Any, y: Any, validation: Any, batch_size: int | None, shuffle: bool) -> Self:
        training = held_out = _pair("", x, y)
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) != 2:
                raise BadInput("validation_data: must be a pair (x, y)")
            held_out = _pair("validation_data: ", *validation)
        for name, a, b in zip("xy", held_out, training, strict=True):
            if a.shape[1:] != b.shape[1:]:
                raise BadInput(f"validation_data: {name} has shape {a.shape}, against {b.shape}")
        rows = len(training[0])
        size = rows if batch_size is None else min(whole_number("batch_size", batch_size, 1), rows)
        return cls(*training, *held_out, size, shuffle and size < rows)

    @property
    def batches(self) -> int:
        return -(-len(self.x) // self.batch_size)

    def order(self, seed: int, epoch: int) -> np.ndarray:
        """A replica's order follows its seed and the epoch, and never its neighbours."""
        rows = np.arange(len(self.x), dtype=np.int32)
        return np.random.default_rng([seed, epoch]).permutation(rows) if self.shuffle else rows

    def rows(self, seed: int, epoch: int) -> list[np.ndarray]:
        """Of each batch."""
        return np.split(
            self.order(seed, epoch), range(self.batch_size, len(self.x), self.batch_size)
        )

    def first_batch(self) -> Self:
        return self._replace(
            x=self.x[: self.batch_size], y=self.y[: self.batch_size], shuffle=False
        )


def _pair(where: str, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    arrays = []
    for name, given in (("x", x), ("y", y)):
        try:
            array = np.asarray(given, float)
        except (TypeError, ValueError):
            raise BadInput(f"{where}{name} must be one array of numbers") from None
        if not array.ndim or not array.size:
            raise BadInput(f"{where}{name} must be an array with at least one row")
        if not np.isfinite(array).all():
            row = np.argwhere(~np.isfinite(array))[0, 0]
            raise BadInput(f"{where}{name} holds a NaN or an infinity, in row {row}")
        arrays.append(array)
    if len(arrays[0]) != len(arrays[1]):
        raise BadInput(f"{where}x has {len(arrays[0])} rows, but y has {len(arrays[1])}")
    return arrays[0][:, None] if arrays[0].ndim == 1 else arrays[0], arrays[1]
