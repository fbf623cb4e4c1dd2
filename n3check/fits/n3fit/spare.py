"""A copy of n3fit's optimizer on dummy weights, which tells its counters at any epoch."""

from typing import Any

import keras
import numpy as np

from n3check.fits.model import PROBE_GRADIENTS, Tensor, assign, resetter
from n3check.fits.n3fit import backend


class Spare:
    def __init__(self, optimizer: Any, weights: int, dtype: str, xla: bool) -> None:
        """Keras 2's Nadam advances once for each of its `weights`."""
        self._zeros = np.zeros(PROBE_GRADIENTS.shape[1], dtype)
        count = weights if backend.KERAS_2 else 1
        self._dummies = [backend.new_variable(self._zeros) for _ in range(count)]
        self._optimizer = type(optimizer).from_config(optimizer.get_config())
        backend.build(self._optimizer, self._dummies)
        self._counters = backend.counters(self._optimizer)
        self._moments = backend.moments(self._optimizer, self._dummies)[0].values()
        self._reset = resetter([*self._counters, *self._moments])
        self._history, self._tick = [self._now()], backend.compiled(self._apply, xla)

    def counters_at(self, updates: int) -> list[np.ndarray]:
        if len(self._history) <= updates:
            assign(self._counters, self._history[-1])
        while len(self._history) <= updates:
            self._tick(self._zeros)
            self._history.append(self._now())
        return self._history[updates]

    def probe(self) -> np.ndarray:
        """As `Reference.probe_optimizer`."""
        self._reset()
        rows = []
        for gradient in PROBE_GRADIENTS.astype(self._zeros.dtype):
            self._tick(gradient)
            rows.append([backend.to_numpy(own) for own in (self._dummies[0], *self._moments)])
        return np.array(rows, float)

    def _now(self) -> list[np.ndarray]:
        return [backend.to_numpy(counter) for counter in self._counters]

    def _apply(self, gradient: Tensor) -> None:
        assign(self._dummies, [self._zeros] * len(self._dummies))
        tensor = gradient if backend.NAME == "tensorflow" else keras.ops.convert_to_tensor(gradient)
        self._optimizer.apply_gradients([(tensor, dummy) for dummy in self._dummies])
