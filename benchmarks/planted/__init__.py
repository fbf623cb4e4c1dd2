"""Mistakes in users' programs, for `blind_trial.py`. None is in n3check's catalogue.

A program is a function of `wrong`, which gives the fault if that is true and else its right twin.
The places and causes are model-labelled, and were fixed before any check ran on these programs,
but for the spelling of the place of `constraint_on_both`.
Where the mistake is in a layer without weights, the layer that it feeds is accepted too. Where it
acts on all weights at once, any of them is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

Program = Callable[[bool], Any]
SETS = {
    "first": ("layers", "objectives", "updates", "feeding", "fits"),
    "fresh": ("fresh_stacks", "fresh_training", "fresh_fits"),
}


@dataclass(frozen=True)
class Planted:
    program: Program
    kind: str
    places: tuple[str, ...]  # the right place contains one of these
    checks: str | None  # None for the default ones
    causes: tuple[str, ...]  # the known causes that are true of it


def planted(
    kind: str, *places: str, checks: str | None = None, causes: tuple[str, ...] = ()
) -> Callable[[Program], Planted]:
    return lambda program: Planted(program, kind, places, checks, causes)


def load(which: str) -> dict[str, Planted]:
    """The faults of one set, by name. The modules of the other set are not imported."""
    modules = [vars(import_module(f"{__name__}.{name}")) for name in SETS[which]]
    return {name: it for own in modules for name, it in own.items() if isinstance(it, Planted)}
