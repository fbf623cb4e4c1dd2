"""Replace one function of the stacked fit."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

Planted = AbstractContextManager[Any]


def swap(owner: Any, name: str, faulty: Callable[..., Any]) -> Planted:
    """`faulty` gets the right function, and then that function's arguments."""
    right = getattr(owner, name)
    return patch.object(owner, name, lambda *arguments: faulty(right, *arguments))
