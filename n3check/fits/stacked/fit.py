"""The stacked fit, behind the interface of a subject."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from n3check.core.fit import Recording, Scripted, Staged, Steps, Subject, implements, no_progress
from n3check.core.job import Modelled, examples, of_replica
from n3check.core.layouts import layout_for_all
from n3check.fits.stacked.loop import TrainingLoop
from n3check.fits.stacked.recorder import step_of
from n3check.fits.stacked.run import RecordedRun, StackedRun
from n3check.fits.stacked.stacks import Stacks
from n3check.fits.stacked.stopper import replay_scripts
from n3check.probe.observed import FitOfStacks
from n3check.probe.plan import Plan, Progress
from n3check.probe.record import Record
from n3check.probe.segment import Segment
from n3check.probe.trace import Layout, Losses, Outcome, ReplicaTrace, Start, Step, Trace
from n3check.probe.training import StoppingRule


@implements(Subject)
@implements(Scripted)
@implements(Recording)
@implements(Staged)
class StackedFit(FitOfStacks[Stacks]):
    _problem: Modelled

    def __init__(self, problem: Modelled, progress: Progress = no_progress) -> None:
        super().__init__(problem, progress)
        self._shared: dict[str, Any] = {}
        self._layouts: dict[Hashable, Layout] = {}

    def _build(self, replicas: tuple[int, ...]) -> Stacks:
        groups: dict[Hashable, list[int]] = {}
        for replica in replicas:
            groups.setdefault(self._kind(replica), []).append(replica)
        loops = {tuple(own): self._loop(own, len(groups)) for own in groups.values()}
        kinds = {self._kind(replica): replica for replica in examples(self._problem)}
        for kind in kinds.keys() - self._layouts.keys():  # so that any stack has one layout
            self._loop([kinds[kind]])
        return Stacks(replicas, loops, layout_for_all(self._layouts[k] for k in kinds | groups))

    def _kind(self, replica: int) -> Hashable:
        """Replicas of one kind share a stack."""
        return id(of_replica(self._problem, replica)), repr(self._problem.training_of(replica))

    def _loop(self, replicas: list[int], stacks: int = 1) -> TrainingLoop:
        problem = of_replica(self._problem, replicas[0])
        model = resolve_name(problem.models["parallel"])(problem, replicas, self._shared)
        loop = TrainingLoop(model, problem.training_of(replicas[0]), len(replicas), stacks)
        self._layouts[self._kind(replicas[0])] = loop.layout
        return loop

    def start(
        self, replicas: Sequence[int], weights: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, Start]:
        starts = super().start(replicas, weights)
        if len(examples(self._problem)) == 1:
            return starts
        built = self._stacks[tuple(replicas)].training_of
        return {n: replace(starts[n], settings=built(i).told) for i, n in enumerate(replicas)}

    def run(self, plan: Plan) -> Trace:
        self.begin(plan)
        return self.finish()

    def begin(self, plan: Plan) -> None:
        self._run = StackedRun(self._stack(plan.replicas), plan)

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
        self._shared.clear()
        loop = self._stack(segment.replicas)
        changes = (e for n in segment.replicas for e in self._problem.training_of(n).schedule[:1])
        record = Record(segment.replicas, schedule_step=min(changes, default=None))
        record.add_start(loop.layout, list(map(Start, loop.inputs(), loop.state())))
        trace = self._trace(RecordedRun(loop, segment, record))
        record.add_end(trace)
        record.writes = list(range(1, record.epochs + 1))  # it can be told to save anywhere
        record.waiting = _waiting([replica.outcome for replica in trace.replicas.values()])
        return record

    def _trace(self, run: StackedRun) -> Trace:
        loop, plan, recorders = run.loop, run.plan, run.recorders
        run.train(self._progress)
        assert run.last is not None
        returned, inputs, outcomes = loop.finish(run.last), loop.inputs(), loop.outcomes()
        replicas = {
            replica: ReplicaTrace(
                start=Start(inputs[slot], run.initial[slot]),
                history=recorders[slot].history(),
                digests=recorders[slot].digests(),
                outcome=outcomes[slot],
                steps=recorders[slot].steps(),
                odd=np.array(recorders[slot].odd, int) if run.is_screened else None,
                **returned[slot]._asdict(),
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

    def intermediates(
        self, replica: int, states: Mapping[int, np.ndarray]
    ) -> dict[str, np.ndarray]:
        return self._loaded(states).intermediates_of(list(states).index(replica))

    def replay(self, rule: StoppingRule, scripts: Sequence[Losses]) -> list[tuple[Outcome, int]]:
        return replay_scripts(rule, scripts, self._problem.training.dtype)


def _waiting(outcomes: list[Outcome]) -> int | None:
    """The middle of the longest wait after a best epoch, which the loop judges one pass later."""
    spans = [(stop - best, best) for _, stop, best in outcomes if stop and best is not None]
    length, best = max(spans, default=(0, 0))
    return best + 1 + length // 2 if length > 1 else None
