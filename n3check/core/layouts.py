"""One layout for replicas that differ in their layers or their optimizers.

It has room for the largest of each weight and for each kind of moment. A replica's own numbers
come first in each part, and nothing reads or changes the rest.
"""

import math
from collections.abc import Iterable

import numpy as np

from n3check.probe.trace import Layout


def common_layout(layouts: Iterable[Layout]) -> Layout:
    first, *_ = layouts = list(layouts)
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in (item for layout in layouts for item in layout.weights.items()):
        shapes[name] = max(shapes.get(name, shape), shape, key=math.prod)
    weights = dict(sorted(shapes.items(), key=lambda item: not item[0].startswith("dense_")))
    trainable = tuple(name for name in weights if any(name in own.trainable for own in layouts))
    kinds = dict.fromkeys(name.rpartition(" ")[2] for own in layouts for name in own.moments)
    moments = {f"{name} {kind}": weights[name] for name in trainable for kind in kinds}
    return Layout(weights, moments, trainable, first.training_terms, first.validation_terms)


def layout_for_all(layouts: Iterable[Layout]) -> Layout:
    """Their own, if they are all alike."""
    first, *others = layouts = list(layouts)
    return common_layout(layouts) if any(own != first for own in others) else first


class Placement:
    """Where a replica's own numbers lie in the common layout. They are an array's last axis."""

    def __init__(self, own: Layout, common: Layout) -> None:
        self._counts = own.weight_count, common.weight_count
        starts = {name: where.start for name, where in common.slices.items()}
        self._slices = [
            (where, slice(starts[name], starts[name] + where.stop - where.start))
            for name, where in own.slices.items()
        ]
        self._states = np.r_[tuple(theirs for _, theirs in self._slices)]
        #: The places of its trainable weights among all.
        self.trainable = [common.trainable.index(name) for name in own.trainable]

    def _places(self, width: int) -> np.ndarray:
        """In common vectors of this width, which are states or weights alone."""
        return self._states[: self._counts[0]] if width == self._counts[1] else self._states

    def own(self, common: np.ndarray) -> np.ndarray:
        return common[..., self._places(common.shape[-1])]

    def into(self, common: np.ndarray, own: np.ndarray) -> np.ndarray:
        """A copy of `common` with these numbers in their places."""
        filled = np.empty((*own.shape[:-1], common.shape[-1]), own.dtype)
        filled[:] = common
        for ours, theirs in self._slices:
            if ours.stop <= own.shape[-1]:
                filled[..., theirs] = own[..., ours]
        return filled
