"""Sharing sequential fits out. A stand-in for the worker hands out a stored trace's replica."""

import asyncio
import os
import re
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from in_process import n3check
from support import DATA, problem_of

from n3check.core.errors import BadInput, CouldNotRun, Crashed
from n3check.core.fit import no_progress
from n3check.core.job import Job
from n3check.formats.trace import read_trace
from n3check.launch import cluster, cores
from n3check.launch.cores import Cores, RetryingWorker
from n3check.launch.finished import FinishedFits
from n3check.launch.sharing import Sharing
from n3check.probe.plan import Plan

pytestmark = pytest.mark.waits

STORED = read_trace(DATA / "sequential-1.h5")
PLAN = Plan((3, 1, 7, 2))


def trace_of(number):
    own = next(iter(STORED.replicas.values()))
    return replace(STORED, replicas={number: replace(own, weights=own.weights + number)})


class Workers:
    """Stands for the class `Worker`, and for a fit. `before` sees each replica first."""

    def __init__(self):
        self.started, self.closed, self.trained = [], [], []
        self.before = lambda number: None

    def __call__(self, job, progress=None, limit=None):
        self.started.append(job)
        return self

    def fit(self, job, interface):
        return self

    def close(self):
        self.closed.append(True)

    def run(self, plan):
        (number,) = plan.replicas
        self.before(number)
        self.trained.append(number)
        return trace_of(number)

    def fail(self, error, replica, times=99):
        errors = [error] * times

        def before(number):
            if number == replica and errors:
                raise errors.pop()

        self.before = before


@pytest.fixture(scope="module")
def job():
    return Job(problem_of("quick.yml"), "sequential", "tensorflow")


@pytest.fixture(autouse=True)
def workers(monkeypatch, tmp_path):
    monkeypatch.setenv("N3CHECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cores, "Worker", stand_in := Workers())
    return stand_in


def shared_out(workers, job, plan=PLAN, **where):
    return Sharing.of(**where).around(workers, job, no_progress).run(plan)


def assert_whole(trace):
    assert tuple(trace.replicas) == PLAN.replicas
    for number, own in trace.replicas.items():
        np.testing.assert_array_equal(own.weights, trace_of(number).replicas[number].weights)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_two_jobs_run_at_once_and_each_replica_once(workers, job):
    barrier = threading.Barrier(2, timeout=30)
    workers.before = lambda number: barrier.wait()
    assert_whole(shared_out(workers, job, jobs=2))
    assert sorted(workers.trained) == sorted(PLAN.replicas)
    assert len(workers.started) == len(workers.closed) == 1


def test_by_default_only_long_work_gets_more_workers(workers, job, monkeypatch):
    monkeypatch.setattr(cores, "available_cores", lambda: 2)
    monkeypatch.setattr(cores, "available_memory", lambda: 1 << 40)
    shared_out(workers, job)
    assert not workers.started
    monkeypatch.setattr(cores, "_START_SECONDS", 0.01)
    workers.before = lambda number: eventually(lambda: workers.started)
    assert_whole(shared_out(workers, job))
    assert len(workers.started) == 1


def test_a_helpers_error_is_raised(workers, job):
    workers.before = lambda number: 1 / 0
    own = Workers()
    own.before = lambda number: eventually(lambda: workers.started)
    with pytest.raises(ZeroDivisionError):
        Cores(job, own, 2).run({n: Plan((n,)) for n in (1, 2)}, lambda *done: None)
    assert workers.closed


def test_a_lost_worker_is_replaced(workers, job):
    workers.fail(CouldNotRun("killed"), 1, times=2)
    assert list(RetryingWorker(job).run(Plan((1,))).replicas) == [1]
    assert (len(workers.started), len(workers.closed)) == (3, 2)


@pytest.mark.parametrize(("error", "tries"), [(CouldNotRun("killed"), 3), (Crashed("a bug"), 1)])
def test_a_hand_gives_up(workers, job, error, tries):
    workers.fail(error, 1)
    with pytest.raises(type(error)):
        RetryingWorker(job).run(Plan((1,)))
    assert len(workers.started) == tries


def test_a_restart_redoes_only_what_is_missing_or_damaged(workers, job, tmp_path):
    workers.fail(Crashed("a bug"), 2, times=1)
    with pytest.raises(Crashed):
        shared_out(workers, job, jobs=1)
    next(tmp_path.glob("cache/jobs/*/1.h5")).write_bytes(b"damaged")
    workers.trained.clear()
    assert_whole(trace := shared_out(workers, job, jobs=1))
    assert (workers.trained, trace.environment["reused_replicas"]) == ([1, 2], [3, 7])
    assert not list(tmp_path.glob("cache/jobs/*"))


def test_a_full_disk_costs_no_finished_replica(workers, tmp_path, monkeypatch):
    def full(trace, path):
        raise CouldNotRun("no space left")

    monkeypatch.setattr("n3check.launch.card.Worker", workers)
    workers.dead, workers.channel = False, lambda job: workers.ask
    workers.ask = lambda method, arguments: lambda: getattr(workers, method)(*arguments)
    words = "fit", "quick.yml", "--mode=sequential", "--jobs=1", "--out", tmp_path / "t.h5"
    with monkeypatch.context() as patch:
        patch.setattr("n3check.workflows.fit.write_trace", full)
        with pytest.raises(CouldNotRun, match="no space"):
            n3check(*words)
    assert n3check(*words)[0] == 0
    assert workers.trained == [4, 5, 6]
    assert not list(tmp_path.glob("cache/jobs/*"))


def test_finished_fits_serve_no_other_fit(job, monkeypatch):
    FinishedFits(job, PLAN).put(1, trace_of(1))
    assert FinishedFits(replace(job, problem=problem_of("quick.yml")), PLAN).take(1)
    groups = tuple(replace(g, covariance=1.01 * g.covariance) for g in job.problem.groups)
    for problem in (replace(job.problem, groups=groups), problem_of("quick.yml", {"nnseed": 1})):
        assert not FinishedFits(replace(job, problem=problem), PLAN).take(1)
    assert not FinishedFits(replace(job, backend="jax"), PLAN).take(1)
    assert not FinishedFits(job, replace(PLAN, weights={1: np.zeros(3)})).take(1)
    monkeypatch.setattr("n3check.launch.finished.code_digest", lambda: "another")
    assert not FinishedFits(job, PLAN).take(1)


def test_clearing_removes_only_abandoned_shelves(job, tmp_path):
    for name, days in (("a" * 24, 31), ("b" * 24, 1), ("mine", 31)):
        (folder := tmp_path / "cache" / "jobs" / name).mkdir(parents=True)
        os.utime(folder, (time.time() - days * 86400,) * 2)
    FinishedFits(job, PLAN).clear()
    assert sorted(folder.name for folder in tmp_path.glob("cache/jobs/*")) == ["b" * 24, "mine"]


def test_a_cache_that_cannot_be_written_costs_no_fit(workers, job, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert_whole(shared_out(workers, job, jobs=1))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sequential --jobs 0", "at least 1"),
        ("sequential --jobs two", "at least 1"),
        ("sequential --cluster pbs", "neither `slurm` nor an address"),
        ("sequential --cluster 127.0.0.1:70000", "neither `slurm` nor an address"),
        ("sequential --cluster 127.0.0.1:1 --jobs 2", "does not apply"),
        ("sequential --jobs 2 --checkpoint c.h5", "without --checkpoint"),
        ("parallel --jobs 2", "only to --mode sequential"),
    ],
)
def test_bad_input(words, message, tmp_path):
    status, text = n3check("fit", "quick.yml", "--out", tmp_path / "t.h5", "--mode", *words.split())
    assert status == 2
    assert message in text


def test_another_programs_reference_stays_at_home(job):
    with pytest.raises(BadInput, match="--reference independent"):
        Sharing(cluster="slurm").require_portable(replace(job, fit="program:Fit"))


@pytest.fixture
def dask_cluster(monkeypatch):
    """Its two workers are threads of this process, and talk to it over loopback."""
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.1)
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp://", host="127.0.0.1",
        dashboard_address="127.0.0.1:0", worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as started:  # fmt: skip
        yield started


def test_a_scheduler_runs_each_replica_and_leaves_no_process(workers, job, dask_cluster):
    assert_whole(shared_out(workers, job, cluster=dask_cluster.scheduler_address))
    assert sorted(workers.trained) == sorted(PLAN.replicas)
    assert 1 <= len(workers.started) == len(workers.closed) <= 2


def test_a_lost_dask_workers_replica_runs_again(workers, job, dask_cluster):
    from distributed import get_worker

    seen, ended = [], threading.Event()

    def before(number):
        seen.append(number)
        if number == 7 and seen.count(7) == 1:
            (worker := get_worker()).loop.add_callback(worker.close, executor_wait=False)
            ended.wait(30)

    workers.before = before
    try:
        assert_whole(shared_out(workers, job, cluster=dask_cluster.scheduler_address))
    finally:
        ended.set()
    assert seen.count(7) == 2


def test_a_crash_on_the_cluster_is_reported(workers, job, dask_cluster):
    workers.fail(Crashed("a bug"), 7)
    with pytest.raises(Crashed, match="a bug"):
        shared_out(workers, job, cluster=dask_cluster.scheduler_address)


@pytest.mark.slow  # dask takes 30 s to close a cluster without its scheduler
def test_a_scheduler_that_goes_away_ends_the_run(workers, job, dask_cluster, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 2)
    gone, scheduler = threading.Event(), dask_cluster.scheduler
    workers.before = lambda number: (scheduler.loop.add_callback(scheduler.close), gone.wait(30))
    try:
        with pytest.raises(CouldNotRun, match=r"the cluster .* failed"):
            shared_out(workers, job, cluster=dask_cluster.scheduler_address)
    finally:
        gone.set()
    assert workers.started


@pytest.mark.parametrize("part", ["n3check's source", "keras"])
def test_a_worker_with_another_installation_refuses(workers, part):
    theirs = cluster._installation("tensorflow") | {part: "other"}
    with pytest.raises(CouldNotRun, match=f"{part}: other -> "):
        cluster._run("run", theirs, b"", b"")
    assert not workers.started


def test_the_process_of_a_killed_command_ends(workers, job, monkeypatch):
    monkeypatch.setattr(cluster, "_IDLE_SECONDS", 0.05)
    cluster._run(
        "run", cluster._installation(job.backend), *map(cluster._packed, (job, Plan((1,))))
    )
    assert eventually(lambda: workers.closed)


def test_slurm_that_is_absent_or_refuses_is_no_long_wait(workers, job, tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CouldNotRun, match="no sbatch"):
        Sharing.of(cluster="slurm")
    (mock := tmp_path / "sbatch").write_text("#!/bin/sh\necho invalid account >&2; exit 1\n")
    mock.chmod(0o755)
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.1)
    loopback = {"jobqueue.slurm.scheduler-options": {"host": "127.0.0.1"}}
    with (
        pytest.importorskip("dask").config.set(loopback),
        pytest.raises(CouldNotRun, match="sbatch failed: invalid account"),
    ):
        shared_out(workers, job, cluster="slurm", jobs=2)


def test_a_mock_slurm_job_that_ends_is_replaced(workers, job, tmp_path, monkeypatch):
    """The mock keeps each job's script, and a thread plays the worker that it names."""
    pytest.importorskip("dask_jobqueue")
    import dask
    import distributed

    for name, script in (("sbatch", 'tail -n 2 "$1" >> jobs; echo 7'), ("scancel", "touch ended")):
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}; {script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "jobs").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.1)

    def submitted():
        return re.findall(r"(tcp://127\.0\.0\.1:\d+) --name (\S+)", (tmp_path / "jobs").read_text())

    async def play(address, name, over):
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with distributed.Worker(address, name=name, nthreads=1, **loopback):
            while not over.is_set():
                await asyncio.sleep(0.02)

    def nodes():
        for index, over in enumerate(ends):
            if eventually(lambda count=index: len(submitted()) > count):
                asyncio.run(play(*submitted()[index], over))

    def before(number):
        if not ends[0].is_set():
            ends[0].set()
            time.sleep(0.5)

    ends, workers.before = (threading.Event(), threading.Event()), before
    (thread := threading.Thread(target=nodes, daemon=True)).start()
    with dask.config.set({
        "jobqueue.slurm.scheduler-options": {"host": "127.0.0.1"},
        "distributed.deploy.lost-worker-timeout": "0.1s",
    }):  # fmt: skip
        try:
            assert_whole(shared_out(workers, job, cluster="slurm", jobs=1))
        finally:
            ends[1].set()
            thread.join()
    assert len(submitted()) == 2
    assert (tmp_path / "ended").exists()


def test_a_cluster_without_workers_is_named_and_given_up(workers, job, dask_cluster):
    dask_cluster.scale(0)
    assert eventually(lambda: not dask_cluster.scheduler.workers)
    sharing, said = Sharing.of(cluster=dask_cluster.scheduler_address, wait_limit=0.5), []
    with pytest.raises(CouldNotRun, match=r"no worker that answers; gave up at --wait-limit 0\.5"):
        sharing.around(workers, job, lambda label, *_: said.append(label)).run(PLAN)
    assert "no worker that answers; seconds waited" in said[0]


def test_a_slow_replica_on_a_cluster_is_waited_for(workers, job, dask_cluster):
    workers.before = lambda number: time.sleep(4 * (number == 7))
    assert_whole(shared_out(workers, job, cluster=dask_cluster.scheduler_address, wait_limit=2))


def test_slurm_jobs_that_never_start_are_given_up(workers, job, tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    for name, script in (("sbatch", "echo 7"), ("scancel", f"touch {tmp_path}/cancelled")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 0.1)
    loopback = {"jobqueue.slurm.scheduler-options": {"host": "127.0.0.1"}}
    with (
        pytest.importorskip("dask").config.set(loopback),
        pytest.raises(CouldNotRun, match="slurm has no worker that answers"),
    ):
        shared_out(workers, job, cluster="slurm", jobs=1, wait_limit=1)
    assert (tmp_path / "cancelled").exists()
