"""What every reference does with its single steps: free fits, twins and replays."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, tee
from typing import Any, NamedTuple, Self

import numpy as np

from n3check.core.arrays import Arrays, under, within
from n3check.core.fit import Fit, Imitation
from n3check.core.horizon import follow_twins
from n3check.core.job import Problem
from n3check.core.rounding import overflow_limit
from n3check.fits.sequential import threads
from n3check.fits.sequential.nudges import nudge_state
from n3check.fits.sequential.stopping import AnyStopper
from n3check.probe.plan import Plan, Progress, Twin
from n3check.probe.trace import Draws, Losses, Outcome, ReplicaTrace, Start, Step, Trace, digest
from n3check.probe.training import StoppingRule


class StepTask(NamedTuple):
    """One epoch of a replica, on this twin's data."""

    replica: int
    epoch: int
    before: np.ndarray
    twin: Twin | None
    validate_at: np.ndarray | None = None  # by default, the state after the epoch
    draws: Draws | None = None
    imitation: Imitation = Imitation()  # only a diagnosis imitates a fault


@dataclass
class PartialFit:
    """How far the free fit of one replica has come, in a form that a checkpoint can hold."""

    state: np.ndarray
    history: list[Losses] = field(default_factory=list)
    digests: list[np.uint64] = field(default_factory=list)
    best_weights: np.ndarray | None = None
    twin_noise: np.ndarray | None = None
    first_noise: np.ndarray | None = None

    def saved(self, replica: int) -> Arrays:
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        arrays |= under("history", Losses.stack(self.history)._asdict())
        return under(f"replicas/{replica}", arrays | {"digests": np.array(self.digests, np.uint64)})

    @classmethod
    def restored(cls, arrays: Arrays) -> Self:
        history = Losses(**within("history", arrays))
        return cls(
            arrays["state"],
            list(map(history.at, range(history.epochs))),
            list(arrays["digests"]),
            arrays.get("best_weights"),
            arrays.get("twin_noise"),
            arrays.get("first_noise"),
        )


class OneAtATime(Fit):
    _side_by_side = False  # whether several threads may be in `_take`

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self._problem, self._progress, self._dtype = problem, progress, problem.training.dtype

    @abstractmethod
    def stopper(self, rule: StoppingRule) -> AnyStopper: ...

    @abstractmethod
    def _take(self, task: StepTask) -> Step: ...

    @abstractmethod
    def _evaluate(
        self, what: str, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        """The `results`, `curves` or `intermediates` at a state, on this twin's data."""

    def run(self, plan: Plan) -> Trace:
        began, replicas = time.perf_counter(), {}
        saved = plan.checkpoint.load() if plan.checkpoint else {}
        for replica, start in self.start(plan.replicas, plan.weights).items():
            own = within(f"replicas/{replica}", saved)
            fit = PartialFit.restored(own) if own else PartialFit(start.state)
            replicas[replica] = self._fit(replica, start, plan, fit, saved)
            saved |= fit.saved(replica) if plan.checkpoint else {}
        return Trace.of(
            "sequential", self._problem, replicas, environment=self.environment(),
            layout=self.layout(), seconds=time.perf_counter() - began,
        )  # fmt: skip

    def _fit(
        self, replica: int, start: Start, plan: Plan, fit: PartialFit, saved: Arrays
    ) -> ReplicaTrace:
        """Train one replica on to its stop. A checkpoint keeps `saved` for the other replicas."""
        rule = self._problem.training_of(replica).rule
        done, size, until = len(fit.history), self.layout().weight_count, plan.until
        steps = self._epochs(replica, fit.state, first=done)
        if plan.twins and not done:
            steps, preview = tee(self._running(steps))
            fit.twin_noise, fit.first_noise = self._twin_noise(replica, start, preview, plan)
            until = max(len(fit.twin_noise), 1) if plan.until_horizon else until

        stopper = self.stopper(rule)
        for epoch, losses in enumerate(fit.history):
            stopper.observe(epoch, losses)
        for epoch, step in enumerate(islice(steps, 0 if stopper.stopped else until), done):
            self._progress(f"sequential fit of replica {replica}", epoch, rule.epochs)
            fit.state = step.after
            fit.history.append(step.losses)
            fit.digests.append(digest(step.after[:size]))
            if stopper.observe(epoch, step.losses):
                fit.best_weights = step.after[:size]
            if plan.checkpoint:
                plan.checkpoint.save_if_due(lambda: saved | fit.saved(replica))
            if stopper.stopped:
                break

        returned = fit.state[:size] if fit.best_weights is None else fit.best_weights
        return ReplicaTrace(
            start=start,
            history=Losses.stack(fit.history),
            digests=np.array(fit.digests),
            outcome=stopper.outcome,
            weights=returned,
            results={} if plan.until_horizon else self.results(replica, returned, None),
            curves={} if plan.until_horizon else self._evaluate("curves", replica, returned, None),
            twin_noise=fit.twin_noise,
            first_noise=fit.first_noise,
        )

    def _epochs(
        self,
        replica: int,
        state: np.ndarray,
        twin: Twin | None = None,
        bias: float = 0.0,
        first: int = 0,
    ) -> Iterator[Step]:
        """Train freely, epoch after epoch. A twin may also err by `bias` in each update."""
        state = nudge_state(state, twin)
        for epoch in count(first):
            step = self._take(StepTask(replica, epoch, state, twin))
            state = step.after
            if twin and bias:
                state = state + (state - step.before) * (bias if twin.ulps > 0 else -bias)
                step = self._take(StepTask(replica, epoch, step.before, twin, validate_at=state))
            yield step

    def _twin_noise(
        self, replica: int, start: Start, steps: Iterator[Step], plan: Plan
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Train twins beside the replica's own `steps`, until it stops or they part from it."""

        def own_losses() -> Iterator[Losses]:
            stopper = self.stopper(self._problem.training_of(replica).rule)
            for epoch, step in enumerate(steps):
                self._progress(
                    f"measuring how rounding grows in replica {replica}, epoch", epoch, 0
                )
                sizes = abs(
                    np.hstack([step.losses.training, step.losses.validation, step.gradient_norms])
                )
                if not np.all(sizes < overflow_limit(self._dtype)):
                    return  # all twins would overflow alike, where a right subject need not
                yield step.losses
                stopper.observe(epoch, step.losses)
                if stopper.stopped:
                    return

        def losses_of(twin: Twin) -> Iterator[Losses]:
            epochs = self._epochs(replica, start.state, twin, plan.update_bias)
            return (step.losses for step in self._running(epochs))

        twins = {twin: losses_of(twin) for twin in plan.twins}
        return follow_twins(islice(own_losses(), plan.until), twins)

    def _running(self, epochs: Iterator[Step]) -> Iterator[Step]:
        return threads.one_ahead(epochs) if self._side_by_side else epochs

    def warm_up(self, replica: int) -> None:
        """Most have nothing to compile ahead."""

    def steps(self, calls: Sequence[tuple[Any, ...]]) -> list[Step]:
        each: Any = threads.each if self._side_by_side else map
        return list(each(lambda call: self.step(*call), calls))

    def step(
        self,
        replica: int,
        epoch: int,
        before: np.ndarray,
        after: np.ndarray,
        draws: Draws | None,
        twin: Twin | None,
        imitation: Imitation | None = None,
    ) -> Step:
        before, after = nudge_state(before, twin), nudge_state(after, twin)
        task = StepTask(replica, epoch, before, twin, after, draws, imitation or Imitation())
        return self._take(task)

    def replay(self, rule: StoppingRule, history: Losses) -> Outcome:
        return self.stopper(rule).follow(history)

    def results(self, replica: int, weights: np.ndarray, twin: Twin | None) -> dict[str, float]:
        results = self._evaluate("results", replica, nudge_state(weights, twin), twin)
        return {name: float(value) for name, value in results.items()}

    def intermediates(
        self, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        return self._evaluate("intermediates", replica, nudge_state(state, twin), twin)
