"""One run, from its options to its report. Every front goes this way.

| Step                                 | Done by                                        |
|--------------------------------------|------------------------------------------------|
| options, validated                   | `Setup.of`, from a `Request`                   |
| two sides, each in its worker        | `open_sides`                                   |
| a check, up to its first divergence  | `CheckRunner`, with one module for each check  |
| the divergence's place and its cause | `CheckRunner.diagnosed`                        |
| the smallest case that shows it      | `write_reproducer`                             |
| the report                           | `Run.finish`                                   |
"""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from n3check.checks.baseline_file import NAME as BASELINE
from n3check.checks.suite import could_not_run
from n3check.core.check_names import RUN_CHECKS
from n3check.core.errors import CouldNotRun
from n3check.core.fit import no_progress
from n3check.core.job import Problem
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Report
from n3check.diagnose.runner import CheckRunner
from n3check.driver.open_sides import open_sides
from n3check.driver.parts import check_parts
from n3check.driver.reproducer import FILE_NAME, write_reproducer
from n3check.driver.request import Request
from n3check.driver.setup import Setup
from n3check.driver.subjects.case import Case, Notify, quiet
from n3check.launch.pool import Pool
from n3check.probe.plan import Progress
from n3check.report.store import require_storable, stored


def run(
    request: Request,
    progress: Progress = no_progress,
    notify: Notify = quiet,
    show: Callable[[CheckResult], None] = lambda result: None,
) -> Report:
    """Run all the checks that were asked for, and `show` each result as it comes."""
    with Run(Setup.of(request), progress, notify) as current:
        for name in current.setup.checks:
            show(current.check(name))
        return current.finish()


class Run(AbstractContextManager["Run"]):
    """A run that goes one check at a time, as pytest's items and the trials of a bisection do.

    Its workers start with the first check and serve them all. Those of a given `pool` outlive it.
    """

    def __init__(
        self,
        setup: Setup,
        progress: Progress = no_progress,
        notify: Notify = quiet,
        pool: Pool | None = None,
    ) -> None:
        require_storable(setup.out)
        self.setup, self.results = setup, dict[str, CheckResult]()
        self._pool, self._owns_pool = pool or Pool(progress, setup.sharing.limit), pool is None
        self._fits, self._about, self._plot_data = ExitStack(), dict[str, Any](), PlotData()
        self._runner: CheckRunner | None = None
        self._problem: Problem | CouldNotRun
        self._of_parts: dict[str, CheckResult] = {}
        self._is_built = False
        try:
            with setup.skippable():
                self._problem = setup.problem(self._pool, notify)
        except CouldNotRun as error:  # each check reports it, so that the verdict is `untested`
            self._problem = error
        except BaseException:
            self.close()
            raise
        #: The checks that will be asked for. A subject of several fits runs them all in one go.
        self.wanted = setup.checks

    def check(self, name: str, *, diagnose: bool = True, decisive: bool = False) -> CheckResult:
        """Run one check. If it fails, find the divergence's place and cause, and a reproducer.

        `decisive`: the run ends if it fails, so without a diagnosis a long fit need not go on.
        """
        case, baseline = self.setup.case, self.setup.baseline
        # Only a diagnosis can tell whether a cause is one that the user accepts.
        diagnoses = (diagnose and case.options.diagnose) or case.options.xfail
        self._build(bool(diagnoses))
        if isinstance(self._problem, CouldNotRun):
            return self.results.setdefault(name, could_not_run(name, self._problem))
        if result := self._of_parts.get(name):
            account = case.account(name, self._about.get("subject", {}))
            return self.results.setdefault(name, result.given(account))
        runner = self._runner = self._runner or self._start(self._problem)
        if name == BASELINE and baseline:
            for other in baseline.prerequisites:
                if other not in self.results:
                    self.check(other)
            result = baseline.run(runner.plain.sides, self.results.values())
        elif diagnoses:
            result = runner.diagnosed(name)
        else:
            result = runner.in_short(name) if decisive else runner.plain.result(name)
        is_first = all(own.status != "fail" for own in self.results.values())
        subject = self._about.get("subject", {})
        result = result.given([*case.account(name, subject), *case.assumptions(result, subject)])
        self.results[name] = result
        if diagnoses and result.status == "fail" and is_first and self.setup.writes_reproducer:
            self._reproduce(runner, name)
        return result

    def finish(self) -> Report:
        """End the workers, and write the report. A check that was not run could have failed."""
        self.close()
        results = tuple(
            self.results.get(name) or CheckResult.missed(name, "was not run")
            for name in self.setup.checks
        )
        about = self.setup.about(results) | self._about
        return stored(Report(results, about, self._plot_data), self.setup.out)

    def _build(self, diagnose: bool) -> None:
        if self._is_built or isinstance(self._problem, CouldNotRun):
            return
        setup, pool = self.setup, self._pool
        try:
            with setup.skippable():
                self._problem = problem = setup.case.built(pool, self._problem, setup.checks)
            if parts := setup.case.parts(pool, problem):
                self._of_parts = check_parts(pool, setup, parts, self.wanted, diagnose, self._about)
        except CouldNotRun as error:
            self._problem = error
        self._is_built = True

    def _start(self, problem: Problem) -> CheckRunner:
        setup = self.setup
        opened = open_sides(self._pool, setup.case, problem, setup.sharing, checks=setup.checks)
        sides = self._fits.enter_context(opened)
        self._about, self._plot_data = sides.about, sides.plot_data
        return CheckRunner(sides, setup.case.options.xfail)

    def _reproduce(self, runner: CheckRunner, name: str) -> None:
        case, out = self.setup.case, self.setup.out
        lone = not runner.plain.sides.problem.abilities.stacks
        if case.flags is None or lone or name in (*RUN_CHECKS, BASELINE):
            return

        def trial(smaller: Case) -> CheckResult:
            self._pool.progress("looking for the smallest case", 0, 0)
            problem = smaller.built(self._pool, smaller.problem(self._pool, quiet), [failure.name])
            with open_sides(self._pool, smaller, problem) as sides:
                quick = CheckRunner(sides, smaller.options.xfail, survey=False)
                return quick.diagnosed(failure.name)

        try:
            failure = runner.root(name)
            path = (out or Path(tempfile.mkdtemp(prefix="n3check-"))).absolute() / FILE_NAME
            while path.exists():  # it is the runcard of this run, or a file of the user's
                path = path.with_stem(f"{path.stem}-again")
            self._about["reproducer"] = write_reproducer(case, failure, trial, path)
        except Exception as error:  # the verdict stands without a reproducer
            self._about["unwritten"] = f"no reproducer could be written: {error}"

    def close(self) -> None:
        if self._owns_pool:
            self._pool.close()
        self._fits.close()
        self._runner = None

    def __exit__(self, *exception: object) -> None:
        self.close()
