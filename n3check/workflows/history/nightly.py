"""Check a set of runcards, go on after a failure, and write what a CI system reads."""

import os
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from n3check.core.errors import BadInput, N3CheckError, log_of
from n3check.core.plot_data import PlotData
from n3check.core.result import EXIT_BAD_INPUT, CheckResult, Report
from n3check.formats.files import require_writable, write_text
from n3check.report.earlier import nightly_folder, without_earlier_results
from n3check.report.junit import junit_xml
from n3check.report.markdown import summary_markdown
from n3check.report.store import PAGE, report_path, stored
from n3check.report.text import overview
from n3check.workflows.history.journal import Journal

#: Checks a runcard, and writes its report in a folder.
Check = Callable[[Path, Path], Report]
_JUNIT, _SUMMARY = "junit.xml", "summary.md"
_WAITING = Report((CheckResult("run", "error", "the job did not finish this runcard"),))


class Ending(NamedTuple):
    report: Report
    exit_status: int


def run_nightly(runcards: dict[str, Path], check: Check, out: Path, journal: Journal) -> Ending:
    """Files are written before the first runcard and after each, so a killed job is not green."""
    started = datetime.now(UTC).isoformat(timespec="seconds")
    _remove_earlier_results(runcards, out, journal.path)
    reports, refused = dict.fromkeys(runcards, _WAITING), False
    whole = _write(reports, out, started)
    journal.require_usable()
    for label, path in runcards.items():
        began, folder = time.monotonic(), out / nightly_folder(label)
        try:
            report = check(path, folder)
        except Exception as error:
            refused |= isinstance(error, BadInput)
            report = stored(_not_checked(error, path), folder)
        report = replace(report, _plot_data=None)
        if report.exit_status and not any(c.status in ("fail", "error") for c in report.checks):
            report = _with_error(report, "run", report.about.get("unwritten", "too little passed"))
        try:
            journal.add(label, report, time.monotonic() - began)
        except N3CheckError as error:
            report = _with_error(report, "history", str(error))
        reports[label] = report
        last = not any(own is _WAITING for own in reports.values())
        whole = _write(reports, out, started, journal.plot_data(list(reports)) if last else None)
    bad_input = refused and whole.verdict != "disagree"
    return Ending(whole, EXIT_BAD_INPUT if bad_input else whole.exit_status)


def _remove_earlier_results(runcards: dict[str, Path], out: Path, history: Path) -> None:
    """Only files that a job writes, and none that this one reads, as it may a reproducer."""
    # `Path.is_file` would raise on a name that is too long.
    inputs = [path for path in (*runcards.values(), history) if os.path.isfile(path)]  # noqa: PTH113
    for path in (report_path(out), *(out / name for name in (PAGE, _JUNIT, _SUMMARY))):
        require_writable(path, inputs)
    folders = [out, *(out / nightly_folder(label) for label in runcards)]
    with without_earlier_results(folders, inputs):
        pass  # a job has results from its first moment, so these never come back


def _not_checked(error: Exception, runcard: Path) -> Report:
    summary, log = str(error), log_of(error)
    if not isinstance(error, N3CheckError):
        summary, log = f"a bug in n3check: {error!r}", traceback.format_exc()
    result = CheckResult("run", "error", summary, details={"log": log})
    return Report((result,), {"runcard": str(runcard)})


def _with_error(report: Report, name: str, summary: str) -> Report:
    """What is not green needs a check that says so, or the others' passes would hide it."""
    return replace(report, checks=(*report.checks, CheckResult(name, "error", summary)))


def _write(
    reports: dict[str, Report], out: Path, started: str, shown: PlotData | None = None
) -> Report:
    checks = (
        replace(check, name=f"{label}::{check.name}")
        for label, report in reports.items()
        for check in report.checks
    )
    listed = [
        {"runcard": label, "folder": None if own is _WAITING else nightly_folder(label)}
        | overview(own)
        for label, own in reports.items()
    ]
    meanings = {
        "disagree": "a check failed for " + _labels(reports, "disagree"),
        "untested": "n3check could not tell for " + _labels(reports, "untested"),
    }
    about: dict[str, Any] = {"started": started, "runcards": listed, "meanings": meanings}
    whole = Report(tuple(checks), about, shown)
    for name, text in (
        (_JUNIT, junit_xml({label: own.checks for label, own in reports.items()}, started)),
        (_SUMMARY, summary_markdown(whole.verdict, reports, started)),
    ):
        try:
            write_text(out / name, text)
        except N3CheckError as error:
            whole = replace(whole, about=about | {"unwritten": str(error)})
    return stored(whole, out)


def _labels(reports: dict[str, Report], verdict: str) -> str:
    return ", ".join(label for label, own in reports.items() if own.verdict == verdict)
