"""The interface of a fit. The checks reach both sides through it and nothing else."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, TypeVarTuple

import numpy as np

from n3check.probe.plan import Plan, Twin
from n3check.probe.record import Record
from n3check.probe.segment import Segment
from n3check.probe.trace import Draws, Layout, Losses, Outcome, Start, Step, Trace
from n3check.probe.training import StoppingRule

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
Interface = TypeVar("Interface")


#: By replica and epoch.
Steps = dict[int, dict[int, Step]]

#: A subject runs at most this many epochs between two visits to the host.
CHUNK = 64
#: A call of `Reference.steps` names at most so many replicas, whose data the reference then keeps.
REPLICAS_IN_A_CALL = 8


def no_progress(label: str, done: int, total: int) -> None:
    """Show nothing."""


def implements(interface: type[Interface]) -> Callable[[type[Interface]], Any]:
    """Has mypy hold a fit to an interface, since the worker knows its class only by name."""
    return lambda fit: fit


def ahead(method: Callable[[*Arguments], Result], *arguments: *Arguments) -> Callable[[], Result]:
    """Let a fit in a worker start on this call. Returns what waits for the result."""
    if start := getattr(method, "ahead", None):
        return start(*arguments)
    return partial(method, *arguments)


class Imitation(NamedTuple):
    """A suspected fault, which the reference commits on purpose in one step."""

    gradient_scales: tuple[float, ...] | None = None  # one for each trainable weight
    single_precision: tuple[str, ...] = ()  # these of its `constants` pass through float32


class Fit(Protocol):
    def layout(self) -> Layout: ...

    def environment(self) -> dict[str, Any]:
        """Where this fit computes: `backend`, `device` and versions."""

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        """Set these replicas up, give some of them `weights`, and read back what each holds."""

    def run(self, plan: Plan) -> Trace: ...


class Subject(Fit, Protocol):
    """The fit under test: a stack of replicas. The interfaces below are optional."""

    def step(self, epoch: int, states: Mapping[int, np.ndarray]) -> dict[int, Step]:
        """Stack these replicas in this order, and take one epoch from these states."""

    def intermediates(
        self, replica: int, states: Mapping[int, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """One replica's values on the way to its loss, as `Reference.intermediates` names them."""


class Scripted(Protocol):
    def replay(self, rule: StoppingRule, scripts: Sequence[Losses]) -> list[tuple[Outcome, int]]:
        """Feed its stopper one script for each replica, all at once.

        Returns each outcome with the epoch whose weights the stopper would return.
        """


class Recording(Protocol):
    def environment(self) -> dict[str, Any]: ...

    def record(self, segment: Segment) -> Record:
        """Build the fit anew and run it. Before a kill, it leaves the record with the segment."""


class Staged(Protocol):
    """A subject that hands its audited steps over while it runs."""

    def begin(self, plan: Plan) -> None: ...

    def go_on(self, epochs: int) -> Steps | None:
        """The audited steps of so many more epochs; None once the fit is over."""

    def finish(self) -> Trace: ...


class Reference(Fit, Protocol):
    """The fit that is trusted."""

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
        """Take one epoch from the state `before` with these draws, and validate at `after`."""

    def steps(self, calls: Sequence[tuple[Any, ...]]) -> list[Step]:
        """As many calls of `step` with these arguments, but sooner."""

    def warm_up(self, replica: int) -> None:
        """Compile what this replica's steps will need."""

    def intermediates(
        self, replica: int, state: np.ndarray, twin: Twin | None
    ) -> dict[str, np.ndarray]:
        """The values on the way to the loss, in order. A name is `stage` or `stage: which`."""

    def replay(self, rule: StoppingRule, history: Losses) -> Outcome:
        """What its stopper makes of one replica's losses."""

    def constants(self, replica: int) -> list[str]:
        """Name the arrays of numbers that the losses read besides the weights."""

    def results(self, replica: int, weights: np.ndarray, twin: Twin | None) -> dict[str, float]:
        """What a fit that returns these weights reports."""

    def probe_optimizer(self, replica: int = 1) -> np.ndarray:
        """What its stock optimizer does with fixed gradients: (steps, quantities, values)."""
