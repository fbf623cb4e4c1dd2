"""Read the arrays that a command saved, and tell how two of them differ. No pickle is opened."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
from numpy.lib import format as npy

from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.files import require_within_limits
from n3check.logs.file import first_bytes

_NPY, _HDF5, _ZIP = b"\x93NUMPY", b"\x89HDF", b"PK\x03\x04"

#: By name, a function that loads the array, or returns None if it holds no plain numbers.
Loaders = dict[str, Callable[[], np.ndarray | None]]


class Difference(NamedTuple):
    words: str
    element: int | None  # the flat index of the first that differs
    subject: float | str
    reference: float | str
    reordered: bool = False


def holds_arrays(path: Path) -> bool:
    """A zip file does if it is a `.npz` or a `.keras`, but not if it is PyTorch's pickle."""
    start = first_bytes(path)
    if not start.startswith(_ZIP):
        return start.startswith((_NPY, _HDF5))
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith((".npy", ".h5")) for name in archive.namelist())
    except zipfile.BadZipFile:
        return b".npy" in start


@contextmanager
def opened(path: Path, label: str) -> Iterator[Loaders]:
    try:
        with ExitStack() as stack:
            yield _loaders(stack.enter_context(path.open("rb")), stack)
    except BadInput as error:
        raise BadInput(f"{label}: {error}") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CouldNotRun(f"{label} is truncated or damaged: {error}") from None


def _loaders(file: IO[bytes], stack: ExitStack) -> Loaders:
    start = file.read(len(_NPY))
    file.seek(0)
    if start.startswith(_NPY):
        return {"": partial(_read_npy, file)}
    loaders: Loaders = {}
    if start.startswith(_HDF5):
        root = stack.enter_context(h5py.File(file, "r"))
        require_within_limits(root)

        def collect(name: str, item: Any) -> None:
            # In n3check's own files, `about` holds the time that the fit took.
            if isinstance(item, h5py.Dataset) and (name != "about" or "n3check" not in root.attrs):
                loaders[name] = partial(_read_dataset, item)

        root.visititems(collect)
        return loaders
    archive = stack.enter_context(zipfile.ZipFile(file))
    for member in archive.namelist():
        if member.endswith((".npy", ".h5")):
            for name, load in _loaders(stack.enter_context(archive.open(member)), stack).items():
                loaders[name or member.removesuffix(".npy")] = load
    return loaders


def _read_npy(file: IO[bytes]) -> np.ndarray | None:
    try:
        return _numbers(npy.read_array(file, allow_pickle=False))
    except ValueError as error:
        if "allow_pickle" in str(error):
            return None
        raise


def _read_dataset(dataset: h5py.Dataset) -> np.ndarray | None:
    return _numbers(np.asarray(dataset[()]))


def _numbers(array: np.ndarray) -> np.ndarray | None:
    """Raw bytes count, as NumPy stores bfloat16 so. Text does not, as it holds dates and paths."""
    return array if array.dtype.kind in "biufcV" and not array.dtype.hasobject else None


def difference(ours: np.ndarray, theirs: np.ndarray, rtol: float | None) -> Difference | None:
    """NaN equals NaN. `rtol` is relative to the largest finite element."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        first, second = (f"{array.dtype} {array.shape}" for array in (ours, theirs))
        return Difference(f"is {first} against {second}", None, first, second)
    if ours.dtype.kind == "V":
        ours, theirs = (np.frombuffer(array.tobytes(), np.uint8) for array in (ours, theirs))
    apart = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    if not apart.any():
        return None
    size = ""
    if ours.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            scale = max(np.max(abs(a), where=np.isfinite(a), initial=0) for a in (ours, theirs))
            relative = abs(ours[apart] - theirs[apart]).max() / scale
        if rtol and relative <= rtol:
            return None
        size = f", by up to {relative:.1e} of the largest"
    order = _reordering(ours, theirs)
    words = order or f"differs in {apart.sum()} of {apart.size} values{size}"
    element = int(apart.argmax())
    a, b = (array.flat[element].item() for array in (ours, theirs))
    a, b = (str(a), str(b)) if isinstance(a, complex) else (a, b)
    return Difference(words, element, a, b, bool(order))


def _reordering(ours: np.ndarray, theirs: np.ndarray) -> str:
    if not np.array_equal(np.sort(ours, None), np.sort(theirs, None), equal_nan=True):
        return ""
    rows = (sorted(row.tobytes() for row in array) for array in (ours, theirs))
    whole_rows = ours.ndim > 1 and next(rows) == next(rows)
    return "holds the same values in another order" + " (its rows are shuffled)" * whole_rows
