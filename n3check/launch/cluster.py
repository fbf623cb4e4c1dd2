"""Run jobs on dask.distributed. A job and its trace travel through dask, so no disk is shared."""

import io
import re
import shutil
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

from n3check.core.environment import differences, packages_in
from n3check.core.errors import BadInput, CouldNotRun, N3CheckError
from n3check.core.job import Job
from n3check.launch.cores import RetryingWorker
from n3check.launch.finished import code_digest
from n3check.launch.waiting import DEFAULT_LIMIT, Silence, WaitLimit
from n3check.launch.worker import VOCABULARY
from n3check.probe.plan import Plan
from n3check.probe.trace import Trace
from n3check.probe.wire import Message

SLURM = "slurm"
_CONNECT_SECONDS = 15
_SLURM_JOBS = 10
_POLL_SECONDS = 2
#: A job may wait in a batch system's queue for a night.
_WAIT_SECONDS = 12 * 3600
#: A command that was killed releases nothing, so a worker's process ends after this long unused.
_IDLE_SECONDS = 60


def require_usable(cluster: str, jobs: Any) -> None:
    address = re.fullmatch(r"(?:(?:tcp|tls)://)?[^\s/]+:([0-9]{1,5})", cluster)
    if cluster != SLURM and not (address and 0 < int(address[1]) < 1 << 16):
        raise BadInput(f"--cluster: '{cluster}' is neither `slurm` nor an address tcp://HOST:PORT")
    if address and jobs is not None:
        raise BadInput(
            "--jobs: does not apply to a scheduler's address, whose workers are all used"
        )
    if not all(map(find_spec, ("distributed", "dask_jobqueue")[: 1 + (cluster == SLURM)])):
        raise CouldNotRun('--cluster needs dask; run `pip install ".[cluster]"` in a clone')
    if cluster == SLURM and not shutil.which("sbatch"):
        raise CouldNotRun("--cluster slurm: there is no sbatch on the PATH")


class Cluster:
    """The scheduler runs a lost worker's job again."""

    def __init__(self, job: Job, address: str, jobs: int | None, limit: WaitLimit) -> None:
        self._job = job.portable
        self._address, self._jobs, self._limit = address, jobs, limit
        self._submissions: list[Exception | None] = []  # what came of each call of sbatch

    def run(self, plans: Mapping[int, Plan], finished: Callable[[int, Trace], None]) -> None:
        run, code = uuid.uuid4().hex, _installation(self._job.backend)
        with self._client() as client, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the size of the data, which go only once
            # A task and not `scatter`, so that the scheduler can make it again after a loss.
            job = client.submit(bytes, _packed(self._job), key=f"n3check-{run}")
            limit = WaitLimit(self._limit.seconds)  # a worker has nowhere to show progress
            pending = {
                client.submit(_run, run, code, job, _packed(plan), limit, pure=False): n
                for n, plan in plans.items()
            }
            news = threading.Event()  # dask's own `wait` works only with the default client
            for future in pending:
                future.add_done_callback(lambda _: news.set())
            problem = f"the cluster {self._address} has no worker that answers"
            silence = Silence(self._limit, _WAIT_SECONDS, partial(_heartbeats, client), problem)
            try:
                while pending:
                    if self._address == SLURM:
                        # Asking again replaces a job whose time is up. `adapt` would not.
                        client.cluster.scale(jobs=min(self._jobs or _SLURM_JOBS, len(plans)))
                    if self._submissions and all(self._submissions):
                        lines = str(self._submissions[0]).strip().splitlines()
                        raise CouldNotRun(f"--cluster slurm: sbatch failed: {lines[-1]}")
                    if not news.wait(_POLL_SECONDS):
                        silence.add(_POLL_SECONDS)
                    news.clear()
                    for future in [future for future in pending if future.done()]:
                        finished(pending.pop(future), future.result())
            finally:
                with suppress(Exception):
                    client.cancel(list(pending))
                    client.run(_release, run, on_error="ignore", callback_timeout=_CONNECT_SECONDS)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from distributed import Client

        try:
            with ExitStack() as stack:
                target = self._address
                if target == SLURM:
                    target = stack.enter_context(_slurm(self._submissions))
                yield stack.enter_context(
                    Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
                )
        except N3CheckError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise CouldNotRun(f"the cluster {self._address} failed: {problem}") from error


def _heartbeats(client: Any) -> list[float]:
    """When the scheduler last heard from each worker. Workers report while they compute, too."""
    try:
        return list(client.run_on_scheduler(_last_seen, callback_timeout=_POLL_SECONDS))
    except TimeoutError:  # the scheduler itself is stopped
        return []


def _last_seen(dask_scheduler: Any) -> list[float]:
    return [worker.last_seen for worker in dask_scheduler.workers.values()]


@contextmanager
def _slurm(submissions: list[Exception | None]) -> Iterator[Any]:
    """The queue, account and time come from dask's own configuration, `jobqueue.slurm`."""
    import dask
    from dask_jobqueue import SLURMCluster
    from dask_jobqueue.slurm import SLURMJob
    from distributed import Status

    class Watched(SLURMJob):
        """dask only logs a refusal, and would then wait for ever."""

        async def start(self) -> None:
            try:
                await super().start()
            except Exception as error:
                submissions.append(error)
                raise
            submissions.append(None)

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # or the cluster's own `close` fails an assertion

    given = dask.config.get("jobqueue.slurm")
    size: dict[str, Any] = {
        key: given.get(key) or value for key, value in (("cores", 1), ("memory", "4GB"))
    }
    scheduler = given.get("scheduler-options") or given.get("scheduler_options") or {}
    options = {"dashboard_address": "127.0.0.1:0", "dashboard": False} | scheduler
    # One process a job, with a thread for each core: dask replaces only such a job when it is lost.
    size |= {"processes": 1, "job_cls": Watched}
    with SLURMCluster(**size, scheduler_options=options) as cluster:
        yield cluster


def _installation(backend: str) -> dict[str, str | None]:
    """With other versions, a replica may not even start from the same data and weights."""
    packages = packages_in(sys.path)
    names = ("keras", backend, "numpy", "scipy", *(["jaxlib"] if backend == "jax" else []))
    return {"n3check's source": code_digest()} | {name: packages.get(name) for name in names}


def _packed(content: Job | Plan) -> bytes:
    VOCABULARY.encode(content).write(file := io.BytesIO())
    return file.getvalue()


def _unpacked(message: bytes) -> Any:
    return VOCABULARY.decode(Message.read(io.BytesIO(message)))


# On dask's workers. A process of n3check's serves one job after another while its run lasts.

_lock = threading.Lock()
_workers: dict[RetryingWorker, str] = {}  # each with its run
_idle: dict[RetryingWorker, threading.Timer] = {}


def _run(
    run: str,
    installation: dict[str, str | None],
    job: bytes,
    plan: bytes,
    limit: WaitLimit = DEFAULT_LIMIT,
) -> Trace:
    worker = _idle_worker(run) or _new_worker(run, installation, job, limit)
    try:
        return worker.run(_unpacked(plan))
    finally:
        with _lock:
            if worker in _workers:
                _idle[worker] = timer = threading.Timer(_IDLE_SECONDS, _expire, (worker,))
                timer.daemon = True
                timer.start()


def _idle_worker(run: str) -> RetryingWorker | None:
    """Those of other runs make room."""
    with _lock:
        own = next((worker for worker in _idle if _workers[worker] == run), None)
        if own:
            _idle.pop(own).cancel()
        elif _idle:
            _close(next(iter(_idle)))
        return own


def _new_worker(
    run: str, theirs: dict[str, str | None], job: bytes, limit: WaitLimit
) -> RetryingWorker:
    ours = _installation("jax" if "jax" in theirs else "tensorflow")
    if unlike := "; ".join(differences(theirs, ours)):
        raise CouldNotRun(f"a worker of the cluster has another installation ({unlike})")
    worker = RetryingWorker(_unpacked(job), None, limit)
    with _lock:
        _workers[worker] = run
    return worker


def _expire(worker: RetryingWorker) -> None:
    with _lock:
        if worker in _idle:
            _close(worker)


def _release(run: str) -> None:
    with _lock:
        for worker in [worker for worker, owner in _workers.items() if owner == run]:
            _close(worker)


def _close(worker: RetryingWorker) -> None:
    del _workers[worker]
    if timer := _idle.pop(worker, None):
        timer.cancel()
    worker.close()
