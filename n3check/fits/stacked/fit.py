"""The stacked fit, behind the interface of a subject."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name

import numpy as np

from n3check.core.errors import BadInput
from n3check.core.fit import Recording, Scripted, Staged, Steps, Subject, implements, no_progress
from n3check.core.job import Modelled
from n3check.fits.stacked.loop import TrainingLoop
from n3check.fits.stacked.recorder import step_of
from n3check.fits.stacked.run import RecordedRun, Run
from n3check.fits.stacked.stopper import replay_scripts
from n3check.probe.observed import FitOfStacks
from n3check.probe.plan import Plan, Progress
from n3check.probe.record import Record
from n3check.probe.segment import Segment
from n3check.probe.trace import Losses, Outcome, ReplicaTrace, Start, Step, Trace
from n3check.probe.training import StoppingRule, Training


@implements(Subject)
@implements(Scripted)
@implements(Recording)
@implements(Staged)
class StackedFit(FitOfStacks[TrainingLoop]):
    _problem: Modelled

    def __init__(self, problem: Modelled, progress: Progress = no_progress) -> None:
        super().__init__(problem, progress)

    def _build(self, replicas: tuple[int, ...]) -> TrainingLoop:
        training = _one_training(self._problem, replicas)
        model = resolve_name(self._problem.models["parallel"])(self._problem, replicas)
        return TrainingLoop(model, training, len(replicas))

    def run(self, plan: Plan) -> Trace:
        self.begin(plan)
        return self.finish()

    def begin(self, plan: Plan) -> None:
        self._run = Run(self._stack(plan.replicas), plan)

    def go_on(self, epochs: int) -> Steps | None:
        """Train about so many more, and hand their audited steps over. None once it has ended."""
        if self._run.last is not None:
            return None
        self._run.train(self._progress, epochs)
        recorders = zip(self._run.plan.replicas, self._run.recorders, strict=True)
        return {replica: recorder.hand_over() for replica, recorder in recorders}

    def finish(self) -> Trace:
        """Train to the end. The trace lacks the steps that were handed over."""
        return self._trace(vars(self).pop("_run"))

    def record(self, segment: Segment) -> Record:
        self._stacks.clear()
        loop = self._stack(segment.replicas)
        record = Record(segment.replicas, schedule_step=next(iter(loop.training.schedule), None))
        record.add_start(loop.layout, list(map(Start, loop.inputs(), loop.state())))
        trace = self._trace(RecordedRun(loop, segment, record))
        record.add_end(trace)
        record.writes = list(range(1, record.epochs + 1))  # it can be told to save anywhere
        record.waiting = _waiting([replica.outcome for replica in trace.replicas.values()])
        return record

    def _trace(self, run: Run) -> Trace:
        loop, plan, recorders = run.loop, run.plan, run.recorders
        run.train(self._progress)
        assert run.last is not None
        weights = loop.stopper.returned_weights(run.last[:, : loop.layout.weight_count])
        loop.load(weights)
        results, invariants = loop.model.results(), loop.model.invariants()
        curves = loop.model.curves()
        inputs, outcomes = loop.inputs(), loop.stopper.outcomes()
        replicas = {
            replica: ReplicaTrace(
                start=Start(inputs[slot], run.initial[slot]),
                history=recorders[slot].history(),
                digests=recorders[slot].digests(),
                outcome=outcomes[slot],
                weights=weights[slot],
                results={name: float(values[slot]) for name, values in results.items()},
                invariants=invariants[slot],
                curves={name: values[slot] for name, values in curves.items()},
                steps=recorders[slot].steps(),
            )
            for slot, replica in enumerate(plan.replicas)
        }
        return Trace.of(
            "parallel", self._problem, replicas, environment=loop.environment(),
            layout=loop.layout, seconds=run.seconds, variable_norms=run.variable_norms,
        )  # fmt: skip

    def step(self, epoch: int, states: Mapping[int, np.ndarray]) -> dict[int, Step]:
        loop = self._loaded(states)
        loop.skip_to(epoch)
        records = loop.advance(2)
        return {replica: step_of(records.of(slot), 0) for slot, replica in enumerate(states)}

    def replay(self, rule: StoppingRule, scripts: Sequence[Losses]) -> list[tuple[Outcome, int]]:
        return replay_scripts(rule, scripts, self._problem.training.dtype)


def _one_training(problem: Modelled, replicas: Sequence[int]) -> Training:
    first = problem.training_of(replicas[0])
    for replica in replicas[1:]:
        own = vars(problem.training_of(replica))
        if unlike := [name for name, value in vars(first).items() if own[name] != value]:
            raise BadInput(
                f"the stacked fit needs replicas with the same settings, but replicas "
                f"{replicas[0]} and {replica} differ in: {', '.join(unlike)}"
            )
    return first


def _waiting(outcomes: list[Outcome]) -> int | None:
    """The middle of the longest wait after a best epoch, which the loop judges one pass later."""
    spans = [(stop - best, best) for _, stop, best in outcomes if stop and best is not None]
    length, best = max(spans, default=(0, 0))
    return best + 1 + length // 2 if length > 1 else None
