"""The `n3check` section of a runcard, and the options that stand for its keys."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from n3check.core import limits
from n3check.core.check_names import CHECKS, DEFAULT_CHECKS
from n3check.core.errors import suggest
from n3check.core.job import Backend, Device
from n3check.formats.runcard.section import Section, Whole

CONDITIONS = ("threads", "onednn", "xla", "determinism", "tf32", "device", "backend")


def _parts(value: Any) -> list[str]:
    """Split a list, or one text with commas."""
    items = value if isinstance(value, list | tuple | range) else [value]
    parts = [part.strip() for item in items for part in str(item).split(",")]
    if not any(parts):
        raise ValueError("must not be empty")
    return [part for part in parts if part]


def bounded(replicas: Any) -> Any:
    """Of a range or an iterator, which may be endless, enough to be read or refused."""
    lazy = isinstance(replicas, Iterable) and not isinstance(replicas, str | list | tuple)
    return list(islice(replicas, limits.REPLICAS.most + 1)) if lazy else replicas


def parse_replicas(value: Any) -> list[int]:
    """Read replica numbers such as `3`, `1-8` or `1,4-6`."""
    numbers: dict[int, None] = {}
    for part in _parts(bounded(value) if isinstance(value, range) else value):
        match = re.fullmatch(r"([0-9]{1,100})(?:\s*[-–]\s*([0-9]{1,100}))?", part)
        if not match:
            raise ValueError(f"'{part:.60}' is not a replica number or a range such as 1-8")
        first, last = int(match[1]), int(match[2] or match[1])
        limits.REPLICAS.require(max(first, last), f"'{part}'")
        if not 1 <= first <= last:
            raise ValueError(f"'{part}': replicas count upwards, from 1")
        count = len(numbers) + last + 1 - first
        numbers |= dict.fromkeys(range(first, last + 1))
        if len(numbers) < count:
            raise ValueError(f"'{part}' names a replica twice")
    return list(numbers)


def _require_known(kind: str, names: list[str], known: tuple[str, ...]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} '{name}'; {suggest(name, known)}")


def parse_checks(value: Any) -> list[str]:
    """Read names of checks, and put them in the order in which they run."""
    names = _parts(value)
    _require_known("check", names, CHECKS)
    return [name for name in CHECKS if name in names]


def parse_conditions(value: Any) -> list[str]:
    names = [] if value == [] else [name.lower() for name in _parts(value)]
    _require_known("condition", names, (*CONDITIONS, "all"))
    return [name for name in CONDITIONS if name in names or "all" in names]


def parse_causes(value: Any) -> list[str]:
    return [] if value == [] else list(dict.fromkeys(_parts(value)))


class Tolerances(Section):
    rtol: Annotated[float, Field(ge=0, lt=1)] = 0.0
    atol: Annotated[float, Field(ge=0)] = 0.0

    @model_validator(mode="after")
    def _allows_rounding(self) -> Self:
        if not (self.rtol or self.atol):
            raise ValueError("needs a positive rtol or atol; leave it out to have them measured")
        return self


class Options(Section):
    """The `n3check` section."""

    data: str | None = None
    replicas: Annotated[list[int], BeforeValidator(parse_replicas)] = [1, 2, 3, 4]
    checks: Annotated[list[str], BeforeValidator(parse_checks)] = list(DEFAULT_CHECKS)
    tolerances: Tolerances | None = None
    device: Device = "auto"
    backend: Backend | None = None
    audit_steps: Annotated[Whole, Field(ge=1)] | None = None
    diagnose: bool = True
    xfail: Annotated[list[str], BeforeValidator(parse_causes)] = []
    fit: Literal["pdf", "minibatch"] = "pdf"
    conditions: Annotated[list[str], BeforeValidator(parse_conditions)] = []
