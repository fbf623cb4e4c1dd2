"""A session that has runcards: a test for each check, then the reports and the exit status."""

import os
import re
import signal
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from n3check.core.account import left_out, unexplained
from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.result import EXIT_BAD_INPUT, EXIT_STATUS, CheckResult, Report
from n3check.core.signals import unwinding
from n3check.driver.request import Request, flag_of
from n3check.plugin.options import NAMES, PREFIX, projects_flags
from n3check.report.progress import StatusLine
from n3check.report.text import closing_lines, explain, printable, result_lines

if TYPE_CHECKING:
    from n3check.driver.run import Run


def leave(error: BadInput | CouldNotRun) -> NoReturn:
    status = EXIT_BAD_INPUT if isinstance(error, BadInput) else EXIT_STATUS["untested"]
    pytest.exit(f"n3check: {printable(str(error))}", status)


class _Signalled(KeyboardInterrupt):
    """It ends pytest's session as Ctrl-C does. Its argument is the exit status."""


class Runcards:
    """The hooks of a session that has runcards."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # pytest captures descriptor 2 while a test runs, and progress must get past that.
        self._terminal = os.fdopen(os.dup(2), "w")
        config.add_cleanup(self._terminal.close)
        self.status = StatusLine(self._terminal, mid_line=True)
        self._runs: dict[str, Run] = {}
        self._reports: dict[str, Report] = {}
        self._interruption: int | None = None
        self._statuses: set[int] = set()  # of the runcards of which pytest selected a check
        self._skipped: set[str] = set()
        self._idle = any(config.getoption(name, False) for name in ("collectonly", "setuponly"))
        self._earlier = ExitStack()
        config.add_cleanup(self._earlier.close)
        # A runcard's checks share their fits and their report, so pytest-xdist must not part them.
        self._hosts = config.getoption("tx", []) if config.getoption("dist", "no") != "no" else []
        if self._hosts:
            config.option.dist, config.option.tx, config.option.numprocesses = "no", [], 0

    def pytest_report_header(self) -> list[str]:
        lines = [
            f"n3check: {flag} is this project's option; n3check's is {PREFIX}{flag[2:]}"
            for flag in projects_flags(self._config)
        ]
        if self._hosts:
            lines.append("n3check: pytest-xdist is off, since the checks share their fits")
        return lines

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Read all runcards and their data first, so that bad input costs no fit."""
        try:
            with unwinding(_Signalled):
                self._read_runcards()
        except (BadInput, CouldNotRun) as error:
            self.refuse(error)
        if self._config.args_source != pytest.Config.ArgsSource.ARGS:
            self._config.args = []  # no path was given, so collect nothing else

    def _read_runcards(self) -> None:
        from n3check.driver.run import Run
        from n3check.driver.setup import Setup, labelled_runcards
        from n3check.formats.runcard.reader import find_runcard
        from n3check.report.earlier import list_folders, without_earlier_results

        for host in self._hosts:
            if not re.fullmatch(r"(\d+\*)?popen", host):
                raise BadInput(f"--tx {host}: the checks run only in pytest's own process")
        option = self._config.getoption
        request = Request.from_flags(**{name: option(PREFIX + flag_of(name)) for name in NAMES})
        cards = labelled_runcards(map(find_runcard, option("n3check_runcard")), request.baseline)
        # A test may change the working folder before the report is written.
        top = Path(request.out).absolute() if request.out else None
        folders = {
            label: top / label if top and len(cards) > 1 else top
            for label in cards or re.split(r"[/\\]", str(request.subject))[-1:]
        }
        if not self._idle:
            cleared = without_earlier_results([top, *folders.values()], cards.values())
            self._earlier.enter_context(cleared)
        for label, out in folders.items():
            setup = Setup.of(replace(request, runcard=cards.get(label), out=out))
            self._runs[label] = Run(setup, self.status, self._note)
        if top and len(cards) > 1 and not self._idle:
            list_folders(top, cards)

    def refuse(self, error: BadInput | CouldNotRun) -> NoReturn:
        """After bad input, the earlier results come back."""
        self._earlier.__exit__(type(error), error, error.__traceback__)
        leave(error)

    def _note(self, message: str) -> None:
        print(printable(message), file=sys.stderr)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        for label, run in self._runs.items():
            runcard = RuncardChecks.from_parent(
                session, name=label, nodeid=label, run=run, runcards=self
            )
            items.extend(session.genitems(runcard))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        checks = [item for item in session.items if isinstance(item, Check)]
        for label, run in self._runs.items():
            run.wanted = [item.name for item in checks if item.parent.name == label]
        try:
            result = yield
        except (session.Failed, session.Interrupted):  # -x or --stepwise, but not Ctrl-C
            self._finish(session)
            raise
        self._finish(session)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped and report.when == "setup" and not hasattr(report, "wasxfail"):
            self._skipped.add(report.nodeid)

    def _finish(self, session: pytest.Session) -> None:
        """Account for each check that did not run. Only the user's choice excuses one."""
        if self._idle:
            return
        wanted = {
            (item.parent.name, item.name)
            for item in session.items
            if isinstance(item, Check) and item.nodeid not in self._skipped
        }
        for label, run in self._runs.items():
            began = bool(run.results)
            for name in [name for name in run.setup.checks if name not in run.results]:
                entry = (
                    unexplained(f"the check {name}", "pytest selected it, but did not finish it")
                    if (label, name) in wanted
                    else left_out(f"the check {name}", "it was deselected or skipped in pytest")
                )
                run.results[name] = CheckResult(name, "skip", "was not run").given([entry])
            self._reports[label] = report = run.finish()
            if began or any(check.status == "error" for check in report.checks):
                self._statuses.add(report.exit_status)
        self.status.clear()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, _Signalled):
            self._interruption = excinfo.value.args[0]
        elif excinfo.type is KeyboardInterrupt:
            self._interruption = 128 + signal.SIGINT

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """pytest fails a check that could not run. Its status must not say `disagree`."""
        for run in self._runs.values():
            run.close()
        # Not the reports' errors: recording a baseline runs checks that may be deselected.
        items = getattr(session, "items", ())
        errors = sum(("status", "error") in i.user_properties for i in items if type(i) is Check)
        if self._interruption:  # pytest's own status for that is ours for bad input
            session.exitstatus = self._interruption
        elif EXIT_STATUS["untested"] in self._statuses and session.testsfailed == errors:
            session.exitstatus = EXIT_STATUS["untested"]
        elif EXIT_STATUS["disagree"] in self._statuses and session.shouldstop:  # --stepwise
            session.exitstatus = EXIT_STATUS["disagree"]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for label, report in self._reports.items():
            terminalreporter.section(f"n3check: {printable(label)}")
            for check in report.checks:
                lines = result_lines(check)  # pytest has already shown why a check did not pass
                terminalreporter.line("\n".join(lines if check.status == "pass" else lines[:1]))
            for line in closing_lines(report):
                terminalreporter.line(line)


class RuncardChecks(pytest.Collector):
    def __init__(self, *, run: "Run", runcards: Runcards, **node: Any) -> None:
        super().__init__(**node)
        self.run, self.runcards = run, runcards

    def collect(self) -> Iterator["Check"]:
        for name in self.run.setup.checks:
            yield Check.from_parent(self, name=name)

    def teardown(self) -> None:
        self.run.close()


class Check(pytest.Item):
    parent: RuncardChecks

    def runtest(self) -> None:
        run = self.parent.run
        try:
            with unwinding(_Signalled):
                # A plugin that runs a failed test again must not turn a failure into a pass.
                earlier = run.results.get(self.name)
                result = earlier if earlier and earlier.status == "fail" else run.check(self.name)
        except BadInput as error:
            self.parent.runcards.refuse(error)
        finally:
            self.parent.runcards.status.clear()
        self.user_properties += [("status", result.status), ("summary", result.summary)]
        if result.status in ("pass", "skip") and "accepted" in result.details:
            pytest.xfail(printable(result.summary))
        if result.status == "skip":
            pytest.skip(result.summary)
        if result.status != "pass":
            heading = printable(result.summary)
            if result.status == "error":
                heading = f"untested: {heading}"
            pytest.fail("\n    ".join([heading, *explain(result)]), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        path = self.parent.run.setup.case.path or self.config.rootpath
        return path.absolute(), 0, f"{self.parent.name}: {self.name}"
