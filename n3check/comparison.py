"""Join a subject, its workers, the checks and their diagnosis."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from n3check.checks.sides import Sides
from n3check.checks.suite import could_not_run
from n3check.compare.tolerance import Fixed
from n3check.core.errors import BadInput, CouldNotRun, N3CheckError, suggest
from n3check.core.files import require_writable
from n3check.core.fit import Progress, Subject, no_progress
from n3check.core.job import Problem
from n3check.core.result import CheckResult, Report
from n3check.diagnose.causes import MEANINGS
from n3check.diagnose.clinic import Clinic
from n3check.report.json_file import report_path, write_report
from n3check.reproducer import FILE_NAME, write_reproducer
from n3check.run.conditions import Change
from n3check.run.pool import Pool
from n3check.run.remote import Worker
from n3check.runcard.options import RUN_CHECKS, Options
from n3check.subjects.case import Case, Notify, quiet


@contextmanager
def open_sides(pool: Pool, case: Case, problem: Problem, *, ahead: bool = True) -> Iterator[Sides]:
    """`ahead`: the reference sets its replicas up while the subject starts."""
    jobs, options = case.jobs(problem), case.options

    @contextmanager
    def fresh_subject(change: Change | None = None) -> Iterator[Subject]:
        job = change(jobs.subject) if change else jobs.subject
        with Worker(job, pool.progress) as worker:
            yield worker.fit(job)

    needs_reference = problem.abilities.stacks and not set(options.checks) <= set(RUN_CHECKS)
    with (
        pool.fit(jobs.subject) as subject,
        pool.fit(jobs.reference, beside=None if needs_reference else jobs.subject) as reference,
        pool.fit(jobs.stock, beside=jobs.subject) as stock,
    ):
        if ahead and needs_reference:
            reference.ahead("start", options.replicas)
        yield Sides(
            subject=subject,
            reference=reference,
            stock=stock,
            fresh_subject=fresh_subject,
            vary=lambda other: open_sides(pool, case, other, ahead=False),
            problem=problem,
            replicas=tuple(options.replicas),
            audit_steps=options.audit_steps,
            fixed=Fixed(**options.tolerances.model_dump()) if options.tolerances else None,
            progress=pool.progress,
            conditions=tuple(options.conditions),
        )


class Comparison:
    """The checks of one case. Its workers start with the first check, and serve them all.

    With a `pool`, it uses that one's workers and leaves them running.
    """

    def __init__(
        self,
        case: Case,
        out: str | Path | None = None,
        progress: Progress = no_progress,
        notify: Notify = quiet,
        pool: Pool | None = None,
    ) -> None:
        self.case = case
        self._out = None if out is None else Path(out)
        if self._out:
            require_writable(report_path(self._out))
        _require_known_causes(self.case.options)
        self._pool, self._owns_pool = pool or Pool(progress), pool is None
        self.results: dict[str, CheckResult] = {}
        self._fits, self._about = ExitStack(), dict[str, Any]()
        self._clinic: Clinic | None = None
        self._failure: CouldNotRun | None = None
        try:
            self._problem = case.problem(self._pool, notify)
            if case.options.conditions and "repeat" not in case.options.checks:
                raise BadInput(
                    "--conditions: applies only to the check `repeat`; add --checks repeat"
                )
        except CouldNotRun as error:
            self._failure = error
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_pool:
            self._pool.close()
        self._fits.close()
        self._clinic = None

    def run(self, name: str) -> CheckResult:
        """The first failure also gets a reproducer."""
        if self._failure:
            return self.results.setdefault(name, could_not_run(name, self._failure))
        if not self._clinic:
            sides = self._fits.enter_context(open_sides(self._pool, self.case, self._problem))
            self._clinic, self._about = Clinic(sides, self.case.options.xfail), sides.about
        if not self.case.options.diagnose:
            self.results[name] = self._clinic.plain.result(name)
            return self.results[name]
        first = not any(result.divergence for result in self.results.values())
        self.results[name] = result = self._clinic.examine(name)
        if first and result.divergence and self.case.flags is not None and name not in RUN_CHECKS:
            try:
                self._reproduce(self._clinic.root(name))
            except Exception as error:  # the verdict stands without it
                self._about["unwritten"] = f"no reproducer could be written: {error}"
        return result

    def _reproduce(self, failure: CheckResult) -> None:
        def trial(case: Case) -> CheckResult:
            self._pool.progress("looking for the smallest case", 0, 0)
            with open_sides(self._pool, case, case.problem(self._pool, quiet)) as sides:
                return Clinic(sides, case.options.xfail, survey=False).examine(failure.name)

        path = (self._out or Path(tempfile.mkdtemp(prefix="n3check-"))).absolute() / FILE_NAME
        if self.case.path and path.exists() and path.samefile(self.case.path):
            path = path.with_stem(f"{path.stem}-again")
        self._about["reproducer"] = write_reproducer(self.case, failure, trial, path)

    def finish(self) -> Report:
        """End the workers, and write the report. A check that was not run is listed as skipped."""
        self.close()
        results = tuple(
            self.results.get(name) or CheckResult(name, "skip", "was not run")
            for name in self.case.options.checks
        )
        about = {"runcard": self.case.path and str(self.case.path)} | self.case.about
        if all(result.name in RUN_CHECKS for result in results if result.divergence):
            about["meanings"] = {"disagree": "runs that should be the same are not"}
        if self.case.options.xfail:
            found = {own["cause"] for r in results for own in r.details.get("accepted", ())}
            about["xfail"] = {cause: cause in found for cause in self.case.options.xfail}
        return stored(Report(results, about | self._about), self._out)


def _require_known_causes(options: Options) -> None:
    for cause in options.xfail:
        if cause not in MEANINGS:
            raise BadInput(f"--xfail: there is no cause '{cause}'; {suggest(cause, MEANINGS)}")
        if not options.diagnose:
            raise BadInput("--xfail: no cause is found while n3check.diagnose is false")


def stored(report: Report, out: Path | None) -> Report:
    """Write the report if asked. If that fails, the report says so, and its verdict is not lost."""
    try:
        if out:
            write_report(report, out)
    except N3CheckError as error:
        return replace(report, about=report.about | {"unwritten": str(error)})
    return report
