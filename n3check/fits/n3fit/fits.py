"""Parallel n3fit behind the interface of a subject, and sequential n3fit behind a reference's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from n3check.core.errors import CouldNotRun
from n3check.core.fit import Recording, Reference, Scripted, Subject, implements
from n3check.core.folds import Figures, Fold, FoldReference, FoldSubject
from n3check.core.layouts import common_layout
from n3check.fits.n3fit import backend, hyperopt
from n3check.fits.n3fit.draws import Draws
from n3check.fits.n3fit.models import N3fitModels
from n3check.fits.n3fit.problem import N3fitProblem, Preparing, Scanning
from n3check.fits.n3fit.program import Program
from n3check.fits.n3fit.stack import N3fitStack
from n3check.fits.n3fit.state import State
from n3check.fits.n3fit.stopper import LoneStopper, ScriptedStopping, outcomes
from n3check.fits.sequential.nudges import nudge_state
from n3check.fits.sequential.reference import OneAtATime, StepTask
from n3check.probe.observed import Ending, ObservedFit, WatchedStack
from n3check.probe.plan import Plan, Progress, Twin
from n3check.probe.record import Record
from n3check.probe.segment import Segment
from n3check.probe.trace import Layout, Losses, Outcome, Start, Step
from n3check.probe.training import StoppingRule
from n3check.probe.watcher import Watcher


@implements(Subject)
@implements(Scripted)
@implements(Recording)
@implements(FoldSubject)
@implements(Preparing)
@implements(Scanning)
class ParallelN3fit(ObservedFit):
    _problem: N3fitProblem

    def __init__(self, problem: N3fitProblem, progress: Progress) -> None:
        super().__init__(problem, progress)
        self._program, self._tied_draws = Program(problem, True, progress), True
        self._keeps = bool(problem.keep)

    def prepare(self, replicas: tuple[int, ...]) -> tuple[N3fitProblem, dict[int, str]]:
        models = self._program.build(replicas, fresh=True, ahead=True)
        draws = Draws(models, tied=False)
        problem = replace(
            self._problem,
            training=models.training(),
            has_float64=backend.keeps_float64(),
            stopping_delta=models.has_stopping_delta,
            has_dropout=any(models.dropouts(slot) for slot in range(len(replicas))),
            separate_draws=draws.separate,
        )
        return problem, draws.own_seeds

    def scan(self, replicas: tuple[int, ...]) -> list[Fold]:
        return self._program.scan(replicas)

    def _build(self, replicas: tuple[int, ...]) -> N3fitStack:
        return self._stack_of(self._program.build(replicas, fresh=True))

    def _stack_of(self, models: N3fitModels) -> N3fitStack:
        return N3fitStack(models, self._problem.layout, tied_draws=self._tied_draws)

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        super().start(replicas, weights)
        return cast(N3fitStack, self._stacks[tuple(replicas)]).starts()

    def record(self, segment: Segment) -> Record:
        """Whether a fit repeats is a question about n3fit's own draws."""
        self._tied_draws = False
        return super().record(segment)

    def _train(self, stack: WatchedStack, watcher: Watcher, plan: Plan) -> Ending:
        """If n3fit's output is kept, the checked fit is one whole run of its command."""
        if not (self._keeps and plan.audit and not plan.until):
            return stack.train(watcher)
        watched, self._keeps = [], False

        def train(models: N3fitModels) -> None:
            self._stacks[plan.replicas] = own = self._stack_of(models)
            watched.append((own, own.watch(watcher, models.stopping)))

        try:
            self._program.finish(plan.replicas, train)
        except (CouldNotRun, OSError) as error:
            if not watched:
                raise
            cast(N3fitStack, stack).notes["lost_output"] = str(error)
        ((own, ended),) = watched
        return own.ending(watcher, ended)

    def replay(self, rule: StoppingRule, scripts: Sequence[Losses]) -> list[tuple[Outcome, int]]:
        models, losses = cast(N3fitStack, self._any_stack()).models, Losses.stack(scripts)
        scripted = ScriptedStopping(models, rule, len(scripts), losses.penalties.shape[2])
        for epoch in range(rule.epochs):
            if scripted.observe(epoch, losses.at((slice(None), epoch)), epoch == rule.epochs - 1):
                break
        return list(zip(outcomes(scripted.stopping, True), scripted.weights, strict=True))

    def held_out_effects(self, replicas: tuple[int, ...]) -> dict[int, float]:
        models = cast(hyperopt.FoldModels, cast(N3fitStack, self._stack(replicas)).models)
        held = () if models.partition.get("overfit") else replicas
        return {replica: models.held_out_effect(slot) for slot, replica in enumerate(held)}


@implements(Reference)
@implements(FoldReference)
@implements(Preparing)
class SequentialN3fit(OneAtATime):
    """Each replica has a model of its own, built after the others as in `n3fit CARD 1 -r N`.

    Its tables are constants of n3fit's graph, so a twin moves only the weights.
    """

    _problem: N3fitProblem

    def __init__(self, problem: N3fitProblem, progress: Progress) -> None:
        super().__init__(problem, progress)
        self._program = Program(problem, False, progress)
        self._stacks: dict[int, N3fitStack] = {}

    def prepare(self, replicas: tuple[int, ...]) -> tuple[N3fitProblem, dict[int, str]]:
        built = {n: self._program.build([n], fresh=n == replicas[0], ahead=True) for n in replicas}
        trainings = {number: models.training() for number, models in built.items()}
        first, *others = layouts = [State(models, None).layout for models in built.values()]
        problem = replace(
            self._problem,
            training=trainings[replicas[0]],
            trainings=trainings,
            layout=common_layout(layouts) if any(own != first for own in others) else None,
        )
        seeds = (Draws(models, tied=False).own_seeds for models in built.values())
        return problem, {number: seed for own in seeds for number, seed in own.items()}

    def _stack(self, replica: int | None = None) -> N3fitStack:
        replica = replica or next(iter(self._stacks or self._problem.trainings), 1)
        if replica not in self._stacks:
            models = self._program.build([replica], fresh=not self._stacks)
            self._stacks[replica] = N3fitStack(models, self._problem.layout)
        return self._stacks[replica]

    def layout(self) -> Layout:
        return self._stack().layout

    def environment(self) -> dict[str, Any]:
        return self._stack().environment()

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        starts: dict[int, Start] = {}
        for replica in replicas:
            stack = self._stack(replica)
            stack.reset()
            if weights and replica in weights:
                stack.set_weights(0, weights[replica])
            starts |= stack.starts()
        return starts

    def stopper(self, rule: StoppingRule) -> LoneStopper:
        """On JAX n3fit runs every epoch, so another backend's rounded budget is no measure."""
        stack, problem = self._stack(), self._problem
        ruled = (own for n, own in self._stacks.items() if problem.training_of(n).rule == rule)
        alike = backend.NAME == "jax" or problem.backend != "jax"
        return LoneStopper(stack.models, rule, next((own.budget for own in ruled if alike), 0))

    def _take(self, task: StepTask) -> Step:
        stack = self._stack(task.replica)
        stack.load(task.before[None])
        at = None if task.validate_at is None else task.validate_at[None]
        epoch = stack.step(task.epoch, at, task.imitation.gradient_scales)
        return epoch.step(0, stack.layout.weight_count)

    def _evaluate(
        self, what: str, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        stack = self._stack(replica)
        stack.load(state[None])
        return {name: values[0] for name, values in getattr(stack, what)().items()}

    def constants(self, replica: int) -> list[str]:
        return []

    def probe_optimizer(self, replica: int | None = None) -> np.ndarray:
        return self._stack(replica).spare.probe()

    def merit(self, twin: Twin | None) -> Figures:
        fold = self._problem.fold
        assert fold
        for replica, weights in fold.weights.items():
            self._stack(replica).load(nudge_state(weights, twin)[None])
        lone = [cast(hyperopt.FoldModels, self._stack(n).models) for n in fold.weights]
        return hyperopt.merit(lone, fold)
