"""What all of a user's descriptions of a fit share: their arguments, and how they are loaded."""

import importlib.util
import numbers
import operator
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple, Self

from n3check.core.errors import BadInput, suggest
from n3check.probe.training import Training

_NONE = "it holds no n3check.Models or KerasFit, nor Loops"


class UsersFit(ABC):
    """A `Models`, a `KerasFit` or a `Loops`."""

    @property
    @abstractmethod
    def functions(self) -> dict[str, Any]:
        """The user's, by the name of their argument."""


class UsersProblem:
    """What users' problems have in common. Clipping and precision are settled in their code."""

    training: Training

    def training_of(self, replica: int) -> Training:
        return self.training

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def unclipped(self) -> None: ...

    def in_float64(self) -> None: ...

    def imitations(self, stage: str) -> Iterator[tuple[str, Self]]:
        return iter(())


class Shipped(NamedTuple):
    """A function of n3check, as `module:name`, that describes a fit, and its argument."""

    function: str
    keys: str


Source = str | bytes | Shipped  # `module:name`, or a pickle that this run made


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise BadInput(f"{name}: must be a whole number of at least {least}, not {value!r}")
    return int(value)


def require_function(name: str, function: Any) -> None:
    if not callable(function) or hasattr(function, "trainable_weights"):
        raise BadInput(f"{name}: must be a function, not a {type(function).__name__}")


def checked_seeds(seeds: Any) -> tuple[int, ...]:
    try:
        given = tuple(map(operator.index, seeds))
    except TypeError:
        raise BadInput(f"seeds: must be a list of whole numbers, not {seeds!r}") from None
    if not given or not all(0 <= seed < 2**32 for seed in given):
        raise BadInput("seeds: needs at least one, each from 0 to 2**32 - 1")
    if len(set(given)) < len(given):
        raise BadInput("seeds: two are equal, so their replicas would be too")
    return given


def seed_of(seeds: Sequence[int], replica: int) -> int:
    """Replicas past the list, which experiments need, take the numbers after its largest."""
    beyond = replica - len(seeds)
    return seeds[replica - 1] if beyond <= 0 else (max(seeds) + beyond) % 2**32


def code_of(source: Source) -> Path:
    """The file that describes the fit, or else that of its first function."""
    if isinstance(source, str):
        return Path(_import(source.rpartition(":")[0]).__file__ or "").absolute()
    function = next(iter(load(source).functions.values()))
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Path(code.co_filename if code else "").absolute()


@cache
def load(source: Source) -> UsersFit:
    if isinstance(source, Shipped):
        return resolve_name(source.function)(source.keys)
    if isinstance(source, bytes):
        models, classes = pickle.loads(source)
        for key, own in classes.items():
            resolve_name("keras:saving.register_keras_serializable")(*key.split(">", 1))(own)
        return models
    place, _, name = source.rpartition(":")
    module = _import(place)
    if not hasattr(module, name):
        known = [key for key, value in vars(module).items() if isinstance(value, UsersFit)]
        hint = suggest(name, known) if known else _NONE
        raise BadInput(f"--subject: {place} has no '{name}'; {hint}")
    found = getattr(module, name)
    if callable(found) and not hasattr(found, "trainable_weights"):
        found = found()
    if not isinstance(found, UsersFit):
        raise BadInput(
            f"--subject: {source} gives a {type(found).__name__}, not a Models or a KerasFit, "
            "nor Loops"
        )
    return found


@cache
def _import(place: str) -> ModuleType:
    """A module is looked for in the current folder first, and a file's neighbours beside it."""
    path = Path(place)
    if path.suffix == ".py" and (path.exists() or len(path.parts) > 1 or place.count(".") == 1):
        spec = importlib.util.spec_from_file_location(path.stem, path.absolute())
        if not (path.is_file() and spec and spec.loader):
            raise BadInput(f"--subject: {place}: no such file")
        sys.path.insert(0, str(path.absolute().parent))
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(path.stem, module)
        spec.loader.exec_module(module)
        return module
    if not all(part.isidentifier() for part in place.split(".")):
        raise BadInput(f"--subject: '{place}' is neither a module's name nor a .py file")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if f"{place}.".startswith(f"{error.name}."):
            raise BadInput(f"--subject: there is no module '{place}', here or installed") from None
        raise
