"""Join a runcard, its workers, the checks and their diagnosis."""

import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from n3check.checks.sides import Sides
from n3check.compare.tolerance import Fixed
from n3check.core.errors import CouldNotRun, N3CheckError
from n3check.core.files import require_writable
from n3check.core.fit import Progress, Subject, no_progress
from n3check.core.job import Job, Mode, Problem, Swap
from n3check.core.result import CheckResult, Report
from n3check.diagnose.doctor import Doctor
from n3check.pdf.bundle import Bundle
from n3check.pdf.problem import PdfProblem
from n3check.pdf.source import load_data
from n3check.report.json_file import report_path, write_report
from n3check.reproducer import FILE_NAME, write_reproducer
from n3check.run.pool import Pool
from n3check.run.remote import Worker
from n3check.run.settings import available_cores, default_backend
from n3check.runcard.reader import LoadedRuncard
from n3check.runcard.schema import Options

Notify = Callable[[str], None]


def quiet(message: str) -> None:
    """Say nothing."""


def read_data(runcard: LoadedRuncard, notify: Notify) -> Bundle:
    for note in runcard.notes:
        notify(f"{runcard.path}: {note}")
    return load_data(runcard, notify)


def job_of(problem: Problem, options: Options, mode: Mode, fault: Swap | None) -> Job:
    backend = options.backend or default_backend()
    if mode == "sequential":
        return Job(problem, mode, backend)
    return Job(problem, mode, backend, options.device, fault, available_cores())


@contextmanager
def open_sides(
    pool: Pool, problem: Problem, options: Options, fault: Swap | None
) -> Iterator[Sides]:
    job = job_of(problem, options, "parallel", fault)

    @contextmanager
    def fresh_subject() -> Iterator[Subject]:
        with Worker(job, pool.progress) as worker:
            yield worker.fit(job)

    with (
        pool.fit(job) as subject,
        pool.fit(Job(problem, "sequential", default_backend())) as reference,
        pool.fit(replace(job, mode="sequential", fault=None), beside=job) as stock,
    ):
        yield Sides(
            subject=subject,
            reference=reference,
            stock=stock,
            fresh_subject=fresh_subject,
            vary=lambda other: open_sides(pool, other, options, fault),
            problem=problem,
            replicas=tuple(options.replicas),
            audit_steps=options.audit_steps,
            fixed=Fixed(**options.tolerances.model_dump()) if options.tolerances else None,
            progress=pool.progress,
        )


class Comparison:
    """The checks of one runcard. Its workers start with the first check, and serve them all.

    With a `pool`, it uses that one's workers and leaves them running.
    """

    def __init__(
        self,
        runcard: LoadedRuncard,
        fault: Swap | None = None,
        out: str | Path | None = None,
        progress: Progress = no_progress,
        notify: Notify = quiet,
        pool: Pool | None = None,
    ) -> None:
        self.runcard, self._fault = runcard, fault
        self._options, self._out = runcard.card.n3check, None if out is None else Path(out)
        if self._out:
            require_writable(report_path(self._out))
        self._pool, self._owns_pool = pool or Pool(progress), pool is None
        self.results: dict[str, CheckResult] = {}
        self._fits, self._about = ExitStack(), dict[str, Any]()
        self._doctor: Doctor | None = None
        self._failure: CouldNotRun | None = None
        try:
            self._bundle = read_data(runcard, notify)
            self._problem = PdfProblem.of(runcard, self._bundle)
        except CouldNotRun as error:
            self._failure = error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_pool:
            self._pool.close()
        self._fits.close()
        self._doctor = None

    def run(self, name: str) -> CheckResult:
        """The first failure also gets a reproducer."""
        if self._failure:
            return self.results.setdefault(name, CheckResult(name, "error", str(self._failure)))
        if not self._doctor:
            opened = open_sides(self._pool, self._problem, self._options, self._fault)
            sides = self._fits.enter_context(opened)
            self._doctor, self._about = Doctor(sides), sides.about
        first = not any(result.divergence for result in self.results.values())
        result = (
            self._doctor.diagnosed(name) if self._options.diagnose else self._doctor.result(name)
        )
        self.results[name] = result
        if first and result.divergence and self._options.diagnose:
            try:
                self._reproduce(self._doctor.diagnosed(self._doctor.root(name)))
            except Exception as error:  # the verdict stands without it
                self._about["unwritten"] = f"no reproducer could be written: {error}"
        return result

    def _reproduce(self, failure: CheckResult) -> None:
        def trial(problem: PdfProblem) -> CheckResult:
            self._pool.progress("looking for the smallest case", 0, 0)
            with open_sides(self._pool, problem, problem.card.n3check, self._fault) as sides:
                return Doctor(sides, survey=False).diagnosed(failure.name)

        path = (self._out or Path(tempfile.mkdtemp(prefix="n3check-"))).absolute() / FILE_NAME
        if path.exists() and path.samefile(self.runcard.path):
            path = path.with_stem(f"{path.stem}-again")
        size = write_reproducer(self.runcard, self._bundle, failure, trial, path)
        fault = ["--fault", self._fault.name] if self._fault else []
        command = shlex.join(["n3check", "run", str(path), *fault])
        self._about["reproducer"] = {"command": command, "runcard": str(path), **size}

    def finish(self) -> Report:
        """End the workers, and write the report. A check that was not run is listed as skipped."""
        self.close()
        results = tuple(
            self.results.get(name) or CheckResult(name, "skip", "was not run")
            for name in self._options.checks
        )
        about = {
            "runcard": str(self.runcard.path),
            "notes": list(self.runcard.notes),
            "fault": self._fault and self._fault.name,
        }
        return stored(Report(results, about | self._about), self._out)


def stored(report: Report, out: Path | None) -> Report:
    """Write the report if asked. If that fails, the report says so, and its verdict is not lost."""
    try:
        if out:
            write_report(report, out)
    except N3CheckError as error:
        return replace(report, about=report.about | {"unwritten": str(error)})
    return report
