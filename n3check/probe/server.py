"""Build fits and call their methods for the process that started this one.

The first request is the job that sets this process up. Each later one is `(key, job, method,
arguments)`, where `job` is None once the fit under that key exists. It is answered by any number
of `("progress", arguments)`, and then by `("result", value)` or `("error", (kind, message,
notes))`. The method `forget` frees a fit.
"""

from __future__ import annotations

import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pkgutil import resolve_name
from typing import IO, Any

from .names import RECORDS
from .wire import Message, Vocabulary, WireError

_PROGRESS_SECONDS = 0.1
_OWN_FITS = {"parallel": "StackedFit", "sequential": "SequentialFit"}


class Host:
    """What a kind of process adds to the probe. This one adds nothing."""

    vocabulary = RECORDS

    def prepare(self, job: Any) -> None:
        """Set the whole process up."""

    def explain(self, error: BaseException) -> tuple[str, str, list[str]]:
        """The name of the error that the parent raises, its message and its notes."""
        notes = traceback.format_exception(type(error), error, error.__traceback__)
        return "Crashed", f"{type(error).__name__}: {error}", ["".join(notes)]


class Server:
    def __init__(self, host: Host, replies: IO[bytes], first: Message) -> None:
        self._host, self._replies, self._last_progress = host, replies, 0.0
        self._vocabulary: Vocabulary = host.vocabulary
        self._jobs: dict[int, Any] = {}
        self._fits: dict[int, Any] = {}
        self._failure: Exception | None = None
        try:
            host.prepare(self._vocabulary.decode(first, strict=True))
        except Exception as error:
            self._failure = error

    def answer(self, request: Message) -> None:
        try:
            if self._failure:
                raise self._failure
            self._send("result", self._call(*self._vocabulary.decode(request, strict=True)))
        except WireError as error:
            self._send("error", ("CouldNotRun", str(error), []))
        except (Exception, SystemExit) as error:
            self._send("error", self._host.explain(error))

    def _call(self, key: int, job: Any, method: str, arguments: tuple[Any, ...]) -> Any:
        job = self._jobs[key] = job or self._jobs[key]
        if method == "forget":
            del self._jobs[key]
            self._fits.pop(key, None)
            return None
        with job.fault.planted() if job.fault else nullcontext():
            if key not in self._fits:
                kind = resolve_name(job.fit or self._vocabulary.places[_OWN_FITS[job.mode]])
                self._fits[key] = kind(job.problem, self._progress)
            return getattr(self._fits[key], method)(*arguments)

    def _progress(self, label: str, done: int, total: int) -> None:
        if done == 0 or time.monotonic() > self._last_progress + _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self._send("progress", (label, done, total))

    def _send(self, kind: str, content: Any) -> None:
        self._vocabulary.encode((kind, content)).write(self._replies)


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[Message]) -> None:
    """Read requests. The pipe closes when the parent ends, however it ends, and so do we."""
    try:
        while True:
            requests.put(Message.read(pipe))
    except EOFError:
        if os.getpgrp() == os.getpid():  # what the fit has started must not run on either
            os.killpg(0, signal.SIGKILL)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def serve(make_host: Callable[[], Host]) -> None:
    """The host is made only once nothing that it prints can reach the parent's pipe."""
    pipe, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    server = Server(make_host(), replies, requests.get())
    while True:
        server.answer(requests.get())
