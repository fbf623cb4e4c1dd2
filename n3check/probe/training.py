"""How a replica is trained, in any framework."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

Mode = Literal["parallel", "sequential"]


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
    """The settings of one replica."""

    dtype: str
    optimizer: dict[str, Any]  # as `keras.optimizers.get` takes it, without clipping
    clipnorm: float  # infinite for no clipping
    rule: StoppingRule
    schedule: tuple[int, ...] = ()  # epochs at which the loss changes
    global_clipnorm: bool = False  # one norm covers all of a replica's weights
    batches: int = 1  # updates in an epoch

    @property
    def told(self) -> dict[str, Any]:
        """What a `Start` tells of it, with numbers in single precision."""
        rate = self.optimizer["config"]["learning_rate"]
        return {
            "optimizer": self.optimizer["class_name"],
            "learning_rate": float(str(np.float32(rate))),
            "clipnorm": float(str(np.float32(self.clipnorm))),
            "epochs": self.rule.epochs,
            "patience": self.rule.patience,
        }


class SharedTraining(Protocol):
    """The part of a `Training` that belongs to a process, and so to all replicas."""

    @property
    def dtype(self) -> str: ...


class Trainable(Protocol):
    @property
    def training(self) -> SharedTraining: ...

    def training_of(self, replica: int) -> Training: ...

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that affects training, by dotted key, as JSON values."""


def most_epochs(problem: Trainable, replicas: Iterable[int]) -> int:
    return max(problem.training_of(replica).rule.epochs for replica in replicas)
