"""Turn one leaf of a user's state into a NumPy array, and back."""

import json
import random
import sys
from typing import Any

import numpy as np

from n3check.probe.script import generators


def is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_jax(leaf: Any) -> bool:
    return isinstance(leaf, getattr(sys.modules.get("jax"), "Array", ()))


def _is_key(leaf: Any) -> bool:
    return _is_jax(leaf) and str(leaf.dtype).startswith("key")


def _is_torch_generator(leaf: Any) -> bool:
    return isinstance(leaf, getattr(sys.modules.get("torch"), "Generator", ()))


def global_generators() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    own = {"Python's": random, "NumPy's": np.random}
    return own | ({"PyTorch's": torch.default_generator} if torch else {})


def platform_of(leaf: Any) -> tuple[str, str]:
    """Its framework, and `cpu` or `gpu`."""
    if is_tensor(leaf):
        return "torch", "cpu" if leaf.is_cpu or leaf.is_meta else "gpu"
    if _is_jax(leaf):
        return "jax", "cpu" if all(own.platform == "cpu" for own in leaf.devices()) else "gpu"
    return "numpy", "cpu"


def value_of(leaf: Any) -> np.ndarray | None:
    """A copy, or None if the leaf holds no numbers. The state of a generator becomes a text."""
    if is_tensor(leaf):
        if leaf.is_meta:
            return None
        narrow = leaf.is_floating_point() and leaf.element_size() < 4  # NumPy lacks most of these
        return (leaf.float() if narrow else leaf).numpy(force=True).copy()
    if _is_key(leaf):
        return np.array(sys.modules["jax"].random.key_data(leaf))
    if _is_jax(leaf) or isinstance(leaf, np.ndarray | np.generic | int | float):
        array = np.array(leaf)
        if array.dtype.kind == "V" or array.dtype == np.float16:
            return array.astype(np.float32)
        return array if array.dtype.kind in "biufc" else None
    if (state := _generator_state(leaf)) is None:
        return None
    return np.array(json.dumps(state, default=np.ndarray.tolist).encode())


def _generator_state(leaf: Any) -> Any:
    if _is_torch_generator(leaf):
        return leaf.get_state().numpy().tobytes().hex()
    return generators.state_of(leaf) if generators.has_state(leaf) else None


def _set_generator(leaf: Any, state: Any) -> None:
    if _is_torch_generator(leaf):
        leaf.set_state(sys.modules["torch"].from_numpy(np.array(bytearray.fromhex(state))))
    else:
        generators.set_state(leaf, state)


def with_value(leaf: Any, value: np.ndarray, in_place: bool) -> Any:
    """A leaf of the same kind that holds this value. A generator is always changed in place."""
    if value.dtype.kind == "S":
        _set_generator(leaf, json.loads(value.item()))
        return leaf
    if is_tensor(leaf):
        torch = sys.modules["torch"]
        new = torch.from_numpy(value.copy())
        own = leaf if in_place else torch.empty_like(leaf, requires_grad=leaf.requires_grad)
        own.detach().copy_(new)
        if own.is_leaf and own.grad is not None:  # it was left by another step
            own.grad.zero_()
        return own
    if _is_key(leaf):
        keys = sys.modules["jax"].random
        return keys.wrap_key_data(value, impl=keys.key_impl(leaf))
    if _is_jax(leaf):
        return sys.modules["jax"].numpy.array(value, leaf.dtype)
    if isinstance(leaf, np.ndarray) and in_place:
        leaf[...] = value
        return leaf
    if isinstance(leaf, np.ndarray):
        return value.copy()
    return value[()] if isinstance(leaf, np.generic) else value.item()
