"""Parallel n3fit behind the interface of a subject, and sequential n3fit behind a reference's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from n3check.core.fit import Recording, Reference, Scripted, Subject, implements
from n3check.fits.n3fit import hooks
from n3check.fits.n3fit.problem import N3fitProblem
from n3check.fits.n3fit.program import Program
from n3check.fits.n3fit.stack import N3fitStack
from n3check.fits.sequential.reference import OneAtATime, StepTask
from n3check.fits.sequential.stopping import AnyStopper
from n3check.probe.observed import Ending, ObservedFit, WatchedStack
from n3check.probe.plan import Plan, Progress, Twin
from n3check.probe.trace import Layout, Losses, Outcome, Start, Step
from n3check.probe.training import StoppingRule
from n3check.probe.watcher import Watcher


@implements(Subject)
@implements(Scripted)
@implements(Recording)
class ParallelN3fit(ObservedFit):
    _problem: N3fitProblem

    def __init__(self, problem: N3fitProblem, progress: Progress) -> None:
        super().__init__(problem, progress)
        self._program, self._keeps = Program(problem, True, progress), bool(problem.keep)

    def _build(self, replicas: tuple[int, ...]) -> N3fitStack:
        return N3fitStack(self._program.build(replicas, fresh=True), self._problem.training)

    def _train(self, stack: WatchedStack, watcher: Watcher, plan: Plan) -> Ending:
        """If n3fit's output is kept, the checked fit is one whole run of its command."""
        if not (self._keeps and plan.audit and not plan.until):
            return stack.train(watcher)
        watched = []

        def train(models: hooks.Models) -> None:
            self._stacks[plan.replicas] = own = N3fitStack(models, self._problem.training)
            watched.append((own, own.watch(watcher, models.stopping)))

        self._keeps = False
        self._program.finish(plan.replicas, train)
        ((own, outcomes),) = watched
        return own.ending(watcher, outcomes)

    def replay(self, rule: StoppingRule, scripts: Sequence[Losses]) -> list[tuple[Outcome, int]]:
        stack, losses = self._any_stack(), Losses.stack(scripts)
        assert isinstance(stack, N3fitStack)
        scripted = hooks.ScriptedStopping(
            stack.models, rule, len(scripts), losses.penalties.shape[2]
        )
        for epoch in range(rule.epochs):
            if scripted.observe(epoch, losses.at((slice(None), epoch)), epoch == rule.epochs - 1):
                break
        return list(zip(hooks.outcomes(scripted.stopping, True), scripted.weights, strict=True))


@implements(Reference)
class SequentialN3fit(OneAtATime):
    """Each replica has a model of its own, built after the others as in `n3fit CARD 1 -r N`.

    Its tables are constants of n3fit's graph, so a twin moves only the weights.
    """

    def __init__(self, problem: N3fitProblem, progress: Progress) -> None:
        super().__init__(problem, progress)
        self._program = Program(problem, False, progress)
        self._stacks: dict[int, N3fitStack] = {}

    def _stack(self, replica: int | None = None) -> N3fitStack:
        replica = replica or next(iter(self._stacks), 1)
        if replica not in self._stacks:
            models = self._program.build([replica], fresh=not self._stacks)
            self._stacks[replica] = N3fitStack(models, self._problem.training_of(replica))
        return self._stacks[replica]

    def layout(self) -> Layout:
        return self._stack().layout

    def environment(self) -> dict[str, Any]:
        return self._stack().environment()

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        starts = {}
        for replica in replicas:
            stack = self._stack(replica)
            stack.reset()
            if weights and replica in weights:
                stack.set_weights(0, weights[replica])
            starts[replica] = Start(stack.inputs()[0], stack.state()[0])
        return starts

    def stopper(self, rule: StoppingRule) -> "_LoneStopper":
        stack, own = self._stack(), self._problem.training_of(next(iter(self._stacks)))
        return _LoneStopper(stack.models, rule, stack.budget if rule == own.rule else 0)

    def _take(self, task: StepTask) -> Step:
        assert not task.draws, "n3fit makes its own draws"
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

    def probe_optimizer(self) -> np.ndarray:
        return self._stack().spare.probe()


class _LoneStopper(AnyStopper):
    """`budget`: the updates that n3fit makes, where that may not be the rule's epochs."""

    def __init__(self, models: hooks.Models, rule: StoppingRule, budget: int) -> None:
        self._models, self._rule, self._last = models, rule, (budget or rule.epochs) - 1
        self._scripted: hooks.ScriptedStopping | None = None

    def observe(self, epoch: int, losses: Losses) -> bool:
        if not self._scripted:
            penalties = len(losses.penalties)
            self._scripted = hooks.ScriptedStopping(self._models, self._rule, 1, penalties)
        ends = self._scripted.observe(epoch, Losses.stack([losses]), epoch == self._last)
        (self.outcome,) = hooks.outcomes(self._scripted.stopping, ends)
        return self.outcome.best_epoch == epoch
