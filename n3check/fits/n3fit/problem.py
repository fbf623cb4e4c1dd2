"""An n3fit runcard as a `Problem`. n3fit reads it, and its settings come from what n3fit builds."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

from n3check.core.folds import Fold
from n3check.core.job import UNREACHED_NORM, Abilities, Problem
from n3check.formats.runcard.scopes import in_force
from n3check.probe.trace import Layout
from n3check.probe.training import Training

_DROPOUT = (
    "this n3fit keeps no generator for each replica's dropout, so no step can be repeated; "
    "set parameters.dropout=0, or use the check `ensemble`"
)


@dataclass(frozen=True, eq=False)
class N3fitProblem:
    content: dict[str, Any]
    training: Training  # of any replica that `trainings` lacks
    name: str  # of the fit, and so of its files
    scratch: Path  # n3fit writes under this folder
    checkout: Path | None = None
    keep: Path | None = None  # n3fit finishes the parallel fit, and its output goes here
    independent: Problem | None = None  # the same for n3check's own reference, if that is used
    backend: str = "tensorflow"  # the subject's
    hyperopt: int | None = None  # the number of trials of a scan
    fold: Fold | None = None  # of that scan
    # What building the fit has shown.
    trainings: dict[int, Training] = field(default_factory=dict)
    layout: Layout | None = None  # only if the replicas are unlike
    has_float64: bool = True
    stopping_delta: bool = True
    has_dropout: bool = False
    separate_draws: bool = True  # each replica has its own generators for it

    def training_of(self, replica: int) -> Training:
        return self.trainings.get(replica, self.training)

    @property
    def settings(self) -> dict[str, Any]:
        return self.content

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            other_replicas=not any(map(self.content.get, ("load_weights_from_fit", "trial_specs"))),
            random_steps="" if self.separate_draws else _DROPOUT,
            stopping_delta=self.stopping_delta,
            draws=self.has_dropout,
            folds=self.fold is not None,
        )

    def unclipped(self) -> Self | None:
        if self.fold:
            return None
        optimizer = self.content["parameters"].get("optimizer", {}) | {"clipnorm": UNREACHED_NORM}
        changed = self._with_parameters({"optimizer": optimizer}, {"clipnorm": UNREACHED_NORM})
        own = self.independent and self.independent.unclipped()
        return changed._trained(lambda old: replace(old, clipnorm=UNREACHED_NORM), own)

    def in_float64(self) -> Self | None:
        if not self.has_float64:
            return None
        own = self.independent and self.independent.in_float64()
        changed = self._with_keys({"double_precision": True})
        return changed._trained(lambda old: replace(old, dtype="float64"), own)

    def in_float32(self) -> Self:
        changed = replace(self, content=in_force(self.content, {"double_precision": False}))
        return changed._trained(lambda old: replace(old, dtype="float32"), None)

    def lasting(self, epochs: int) -> Self:
        keys = {"epochs": epochs, "stopping_patience": 1.0}
        return self._with_parameters(keys, keys)._trained(
            lambda old: replace(old, rule=replace(old.rule, epochs=epochs, patience=epochs)),
            self.independent and self.independent.lasting(epochs),
        )

    def reseeded(self) -> Self | None:
        seeds = {k: 1 for k, value in self.content.items() if k.endswith("seed") and value == 0}
        return self._with_keys(seeds) if seeds else None

    def in_one_batch(self) -> Self:
        return self

    def in_data_basis(self) -> Self:
        return self._with_keys({"diagonal_basis": False})

    def with_first_positivity(self, multiplier: float) -> Self:
        return self._with_parameters({"positivity": {"initial": multiplier}}, {})

    def imitations(self, stage: str) -> Iterator[tuple[str, Self]]:
        """n3fit itself is never changed, so only n3check's own reference can imitate."""
        for cause, problem in self.independent.imitations(stage) if self.independent else ():
            yield cause, replace(self, independent=problem, keep=None)

    def _with_keys(self, keys: Mapping[str, Any]) -> Self:
        return replace(self, content=in_force(self.content, keys), keep=None)

    def _with_parameters(self, keys: dict[str, Any], of_trials: dict[str, Any]) -> Self:
        if self.fold:
            return replace(self, fold=self.fold._replace(changes=self.fold.changes | keys))
        if specs := self.content.get("trial_specs"):
            override = specs.get("override", {}) | of_trials
            return self._with_keys({"trial_specs": specs | {"override": override}})
        return self._with_keys({"parameters": self.content["parameters"] | keys})

    def _trained(self, change: Callable[[Training], Training], own: Problem | None) -> Self:
        trainings = {replica: change(old) for replica, old in self.trainings.items()}
        return replace(self, training=change(self.training), trainings=trainings, independent=own)


class Preparing(Protocol):
    """One of n3fit's modes, which builds its models now and keeps them for the first fit."""

    def prepare(self, replicas: tuple[int, ...]) -> tuple[N3fitProblem, dict[int, str]]:
        """The problem with what its models show, and the seeds of each replica's dropout."""


class Scanning(Protocol):
    def scan(self, replicas: tuple[int, ...]) -> list[Fold]:
        """Run `n3fit --hyperopt` as it is. These are the folds that it trained."""
