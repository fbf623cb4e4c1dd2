"""Check a set of runcards, go on after a failure, and write what a CI system reads."""

import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from n3check.core.errors import BadInput, N3CheckError
from n3check.core.exhibits import Exhibits
from n3check.core.files import require_writable, write_text
from n3check.core.result import EXIT_BAD_INPUT, CheckResult, Report
from n3check.history.journal import Journal
from n3check.report.json_file import report_path
from n3check.report.junit import junit_xml
from n3check.report.markdown import summary_markdown
from n3check.report.store import stored

#: Checks a runcard, and writes its report in a folder.
Check = Callable[[Path, Path], Report]
_WAITING = Report((CheckResult("run", "error", "the job ended before this runcard did"),))


class Ending(NamedTuple):
    report: Report
    exit_status: int


def run_nightly(runcards: dict[str, Path], check: Check, out: Path, journal: Journal) -> Ending:
    """Files are written before the first runcard and after each, so a killed job is not green."""
    for path in (report_path(out), out / "junit.xml", out / "summary.md"):
        require_writable(path, filter(Path.exists, runcards.values()))
    reports, refused = dict.fromkeys(runcards, _WAITING), False
    lost: list[str] = []
    whole = _write(reports, out, journal, lost)
    for label, path in runcards.items():
        began = time.monotonic()
        try:
            report = check(path, out / "runcards" / label)
        except Exception as error:
            refused |= isinstance(error, BadInput)
            report = stored(_not_checked(error), out / "runcards" / label)
        reports[label] = report = replace(report, _exhibits=None)
        try:
            journal.add(label, report, time.monotonic() - began)
        except N3CheckError as error:
            lost.append(str(error))
        whole = _write(reports, out, journal, lost)
    bad_input = refused and whole.verdict != "disagree"
    return Ending(whole, EXIT_BAD_INPUT if bad_input else whole.exit_status)


def _not_checked(error: Exception) -> Report:
    if isinstance(error, N3CheckError):
        return Report((CheckResult("run", "error", str(error)),))
    summary, log = f"a bug in n3check: {error!r}", traceback.format_exc()
    return Report((CheckResult("run", "error", summary, details={"log": log}),))


def _write(reports: dict[str, Report], out: Path, journal: Journal, lost: list[str]) -> Report:
    results = {label: list(_results(report)) for label, report in reports.items()}
    checks = (replace(c, name=f"{label}::{c.name}") for label, own in results.items() for c in own)
    listed = [
        {"runcard": label, "verdict": own.verdict}
        | ({} if own is _WAITING else {"folder": f"runcards/{label}"})
        for label, own in reports.items()
    ]
    meanings = {"disagree": "a check failed for " + _labels(reports, "disagree")}
    meanings["untested"] = "n3check could not tell for " + _labels(reports, "untested")
    shown = Exhibits(history=journal.curves(list(reports)))
    whole = Report(tuple(checks), {"runcards": listed, "meanings": meanings}, shown)
    try:
        write_text(out / "junit.xml", junit_xml(results))
        write_text(out / "summary.md", summary_markdown(whole.verdict, reports))
    except N3CheckError as error:
        lost = [*lost, str(error)]
    return stored(replace(whole, about=whole.about | ({"unwritten": lost[0]} if lost else {})), out)


def _labels(reports: dict[str, Report], verdict: str) -> str:
    return ", ".join(label for label, own in reports.items() if own.verdict == verdict) or "all"


def _results(report: Report) -> Iterator[CheckResult]:
    """A runcard that is not green has a check that says so, whatever the other runcards do."""
    yield from report.checks
    if report.exit_status and not any(c.status in ("fail", "error") for c in report.checks):
        yield CheckResult("run", "error", report.about.get("unwritten", "no check passed"))
