"""Each replica's state in the common layout, wherever n3fit's variables keep it."""

import math

import numpy as np

from n3check.core.layouts import common_layout
from n3check.fits.n3fit import backend
from n3check.fits.n3fit.hooks import hook
from n3check.fits.n3fit.models import N3fitModels, Part
from n3check.probe.trace import Layout


class State:
    def __init__(self, models: N3fitModels, given: Layout | None) -> None:
        self._models, trained = models, models.model.trainable_weights
        owners = backend.moments(models.model.optimizer, trained)
        moments = dict(zip(map(id, trained), owners, strict=True))
        self._weights = [models.weights(slot) for slot in range(len(models.replicas))]
        with hook("the layers 'all_NNs' and 'preprocessing_factor'"):
            held = {id(part.variable) for own in self._weights for part in own.values()}
            if missed := [variable.name for variable in trained if id(variable) not in held]:
                raise LookupError(f"{missed[0]} is trained, but is in neither")

        parts, layouts, terms = [], [given] if given else [], tuple(models.terms)
        for weights in self._weights:
            trainable = tuple(name for name, p in weights.items() if id(p.variable) in moments)
            own = {
                f"{name} {kind}": weights[name]._replace(variable=variable)
                for name in trainable
                for kind, variable in moments[id(weights[name].variable)].items()
            }
            shapes = ({name: part.shape for name, part in some.items()} for some in (weights, own))
            layouts.append(Layout(next(shapes), next(shapes), trainable, terms, terms))
            parts.append(weights | own)
        self.layout = common_layout(layouts)

        variables = {id(part.variable): part.variable for own in parts for part in own.values()}
        self._flat, gradients = backend.Flat(list(variables.values())), backend.Flat(trained)
        size = self.layout.state_size
        #: Where the variables keep each number of each state; -1 where a replica has none.
        self._index = np.full((len(parts), size), -1)
        for slot, own in enumerate(parts):
            for name, part in own.items():
                where, start = _place(self._flat, part), self.layout.slices[name].start
                self._index[slot, start:][: where.stop - where.start] = np.r_[where]
        self._held = self._index >= 0
        self._states = np.zeros(self._index.shape, models.dtype)  # keeps those others too
        self._gradients = [
            [_place(gradients, own[n]) if n in own else slice(0) for n in self.layout.trainable]
            for own in self._weights
        ]
        names = {id(part.variable): name for own in self._weights for name, part in own.items()}
        #: For each trained variable, its place among the layout's trainable weights.
        self.trained = [self.layout.trainable.index(names[id(variable)]) for variable in trained]
        shared = {name for own in self._weights for name, p in own.items() if p.row is not None}
        self.stacked = [name in shared for name in self.layout.trainable]

    def read(self) -> np.ndarray:
        self._states[self._held] = self._flat.read()[self._index[self._held]]
        return self._states.copy()

    def write(self, rows: np.ndarray) -> None:
        """Set the states, or their weights alone."""
        if rows.shape != self._states.shape:
            self.read()
        self._states[:, : rows.shape[1]] = rows
        vector = np.empty(self._held.sum(), self._states.dtype)
        vector[self._index[self._held]] = self._states[self._held]
        self._flat.write(vector)

    def set_weights(self, slot: int, weights: np.ndarray) -> None:
        """Through n3fit's own setter."""
        self._states[slot, : len(weights)] = weights
        parts, slices = self._weights[slot].items(), self.layout.slices
        self._models.set_weights(slot, [weights[slices[n]][: math.prod(p.shape)] for n, p in parts])

    def norms(self, gradients: np.ndarray) -> np.ndarray:
        """(replicas, trainable), from the gradients of all trained variables."""
        with np.errstate(all="ignore"):
            squares = np.square(gradients)
            return np.sqrt([[squares[where].sum() for where in own] for own in self._gradients])


def _place(flat: backend.Flat, part: Part) -> slice:
    size = math.prod(part.shape)
    start = flat.slices[id(part.variable)].start + (part.row or 0) * size
    return slice(start, start + size)
