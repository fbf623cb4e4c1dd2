"""The random numbers of n3fit's dropout, which follow no replica's seed."""

import keras
import numpy as np

from n3check.fits.model import assign
from n3check.fits.n3fit import backend
from n3check.fits.n3fit.models import N3fitModels


class Draws:
    """With `tied`, a replica's draws follow from its number and the epoch, in either mode."""

    def __init__(self, models: N3fitModels, tied: bool) -> None:
        layers = {
            (replica, index): layer
            for slot, replica in enumerate(models.replicas)
            for index, layer in enumerate(models.dropouts(slot))
        }
        #: Whether each replica has generators of its own, without which none can be tied.
        self.separate = len(set(map(id, layers.values()))) == len(layers) and all(
            hasattr(layer, "seed_generator") for layer in layers.values()
        )
        self._tied = tied and self.separate
        for layer in layers.values() if self._tied and backend.NAME == "torch" else ():
            # There Keras passes an unseeded generator by, and a built layer takes no new one.
            vars(layer)["seed_generator"] = keras.random.SeedGenerator(0)
        self._states = {
            key: layer.seed_generator.state
            for key, layer in layers.items()
            if hasattr(layer, "seed_generator")
        }
        self.first = self.now()

    @property
    def own_seeds(self) -> dict[int, str]:
        """Those that n3fit gave each replica."""
        return {key[0]: str(seed) for key, seed in zip(self._states, self.first, strict=True)}

    def now(self) -> list[np.ndarray]:
        return [backend.to_numpy(state) for state in self._states.values()]

    def restore(self, seeds: list[np.ndarray]) -> None:
        assign(self._states.values(), seeds)

    def begin(self, epoch: int) -> None:
        if self._tied:
            randoms = (np.random.default_rng([*key, epoch]) for key in self._states)
            pairs = zip(randoms, self.first, strict=True)
            self.restore([random.integers(1 << 30, size=2).astype(s.dtype) for random, s in pairs])
