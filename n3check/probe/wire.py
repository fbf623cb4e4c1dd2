"""The messages between processes: versioned plain data, by names that outlast any layout.

A message is a header, a JSON text and the bytes of its arrays.

The worker reads requests on standard input and answers on standard output. `server.py` lists them.
The header holds `n3ck`, the version in 4 bytes, and the sizes of the other two parts in 8 bytes
each, little-endian. Each JSON object names its kind under `$`:

- `dict`, `tuple`, `set` and `frozenset` have `items`, and `path` and `bytes` stand for themselves.
- `array` and `scalar` have `dtype`, `shape` and `order`, and point into the bytes with `at`.
- `record` has a `name` such as `Plan`, its fields as `items`, and which of them are `defaults`.
- `code` has the `name` of a class or function of n3check.
- `opaque` is a pickle of an object that is not n3check's, such as a benchmark's fault. A user's
  functions travel as `bytes`, by cloudpickle.
"""

from __future__ import annotations

import dataclasses
import json
import pickle
import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from io import RawIOBase
from pathlib import Path, PurePath
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import numpy as np

VERSION = 1
_MAGIC, _HEADER = b"n3ck", struct.Struct("<4sIQQ")  # the version, and the sizes of the two parts
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class WireError(Exception):
    """The other side is of another version, or asks for what this one lacks."""


class Message(NamedTuple):
    text: bytes
    arrays: bytes

    @classmethod
    def read(cls, pipe: IO[bytes]) -> Message:
        magic, version, *sizes = _HEADER.unpack(_read(pipe, _HEADER.size))
        if (magic, version) != (_MAGIC, VERSION):
            found = f"version {version} of the wire" if magic == _MAGIC else "no message"
            raise WireError(f"the other process sent {found}, and this one reads version {VERSION}")
        return cls(*(_read(pipe, size) for size in sizes))

    def write(self, pipe: IO[bytes] | RawIOBase) -> None:
        pipe.write(_HEADER.pack(_MAGIC, VERSION, len(self.text), len(self.arrays)) + self.text)
        pipe.write(self.arrays)
        pipe.flush()


def _read(pipe: IO[bytes], size: int) -> bytes:
    if len(content := pipe.read(size)) < size:
        raise EOFError
    return content


class Vocabulary:
    """Says where this process keeps each record and function that has a name on the wire."""

    def __init__(self, places: Mapping[str, str]) -> None:
        """`places`: by name, such as `Plan`, its `module:attribute`."""
        self.places = dict(places)
        self._names = {place: name for name, place in places.items()}

    def encode(self, content: Any) -> Message:
        parts: list[bytes] = []
        known: dict[int, tuple[Any, dict[str, Any]]] = {}  # an array that recurs is sent once
        size = 0

        def stored(kind: str, raw: bytes, **about: Any) -> dict[str, Any]:
            nonlocal size
            parts.append(raw)
            size += len(raw)
            return {"$": kind, "at": [size - len(raw), size], **about}

        def plain(value: Any) -> Any:
            if _is_raw(value):
                if id(value) not in known:
                    # The order of a matrix in memory decides how its products round.
                    order: Any = "F" if value.flags.fnc else "C"
                    kind = "array" if isinstance(value, np.ndarray) else "scalar"
                    about = {"dtype": value.dtype.str, "shape": value.shape, "order": order}
                    known[id(value)] = value, stored(kind, value.tobytes(order), **about)
                return known[id(value)][1]
            if isinstance(value, str) and value in self._names:
                return {"$": "code", "name": self._names[value]}
            if value is None or isinstance(value, (str, int, float)):
                return value
            if isinstance(value, list):
                return [plain(item) for item in value]
            if isinstance(value, Mapping):
                return {"$": "dict", "items": [[plain(k), plain(v)] for k, v in value.items()]}
            if type(value) in _COLLECTIONS.values():
                return {"$": type(value).__name__, "items": [plain(item) for item in value]}
            if isinstance(value, PurePath):
                return {"$": "path", "text": str(value)}
            if isinstance(value, bytes):
                return stored("bytes", value)
            if not (name := self._name_of(type(value))):
                return stored("opaque", pickle.dumps(value, 4))
            defaults = _defaults(value.__class__)
            fields = {key: getattr(value, key) for key in defaults}
            usual = [key for key, own in fields.items() if _is_default(own, defaults[key])]
            items = [[key, plain(own)] for key, own in fields.items()]
            return {"$": "record", "name": name, "items": items, "defaults": usual}

        text = json.dumps(plain(content), separators=(",", ":"))
        return Message(text.encode(), b"".join(parts))

    def _name_of(self, kind: type) -> str | None:
        """Only what is not n3check's, such as a user's own fault, may cross as a pickle."""
        place = f"{kind.__module__}:{kind.__qualname__}"
        name = getattr(kind, "wire_name", None) or self._names.get(place)
        if not name and place.startswith("n3check."):
            raise WireError(f"{place} has no name on the wire")
        return name

    def decode(self, message: Message, *, strict: bool = False) -> Any:
        """`strict`: it is a request, so a field that this side lacks must be at its default."""
        arrays: dict[tuple[Any, ...], np.ndarray] = {}
        raw = memoryview(message.arrays)

        def built(node: dict[str, Any]) -> Any:
            kind = node["$"]
            if kind in ("array", "scalar"):
                key = (*node["at"], node["dtype"], *node["shape"])
                if key not in arrays:
                    flat = np.frombuffer(raw[slice(*node["at"])], node["dtype"]).copy()
                    arrays[key] = flat.reshape(node["shape"], order=node["order"])
                return arrays[key] if kind == "array" else arrays[key][()]
            if kind in ("bytes", "opaque"):
                content = bytes(raw[slice(*node["at"])])
                return content if kind == "bytes" else pickle.loads(content)
            if kind == "record":
                return self._record(node["name"], dict(node["items"]), node["defaults"], strict)
            if kind == "code":
                return self.places.get(node["name"], node["name"])
            if kind == "path":
                return Path(node["text"])
            return _COLLECTIONS.get(kind, dict)(node["items"])

        return json.loads(message.text, object_hook=built)

    def _record(self, name: str, fields: dict[str, Any], usual: list[str], strict: bool) -> Any:
        if name not in self.places:
            return SimpleNamespace(**fields)
        if not isinstance(kind := _resolved(self.places[name]), type):
            return kind(**fields)
        defaults = _defaults(kind)
        if strict and (lacking := [key for key in fields if key not in (*defaults, *usual)]):
            raise WireError(f"this commit's {name} has no '{lacking[0]}'")
        fields = {key: value for key, value in fields.items() if key in defaults}
        if not dataclasses.is_dataclass(kind):
            return getattr(kind, "model_construct", kind)(**fields)
        # Its sender has checked it, and may lack a field that is not used here.
        record = object.__new__(kind)
        made = {key: make() for key, make in defaults.items() if make and key not in fields}
        vars(record).update(made, **fields)
        return record


def _is_raw(value: Any) -> bool:
    """Whether its bytes and the name of its dtype say all about it, as a mask's would not."""
    if type(value) is not np.ndarray and not isinstance(value, np.generic):
        return False
    return value.dtype.kind in "biufcSUMm" and value.dtype.isbuiltin != 2 and value.itemsize > 0


_resolved = lru_cache(None)(resolve_name)


@lru_cache(None)
def _defaults(kind: Any) -> dict[str, Callable[[], Any] | None]:
    """Each field of a dataclass, a named tuple or a pydantic model, with what makes its default."""

    def constant(value: Any) -> Callable[[], Any] | None:
        return None if value is dataclasses.MISSING else lambda: value

    if dataclasses.is_dataclass(kind):
        return {
            own.name: own.default_factory
            if callable(own.default_factory)
            else constant(own.default)
            for own in dataclasses.fields(kind)
        }
    if hasattr(kind, "_fields"):
        given = kind._field_defaults
        return {key: constant(given.get(key, dataclasses.MISSING)) for key in kind._fields}
    return {key: constant(own.default) for key, own in kind.model_fields.items()}


def _is_default(value: Any, make: Callable[[], Any] | None) -> bool:
    if make is None or type(default := make()) is not type(value):
        return False
    return not value if isinstance(value, (dict, list)) and not default else bool(value == default)
