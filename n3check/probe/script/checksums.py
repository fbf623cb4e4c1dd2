"""Checksums of tensors and random generators, which are the same in any process."""

from __future__ import annotations

import ctypes
import io
import pickle
import random
import sys
import zlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import torch

from .generators import has_state, state_of


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it has memory of its own, unlike a sparse or a lazy tensor or a wrapper."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_nested:
        return False
    try:
        return bool(tensor.layout == torch.strided and tensor.data_ptr())
    except RuntimeError:
        return False


def of_tensors(tensors: Iterable[torch.Tensor], total: int = 0) -> int:
    for tensor in tensors:
        own = tensor.detach().coalesce().values() if tensor.is_sparse else tensor
        if is_plain(own):
            own = own.detach().cpu().contiguous()
            memory = ctypes.c_char * (own.numel() * own.element_size())
            total = zlib.crc32(memory.from_address(own.data_ptr()), total)
    return total


def of_text(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def is_generator(value: Any) -> bool:
    """A module's global one does not count, since it is known by its own name."""
    own = has_state(value) and not issubclass(type(value), ModuleType)
    return own or issubclass(type(value), torch.Generator)


def of_generator(generator: Any) -> int:
    if isinstance(generator, torch.Generator):
        return of_tensors([generator.get_state()])
    pickler = pickle.Pickler(content := io.BytesIO())
    pickler.fast = True  # so that equal states give equal bytes, whichever objects they share
    pickler.dump(state_of(generator))
    return zlib.crc32(content.getvalue())


def global_generators() -> dict[str, Any]:
    """Those that Python code draws from. NumPy's exists only once it has been imported."""
    numpy = sys.modules.get("numpy.random")
    known = {"Python's `random`": random}
    return known | ({"NumPy's global generator": numpy} if hasattr(numpy, "get_state") else {})


def default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        return torch.cuda.default_generators[index]
    return torch.default_generator
