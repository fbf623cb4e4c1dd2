"""Share a reference's free fits out, one replica a job: over local cores, or over a cluster.

Each job runs in a worker with the same settings, so on like processors no bit depends on where.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, cast

from n3check.core.errors import BadInput
from n3check.core.fit import Fit
from n3check.core.job import Job
from n3check.launch.cluster import Cluster, require_usable
from n3check.launch.cores import Cores
from n3check.launch.finished import FinishedFits
from n3check.launch.waiting import DEFAULT_LIMIT, WaitLimit
from n3check.probe.plan import Plan, Progress
from n3check.probe.trace import Trace

Remote = TypeVar("Remote", bound=Fit)


@dataclass(frozen=True)
class Sharing:
    """Where jobs go: to `jobs` local processes, to a scheduler's address, or to `slurm`."""

    jobs: int | None = None
    cluster: str | None = None
    limit: WaitLimit = DEFAULT_LIMIT

    @classmethod
    def of(cls, jobs: Any = None, cluster: str | None = None, wait_limit: Any = None) -> Self:
        if jobs is not None and not re.fullmatch(r"0*[1-9][0-9]{0,8}", str(jobs)):
            raise BadInput(f"--jobs: must be a whole number of at least 1, not {jobs!r}")
        if cluster is not None:
            require_usable(cluster, jobs)
        return cls(None if jobs is None else int(jobs), cluster, WaitLimit.of(wait_limit))

    def require_portable(self, job: Job) -> None:
        if self.cluster and not _is_own(job):
            raise BadInput(
                "--cluster: only n3check's own reference runs on a cluster; "
                "for n3fit, add --reference independent"
            )

    def around(
        self,
        fit: Remote,
        job: Job,
        progress: Progress,
        done: Callable[[FinishedFits], None] = FinishedFits.clear,
    ) -> Remote:
        """The job's fit, with a `run` that shares its replicas out. `done` gets their store."""
        return cast(Remote, _SharedOut(self, fit, job, progress, done)) if _is_own(job) else fit


LOCAL = Sharing()


def _is_own(job: Job) -> bool:
    """In another program, one replica may leave something behind for the next."""
    return job.mode == "sequential" and job.fit is None


@dataclass
class _SharedOut:
    _sharing: Sharing
    _fit: Fit
    _job: Job
    _progress: Progress
    _done: Callable[[FinishedFits], None]

    def __getattr__(self, method: str) -> Any:
        return getattr(self._fit, method)

    def run(self, plan: Plan) -> Trace:
        if plan.checkpoint:  # one file follows the replicas in their order
            return self._fit.run(plan)
        plans = {
            n: replace(
                plan, replicas=(n,), weights={k: w for k, w in plan.weights.items() if k == n}
            )
            for n in plan.replicas
        }
        kept = FinishedFits(self._job, plan)
        traces = {n: trace for n in plans if (trace := kept.take(n))}
        reused = list(traces)

        def finished(replica: int, trace: Trace) -> None:
            traces[replica] = trace
            kept.put(replica, trace)
            self._progress("sequential fits", len(traces), len(plans))

        if todo := {n: own for n, own in plans.items() if n not in traces}:
            self._share_out(todo, finished)
        self._done(kept)
        return _joined([traces[n] for n in plan.replicas], reused)

    def _share_out(self, plans: Mapping[int, Plan], finished: Callable[[int, Trace], None]) -> None:
        """Call `finished` once for each plan, in any order, but for one at a time."""
        limit = replace(self._sharing.limit, progress=self._progress)
        if address := self._sharing.cluster:
            Cluster(self._job, address, self._sharing.jobs, limit).run(plans, finished)
        else:
            Cores(self._job, self._fit, self._sharing.jobs, limit).run(plans, finished)


def _joined(traces: list[Trace], reused: list[int]) -> Trace:
    """`other_machines` holds how a cluster's workers differ from that of the first replica."""
    environment, others = dict(traces[0].environment), list[dict[str, Any]]()
    for trace in traces:
        unlike = {k: v for k, v in trace.environment.items() if v != environment.get(k)}
        others += [unlike] if unlike and unlike not in others else []
    notes = {"other_machines": others, "reused_replicas": reused}
    return replace(
        traces[0],
        environment=environment | {key: value for key, value in notes.items() if value},
        replicas={n: own for trace in traces for n, own in trace.replicas.items()},
        rules={n: t.rule for t in traces for n in t.replicas if t.rule != traces[0].rule} or None,
        seconds=sum(trace.seconds for trace in traces),
    )
