"""What to train, how, and where. A job is all that a worker process is told."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

Mode = Literal["parallel", "sequential"]
Backend = Literal["tensorflow", "jax"]
Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class StoppingRule:
    """When a replica improves and when it stops. docs/method.md states the rule."""

    epochs: int
    patience: int
    delta: float = 0.0
    score_threshold: float = float("inf")  # the first improvement needs a score below this
    penalty_threshold: float = float("inf")  # every improvement needs each penalty below this
    initial_best: float = 1e9


@dataclass(frozen=True)
class Training:
    dtype: str
    optimizer: dict[str, Any]  # as `keras.optimizers.get` takes it, without clipping
    clipnorm: float
    rule: StoppingRule
    schedule: tuple[int, ...] = ()  # epochs at which the loss changes


class Problem(Protocol):
    """A thing to fit. It can be pickled, and building it does not import Keras."""

    @property
    def training(self) -> Training: ...

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that affects training, by dotted key, as JSON values."""

    @property
    def models(self) -> dict[Mode, str]:
        """The model class of each mode, as `module:name`."""

    def unclipped(self) -> "Problem":
        """The same, with a clipping norm that no gradient reaches."""

    def in_float64(self) -> "Problem": ...

    def lasting(self, epochs: int) -> "Problem":
        """The same for this many epochs, with no early stop."""

    def imitations(self, stage: str) -> Iterator[tuple[str, "Problem"]]:
        """Causes that first show at a stage, each with the problem that it turns this into."""


class Swap(Protocol):
    """A fault. It can be pickled."""

    @property
    def name(self) -> str: ...

    def planted(self) -> AbstractContextManager[Any]:
        """Replace a part of the stacked fit for the duration of a block. This imports Keras."""


@dataclass(frozen=True)
class Job:
    problem: Problem
    mode: Mode
    backend: Backend
    device: Device = "cpu"
    fault: Swap | None = None
    threads: int = 1
