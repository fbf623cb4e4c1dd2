"""One set of Keras callbacks for each member."""

import copy
from collections.abc import Sequence
from typing import Any

import keras
from keras import callbacks as stock

from n3check.core.errors import BadInput
from n3check.fits.keras.member import given_seed

#: An epoch is one compiled call, so nothing can run inside it.
_INSIDE_EPOCH = (
    "on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end",
    "on_test_batch_begin", "on_test_batch_end",
)  # fmt: skip
_OF_A_MODEL = keras.Variable, keras.Layer, keras.Optimizer


def callbacks_for(given: Any, seed: int) -> list[Any]:
    """New ones, from a function that may take the seed or from a list that is copied."""
    if callable(given):
        made = given_seed(given, seed)
    else:
        copies: dict[int, Any] = {}
        try:
            made = copy.deepcopy(given, copies)
        except Exception as error:  # any object may refuse in its own way
            raise BadInput(
                f"callbacks: cannot be copied for each member ({error}); give a function that "
                "returns new ones"
            ) from None
        if held := [type(own).__name__ for own in copies.values() if isinstance(own, _OF_A_MODEL)]:
            raise BadInput(
                f"callbacks: one holds a {held[0]}, and a member's copy of it would be no part of "
                "its model; let the callback reach it through `self.model`"
            )
    own = [callback for callback in keras.tree.flatten(made) if callback is not None]
    for callback in own:
        if not isinstance(callback, stock.Callback):
            raise BadInput(f"callbacks: a {type(callback).__name__} is not a Keras callback")
    return own


def epoch_callbacks(given: Any, seed: int) -> list[Any]:
    """Without `TerminateOnNaN`, since a NaN always stops its member."""
    own = [c for c in callbacks_for(given, seed) if type(c) is not stock.TerminateOnNaN]
    for callback in own:
        if hook := next((hook for hook in _INSIDE_EPOCH if _defines(callback, hook)), None):
            if isinstance(callback, stock.ModelCheckpoint) and callback.save_freq == "epoch":
                continue
            raise BadInput(
                f"callbacks: {type(callback).__name__} has {hook}, but callbacks can run only "
                "between epochs"
            )
    return own


def _defines(callback: Any, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(stock.Callback, hook)


def require_own(sets: Sequence[list[Any]]) -> None:
    """No two members may share a callback, or a file that one writes."""
    seen: set[Any] = set()
    for callbacks in sets:
        files = (getattr(c, key, None) for c in callbacks for key in ("filepath", "filename"))
        marks = {*map(id, callbacks), *(str(file) for file in files if file)}
        for mark in marks & seen:
            what = f"write to {mark}" if isinstance(mark, str) else "get the same callback"
            raise BadInput(
                f"callbacks: two members would {what}; give a function that takes the seed and "
                "returns that member's own"
            )
        seen |= marks
