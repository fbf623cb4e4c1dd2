"""Join a subject, its workers, the checks and their diagnosis."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from n3check.checks.audit import default_steps
from n3check.checks.baseline_file import NAME as BASELINE
from n3check.checks.baseline_file import BaselineFile
from n3check.checks.sides import Sides
from n3check.checks.suite import could_not_run
from n3check.compare.tolerance import Fixed
from n3check.core.errors import BadInput, CouldNotRun, suggest
from n3check.core.files import require_writable
from n3check.core.fit import Progress, Subject, no_progress
from n3check.core.job import Problem
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Report
from n3check.diagnose.causes import MEANINGS
from n3check.diagnose.runner import CheckRunner
from n3check.report.json_file import report_path
from n3check.report.store import stored
from n3check.reproducer import FILE_NAME, write_reproducer
from n3check.run.conditions import Change
from n3check.run.farm import LOCAL, Farm
from n3check.run.pool import Pool
from n3check.run.remote import Worker
from n3check.runcard.options import CHECKS, RUN_CHECKS, Options
from n3check.subjects.case import Case, Notify, quiet


@contextmanager
def open_sides(
    pool: Pool,
    case: Case,
    problem: Problem,
    farm: Farm = LOCAL,
    *,
    checks: Collection[str] = (),
    ahead: bool = True,
) -> Iterator[Sides]:
    """`checks` run beside the case's. `ahead`: the reference starts while the subject does."""
    jobs, options = case.jobs(problem), case.options

    @contextmanager
    def fresh_subject(change: Change | None = None) -> Iterator[Subject]:
        job = change(jobs.subject) if change else jobs.subject
        with Worker(job, pool.progress, pool.limit) as worker:
            yield worker.fit(job)

    needs_reference = problem.abilities.stacks and not {*options.checks, *checks} <= set(RUN_CHECKS)
    same_code = jobs.stock.path == jobs.subject.path
    with (
        pool.fit(jobs.subject) as subject,
        pool.fit(jobs.reference, beside=None if needs_reference else jobs.subject) as reference,
        pool.fit(jobs.stock, jobs.subject)
        if same_code
        else pool.fit_on_demand(jobs.stock) as stock,
    ):
        if ahead and needs_reference:
            reference.ahead("start", options.replicas)
        yield Sides(
            subject=subject,
            reference=farm.around(reference, jobs.reference, pool.progress),
            stock=stock,
            fresh_subject=fresh_subject,
            vary=lambda other: open_sides(pool, case, other, farm, checks=checks, ahead=False),
            problem=problem,
            replicas=tuple(options.replicas),
            audit_steps=options.audit_steps or default_steps(problem.training, options.replicas),
            fixed=Fixed(**options.tolerances.model_dump()) if options.tolerances else None,
            progress=pool.progress,
            # An older commit's fit may have no stages, and one worker cannot train and audit.
            in_stages=jobs.subject.fit is None and same_code and needs_reference,
            conditions=tuple(options.conditions),
        )


class Comparison:
    """The checks of one case. Its workers start with the first check, and serve them all.

    With a `pool`, it uses that one's workers and leaves them running. `names` are its checks.
    """

    def __init__(
        self,
        case: Case,
        out: str | Path | None = None,
        progress: Progress = no_progress,
        notify: Notify = quiet,
        pool: Pool | None = None,
        *,
        baseline: BaselineFile | None = None,
        farm: Farm = LOCAL,
        reproduce: bool = True,
    ) -> None:
        self.case, self._baseline, self._farm, self._reproduces = case, baseline, farm, reproduce
        if BASELINE in case.options.checks and not baseline:
            raise BadInput("the check `baseline` needs a file; name it with --baseline")
        self._out = None if out is None else Path(out)
        if self._out:
            require_writable(report_path(self._out))
        _require_known_causes(self.case.options)
        self._pool, self._owns_pool = pool or Pool(progress, farm.limit), pool is None
        self.results: dict[str, CheckResult] = {}
        self._fits, self._about, self._plot_data = ExitStack(), dict[str, Any](), PlotData()
        self._runner: CheckRunner | None = None
        self._failure: CouldNotRun | None = None
        try:
            self._problem = case.problem(self._pool, notify)
            farm.require_portable(case.jobs(self._problem).reference)
            if case.options.conditions and "repeat" not in case.options.checks:
                raise BadInput(
                    "--conditions: applies only to the check `repeat`; add --checks repeat"
                )
        except CouldNotRun as error:
            self._failure = error
        except BaseException:
            self.close()
            raise

    @property
    def names(self) -> list[str]:
        """A baseline is recorded only from a fit whose inputs and steps have been checked."""
        names = set(self.case.options.checks)
        if self._baseline:
            names |= {BASELINE, "inputs", "losses"} if self._baseline.regenerates else {BASELINE}
        return [name for name in CHECKS if name in names]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_pool:
            self._pool.close()
        self._fits.close()
        self._runner = None

    def run(self, name: str, *, diagnose: bool = True) -> CheckResult:
        """The first failure also gets a reproducer. Accepted causes always need a diagnosis."""
        if self._failure:
            return self.results.setdefault(name, could_not_run(name, self._failure))
        if not self._runner:
            opened = open_sides(self._pool, self.case, self._problem, self._farm, checks=self.names)
            self._runner = CheckRunner(
                sides := self._fits.enter_context(opened), self.case.options.xfail
            )
            self._about, self._plot_data = sides.about, sides.plot_data
        diagnoses = (diagnose and self.case.options.diagnose) or self.case.options.xfail
        if name == BASELINE and self._baseline:
            for other in ("inputs", "losses") if self._baseline.regenerates else ():
                self.results.get(other) or self.run(other)
            result = self._baseline.run(self._runner.plain.sides, self.results.values())
        else:
            result = self._runner.diagnosed(name) if diagnoses else self._runner.plain.result(name)
        first = self._reproduces and not self._failed()
        result = result.given(self.case.account(name, self._about.get("subject", {})))
        self.results[name] = result
        shrinks = diagnoses and self.case.flags is not None and name not in (*RUN_CHECKS, BASELINE)
        if first and shrinks and result.status == "fail":
            try:
                self._reproduce(self._runner.root(name))
            except Exception as error:  # the verdict stands without it
                self._about["unwritten"] = f"no reproducer could be written: {error}"
        return result

    def _failed(self) -> set[str]:
        return {name for name, result in self.results.items() if result.status == "fail"}

    def _reproduce(self, failure: CheckResult) -> None:
        def trial(case: Case) -> CheckResult:
            self._pool.progress("looking for the smallest case", 0, 0)
            with open_sides(self._pool, case, case.problem(self._pool, quiet)) as sides:
                return CheckRunner(sides, case.options.xfail, survey=False).diagnosed(failure.name)

        path = (self._out or Path(tempfile.mkdtemp(prefix="n3check-"))).absolute() / FILE_NAME
        while path.exists():  # it is the runcard of this run, or a file of the user's
            path = path.with_stem(f"{path.stem}-again")
        self._about["reproducer"] = write_reproducer(self.case, failure, trial, path)

    def finish(self) -> Report:
        """End the workers, and write the report. A check that was not run could have failed."""
        self.close()
        results = tuple(
            self.results.get(name) or CheckResult.missed(name, "was not run") for name in self.names
        )
        about = {"runcard": self.case.path and str(self.case.path)} | self.case.about
        failed = self._failed()
        if failed == {BASELINE}:
            about["meanings"] = {"disagree": "the fit is not the one that the baseline recorded"}
        elif failed <= set(RUN_CHECKS):
            about["meanings"] = {"disagree": "runs that should be the same are not"}
        if self.case.options.xfail:
            found = {own["cause"] for r in results for own in r.details.get("accepted", ())}
            about["xfail"] = {cause: cause in found for cause in self.case.options.xfail}
        return stored(Report(results, about | self._about, self._plot_data), self._out)


def _require_known_causes(options: Options) -> None:
    for cause in options.xfail:
        if cause not in MEANINGS:
            raise BadInput(f"--xfail: there is no cause '{cause}'; {suggest(cause, MEANINGS)}")
        if not options.diagnose:
            raise BadInput("--xfail: no cause is found while n3check.diagnose is false")
