"""The program of a worker: it builds fits and calls their methods for its parent.

Both directions carry pickles over pipes that only these two processes hold. The first request
is a `Job`, which sets the process up. Each later one is `(key, job, method, arguments)`, where
`job` is None once the fit under that key exists. It is answered by any number of
`("progress", arguments)` and then one of `("result", value)` and `("error", (class,
message, notes))`. The method `forget` frees a fit.
"""

import os
import pickle
import queue
import signal
import threading
import time
import traceback
from contextlib import nullcontext
from pkgutil import resolve_name
from typing import Any, BinaryIO

from n3check.core.crash import crash_of
from n3check.core.errors import N3CheckError
from n3check.core.job import Job
from n3check.run.settings import configure

_FITS = {
    "parallel": "n3check.stacked.fit:StackedFit",
    "sequential": "n3check.sequential.fit:SequentialFit",
}
_PROGRESS_SECONDS = 0.1


class Server:
    def __init__(self, replies: BinaryIO, job: Job) -> None:
        self._replies, self._last_progress = replies, 0.0
        self._jobs: dict[int, Job] = {}
        self._fits: dict[int, Any] = {}
        self._failure: Exception | None = None
        try:
            configure(job)
        except Exception as error:
            self._failure = error

    def answer(self, key: int, job: Job | None, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            if self._failure:
                raise self._failure
            if job:
                self._jobs[key] = job
            result = self._call(key, method, arguments)
        except (Exception, SystemExit) as error:
            own = error if isinstance(error, N3CheckError) else crash_of(error)
            # Not the exception itself: some libraries change how exceptions are pickled.
            self._send("error", (type(own), str(own), getattr(own, "__notes__", [])))
        else:
            self._send("result", result)

    def _call(self, key: int, method: str, arguments: tuple[Any, ...]) -> Any:
        job = self._jobs[key]
        if method == "forget":
            del self._jobs[key]
            self._fits.pop(key, None)
            return None
        with job.fault.planted() if job.fault else nullcontext():
            if key not in self._fits:
                kind = resolve_name(job.fit or _FITS[job.mode])
                self._fits[key] = kind(job.problem, self._progress)
            return getattr(self._fits[key], method)(*arguments)

    def _progress(self, label: str, done: int, total: int) -> None:
        if done == 0 or time.monotonic() > self._last_progress + _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self._send("progress", (label, done, total))

    def _send(self, kind: str, content: Any) -> None:
        pickle.dump((kind, content), self._replies, pickle.HIGHEST_PROTOCOL)
        self._replies.flush()


def _listen(pipe: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """Read requests. The pipe closes when the parent ends, however it ends, and so do we."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    except EOFError:
        if os.getpgrp() == os.getpid():  # what the fit has started must not run on either
            os.killpg(0, signal.SIGKILL)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    pipe, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a library prints goes to the log
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    server = Server(replies, requests.get())
    while True:
        server.answer(*requests.get())


if __name__ == "__main__":
    main()
