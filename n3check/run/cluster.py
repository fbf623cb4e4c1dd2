"""Run jobs on dask.distributed. A job and its trace travel as messages, so no disk is shared."""

import pickle
import re
import shutil
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from n3check.core.errors import BadInput, CouldNotRun, N3CheckError
from n3check.core.fit import Plan, Progress
from n3check.core.job import Job
from n3check.core.trace import Trace
from n3check.run.cores import Hand
from n3check.run.shelf import code_digest

SLURM = "slurm"
_CONNECT_SECONDS = 15
_SLURM_JOBS = 10


def require_usable(cluster: str) -> None:
    if cluster != SLURM and not re.fullmatch(r"((tcp|tls)://)?[^\s/]+:\d{1,5}", cluster):
        raise BadInput(f"--cluster: '{cluster}' is neither `slurm` nor an address tcp://HOST:PORT")
    if not all(map(find_spec, ("distributed", "dask_jobqueue")[: 1 + (cluster == SLURM)])):
        raise CouldNotRun('--cluster needs dask; run `pip install ".[cluster]"` in a clone')


class Cluster:
    """The scheduler runs a lost worker's job again."""

    def __init__(self, job: Job, address: str, jobs: int | None, progress: Progress) -> None:
        self._job = replace(job, executable=None, path=None, folder=None)  # those are local
        self._address, self._jobs, self._progress = address, jobs, progress

    def run(self, plans: Mapping[int, Plan], finished: Callable[[int, Trace], None]) -> None:
        from distributed import wait

        run = uuid.uuid4().hex
        with self._client(len(plans)) as client, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the size of the data, which go only once
            # A task and not `scatter`, so that the scheduler can make it again after a loss.
            job = client.submit(bytes, pickle.dumps(self._job), key=f"n3check-{run}")
            pending = {
                client.submit(_run, run, code_digest(), job, pickle.dumps(plan), pure=False): n
                for n, plan in plans.items()
            }
            try:
                while pending:
                    if not client.nthreads():
                        self._progress("waiting for the cluster's workers", 0, 0)
                    with suppress(TimeoutError):
                        wait(list(pending), 5, "FIRST_COMPLETED")
                    for future in [future for future in pending if future.done()]:
                        finished(pending.pop(future), future.result())
            finally:
                with suppress(Exception):
                    client.cancel(list(pending))
                    client.run(_release, run, on_error="ignore")

    @contextmanager
    def _client(self, replicas: int) -> Iterator[Any]:
        from distributed import Client

        try:
            with ExitStack() as stack:
                target = self._address
                if target == SLURM:
                    target = stack.enter_context(_slurm(min(self._jobs or _SLURM_JOBS, replicas)))
                yield stack.enter_context(
                    Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
                )
        except N3CheckError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise CouldNotRun(f"the cluster {self._address} failed: {problem}") from error


@contextmanager
def _slurm(jobs: int) -> Iterator[Any]:
    """The queue, account and time come from dask's own configuration, `jobqueue.slurm`."""
    import dask
    from dask_jobqueue import SLURMCluster

    if not shutil.which("sbatch"):
        raise CouldNotRun("--cluster slurm: there is no sbatch on the PATH")
    given = dask.config.get("jobqueue.slurm")
    size: dict[str, Any] = {
        key: given.get(key) or value for key, value in (("cores", 1), ("memory", "4GB"))
    }
    scheduler = given.get("scheduler-options") or given.get("scheduler_options") or {}
    options = {"dashboard_address": "127.0.0.1:0", "dashboard": False} | scheduler
    with SLURMCluster(**size, scheduler_options=options) as cluster:
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)  # it replaces a job whose time is up
        yield cluster


# On dask's workers. Each thread keeps a process of n3check's for as long as a run lasts.

_hands: dict[int, tuple[str, Hand]] = {}


def _run(run: str, code: str, job: bytes, plan: bytes) -> Trace:
    if code != code_digest():
        raise CouldNotRun("a worker of the cluster has another n3check; install this one there")
    thread = threading.get_ident()
    if thread in _hands and _hands[thread][0] != run:
        _release(_hands[thread][0], thread)
    if thread not in _hands:
        _hands[thread] = run, Hand(pickle.loads(job))
    return _hands[thread][1].run(pickle.loads(plan))


def _release(run: str, only: int | None = None) -> None:
    for thread, (owner, hand) in list(_hands.items()):
        if owner == run and only in (None, thread):
            _hands.pop(thread, None)
            hand.close()
