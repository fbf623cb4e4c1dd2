"""Write files whole or not at all, and open our HDF5 files with errors that name the cause."""

import json
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from n3check.core.errors import BadInput, CouldNotRun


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
    partial = path.with_name(f"{stem}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent.glob(f"{stem}-[0-9]*-*.partial"))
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
    """Those of processes that were killed while they wrote."""
    for partial in partials if os.name == "posix" else ():
        try:
            os.kill(int(partial.name.split("-")[2]), 0)  # only asks whether it lives
        except ProcessLookupError:
            partial.unlink(missing_ok=True)
        except (PermissionError, ValueError, OverflowError):
            continue


@contextmanager
def writing_hdf5(path: Path, kind: str, version: int) -> Iterator[h5py.File]:
    """Create an n3check file of this kind. HDF5 1.10's format checksums its own structure."""
    with replacing(path) as partial, h5py.File(partial, "w", libver=("v110", "v110")) as file:
        file.attrs["n3check"] = kind
        file.attrs["format"] = version
        yield file


@contextmanager
def reading_hdf5(path: Path, kind: str, version: int) -> Iterator[h5py.File]:
    """Open an n3check file of this kind; whatever is missing or damaged in it is `BadInput`."""
    if not os.path.isfile(path):  # noqa: PTH113 (`Path` raises on a name that is too long)
        folder = os.path.isdir(path)  # noqa: PTH112
        problem = f"is a folder, not a {kind} file" if folder else f"no such {kind} file"
        raise BadInput(f"{path}: {problem}")
    try:
        if not h5py.is_hdf5(path):
            raise BadInput(f"{path}: not an n3check {kind}: it is not an HDF5 file")
        with h5py.File(path, "r") as file:
            found = file.attrs.get("n3check")
            if not isinstance(found, str):
                raise BadInput(f"{path}: not an n3check {kind}: it has no 'n3check' attribute")
            if found != kind:
                raise BadInput(f"{path}: is an n3check {found}, not a {kind}")
            if int(file.attrs["format"]) != version:
                raise BadInput(
                    f"{path}: 'format' is {file.attrs['format']}, but this n3check reads "
                    f"{kind} format {version}; upgrade n3check"
                )
            yield file
    except BadInput:
        raise
    except PermissionError as error:
        raise BadInput(f"{path}: no permission to read it") from error
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise BadInput(f"{path}: the {kind} is truncated or damaged: {error}") from error


def write_array(group: h5py.Group, key: str, array: np.ndarray) -> None:
    """Store an array compressed and with a checksum, so that damage is noticed."""
    if array.size and array.ndim:
        group.create_dataset(key, data=array, compression="gzip", shuffle=True, fletcher32=True)
    else:
        group.create_dataset(key, data=array)


def read_array(group: h5py.Group, key: str) -> np.ndarray:
    if key not in group:
        raise ValueError(f"'{group.name.rstrip('/')}/{key}' is missing")
    return np.asarray(group[key][()])


def write_json(group: h5py.Group, key: str, content: Any) -> None:
    """Store JSON as an array of bytes: attributes are small, and strings have no checksum."""
    write_array(group, key, np.frombuffer(json.dumps(content).encode(), np.uint8))


def read_json(group: h5py.Group, key: str) -> Any:
    return json.loads(read_array(group, key).tobytes())
