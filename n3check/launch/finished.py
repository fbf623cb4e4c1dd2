"""Keep the finished jobs of a run until it ends, so that a restart need not redo them."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from n3check.core.environment import PACKAGE, provenance
from n3check.core.errors import N3CheckError
from n3check.core.job import Job
from n3check.formats.files import cache_folder
from n3check.formats.trace import read_trace, write_trace
from n3check.probe.plan import Plan
from n3check.probe.trace import Trace

_ABANDONED_SECONDS = 30 * 86400


class FinishedFits:
    """Its folder is named after all that a job depends on: data, settings, code and packages.

    It keeps nothing for a user's model, since no digest covers what their code reads, and nothing
    for the short fits up to the horizon. If it cannot be written, the run goes on.
    """

    def __init__(self, job: Job, plan: Plan) -> None:
        self._folder: Path | None = None
        if not plan.until_horizon and hasattr(job.problem, "data_digest"):
            machine = [code_digest(), *map(provenance().get, ("packages", "settings"))]
            digest = hashlib.sha256(json.dumps([job.problem.settings, machine]).encode())
            for part in _parts((job, plan)):
                digest.update(part)
            key = digest.hexdigest()[:24]
            with suppress(RuntimeError):  # there is no home folder
                self._folder = cache_folder() / "jobs" / key

    def take(self, replica: int) -> Trace | None:
        if self._folder:
            with suppress(N3CheckError):
                trace = read_trace(self._folder / f"{replica}.h5")
                return trace if list(trace.replicas) == [replica] else None
        return None

    def put(self, replica: int, trace: Trace) -> None:
        if self._folder:
            with suppress(N3CheckError):
                write_trace(trace, self._folder / f"{replica}.h5")

    def clear(self) -> None:
        """Those of runs that were never restarted go too, but nothing else beside them."""
        if not self._folder:
            return
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):
            for folder in self._folder.parent.iterdir():
                ours = re.fullmatch("[0-9a-f]{24}", folder.name)
                if ours and folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)


def _parts(value: Any) -> Iterator[Any]:
    """The bytes of every array and plain value in it. A problem's `settings` stand for the rest."""
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    elif isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}]".encode()
        for item in value:
            yield from _parts(item)
    elif isinstance(value, str | int | float | np.generic | None):
        yield f"{value!r},".encode()


def code_digest() -> str:
    """Of n3check's source files as they are now, since a new worker imports those."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, PACKAGE.rglob("*.py"))):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
