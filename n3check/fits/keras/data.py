"""Read the data arguments of `model.fit`, or refuse them by name. Keras is not imported."""

import math
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from n3check.core.errors import BadInput
from n3check.fits.keras.batches import Arrays, Batch, Source, Stream, Table, leaves, mapped
from n3check.fits.users import whole_number

#: These may be functions of a replica's seed.
BY_SEED = ("x", "y", "sample_weight", "validation_data", "rows", "validation_rows")


class Recorded(tuple[Batch, ...]):
    """One pass over a dataset. Unlike the dataset, it can be sent to a worker, and it repeats."""


@dataclass(frozen=True, eq=False)
class Data:
    """The arguments as the user gave them."""

    x: Any
    y: Any = None
    batch_size: int | None = None
    validation_data: Any = None
    shuffle: bool = True
    sample_weight: Any = None
    class_weight: Mapping[int, float] | None = None
    validation_split: float = 0.0
    validation_batch_size: int | None = None
    rows: Any = None
    validation_rows: Any = None

    def __post_init__(self) -> None:
        for name in ("batch_size", "validation_batch_size"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)
        if not (isinstance(split := self.validation_split, numbers.Real) and 0 <= split < 1):
            raise BadInput(f"validation_split: must be from 0 to below 1, not {split!r}")
        if self.class_weight is not None and self.sample_weight is not None:
            raise BadInput("class_weight: cannot be given together with sample_weight")

    @property
    def by_seed(self) -> list[str]:
        return [name for name in BY_SEED if callable(getattr(self, name))]

    def recorded(self) -> dict[str, Recorded]:
        """One pass over each argument that is a dataset."""
        given = {name: getattr(self, name) for name in ("x", "validation_data")}
        return {n: Recorded(_elements(n, own)) for n, own in given.items() if is_stream(n, own)}

    def tables(self, dtype: str) -> Callable[[int], Table]:
        """Returns what gives a seed's table. Tables share the arrays that follow no seed."""
        reader = _Reader(dtype)

        @cache
        def table(seed: int) -> Table:
            own = {name: getattr(self, name)(seed) for name in self.by_seed}
            try:
                return reader.table(replace(self, **own))
            except BadInput as error:
                raise BadInput(f"for the seed {seed}, {error}") if own else error from None

        return table if self.by_seed else lambda seed: table(0)


class _Reader:
    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._known: dict[tuple[int, bool], tuple[Any, Any]] = {}  # by `id`, with the original

    def table(self, data: Data) -> Table:
        size = data.validation_batch_size or sys.maxsize
        validation: Source | None = None
        if is_stream("validation_data", held_out := data.validation_data):
            if data.validation_rows is not None:
                raise BadInput("validation_rows: does not apply to a dataset")
            validation = self._stream("validation_data", held_out, None)
        elif held_out is not None:
            if not isinstance(held_out, tuple | list) or not 1 <= len(held_out) <= 3:
                raise BadInput("validation_data: must be a pair (x, y), a triple or a dataset")
            arrays = self._batch("validation_data: ", *held_out)
            validation = Arrays(arrays, _rows("validation_rows", data, arrays), size)
        if is_stream("x", data.x):
            for name in ("y", "sample_weight", "rows", *["validation_rows"] * (not validation)):
                if getattr(data, name) is not None:
                    raise BadInput(f"{name}: does not apply when x is a dataset")
            if data.validation_split:
                raise BadInput("validation_split: does not apply when x is a dataset")
            stream = self._stream("x", data.x, data.class_weight)
            return Table(stream, validation or stream, stream)

        plain = self._batch("", data.x, data.y, data.sample_weight)
        arrays, rows = self._weighted(plain, data.class_weight), _rows("rows", data, plain)
        if validation is None and data.validation_rows is not None:
            validation = Arrays(plain, _rows("validation_rows", data, plain), size)
        elif validation is None and data.validation_split:
            rows, last = np.split(rows, [math.floor(len(rows) * (1 - data.validation_split))])
            if not (len(rows) and len(last)):
                raise BadInput("validation_split: leaves no rows for one of the two parts")
            validation = Arrays(plain, last, size)
        if isinstance(validation, Arrays):
            _require_same_form(validation.arrays, arrays)
        training = Arrays(arrays, rows, data.batch_size, bool(data.shuffle))
        unshuffled = Arrays(arrays, rows, size)
        return Table(training, validation or unshuffled, unshuffled)

    def _stream(self, name: str, dataset: Any, class_weight: Any) -> Stream:
        def read() -> Iterator[Batch]:
            for element in _elements(name, dataset):
                yield self._weighted(_Reader(self._dtype).batch(name, element), class_weight)

        key = id(dataset), name == "x"
        return self._known.setdefault(key, (Stream(read), dataset))[0]

    def batch(self, name: str, element: Batch) -> Batch:
        return self._batch(f"a batch of {name}: ", *element)

    def _batch(self, where: str, x: Any, y: Any = None, weights: Any = None) -> Batch:
        if x is None:
            raise BadInput(f"{where}x must be an array with at least one row")
        given = {"x": _joined(x, y), "y": _joined(y, x), "sample_weight": weights}
        trees = {name: self._tree(where + name, own) for name, own in given.items()}
        count = len(leaves(trees["x"])[0])
        for name, tree in trees.items():
            for array in leaves(tree):
                if len(array) != count:
                    raise BadInput(f"{where}x has {count} rows, but {name} has {len(array)}")
        x, y, weights = trees.values()
        if isinstance(weights, np.ndarray) and isinstance(y, dict | tuple):
            weights = mapped(lambda _, one=weights: one, y)
        return x, y, weights

    def _tree(self, name: str, given: Any) -> Any:
        if given is None:
            return None
        if isinstance(given, Mapping) and given:
            return {key: self._tree(f"{name}[{key!r}]", own) for key, own in given.items()}
        if _holds_arrays(given):
            return tuple(self._tree(f"{name}[{index}]", own) for index, own in enumerate(given))
        if (key := (id(given), False)) not in self._known:
            self._known[key] = _array(name, given, self._dtype), given
        return self._known[key][0]

    def _weighted(self, batch: Batch, class_weight: Any) -> Batch:
        """As in Keras, a class that is not listed has the weight 1."""
        if class_weight is None:
            return batch
        x, y, weights = batch
        if not isinstance(y, np.ndarray) or weights is not None:
            raise BadInput("class_weight: needs one array of targets, and no sample weights")
        try:
            listed = {int(key): float(value) for key, value in class_weight.items()}
        except (AttributeError, TypeError, ValueError):
            raise BadInput("class_weight: must map whole numbers to weights") from None
        classes = y if y.ndim == 1 else y[..., 0] if y.shape[-1] == 1 else y.argmax(axis=-1)
        if classes.ndim > 1:
            raise BadInput("class_weight: needs one class for each row; use sample_weight")
        return x, y, np.array([listed.get(round(c), 1) for c in classes.tolist()], self._dtype)


def _holds_arrays(given: Any) -> bool:
    return (
        isinstance(given, tuple | list)
        and len(given) > 0
        and all(isinstance(own, Mapping) or len(getattr(own, "shape", ())) for own in given)
    )


def _joined(given: Any, other: Any) -> Any:
    """A list of arrays is a list of rows, if only so it is as long as the other argument."""
    listed = (len(other),) if isinstance(other, list) else ()
    if _holds_arrays(given) and len(shape := tuple[int, ...](getattr(other, "shape", listed))):
        shapes = {tuple(getattr(own, "shape", ())) for own in given}
        lengths = {own[:1] for own in shapes}
        # Two lists of arrays that are all equally long are several inputs and outputs.
        several = _holds_arrays(other) and lengths == {np.shape(own)[:1] for own in other}
        if len(shapes) == 1 and len(given) == shape[0] and {shape[:1]} != lengths and not several:
            return np.array(given)
    return given


def _array(name: str, given: Any, dtype: str) -> np.ndarray:
    if any(hasattr(given, mark) for mark in ("row_splits", "dense_shape", "toarray")):
        raise BadInput(f"{name}: a {type(given).__name__} is not supported; make it dense")
    try:
        array = np.asarray(given)
        if array.dtype.kind in "OSU" and all(isinstance(own, str | bytes) for own in array.flat):
            array = array.astype(object)
        elif array.dtype.kind not in "iub":
            array = array.astype(dtype, copy=False)
    except (TypeError, ValueError):
        raise BadInput(f"{name} must be an array of numbers, or several") from None
    if not array.ndim or not array.size:
        raise BadInput(f"{name} must be an array with at least one row")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise BadInput(f"{name} holds a NaN or an infinity, in row {row}")
    return array


def _rows(name: str, data: Data, batch: Batch) -> np.ndarray:
    every = np.arange(len(leaves(batch)[0]), dtype=np.int32)
    if (given := getattr(data, name)) is None:
        return every
    try:
        rows = every[np.asarray(given)]
    except IndexError:
        rows = every[:0]
    if rows.ndim != 1 or not rows.size:
        raise BadInput(f"{name}: must be indices or a mask that pick some of {len(every)} rows")
    return rows


def _require_same_form(held_out: Batch, training: Batch) -> None:
    """Lengths may differ, as those of sequences do. The model will tell if they must not."""
    for name, ours, theirs in zip("xy", held_out, training, strict=False):
        if mapped(np.ndim, ours) != mapped(np.ndim, theirs):
            found, wanted = mapped(np.shape, ours), mapped(np.shape, theirs)
            raise BadInput(f"validation_data: {name} has shape {found}, against {wanted}")


def is_stream(name: str, given: Any) -> bool:
    if isinstance(given, Iterator) or type(given).__name__ == "DataLoader":
        raise BadInput(
            f"{name}: a {type(given).__name__} is not supported; give arrays, a tf.data.Dataset "
            "or a keras.utils.PyDataset"
        )
    marks = ("as_numpy_iterator", "on_epoch_end")
    return isinstance(given, Recorded) or any(hasattr(given, mark) for mark in marks)


#: A generator or a filter hides whether a dataset ends.
_MOST_UNCOUNTED = 10_000


def _elements(name: str, dataset: Any) -> Iterator[Batch]:
    if isinstance(dataset, Recorded):
        yield from dataset
        return
    python = hasattr(dataset, "on_epoch_end")
    count = dataset.num_batches if python else int(dataset.cardinality())
    if count in (None, -1):
        raise BadInput(f"{name}: the dataset never ends; give one that ends with the epoch")
    if python:
        dataset.on_epoch_begin()
    empty = True
    for index, element in enumerate(map(dataset.__getitem__, range(count)) if python else dataset):
        if count < 0 and index == _MOST_UNCOUNTED:
            raise BadInput(
                f"{name}: the dataset has no known length, and did not end after {index:,} "
                "batches; give one that ends with the epoch, or use `assert_cardinality`"
            )
        parts = element if isinstance(element, tuple | list) else (element,)
        if len(parts) > 3:
            raise BadInput(f"{name}: a batch must be x, (x, y) or (x, y, sample_weight)")
        plain = mapped(lambda own: _array(f"a batch of {name}", own, "float64"), parts)
        empty = False
        x, y, weights = (*plain, None, None)[:3]
        yield x, y, weights
    if python:
        dataset.on_epoch_end()
    if empty:
        raise BadInput(f"{name}: the dataset has no batches")
