"""Any stack of replicas that can be watched epoch by epoch, behind the interface of a subject."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .plan import Plan, Progress
from .record import Record
from .segment import Segment
from .trace import Layout, Outcome, ReplicaTrace, Start, Step, Trace
from .training import Trainable, most_epochs
from .watcher import Epoch, Watcher


class Ending(NamedTuple):
    """What a fit returns. Each member has one entry, or one row, for each replica."""

    outcomes: list[Outcome]
    weights: np.ndarray
    results: dict[str, np.ndarray]
    curves: dict[str, np.ndarray]
    variable_norms: np.ndarray | None = None  # as in `Trace`


class Stack(Protocol):
    """Some replicas in one model."""

    layout: Layout

    def environment(self) -> dict[str, Any]: ...

    def reset(self) -> None:
        """Return to the start."""

    def state(self) -> np.ndarray: ...

    def load(self, states: np.ndarray) -> None: ...

    def set_weights(self, slot: int, weights: np.ndarray) -> None:
        """Set one replica's weights in the way that this stack offers to its users."""

    def inputs(self) -> list[dict[str, np.ndarray]]: ...


def plant_nan(stack: Stack, plan: Plan, epochs: int) -> None:
    """Make a replica's first weight NaN, if the plan asks for it after so many epochs' updates."""
    if plan.poison and plan.poison.updates == epochs:
        states = stack.state()
        states[plan.replicas.index(plan.poison.replica), 0] = np.nan
        stack.load(states)


class WatchedStack(Stack, Protocol):
    def intermediates(self) -> dict[str, np.ndarray]: ...

    def train(self, watcher: Watcher) -> Ending:
        """The whole fit, from its start."""

    def step(self, epoch: int) -> Epoch:
        """Take this epoch from the present state."""


AnyStack = TypeVar("AnyStack", bound=Stack)


class FitOfStacks(ABC, Generic[AnyStack]):
    """A subject that builds a stack for each list of replicas, and keeps it."""

    def __init__(self, problem: Trainable, progress: Progress) -> None:
        self._problem, self._progress = problem, progress
        self._stacks: dict[tuple[int, ...], AnyStack] = {}  # building one takes seconds

    @abstractmethod
    def _build(self, replicas: tuple[int, ...]) -> AnyStack: ...

    def _stack(self, replicas: Sequence[int]) -> AnyStack:
        """The stack of these replicas, returned to its start."""
        key = tuple(replicas)
        if key not in self._stacks:
            self._stacks[key] = self._build(key)
        self._stacks[key].reset()
        return self._stacks[key]

    def _any_stack(self) -> AnyStack:
        return next(iter(self._stacks.values()), None) or self._stack([1])

    def layout(self) -> Layout:
        return self._any_stack().layout

    def environment(self) -> dict[str, Any]:
        return self._any_stack().environment()

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        stack = self._stack(replicas)
        for replica, vector in (weights or {}).items():
            stack.set_weights(replicas.index(replica), vector)
        return dict(zip(replicas, map(Start, stack.inputs(), stack.state())))

    def _loaded(self, states: Mapping[int, np.ndarray]) -> AnyStack:
        stack = self._stack(list(states))
        stack.load(np.stack(list(states.values())))
        return stack


class ObservedFit(FitOfStacks[WatchedStack]):
    def record(self, segment: Segment) -> Record:
        self._stacks.clear()
        record, starts = Record(segment.replicas), self.start(segment.replicas)
        record.add_start(self.layout(), list(starts.values()))
        record.add_end(self.run(Plan(segment.replicas), record))
        return record

    def run(self, plan: Plan, record: Record | None = None) -> Trace:
        stack, budget = self._stack(plan.replicas), most_epochs(self._problem, plan.replicas)
        initial, began = stack.state(), time.perf_counter()
        watcher = Watcher(plan, stack.layout, initial, budget, self._progress)
        watcher.record = record
        ending = self._train(stack, watcher, plan)
        seconds, inputs, replicas = time.perf_counter() - began, stack.inputs(), {}
        for slot, (number, outcome) in enumerate(zip(plan.replicas, ending.outcomes)):
            whole = plan.past_stops or outcome.stop_epoch is None
            epochs = watcher.epochs if whole else (outcome.stop_epoch or 0) + 1
            replicas[number] = ReplicaTrace(
                start=Start(inputs[slot], initial[slot]),
                history=watcher.history(slot).at(slice(epochs)),
                digests=watcher.digests(slot)[:epochs],
                outcome=outcome,
                weights=ending.weights[slot],
                results={name: float(values[slot]) for name, values in ending.results.items()},
                curves={name: values[slot] for name, values in ending.curves.items()},
                steps={
                    epoch: self._with_draws(tuple(plan.replicas), slot, epoch, step)
                    for epoch, step in watcher.steps(slot, epochs).items()
                },
            )
        return Trace.of(
            "parallel", self._problem, replicas, environment=stack.environment(),
            layout=stack.layout, seconds=seconds, variable_norms=ending.variable_norms,
        )  # fmt: skip

    def _train(self, stack: WatchedStack, watcher: Watcher, plan: Plan) -> Ending:
        return stack.train(watcher)

    def step(self, epoch: int, states: Mapping[int, np.ndarray]) -> dict[int, Step]:
        stack = self._loaded(states)
        taken, count = stack.step(epoch), stack.layout.weight_count
        return {
            replica: self._with_draws(tuple(states), slot, epoch, taken.step(slot, count))
            for slot, replica in enumerate(states)
        }

    def _with_draws(self, replicas: tuple[int, ...], slot: int, epoch: int, step: Step) -> Step:
        """With whatever the reference needs, beside the state, to take this step again."""
        return step

    def intermediates(
        self, replica: int, states: Mapping[int, np.ndarray]
    ) -> dict[str, np.ndarray]:
        slot = list(states).index(replica)
        return {name: values[slot] for name, values in self._loaded(states).intermediates().items()}
