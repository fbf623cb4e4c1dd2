"""Find the output of each layer of a one-replica model among the tensors of a user's stack."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from n3check.fits.keras.member import is_concrete, watched_call

#: A tensor of the stack that is this close to a layer's output is that output.
_SAME = 1e-5


class LayerCall(NamedTuple):
    name: str
    weights: set[int]  # by `id`
    inputs: list[Any]
    tensor: Any

    @property
    def output(self) -> np.ndarray:
        return np.array(self.tensor)


class Calls(NamedTuple):
    layers: list[LayerCall]
    output: np.ndarray


def calls_of(model: keras.Model, x: Any, training: bool) -> Calls:
    """The scope takes whatever the layers would change."""
    calls = list[LayerCall]()

    def see(name: str, layer: Any, given: Any, output: Any) -> None:
        if is_concrete(output):
            inputs = list(filter(is_concrete, keras.tree.flatten(given)))
            calls.append(LayerCall(name, set(map(id, layer.weights)), inputs, output))

    with keras.StatelessScope():
        outputs = watched_call(model, x, see, training=training)
    numeric = [own for own in calls if own.output.dtype.kind not in "OSU"]
    return Calls(numeric, np.array(outputs[0]))


def counterparts(
    stack: Calls, alone: Calls, stacked: Mapping[int, Any], slot: int, replicas: int
) -> dict[str, np.ndarray]:
    """By layer, the closest tensor between the calls that use its weights and the next layer's.

    `stacked` has the stack's variable for the `id` of each weight. A layer is left out if the
    stack shows nothing of its shape there, or if a layer that reads it is right, as happens when
    the stack fuses the two.
    """

    def users(layer: LayerCall) -> list[int]:
        held = {id(stacked[weight]) for weight in layer.weights if weight in stacked}
        return [index for index, call in enumerate(stack.layers) if call.weights & held]

    found, right, each = {}, list[LayerCall](), [users(layer) for layer in alone.layers]
    for index, layer in reversed(list(enumerate(alone.layers))):
        *earlier, own = [list[int](), *filter(None, each[: index + 1])]
        start = own[0] if own else 0
        stop = next((later[0] for later in each[index + 1 :] if later), len(stack.layers))
        tensors = [call.tensor for call in stack.layers[start:stop]]
        if (tensors or not own) and stop < len(stack.layers):
            tensors += stack.layers[stop].inputs
        if own and own in earlier:  # one call does the work of several layers
            tensors = []
        expected = layer.output.astype(float)
        parts = [p for t in tensors for p in _parts(np.array(t), expected.shape, slot, replicas)]
        gaps = [np.nan_to_num(np.linalg.norm(part - expected), nan=np.inf) for part in parts]
        matches = bool(gaps) and min(gaps) <= _SAME * np.linalg.norm(expected)
        is_read = any(given is layer.tensor for call in right for given in call.inputs)
        right += [layer] if matches or is_read else []
        if parts and (matches or not is_read):
            found[layer.name] = parts[int(np.argmin(gaps))]
    return dict(reversed(found.items()))


def _parts(
    tensor: np.ndarray, shape: tuple[int, ...], slot: int, replicas: int
) -> Iterator[np.ndarray]:
    """One replica's, for each way in which the tensor may hold them: alone, or along any axis."""
    parts = [tensor]
    for axis, length in enumerate(tensor.shape):
        if length and not length % replicas:
            parts.append(np.split(tensor, replicas, axis)[slot])
            parts.append(tensor.take(range(slot, length, replicas), axis))
    for part in parts:
        if [n for n in part.shape if n != 1] == [n for n in shape if n != 1]:
            yield part.reshape(shape).astype(float)
