"""Keep one worker for each kind of process, so that later fits need not import Keras again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from n3check.core.fit import Progress, no_progress
from n3check.core.job import Job
from n3check.run.remote import Worker


class Pool:
    def __init__(self, progress: Progress = no_progress) -> None:
        self.progress = progress
        self._workers: dict[tuple[Any, ...], Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    @contextmanager
    def fit(self, job: Job, beside: Job | None = None) -> Iterator[Any]:
        """The job's fit, in a worker with its own settings or with those of the job `beside`."""
        host = beside or job
        dtype = host.problem.training.dtype
        key = (host.mode, host.backend, host.device, host.threads, host.python, dtype)
        if key in self._workers and self._workers[key].dead:
            self._workers.pop(key).close()
        if key not in self._workers:
            self._workers[key] = Worker(host, self.progress)
        fit = self._workers[key].fit(job)
        yield fit
        if key in self._workers:
            fit.ahead("forget")
