"""Read the arrays that a command saved, and tell how two of them differ. No pickle is opened."""

import json
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
from numpy.lib import format as npy
from safetensors import SafetensorError, deserialize, safe_open

from n3check.core.errors import BadInput, CouldNotRun
from n3check.formats.hdf5 import require_within_limits
from n3check.formats.logs.file import first_bytes

_NPY, _HDF5, _ZIP = b"\x93NUMPY", b"\x89HDF", b"PK\x03\x04"
_DAMAGE = (
    OSError,
    ValueError,
    TypeError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
)

#: By name, a function that loads an array of numbers, or else the bytes of a text or a pickle.
Loaders = dict[str, Callable[[], np.ndarray | bytes]]


class ArrayDifference(NamedTuple):
    words: str
    element: int | None  # the flat index of the first that differs
    subject: float | str
    reference: float | str
    reordered: bool = False


def holds_arrays(path: Path) -> bool:
    """Any zip file is opened, since its bytes hold the time at which it was written."""
    start = first_bytes(path)
    return start.startswith((_NPY, _HDF5, _ZIP)) or _is_safetensors(start)


def _is_safetensors(start: bytes) -> bool:
    """It begins with the length of a JSON header, in eight bytes."""
    return start[4:9] == b"\0\0\0\0{"


@contextmanager
def opened(path: Path, label: str) -> Iterator[Loaders]:
    try:
        with ExitStack() as stack:
            if _is_safetensors(first_bytes(path)):
                yield _tensor_loaders(path, stack)
            else:
                yield _loaders(stack.enter_context(path.open("rb")), stack)
    except BadInput as error:
        raise BadInput(f"{label}: {error}") from None
    except _DAMAGE as error:
        raise CouldNotRun(f"{label} is truncated or damaged: {error}") from None


def _tensor_loaders(path: Path, stack: ExitStack) -> Loaders:
    import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)

    file = stack.enter_context(safe_open(path, "numpy"))
    raw = cache(lambda: dict(deserialize(path.read_bytes())))

    def load(name: str) -> np.ndarray:
        if file.get_slice(name).get_dtype().startswith(("F4", "F6", "F8")):  # NumPy lacks these
            return np.frombuffer(raw()[name]["data"], np.uint8)
        return np.asarray(file.get_tensor(name))

    loaders: Loaders = {name: partial(load, name) for name in file.offset_keys()}
    if metadata := file.metadata():
        loaders["__metadata__"] = json.dumps(metadata, sort_keys=True).encode
    return loaders


def _loaders(file: IO[bytes], stack: ExitStack) -> Loaders:
    start = file.read(len(_NPY))
    file.seek(0)
    if start.startswith(_NPY):
        return {"": partial(_read_npy, file)}
    if start.startswith(_HDF5):
        return _hdf5_loaders(stack.enter_context(h5py.File(file, "r")))
    loaders: Loaders = {}
    archive = stack.enter_context(zipfile.ZipFile(file))
    for member in archive.namelist():
        if not member.endswith((".npy", ".h5")):
            loaders[member] = partial(archive.read, member)
            continue
        for name, load in _loaders(stack.enter_context(archive.open(member)), stack).items():
            title = name or member.removesuffix(".npy")
            loaders[f"{member}/{title}" if title in loaders else title] = load
    return loaders


def _hdf5_loaders(root: h5py.File) -> Loaders:
    require_within_limits(root)
    loaders: Loaders = {}

    def collect(name: str, item: Any) -> None:
        # In n3check's own files, `about` holds the time that the fit took.
        if isinstance(item, h5py.Dataset) and (name != "about" or "n3check" not in root.attrs):
            loaders[name] = lambda: _content(item[()])
        for key in item.attrs:
            loaders[f"{name}@{key}"] = partial(lambda key: _content(item.attrs[key]), key)

    collect("", root)
    root.visititems(collect)

    def collect_link(name: str, link: Any) -> None:
        if isinstance(link, h5py.SoftLink):
            loaders[name] = link.path.encode

    root.visititems_links(collect_link)
    return loaders


def _read_npy(file: IO[bytes]) -> np.ndarray | bytes:
    try:
        return _content(npy.read_array(file, allow_pickle=False))
    except ValueError as error:
        if "allow_pickle" in str(error):
            return file.read()
        raise


def _content(stored: Any) -> np.ndarray | bytes:
    """Raw bytes count as numbers, as NumPy stores bfloat16 so."""
    array = np.asarray(stored)
    if array.dtype.kind in "biufcV" and not array.dtype.hasobject:
        return array
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(array.tolist()).encode()


def difference(ours: np.ndarray, theirs: np.ndarray, rtol: float | None) -> ArrayDifference | None:
    """NaN equals NaN. `rtol` is relative to each element, so a large one excuses no other."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        first, second = (f"{array.dtype} {array.shape}" for array in (ours, theirs))
        return ArrayDifference(f"is {first} against {second}", None, first, second)
    if "float" in ours.dtype.name and ours.dtype.itemsize < 4:
        ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    elif ours.dtype.kind == "V":
        ours, theirs = (np.frombuffer(array.tobytes(), np.uint8) for array in (ours, theirs))
    apart = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    size = ""
    if apart.any() and ours.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            relative = abs(ours - theirs) / np.maximum(abs(ours), abs(theirs))
        apart &= ~(relative <= rtol) if rtol else True
        size = f", by up to {np.max(relative, where=apart, initial=0):.1e} of their size"
    if not apart.any():
        return None
    order = _reordering(ours, theirs)
    words = order or f"differs in {apart.sum()} of {apart.size} values{size}"
    element = int(apart.argmax())
    a, b = (array.flat[element].item() for array in (ours, theirs))
    a, b = (str(a), str(b)) if isinstance(a, complex) else (a, b)
    return ArrayDifference(words, element, a, b, bool(order))


def _reordering(ours: np.ndarray, theirs: np.ndarray) -> str:
    if not np.array_equal(np.sort(ours, None), np.sort(theirs, None), equal_nan=True):
        return ""
    rows = (sorted(row.tobytes() for row in array) for array in (ours, theirs))
    whole_rows = ours.ndim > 1 and next(rows) == next(rows)
    return "holds the same values in another order" + " (its rows are shuffled)" * whole_rows
