"""Measure a loss curve: its height on a logarithmic scale, its noise and its outline."""

import numpy as np

FEWEST = 10  # records; fewer say too little of their noise to judge a small rise by it
START = 9  # the most records that count as the start of a curve
_FEW = 20  # records
_UPPER_QUARTILE = 1.15  # of the size of a unit Gaussian


def log_heights(values: np.ndarray, negligible: float) -> np.ndarray:
    """Logarithms, after a shift that makes the ratio of any two values mean something.

    Changes below `negligible` times the level at the start are flattened.
    """
    lowest = values.min()
    if lowest < 0:
        values = values / 4 - lowest / 4  # the quarters keep the largest floats from overflowing
        shift = np.percentile(values, 90, method="lower")
    elif lowest == 0 and values.any():
        shift = np.median(values[values > 0])
    else:
        shift = negligible * values[:START].min()
    return np.asarray(np.log(np.maximum(values + shift, np.finfo(float).tiny)))


def noise_of(*stretches: np.ndarray) -> float:
    """The standard deviation of a record about its trend, enlarged where few records tell it."""
    changes = [np.diff(stretch) for stretch in stretches if len(stretch) > 2]
    if not changes:
        return np.inf
    noise = _deviation([(c - np.median(c)) / np.sqrt(2) for c in changes], len(changes))
    if max(map(len, stretches)) < _FEW:  # the trend of so short a curve bends between records
        bends = [np.diff(change) / np.sqrt(6) for change in changes]
        return min(noise, 1.3 * _deviation(bends, 0))
    return noise


def _deviation(residuals: list[np.ndarray], fitted: int) -> float:
    sizes = np.sort(abs(np.concatenate(residuals)))
    doubt = 1 + (5 / (len(sizes) - fitted)) ** 2
    return float(sizes[round(0.75 * (len(sizes) - 1))] / _UPPER_QUARTILE * doubt)


def resolution(values: np.ndarray) -> float:
    """The last decimal that is written. A value such as 2.0 is not taken for 2.4 rounded."""
    sample = values[:: len(values) // 1000 + 1]
    digits = 10.0 ** -np.arange(13)
    counts = sample / digits[:, None]
    whole = np.all(abs(counts - counts.round()) <= 1e-13 * abs(counts), axis=1)
    return float(min(digits[whole].max(initial=0), abs(sample).max() / 50))


def outline(values: np.ndarray, width: int) -> np.ndarray:
    """The median of each `width` records. The first few are dropped if they fill no block."""
    if width == 1:
        return values
    return np.asarray(np.median(values[len(values) % width :].reshape(-1, width), axis=1))


def first_of_last(inside: np.ndarray) -> int:
    """The record from which all are `inside`; their number if the last is not."""
    return int(np.flatnonzero(~inside).max(initial=-1)) + 1
