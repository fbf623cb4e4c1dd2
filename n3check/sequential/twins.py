"""Make the reference's twins, whose differences from it measure rounding noise."""

import numpy as np
from keras import ops

from n3check.core.fit import Twin
from n3check.core.model import Data, SingleModel

_CACHE_BYTES = 1 << 30


def nudge_state(state: np.ndarray, twin: Twin | None) -> np.ndarray:
    if twin is None or twin.float64:
        return state
    return _nudged(state, twin.ulps, np.random.default_rng([twin.seed, 0]))


def _nudged(values: np.ndarray, ulps: float, random: np.random.Generator) -> np.ndarray:
    """Move each number up or down by about this many units in its last place."""
    directions = random.integers(0, 2, values.shape, dtype=np.int8) * 2 - 1
    return (values * (1 + directions * (ulps * float(np.finfo(values.dtype).eps)))).astype(
        values.dtype
    )


class TwinData:
    """The data of one replica at a time, as tensors, for the reference and for its twins."""

    def __init__(self, model: SingleModel, dtype: str) -> None:
        self._model, self._dtype = model, dtype
        self._replica: int | None = None
        self._arrays: dict[str, np.ndarray] = {}
        self._tensors: dict[tuple[Twin | None, tuple[str, ...]], Data] = {}

    def of(self, replica: int, twin: Twin | None = None, rounded: tuple[str, ...] = ()) -> Data:
        """The arrays named in `rounded` pass through single precision."""
        if replica != self._replica:
            self._arrays, self._tensors, self._replica = self._model.data(replica), {}, replica
        if (twin, rounded) not in self._tensors:
            size = (
                sum(array.size for array in self._arrays.values()) * np.dtype(self._dtype).itemsize
            )
            if len(self._tensors) > 10 and len(self._tensors) * size > _CACHE_BYTES:
                self._tensors.popitem()
            self._tensors[twin, rounded] = self._convert(twin, rounded)
        return self._tensors[twin, rounded]

    def _convert(self, twin: Twin | None, rounded: tuple[str, ...]) -> Data:
        random = np.random.default_rng([twin.seed if twin else 0, 1])
        tensors = {}
        for name, array in self._arrays.items():
            if name in rounded:
                array = array.astype(np.float32).astype(array.dtype)
            if array.dtype.kind == "f" and not (twin and twin.float64):
                array = array.astype(self._dtype)
                if twin:
                    array = _nudged(array, twin.ulps, random)
            tensors[name] = ops.convert_to_tensor(array, array.dtype.name)
        return tensors
