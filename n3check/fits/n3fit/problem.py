"""An n3fit runcard as a `Problem`. n3fit reads it; n3check needs only its training keys."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from n3check.core.job import UNREACHED_NORM, Abilities, Problem
from n3check.probe.training import Training

_DROPOUT = (
    "n3fit's dropout masks are not tied to a replica, so no step can be repeated; "
    "set parameters.dropout=0, or use the check `ensemble`"
)


@dataclass(frozen=True, eq=False)
class N3fitProblem:
    content: dict[str, Any]
    training: Training
    name: str  # of the fit, and so of its files
    scratch: Path  # n3fit writes under this folder
    checkout: Path | None = None
    keep: Path | None = None  # n3fit finishes the parallel fit, and its output goes here
    independent: Problem | None = None  # the same for n3check's own reference, if that is used

    def training_of(self, replica: int) -> Training:
        return self.training

    @property
    def settings(self) -> dict[str, Any]:
        return self.content

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            other_replicas=not self.content.get("load_weights_from_fit"),
            random_steps=_DROPOUT if self.content["parameters"].get("dropout") else "",
        )

    def unclipped(self) -> Self:
        optimizer = self.content["parameters"]["optimizer"] | {"clipnorm": UNREACHED_NORM}
        return self._changed(
            {"parameters": self.content["parameters"] | {"optimizer": optimizer}},
            replace(self.training, clipnorm=UNREACHED_NORM),
            self.independent and self.independent.unclipped(),
        )

    def in_float64(self) -> Self:
        return self._changed(
            {"double_precision": True},
            replace(self.training, dtype="float64"),
            self.independent and self.independent.in_float64(),
        )

    def lasting(self, epochs: int) -> Self:
        keys = {"epochs": epochs, "stopping_patience": 1.0}
        return self._changed(
            {"parameters": self.content["parameters"] | keys},
            replace(
                self.training, rule=replace(self.training.rule, epochs=epochs, patience=epochs)
            ),
            self.independent and self.independent.lasting(epochs),
        )

    def reseeded(self) -> Self | None:
        seeds = {k: 1 for k, value in self.content.items() if k.endswith("seed") and value == 0}
        return self._changed(seeds, self.training, self.independent) if seeds else None

    def in_one_batch(self) -> Self:
        return self

    def imitations(self, stage: str) -> Iterator[tuple[str, Self]]:
        """n3fit itself is never changed, so only n3check's own reference can imitate."""
        for cause, problem in self.independent.imitations(stage) if self.independent else ():
            yield cause, self._changed({}, self.training, problem)

    def _changed(self, keys: dict[str, Any], training: Training, own: Problem | None) -> Self:
        content = self.content | keys
        return replace(self, content=content, training=training, independent=own, keep=None)
