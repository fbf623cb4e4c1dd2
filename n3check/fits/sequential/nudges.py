"""Move numbers by rounding-sized amounts."""

import numpy as np

from n3check.probe.plan import Twin


def nudge_state(state: np.ndarray, twin: Twin | None) -> np.ndarray:
    if twin is None or twin.float64:
        return state
    return nudged(state, twin.ulps, np.random.default_rng([twin.seed, 0]))


def nudged(values: np.ndarray, ulps: float, random: np.random.Generator) -> np.ndarray:
    """Move each number up or down by about this many units in its last place."""
    directions = random.integers(0, 2, values.shape, dtype=np.int8) * 2 - 1
    return (values * (1 + directions * (ulps * float(np.finfo(values.dtype).eps)))).astype(
        values.dtype
    )
