"""Record PyTorch's operations in one run, and find in a second run the first that differs."""

from __future__ import annotations

import json
import multiprocessing
import os
import struct
import sys
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import checksums
from .checksums import is_plain, of_generator, of_tensors, of_text, tensors_in
from .frames import Location, locate

_MOST_OPERATIONS, _MOST_LOCATIONS = 1_000_000, 100_000
_ALLOCATING = ("aten::empty", "aten::new_empty")
#: With these a loader's batch arrives from another process, at a time that varies.
_UNRECORDED = ("aten::set_", "aten::resize_", "profiler::")
_FROM_PYTHON = "aten::lift_fresh"
_PACKING = struct.Struct("<7I")


class _Record(NamedTuple):
    """The checksums of one operation."""

    name: int
    tensors: int
    numbers: int
    generator: int
    outputs: int
    python: int  # the states of these two global generators
    numpy: int


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._process, self._count = folder, os.getpid(), 0
        #: Memory that has been allocated, with the number of bytes that are not yet written.
        self._unwritten = WeakKeyDictionary[Any, int]()
        # Each Python of a command has a file of its own.
        self._path = folder / str(of_text(repr((sys.argv, os.environ.get("RANK")))))
        self._file: Any = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.name()
        if os.getpid() != self._process or not hasattr(func, "_schema"):
            return func(*args, **kwargs)
        self._meet()
        if name.startswith(_ALLOCATING):
            result = func(*args, **kwargs)
            for memory in _memory_of(result):
                self._unwritten[memory] = memory.nbytes()
            return result
        if name.startswith(_UNRECORDED) or (func.is_view and name != _FROM_PYTHON):
            return func(*args, **kwargs)

        declared = func._schema.arguments
        named = dict(zip((own.name for own in declared), args), **kwargs)
        changed = [named.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write]
        inputs = list(tensors_in(named))
        written = [own for own in inputs if not any(map(self._unwritten.get, _memory_of(own)))]
        generator = 0
        if torch.Tag.nondeterministic_seeded in func.tags:
            device = named.get("device") or (inputs[0].device if inputs else "cpu")
            own = named.get("generator") or checksums.default_generator(torch.device(device))
            generator = of_generator(own)
        before = of_text(name), of_tensors(written), of_text(repr(_numbers(named))), generator

        result = func(*args, **kwargs)
        for tensor in tensors_in(changed):
            for memory in filter(self._unwritten.get, _memory_of(tensor)):
                self._unwritten[memory] = max(self._unwritten[memory] - tensor.nbytes, 0)
        outputs = list(tensors_in([result, changed]))
        number = of_text(repr(_numbers(result)))
        python, numpy, *_ = *map(of_generator, checksums.global_generators().values()), 0
        record = _Record(*before, of_tensors(outputs, number), python, numpy)
        self._count += 1
        self._take(record, name, inputs, outputs, len(written) < len(inputs) and not generator)
        return result

    def _meet(self) -> None:
        """Called for every operation, even one that is not recorded."""

    def _take(self, record: _Record, name: str, inputs: Any, outputs: Any, unset: bool) -> None:
        self._file = self._file or self._path.open("wb", buffering=0)
        self._file.write(_PACKING.pack(*record))
        if self._count == _MOST_OPERATIONS:
            self._end()

    def _end(self) -> None:
        (self._folder / "done").touch()
        os._exit(0)


class _Comparer(_Recorder):
    """A difference counts once it reaches the backward pass. A clock's does not.

    Nor does that of first weights over which others are loaded.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._origins: list[dict[str, Any]] = []
        self._tainted = WeakKeyDictionary[Any, int]()  # with the number of its origin
        self._forward: dict[int, Location] = {}  # by the number of a node of the backward pass
        self._overwritten: set[int] = set()
        self._reported: int | None = None
        self._last: _Record | None = None
        self._drawn: set[str] = set()  # unseeded generators that Python code has drawn from

    def _meet(self) -> None:
        if (node := torch.autograd._get_sequence_nr() - 1) not in self._forward:
            self._forward[node] = locate()
            self._forward.pop(node - _MOST_LOCATIONS, None)

    def _take(self, record: _Record, name: str, inputs: Any, outputs: Any, unset: bool) -> None:
        if not self._path.exists():
            return
        self._file = self._file or self._path.open("rb")
        if len(raw := self._file.read(_PACKING.size)) < _PACKING.size:
            self._end()
        first, last, self._last = _Record(*_PACKING.unpack(raw)), self._last or record, record
        for label, ours, theirs, old in zip(
            checksums.global_generators(), record[-2:], first[-2:], last[-2:]
        ):
            if old and ours not in (theirs, old):
                self._drawn.add(label)
        if (record.name, record.outputs) == (first.name, first.outputs):
            self._clear(outputs)
            return
        taints = [self._tainted[own] for own in _memory_of(inputs) if own in self._tainted]
        if not taints:
            self._origins.append(self._origin(_kind(record, first, name, unset), name))
        origin = min(taints, default=len(self._origins) - 1)
        self._tainted.update(dict.fromkeys(_memory_of(outputs), origin))
        is_final = torch._C._current_autograd_node() or record.name != first.name
        lasts = any(isinstance(own, torch.nn.Parameter) for own in outputs)
        if is_final or (origin != self._reported and (lasts or self._reported is None)):
            self._report(origin)
        if is_final:
            self._end()

    def _clear(self, equal: Any) -> None:
        for tensor in filter(is_plain, equal):
            memory = tensor.untyped_storage()
            if memory in self._tainted and tensor.nbytes == memory.nbytes():
                self._overwritten.add(self._tainted.pop(memory))
        if self._reported in self._overwritten:
            self._reported = None
            (self._folder / "origin.json").unlink()

    def _origin(self, kind: str, name: str) -> dict[str, Any]:
        node = torch._C._current_autograd_node()
        location = (node and self._forward.get(node._sequence_nr())) or locate()
        return {
            "kind": kind,
            "operation": name.replace("::", "."),
            "line": location.line,
            "module": location.module,
            "node": node.name() if node else "",
            "generators": sorted(self._drawn),
            "has_workers": bool(multiprocessing.active_children()),
        }

    def _report(self, number: int) -> None:
        """A difference may pass through Python, as a sampler's does, and so lose its trail."""
        earlier = (self._origins[n] for n in range(number) if n not in self._overwritten)
        computed = [o for o in (*earlier, self._origins[number]) if o["kind"] in ("draw", "result")]
        found, self._reported = (computed or [self._origins[number]])[-1], number
        (self._folder / "origin.json").write_text(json.dumps(found))


def _kind(ours: _Record, theirs: _Record, name: str, unset: bool) -> str:
    if ours.name != theirs.name:
        return "path"
    if name == _FROM_PYTHON or ours.numbers != theirs.numbers:
        return "data"
    if ours.tensors != theirs.tensors:
        return "tensors"
    return "draw" if ours.generator != theirs.generator else "memory" if unset else "result"


def _memory_of(value: Any) -> list[Any]:
    return [tensor.untyped_storage() for tensor in tensors_in(value) if is_plain(tensor)]


def _numbers(value: Any) -> Any:
    if isinstance(value, (list, tuple, dict)):
        return [_numbers(own) for own in (value.values() if isinstance(value, dict) else value)]
    return value if isinstance(value, (int, float, complex)) else None


def start(folder: str, compare: bool) -> None:
    if "--multiprocessing-fork" not in sys.argv and not multiprocessing.parent_process():
        (_Comparer if compare else _Recorder)(Path(folder)).__enter__()
