"""The outputs of the layers of n3fit's PDF model, replica by replica."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np

from n3check.fits.model import intercepting, unnumbered
from n3check.fits.n3fit import backend


def layer_outputs(pdf: Any, x: Any, replicas: int) -> dict[str, list[np.ndarray]]:
    """In the order of the calls. A layer whose output has no replica axis is left out."""
    found: dict[str, dict[int, np.ndarray]] = {}
    calls: Counter[tuple[str, int | None]] = Counter()

    def call(name: str, slot: int | None, stock: Any, *arguments: Any, **named: Any) -> Any:
        output = stock(*arguments, **named)
        calls[name, slot] += 1
        label = name + f" (call {calls[name, slot]})" * (calls[name, slot] > 1)
        array = backend.to_numpy(output) if hasattr(output, "shape") else np.zeros(0)
        if slot is not None:
            found.setdefault(label, {})[slot] = array
        elif array.shape[:2] == (1, replicas):
            found[label] = dict(enumerate(array[0]))
        return output

    with ExitStack() as stack:
        for layer, name, slot in {id(own[0]): own for own in _leaves(pdf)}.values():
            stack.enter_context(intercepting([layer], "call", partial(call, name, slot)))
        pdf(x)
    return {
        f"layer output: {name}": [own.get(slot, np.zeros(0)) for slot in range(replicas)]
        for name, own in found.items()
    }


def _leaves(model: Any, slot: int | None = None) -> Iterator[tuple[Any, str, int | None]]:
    """Each layer with its name, and the slot if it is in one replica's own network."""
    counts: Counter[str] = Counter()
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            own = re.fullmatch(r"NN_(\d+)", layer.name)
            yield from _leaves(layer, int(own[1]) if own else slot)
        elif slot is None:
            yield layer, unnumbered(layer.name), None
        else:
            kind = unnumbered(layer.name)
            yield layer, f"NN/{kind}_{counts[kind]}", slot
            counts[kind] += 1
