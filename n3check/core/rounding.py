"""What each precision can hold."""

import numpy as np

#: Relative differences below the floor need no twins.
FLOOR = {"float32": 3e-5, "float64": 1e-10}


def overflow_limit(dtype: str) -> float:
    """Beyond this, the order of operations may decide whether a result is finite."""
    return float(np.finfo(dtype).max) ** 0.4
