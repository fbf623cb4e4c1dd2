"""The state of variables, generators and callbacks, as JSON values beside plain arrays.

`Resume` writes it as `fit-N.npz` for the Nth call of `fit`, without pickles. `about` holds the JSON
as UTF-8 bytes, and names the other entries, each of which holds the bytes of one array.
"""

import hashlib
import json
import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from n3check.core.errors import BadInput
from n3check.formats.files import replacing
from n3check.probe.script import generators

_FORMAT = 1
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, deque)}


class SavedState:
    """An array is named by its content, so that two states are equal if their JSON is."""

    def __init__(self, arrays: dict[str, np.ndarray] | None = None) -> None:
        self.content: dict[str, Any] = {"format": _FORMAT}
        self._arrays = arrays or {}

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with np.load(path, allow_pickle=False) as file:
                saved = cls(arrays := dict(file))
            saved.content = json.loads(arrays.pop("about").tobytes())
            version = saved.content["format"]
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise BadInput(f"{path}: is damaged, or was not written by n3check.Resume") from error
        if version != _FORMAT:
            raise BadInput(f"{path}: was written by a newer n3check")
        return saved

    def write(self, path: Path) -> None:
        text = json.dumps(self.content)
        used: dict[str, Any] = {name: own for name, own in self._arrays.items() if name in text}
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, about=np.frombuffer(text.encode(), np.uint8), **used)

    def encode(self, value: Any) -> Any:
        """Raises a `TypeError` for what is not data, such as a function, a file or a model."""
        if isinstance(value, np.ndarray | np.generic):
            return ["array" if isinstance(value, np.ndarray) else "scalar", self._kept(value)]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, keras.Variable) or keras.ops.is_tensor(value):
            return ["tensor", self._kept(keras.ops.convert_to_numpy(value))]
        if value is keras.ops.less or value is keras.ops.greater:  # a stopper's direction
            return ["comparison", value is keras.ops.less]
        if isinstance(value, dict):
            return ["dict", [[self.encode(key), self.encode(own)] for key, own in value.items()]]
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return [name, [self.encode(own) for own in value]]
        return ["generator", self.encode(_generator_state(value))]

    def decode(self, saved: Any, like: Any = None) -> Any:
        """`like` is the value that it replaces. A variable or generator is set, and returned."""
        if not isinstance(saved, list):
            return saved
        kind, content = saved
        if kind == "generator":
            return _set_generator(like, self.decode(content))
        if kind == "comparison":
            return keras.ops.less if content else keras.ops.greater
        if kind == "dict":
            known = like if isinstance(like, dict) else {}
            keys = ((self.decode(key), own) for key, own in content)
            return {key: self.decode(own, known.get(key)) for key, own in keys}
        if kind in _COLLECTIONS:
            olds: Iterator[Any] = iter(like if isinstance(like, list | tuple) else ())
            items = [self.decode(own, next(olds, None)) for own in content]
            if isinstance(like, deque):
                return deque(items, like.maxlen)
            return _COLLECTIONS[kind](items)
        name, dtype, shape = content
        array = self._arrays[name].view(dtype).reshape(shape).copy()
        if kind != "tensor":
            return array if kind == "array" else array[()]
        if not hasattr(like, "assign"):
            return keras.ops.convert_to_tensor(array)
        like.assign(array)
        return like

    def _kept(self, value: Any) -> list[Any]:
        """As bytes, since NumPy's files do not know `bfloat16`."""
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise TypeError("an array of objects")
        content = array.tobytes()
        name = hashlib.blake2b(content, digest_size=16).hexdigest()
        self._arrays[name] = np.frombuffer(content, np.uint8)
        return [name, str(array.dtype), list(array.shape)]


def _generator_state(generator: Any) -> Any:
    if generators.has_state(generator):
        return generators.state_of(generator)
    if isinstance(generator, keras.random.SeedGenerator):
        return keras.ops.convert_to_numpy(generator.state)
    raise TypeError(f"a {type(generator).__name__} is not data")


def _set_generator(generator: Any, state: Any) -> Any:
    if generators.has_state(generator):
        generators.set_state(generator, state)
    elif isinstance(generator, keras.random.SeedGenerator):
        generator.state.assign(state)
    else:
        raise BadInput("a callback made a generator while it trained; make it in `on_train_begin`")
    return generator
