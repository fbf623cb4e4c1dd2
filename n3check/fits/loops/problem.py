"""A user's `Loops` as a `Problem`. Only workers load it, as that runs their code."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, Protocol, Self

from n3check.core.environment import describe
from n3check.core.errors import BadInput
from n3check.core.job import Abilities
from n3check.fits.loops.description import Loops
from n3check.fits.loops.leaves import platform_of
from n3check.fits.loops.loop import Loop
from n3check.fits.loops.parts import Packing, Part
from n3check.fits.users import UsersProblem, code_of, load, seed_of
from n3check.probe.training import StoppingRule, Training

#: In a subject's environment: `LoopsProblem.unlike_draws`.
UNLIKE_DRAWS = "unlike_draws"
_JAX_SWITCHES = (
    "jax_enable_x64", "jax_default_matmul_precision", "jax_default_prng_impl",
    "jax_threefry_partitionable",
)  # fmt: skip


def switches() -> dict[str, Any]:
    """The settings of this process that change numbers, and that a pickled function leaves out."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    found = {name: getattr(jax.config, name) for name in _JAX_SWITCHES} if jax else {}
    if torch and (dtype := torch.get_default_dtype()) != torch.float32:
        found["dtype"] = str(dtype).removeprefix("torch.")
    return found


@dataclass(frozen=True, eq=False)
class LoopsProblem(UsersProblem):
    source: str | bytes  # `module:name`, or a pickle that this run made
    switches: dict[str, Any]
    # The rest is what a worker finds out.
    training: Training = Training("float32", {}, float("inf"), StoppingRule(1, 1))  # noqa: RUF009
    abilities: Abilities = Abilities()  # noqa: RUF009 (a tuple)
    seeds: tuple[int, ...] = ()
    parts: tuple[Part, ...] = ()
    first_loss: float | None = None  # of the first member alone, unless that draws at random
    unlike_draws: str = ""  # a global generator from which the stack draws other numbers

    @cached_property
    def loops(self) -> Loops:
        for name, value in self.switches.items():
            if name == "dtype":
                torch = import_module("torch")
                torch.set_default_dtype(getattr(torch, value))
            else:
                import_module("jax").config.update(name, value)
        loaded = load(self.source)
        if not isinstance(loaded, Loops):
            raise BadInput("--python: a Keras model needs Keras there, with TensorFlow or JAX")
        return loaded

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.parts, self.training.dtype)

    def alone(self, replica: int) -> Loop:
        return Loop(partial(self.loops.alone, self.seed(replica)), None)

    def stacked(self, replicas: Sequence[int]) -> Loop:
        return Loop(partial(self.loops.stacked, list(map(self.seed, replicas))), len(replicas))

    def seed(self, replica: int) -> int:
        return seed_of(self.seeds, replica)

    def environment(self, loop: Loop) -> dict[str, Any]:
        platforms = set(map(platform_of, loop.tree.leaves.values())) - {("numpy", "cpu")}
        backend, device = max(platforms, default=("numpy", "cpu"))
        doubt = {UNLIKE_DRAWS: self.unlike_draws} if self.unlike_draws else {}
        return describe(backend, device, code=code_of(self.source)) | doubt

    def reseeded(self) -> None: ...

    def lasting(self, epochs: int) -> Self:
        return replace(self, training=replace(self.training, rule=StoppingRule(epochs, epochs)))

    def in_one_batch(self) -> Self:
        return self


class Surveying(Protocol):
    def survey(self, needs_gpu: bool) -> LoopsProblem:
        """The problem with all that only running the loops can tell."""
