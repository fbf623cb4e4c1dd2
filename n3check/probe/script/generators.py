"""The states of Python's and NumPy's random generators, the modules' global ones among them."""

from __future__ import annotations

import random
import sys
from typing import Any


def has_state(value: Any) -> bool:
    """By its type, since `isinstance` would wake a lazy object up."""
    numpy = sys.modules.get("numpy.random")
    kinds = (numpy.Generator, numpy.RandomState) if numpy else ()
    if value is random or (numpy and value is numpy):
        return True
    stateless = issubclass(type(value), random.SystemRandom)
    return issubclass(type(value), (random.Random, *kinds)) and not stateless


def state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def set_state(generator: Any, state: Any) -> None:
    """The state may have passed through JSON."""
    if hasattr(generator, "setstate"):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
