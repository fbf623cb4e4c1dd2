"""The pytest plugin: `pytest --runcard basic.yml` makes one test of each check.

pytest loads this module at every start, so it imports the rest of n3check only when it is used.
"""

import glob
import os
import re
import signal
import sys
from argparse import ArgumentError
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from n3check.core.account import left_out, unexplained
from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.result import EXIT_BAD_INPUT, EXIT_STATUS, CheckResult, Report
from n3check.core.signals import unwinding
from n3check.driver.request import OPTIONS, Request, flag_of
from n3check.report.progress import StatusLine
from n3check.report.text import closing_lines, explain, printable, result_lines

if TYPE_CHECKING:
    from n3check.driver.run import Run

_PARSING: dict[str, dict[str, Any]] = {
    "assignments": {"action": "append", "default": []},
    "regenerate": {"action": "store_true"},
    "out": {"help": "Write the report here, or with several runcards in a folder for each."},
}
_OPTIONS = [name for name in OPTIONS if name != "checkout"]
#: These also go without the prefix, unless the project has an option of that name.
_SHORT_OPTIONS: dict[str, dict[str, Any]] = {
    "runcard": {"action": "append", "default": [], "help": "Check this runcard. Repeatable."},
    "fault": OPTIONS["fault"],
}
_PREFIX = "--n3check-"
_PROJECTS_FLAGS = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("n3check", "stacked against sequential replicas (n3check)")
    # A conftest that loads this plugin by name does so too late for the hook below.
    late = any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin())
    for name, settings in _SHORT_OPTIONS.items():
        text = f"{settings['help']} Also --{name}, unless the project has that option."
        settings = settings | {"dest": f"n3check_{name}", "metavar": name.upper(), "help": text}
        group.addoption(_PREFIX + name, **settings)
        if late:
            with suppress(ValueError, ArgumentError):
                group.addoption(f"--{name}", **settings)
    for name in _OPTIONS:
        if name not in _SHORT_OPTIONS:
            group.addoption(_PREFIX + flag_of(name), **OPTIONS[name] | _PARSING.get(name, {}))


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, Any]:
    """Give the short spellings their prefix, once the project has declared its own options.

    To declare them would stop any conftest or plugin that does so too, however late it is loaded.
    """
    words = _expanded(args)
    typed = [name for name in _SHORT_OPTIONS if f"--{name}" in _flags(words)]
    if typed and early_config.known_args_namespace.file_or_dir:
        _keep_usual_conftests(early_config, words, typed)
    result = yield
    free = [name for name in typed if not _is_declared(parser, name, words)]
    early_config.stash[_PROJECTS_FLAGS] = [f"--{name}" for name in typed if name not in free]
    if free:
        args[:] = _prefixed(words, free)
    return result


def _keep_usual_conftests(config: pytest.Config, words: list[str], names: list[str]) -> None:
    """pytest takes the value of an option that it does not know yet for the only test path."""
    values = {value for flag, value in pairwise(words) if flag in [f"--{n}" for n in names]}
    paths = config.known_args_namespace.file_or_dir
    for given in paths:
        path = given.partition("::")[0]
        is_value = given in values and not path.endswith(".py")
        if os.path.isdir(path) or (os.path.exists(path) and not is_value):  # noqa: PTH110, PTH112
            return
    usual = config.getini("testpaths") if Path.cwd() == config.rootpath else []
    paths += [p for own in usual for p in glob.glob(own, recursive=True)] or ["."]  # noqa: PTH207


def _expanded(words: Iterable[object]) -> list[str]:
    """With the lines of each `@file` in its place, as pytest will read them."""
    found = []
    for word in map(str, words):
        listed = word.startswith("@") and os.path.isfile(word[1:])  # noqa: PTH113
        found += _expanded(Path(word[1:]).read_text().splitlines()) if listed else [word]
    return found


def _flags(words: list[str]) -> list[str]:
    """Each word without its value, up to a `--`, after which all are paths."""
    return [word.partition("=")[0] for word in words[: [*words, "--"].index("--")]]


def _prefixed(words: list[str], names: list[str]) -> list[str]:
    short = [i for i, flag in enumerate(_flags(words)) if flag in [f"--{n}" for n in names]]
    return [_PREFIX + word[2:] if i in short else word for i, word in enumerate(words)]


def _is_declared(parser: pytest.Parser, name: str, words: list[str]) -> bool:
    """The other words go along, since the project may have options that are required."""
    try:
        _, unknown = parser.parse_known_and_unknown_args([f"--{name}", *words])
    except pytest.UsageError:  # it wants its value
        return True
    return f"--{name}" not in unknown


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    asked = config.getoption("n3check_runcard") or config.getoption("n3check_subject")
    if asked and not config.getoption("help"):
        config.pluginmanager.register(Runcards(config), "n3check-runcards")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """To ignore an option would look like a pass. In `addopts` it may wait for a runcard."""
    config = session.config
    if not config.pluginmanager.has_plugin("n3check-runcards"):
        for flag in _flags(_expanded(config.invocation_params.args)):
            short = flag == "--fault" and config.getoption("n3check_fault") is not None
            if flag.startswith(_PREFIX) or (short and flag not in _projects_flags(config)):
                runcard = (
                    f"{_PREFIX}runcard" if "--runcard" in _projects_flags(config) else "--runcard"
                )
                _leave(BadInput(f"{flag} needs {runcard} or --n3check-subject"))


def _projects_flags(config: pytest.Config) -> list[str]:
    return config.stash.get(_PROJECTS_FLAGS, [])


def _leave(error: BadInput | CouldNotRun) -> NoReturn:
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
            f"n3check: {flag} is this project's option; n3check's is {_PREFIX}{flag[2:]}"
            for flag in _projects_flags(self._config)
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
        request = Request.from_flags(**{name: option(_PREFIX + flag_of(name)) for name in _OPTIONS})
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
        _leave(error)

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
