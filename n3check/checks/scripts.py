"""Scripted losses for a stopper, so that ties, revivals and NaNs do not depend on luck.

All numbers are multiples of a quarter, which every precision holds exactly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from n3check.probe.trace import Losses
from n3check.probe.training import StoppingRule

EPOCHS = 24
RULE = StoppingRule(EPOCHS, patience=3, score_threshold=2.0, penalty_threshold=0.5, initial_best=64)
RULES = (RULE, replace(RULE, patience=0, delta=0.5), replace(RULE, patience=EPOCHS, delta=0.25))
_DESCENT = np.arange(40.0, 40 - EPOCHS, -1).tolist()


def script(
    dtype: str,
    validation: Sequence[float] = _DESCENT,
    score: Sequence[float] = (1,),
    penalty: Sequence[float] = (0,),
    epochs: int = EPOCHS,
) -> Losses:
    """Each column goes on with its last value. The first of two penalties is always zero."""
    columns = [
        np.pad(np.array(column, dtype), (0, epochs - len(column)), "edge")
        for column in ((1,), validation, score, (0,), penalty)
    ]
    return Losses(*columns[:3], np.stack(columns[3:], axis=1), np.ones(epochs, bool))  # type: ignore[call-arg]


def descent(dtype: str, epochs: int) -> Losses:
    """It improves at every epoch."""
    return script(dtype, (-np.arange(epochs)).tolist(), epochs=epochs)


def stopping_scripts(dtype: str) -> dict[str, Losses]:
    scripts = {
        "an early best": script(dtype, [9, 8, 10]),
        "a steady descent": script(dtype),
        "a tie with the best": script(dtype, [9, 8, 8]),
        "an improvement as patience ends": script(dtype, [9, 10, 10, 10, 8, 10]),
        "an improvement after the stop": script(dtype, [9, 10, 10, 10, 10, 1]),
        "improvements of exactly delta": script(dtype, [9, 8.5, 8.25, 8, 7.25, 7]),
        "a score that never passes": script(dtype, score=[3]),
        "a score at the threshold": script(dtype, [9, 10, 11], score=[2, 2, 2, 1]),
        "a score that passes late": script(dtype, [1] * 9 + [5], score=[3] * 9 + [1]),
        "a score that rises again": script(dtype, score=[1, 3]),
        "a penalty at the threshold": script(dtype, penalty=[0.25, 0.25, 0.5]),
        "a penalty that never passes": script(dtype, penalty=[1]),
        "a loss at the initial best": script(dtype, [65, 64]),
        "an improvement in the last epoch": script(dtype, score=[3] * (EPOCHS - 1) + [1]),
    }
    random = np.random.default_rng(0)
    for index in range(32):
        scripts[f"random walk {index}"] = script(
            dtype,
            (20 + np.cumsum(random.integers(-3, 3, EPOCHS)) / 4).tolist(),
            random.choice([1, 2, 3], EPOCHS).tolist(),
            random.choice([0, 0, 0, 0.25, 0.5, 1], EPOCHS).tolist(),
        )
    return scripts


def nan_scripts(dtype: str) -> dict[str, Losses]:
    """Broken replicas, between healthy ones."""
    return {
        "a healthy replica": script(dtype),
        **dict(_broken_scripts(dtype)),
        "a healthy replica that stops": script(dtype, [9, 8, 10]),
    }


def _broken_scripts(dtype: str) -> Iterator[tuple[str, Losses]]:
    damages = [("finite", False, "a weight that is not finite")] + [
        (column, value, f"a {column} loss of {value}")
        for column in ("training", "validation")
        for value in (np.nan, np.inf, -np.inf)
    ]
    for column, value, label in damages:
        cases = {
            "at the first epoch": (script(dtype), 0),
            "during a descent": (script(dtype), 7),
            "at the last epoch": (script(dtype), EPOCHS - 1),
            "before any improvement": (script(dtype, score=[3]), 5),
            "after the stop": (script(dtype, [9, 10]), 9),
        }
        for when, (losses, epoch) in cases.items():
            getattr(losses, column)[epoch] = value
            yield f"{label} {when}", losses
