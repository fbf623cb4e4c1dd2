"""The pytest plugin: `pytest --runcard basic.yml` makes one test of each check.

pytest loads this module at every start, so it imports the rest of n3check only when it is used.
"""

import os
import re
import signal
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.result import EXIT_BAD_INPUT, EXIT_STATUS, Report
from n3check.report.progress import StatusLine
from n3check.report.text import closing_lines, explain, printable

if TYPE_CHECKING:
    from n3check.comparison import Comparison

_OPTIONS = {
    "replicas": "replicas to check, such as 1-8",
    "checks": "checks to run, such as losses,nan",
    "device": "the subject's device: auto, cpu or gpu",
    "backend": "the subject's backend: tensorflow or jax",
    "xfail": "causes to accept, such as ensemble-stop-epoch",
    "conditions": "for `repeat`: settings to change one at a time, such as threads,xla, or all",
}
_RUN_OPTIONS = {
    "baseline": "also check against this file, or the runcard's in this folder",
    "jobs": "processes for the sequential fits",
    "cluster": "run the sequential fits on a dask scheduler's address, or on slurm",
}
_SUBJECT_OPTIONS = {
    "subject": "the fit under test: stacked, n3fit, or the module:name of a Models or a KerasFit",
    "reference": "for n3fit: n3fit (its sequential mode) or independent",
    "n3fit-python": "n3fit's Python, or its environment's folder",
    "n3fit-checkout": "import n3fit from this git checkout",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("n3check", "stacked against sequential replicas (n3check)")
    group.addoption(
        "--runcard", action="append", default=[], help="check this runcard; may be repeated"
    )
    group.addoption("--fault", metavar="NAME", help="plant one of `n3check faults` in the subject")
    for name, text in (_OPTIONS | _SUBJECT_OPTIONS | _RUN_OPTIONS).items():
        group.addoption(f"--n3check-{name}", metavar=name.upper(), help=text)
    group.addoption(
        "--n3check-set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a runcard key; may be repeated",
    )
    group.addoption(
        "--n3check-out",
        metavar="DIR",
        help="write the report here, or with several runcards in a folder for each",
    )
    group.addoption("--n3check-regenerate", action="store_true", help="record the baseline instead")


def pytest_configure(config: pytest.Config) -> None:
    asked = config.getoption("runcard") or config.getoption("n3check_subject")
    if asked and not config.getoption("help"):
        config.pluginmanager.register(Runcards(config), "n3check-runcards")


def pytest_collection(session: pytest.Session) -> None:
    """To ignore a baseline would look like a pass. In `addopts` it may wait for a runcard."""
    if not session.config.pluginmanager.has_plugin("n3check-runcards"):
        typed = {str(word).partition("=")[0] for word in session.config.invocation_params.args}
        for flag in sorted(typed & {"--n3check-baseline", "--n3check-regenerate"}):
            pytest.exit(f"n3check: {flag} needs --runcard or --n3check-subject", EXIT_BAD_INPUT)


class Runcards:
    """The hooks of a session that has runcards."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # pytest captures descriptor 2 while a test runs, and progress must get past that.
        self._terminal = os.fdopen(os.dup(2), "w")
        config.add_cleanup(self._terminal.close)
        self.status = StatusLine(self._terminal, mid_line=True)
        self._comparisons: dict[str, Comparison] = {}
        self._reports: dict[str, Report] = {}
        self._interrupted = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Read all runcards and their data first, so that bad input costs no fit."""
        from n3check.comparison import Comparison
        from n3check.keeper import Keeper
        from n3check.run.farm import Farm
        from n3check.runcard.reader import find_runcard, labels, parse_overrides
        from n3check.subjects.choice import Choices, choose_case

        option = self._config.getoption
        given: dict[str, Any] = {
            key: option(f"n3check_{key}") for key in (n.replace("-", "_") for n in _SUBJECT_OPTIONS)
        }
        given |= {"subject": given["subject"] or "stacked", "fault": option("fault")}
        try:
            choices = Choices(**{name: option(f"n3check_{name}") for name in _OPTIONS})
            overrides = choices.over(parse_overrides(option("n3check_set")))
            paths = {path.resolve(): path for path in map(find_runcard, option("runcard"))}.values()
            cards = dict(zip(labels(list(paths)), paths, strict=True))
            baseline, regenerate = option("n3check_baseline"), option("n3check_regenerate")
            Keeper.require_one_each(baseline, list(paths))
            farm = Farm.of(option("n3check_jobs"), option("n3check_cluster"))
            for label in cards or re.split(r"[/\\]", given["subject"])[-1:]:
                out = option("n3check_out")
                if out and len(cards) > 1:
                    out = Path(out, label)
                case = choose_case(cards.get(label), overrides=overrides, out=out, **given)
                keeper = Keeper.of(baseline, regenerate, case.path)
                self._comparisons[label] = Comparison(
                    case, out, self.status, self._note, baseline=keeper, farm=farm
                )
        except (BadInput, CouldNotRun) as error:
            for comparison in self._comparisons.values():
                comparison.close()
            status = EXIT_BAD_INPUT if isinstance(error, BadInput) else EXIT_STATUS["untested"]
            pytest.exit(f"n3check: {printable(str(error))}", status)
        if self._config.args_source != pytest.Config.ArgsSource.ARGS:
            self._config.args = []  # no path was given, so collect nothing else

    def _note(self, message: str) -> None:
        print(printable(message), file=sys.stderr)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        for label, comparison in self._comparisons.items():
            runcard = RuncardChecks.from_parent(
                session, name=label, nodeid=label, comparison=comparison, status=self.status
            )
            items.extend(session.genitems(runcard))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        try:
            result = yield
        except session.Failed:  # -x
            self._finish()
            raise
        else:
            self._finish()
            return result
        finally:  # after Ctrl-C there is no report, and an old one stays
            for comparison in self._comparisons.values():
                comparison.close()

    def _finish(self) -> None:
        self._reports = {
            label: comparison.finish()
            for label, comparison in self._comparisons.items()
            if comparison.results
        }
        self.status.clear()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interrupted = excinfo.type is KeyboardInterrupt

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """pytest fails a check that could not run. Its status must not say `disagree`."""
        untested = any(r.exit_status == EXIT_STATUS["untested"] for r in self._reports.values())
        # Not the reports' errors: recording a baseline runs checks that may be deselected.
        items = getattr(session, "items", ())
        errors = sum(("status", "error") in i.user_properties for i in items if type(i) is Check)
        if self._interrupted:  # pytest's own status for that is ours for bad input
            session.exitstatus = 128 + signal.SIGINT
        elif untested and session.testsfailed == errors:
            session.exitstatus = EXIT_STATUS["untested"]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for label, report in self._reports.items():
            terminalreporter.section(f"n3check: {printable(label)}")
            for check in report.checks:
                summary = printable(check.summary)
                terminalreporter.line(f"{check.name:10}  {check.status:5}  {summary}")
                for line in explain(check) if check.status == "pass" else ():
                    terminalreporter.line(f"    {line}")
            for line in closing_lines(report):
                terminalreporter.line(line)


class RuncardChecks(pytest.Collector):
    def __init__(self, *, comparison: "Comparison", status: StatusLine, **node: Any) -> None:
        super().__init__(**node)
        self.comparison, self.status = comparison, status

    def collect(self) -> Iterator["Check"]:
        for name in self.comparison.names:
            yield Check.from_parent(self, name=name)

    def teardown(self) -> None:
        self.comparison.close()


class Check(pytest.Item):
    parent: RuncardChecks

    def runtest(self) -> None:
        try:
            result = self.parent.comparison.run(self.name)
        except BadInput as error:
            pytest.exit(f"n3check: {printable(str(error))}", EXIT_BAD_INPUT)
        finally:
            self.parent.status.clear()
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
        path = self.parent.comparison.case.path or self.config.rootpath
        return path.absolute(), 0, f"{self.parent.name}: {self.name}"
