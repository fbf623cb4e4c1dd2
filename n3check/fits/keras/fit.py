"""A user's models in a worker: first described for the parent, then as the subject."""

from collections.abc import Sequence
from dataclasses import replace

from n3check.core.errors import BadInput
from n3check.core.fit import Recording, Scripted, Subject, implements
from n3check.core.job import Abilities
from n3check.fits.keras.accumulation import window_of
from n3check.fits.keras.description import KerasFit, stopping_rule
from n3check.fits.keras.losses import ReplicaLosses
from n3check.fits.keras.member import build_member, training_of
from n3check.fits.keras.problem import Describing, ModelsProblem
from n3check.fits.keras.single import SingleKerasModel
from n3check.fits.keras.stacks import EnsembleStack
from n3check.fits.keras.user_stack import UserStack
from n3check.fits.stacked.stopper import replay_scripts
from n3check.probe.observed import ObservedFit, Stack
from n3check.probe.plan import Progress
from n3check.probe.trace import Losses, Outcome
from n3check.probe.training import StoppingRule


@implements(Describing)
class Describer:
    def __init__(self, problem: ModelsProblem, progress: Progress) -> None:
        self._problem = problem

    def describe(self) -> tuple[ModelsProblem, int]:
        problem, own = self._problem, self._problem.loaded
        if isinstance(own, KerasFit):
            if own.build:
                window_of(own, build_member(own.build, own.seed))
            trains, builds = bool(own.train), bool(own.build)
            able = Abilities(stacks=False, repeats=trains, resumes=trains, accumulates=builds)
            return replace(problem, abilities=able, zero_seed=not own.seed), 1
        member = build_member(own.build, problem.seed(1))
        rule = stopping_rule(own.epochs, own.patience, own.min_delta)
        training = training_of(member, rule, problem.table)
        ReplicaLosses(member, problem.table)  # which refuses data that do not fit the model
        weights = set(map(id, member.weights))
        for layer in member.layers:
            if any(id(v) not in weights and "seed" in v.name for v in layer.variables):
                raise BadInput(
                    f"the {type(layer).__name__} '{layer.name}' draws random numbers while it "
                    "trains, so no step can be repeated; leave it out, or use a KerasFit"
                )
        abilities = Abilities(scripts=own.stacked is None, float64_twin=self._has_float64())
        seeds = tuple(own.seeds)
        return ModelsProblem(problem.source, training, abilities, zero_seed=0 in seeds), len(seeds)

    def _has_float64(self) -> bool:
        try:
            weights = SingleKerasModel(self._problem, "float64").weights.values()
        except Exception:  # the user's code need not work in a precision that they do not use
            return False
        return all(weight.dtype == "float64" for weight in weights)


@implements(Subject)
@implements(Scripted)
@implements(Recording)
class ModelsFit(ObservedFit):
    _problem: ModelsProblem

    def _build(self, replicas: tuple[int, ...]) -> Stack:
        kind = UserStack if self._problem.described.stacked else EnsembleStack
        return kind(self._problem, [self._problem.seed(replica) for replica in replicas])

    def replay(self, rule: StoppingRule, scripts: Sequence[Losses]) -> list[tuple[Outcome, int]]:
        return replay_scripts(rule, scripts, self._problem.training.dtype)
