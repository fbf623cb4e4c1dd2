"""Write files whole or not at all, and open our HDF5 files with errors that name the cause."""

import io
import json
import math
import os
import secrets
import socket
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from n3check.core import limits
from n3check.core.errors import BadInput, CouldNotRun

#: No write pauses for this long, and no two hosts' clocks differ by as much.
_ABANDONED_SECONDS = 2 * 86400
#: What HDF5 spends on keeping track of each chunk of an array that it reads.
_BYTES_PER_CHUNK = 4096
#: Links, and names that `about` repeats, could make a reader load one array many times.
_may_read: ContextVar[float] = ContextVar("bytes that may still be read", default=math.inf)


def cache_folder() -> Path:
    if chosen := os.environ.get("N3CHECK_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "n3check"


def require_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination now, so that no long work and none of its `inputs` is lost to it."""
    try:
        if path.is_dir():
            raise BadInput(f"{path}: is a folder; give the name of a file")
        folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        if not folder.is_dir():
            raise BadInput(f"{path}: cannot be written, because {folder} is not a folder")
        if path.exists() and not path.is_file():
            raise BadInput(f"{path}: is not an ordinary file")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise BadInput(f"{path}: no permission to write in {folder}")
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise BadInput(f"{path}: is an input of this command; write to another file")
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which replaces `path` only if the block finishes."""
    require_writable(path)
    stem = f".n3check-{zlib.crc32(os.fsencode(path.name)):08x}"
    writer = f"{_process_table()}-{os.getpid()}"
    partial = path.with_name(f"{stem}-{writer}-{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent.glob(f"{stem}-*.partial"))
        try:
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CouldNotRun(f"{path}: could not be written: {error.strerror or error}") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def _remove_abandoned(partials: Iterable[Path]) -> None:
    """Those of processes that were killed while they wrote.

    A process's number means nothing on another host or in another container, so there age decides.
    """
    for partial in partials:
        with suppress(OSError, ValueError, OverflowError):
            table, number = partial.name.split("-")[2:4]
            old = partial.stat().st_mtime < time.time() - _ABANDONED_SECONDS
            if old or (table == _process_table() and _has_ended(int(number))):
                partial.unlink()


def _process_table() -> str:
    """A name that only processes which see each other's numbers share.

    It starts with a letter, since an earlier n3check takes a number there for a process's.
    """
    parts = [socket.gethostname()]
    with suppress(OSError):  # only Linux has these, and containers
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return f"h{zlib.crc32(ascii(parts).encode()):08x}"


def _has_ended(pid: int) -> bool:
    try:
        if os.name == "posix":
            os.kill(pid, 0)  # only asks whether it lives
    except ProcessLookupError:
        return True
    return False


@contextmanager
def writing_hdf5(path: Path, kind: str, version: int) -> Iterator[h5py.File]:
    """Create an n3check file of this kind. HDF5 1.10's format checksums its own structure.

    It is built in memory, because HDF5 crashes the process after a write of its own has failed.
    """
    with replacing(path) as partial, partial.open("wb") as target:
        image = io.BytesIO()
        with h5py.File(image, "w", libver=("v110", "v110")) as file:
            file.attrs["n3check"] = kind
            file.attrs["format"] = version
            yield file
        target.write(image.getbuffer())


@contextmanager
def reading_hdf5(path: Path, kind: str, version: int) -> Iterator[h5py.File]:
    """Open an n3check file of this kind; whatever is missing or damaged in it is `BadInput`."""
    if not os.path.isfile(path):  # noqa: PTH113 (`Path` raises on a name that is too long)
        folder = os.path.isdir(path)  # noqa: PTH112
        problem = f"is a folder, not a {kind} file" if folder else f"no such {kind} file"
        raise BadInput(f"{path}: {problem}")
    try:
        if not h5py.is_hdf5(path):
            raise BadInput(f"not an n3check {kind}: it is not an HDF5 file")
        with _HeapChecker(io.FileIO(path)) as source, h5py.File(source, "r") as file:
            _require_kind(file, kind, version)
            size = sum(require_within_limits(file))
            _require_memory(size, "its arrays need")
            token = _may_read.set(size)
            try:
                yield file
            finally:
                _may_read.reset(token)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except PermissionError as error:
        raise BadInput(f"{path}: no permission to read it") from error
    except MemoryError:
        raise BadInput(f"{path}: the {kind} does not fit in the free memory") from None
    except (
        OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError,
    ) as error:  # fmt: skip
        raise BadInput(f"{path}: the {kind} is truncated or damaged: {error}") from error


class _HeapChecker(io.BufferedReader):
    """HDF5 keeps texts in heaps without a checksum, and loops for ever on some damaged ones."""

    def readinto(self, buffer: Any, /) -> int:
        start, count = self.tell(), super().readinto(buffer)
        if bytes(memoryview(buffer)[:5]) == b"GCOL\x01":
            self._check_heap(start)
            self.seek(start + count)
        return count

    def _check_heap(self, start: int) -> None:
        """The heap and each object begin with 16 bytes that end in a size. Object 0 is free."""
        self.seek(start)
        end, place = start + int.from_bytes(self.read(16)[8:], "little"), start + 16
        while place + 16 <= end:
            self.seek(place)
            size = int.from_bytes((header := self.read(16))[8:], "little")
            if any(header[:2]):
                size = 16 + -(-size // 8) * 8
            if size < 16 or (place := place + size) > end:
                raise ValueError("the texts of its attributes are garbled")


def _require_kind(file: h5py.File, kind: str, version: int) -> None:
    found = read_attribute(file, "n3check")
    if not isinstance(found, str):
        raise BadInput(f"not an n3check {kind}: it has no 'n3check' attribute")
    if found != kind:
        raise BadInput(f"is an n3check {found:.40}, not a {kind}")
    if (stored := int(read_attribute(file, "format"))) != version:
        raise BadInput(
            f"'format' is {stored}, but this n3check reads {kind} format {version}; upgrade n3check"
        )


def require_within_limits(file: h5py.File) -> list[int]:
    """Judge any HDF5 file by what it declares, and return the bytes that each array needs.

    This reads no array and opens no other file.

    Raises:
        BadInput: It is past a limit, or refers to another file. The message does not name it.
    """
    sizes = []
    for name in _hard_links(file):
        if isinstance(item := h5py.h5o.open(file.id, name), h5py.h5d.DatasetID):
            label = _quoted(name)
            storage = item.get_create_plist()
            if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
                raise BadInput(f"{label} keeps its numbers in another file, which is not allowed")
            sizes.append(limits.ARRAY_SIZE.require(_bytes_needed(item), label))
    limits.ARRAYS_SIZE.require(sum(sizes))
    _require_memory(max(sizes, default=0), "an array needs")
    return sizes


def _hard_links(file: h5py.File) -> list[bytes]:
    """HDF5 enters each group once and follows no soft link, so a cycle does no harm."""
    names: list[bytes] = []
    count = 0

    def look(name: bytes, link: Any) -> BadInput | None:  # anything but None ends the visit
        nonlocal count
        if (count := count + 1) > limits.ENTRIES.most:
            return limits.ENTRIES.passed()
        if name.count(b"/") >= limits.NESTING.most:
            return limits.NESTING.passed(_quoted(name))
        if link.type == h5py.h5l.TYPE_HARD:
            names.append(name)
        elif link.type != h5py.h5l.TYPE_SOFT:
            return BadInput(f"{_quoted(name)} links to another file, which is not allowed")
        return None

    if refusal := file.id.links.visit(look, info=True, order=h5py.h5.ITER_NATIVE):
        raise refusal
    return names


def _quoted(name: bytes) -> str:
    return f"'{name.decode(errors='replace'):.100}'"


def _bytes_needed(dataset: h5py.h5d.DatasetID) -> int:
    """Numbers count as doubles, which readers turn them into. An empty axis counts as one."""
    shape, storage = [max(n, 1) for n in dataset.shape or ()], dataset.get_create_plist()
    numbers, chunks = math.prod(shape), 0
    if storage.get_layout() == h5py.h5d.CHUNKED:
        chunk = storage.get_chunk()
        numbers = max(numbers, math.prod(chunk))
        chunks = math.prod(-(-whole // part) for whole, part in zip(shape, chunk, strict=True))
    return int(numbers * max(dataset.get_type().get_size(), 8) + chunks * _BYTES_PER_CHUNK)


def _require_memory(size: int, what: str) -> None:
    from n3check.core.memory import available_memory, gigabytes  # not on every platform

    if size > (free := available_memory()):
        raise BadInput(
            f"{what} {gigabytes(size)}, past the limit of free memory, {gigabytes(free)}"
        )


def read_attribute(item: h5py.Group, key: str) -> Any:
    """One text or number; None if there is none."""
    if key not in item.attrs:
        return None
    stored = item.attrs.get_id(key)
    plain = stored.dtype.kind in "iuf" or h5py.check_string_dtype(stored.dtype)
    return item.attrs[key] if plain and stored.shape == () else None


def write_array(group: h5py.Group, key: str, array: np.ndarray) -> None:
    """Store an array compressed and with a checksum, so that damage is noticed."""
    if array.size and array.ndim:
        group.create_dataset(key, data=array, compression="gzip", shuffle=True, fletcher32=True)
    else:
        group.create_dataset(key, data=array)


def read_array(group: h5py.Group, key: str) -> np.ndarray:
    return np.asarray(_dataset(group, key)[()])


def _dataset(group: h5py.Group, key: str) -> h5py.Dataset:
    """One that is about to be read."""
    name = f"'{group.name.rstrip('/')}/{key}'"
    if (dataset := group.get(key)) is None:
        raise ValueError(f"{name} is missing")
    # The size of a variable-length type is not declared, so no limit could hold it.
    plain = isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "biufc"
    if not plain or dataset.shape is None:
        raise ValueError(f"{name} is not an array of plain numbers")
    _may_read.set(_may_read.get() - _bytes_needed(dataset.id))
    if _may_read.get() < 0:
        raise ValueError(f"{name} or an array before it is used more than once")
    return dataset


def write_json(group: h5py.Group, key: str, content: Any) -> None:
    """Store JSON as an array of bytes: attributes are small, and strings have no checksum."""
    write_array(group, key, np.frombuffer(json.dumps(content).encode(), np.uint8))


def read_json(group: h5py.Group, key: str) -> Any:
    dataset = _dataset(group, key)
    limits.ABOUT_SIZE.require(dataset.nbytes)
    try:
        content = json.loads(dataset[()].tobytes())
    except RecursionError:
        raise limits.NESTING.passed(f"'{key}'") from None
    limits.require_shallow(content, f"'{key}'")
    return content
