"""Keep the finished jobs of a run until it ends, so that a restart need not redo them."""

import hashlib
import json
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from n3check.core.environment import PACKAGE, provenance
from n3check.core.errors import N3CheckError
from n3check.core.files import cache_folder
from n3check.core.fit import Plan
from n3check.core.job import Job
from n3check.core.trace import Trace
from n3check.core.trace_file import read_trace, write_trace

_ABANDONED_SECONDS = 30 * 86400


class Shelf:
    """Its folder is named after all that a job depends on: data, settings, code and packages.

    It keeps nothing for a user's model, since no digest covers what their code reads, and nothing
    for the short fits up to the horizon. A shelf that cannot be written loses only its purpose.
    """

    def __init__(self, job: Job, plan: Plan) -> None:
        self._folder: Path | None = None
        if not plan.until_horizon and (data := getattr(job.problem, "data_digest", None)):
            weights = {n: hashlib.sha256(w.tobytes()).hexdigest() for n, w in plan.weights.items()}
            fit = [
                data,
                job.problem.settings,
                job.backend,
                weights,
                repr(replace(plan, weights={})),
            ]
            machine = [code_digest(), *map(provenance().get, ("packages", "settings"))]
            key = hashlib.sha256(json.dumps([fit, machine]).encode()).hexdigest()[:24]
            with suppress(RuntimeError):  # there is no home folder
                self._folder = cache_folder() / "jobs" / key

    def take(self, replica: int) -> Trace | None:
        with suppress(N3CheckError):
            return read_trace(self._folder / f"{replica}.h5") if self._folder else None
        return None

    def put(self, replica: int, trace: Trace) -> None:
        if self._folder:
            with suppress(N3CheckError):
                write_trace(trace, self._folder / f"{replica}.h5")

    def clear(self) -> None:
        """Those of runs that were never restarted go too."""
        with suppress(OSError):
            for folder in self._folder.parent.iterdir() if self._folder else ():
                old = folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS
                if old or folder == self._folder:
                    shutil.rmtree(folder, ignore_errors=True)


@cache
def code_digest() -> str:
    """Of n3check's source files."""
    digest = hashlib.sha256()
    for file in sorted(PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
