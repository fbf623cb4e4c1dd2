"""Write a report's files."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from n3check.core.environment import provenance
from n3check.core.errors import N3CheckError
from n3check.core.result import Report
from n3check.formats.files import require_writable
from n3check.report.json_file import report_path, write_report

PAGE = "report.html"


def require_storable(out: Path | None, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a report that could not be written or would replace an input."""
    if out:
        require_writable(report_path(out), inputs)


def stored(report: Report, out: Path | None) -> Report:
    """Write the report if asked. If that fails, the report says so, and its verdict is not lost."""
    report = replace(report, about=report.about | {"environment": provenance()})
    if not out:
        return report
    with suppress(OSError):  # an earlier page must not stand beside this verdict
        (out / PAGE).unlink()
    try:
        write_report(report, out)
        from n3check.report.page import write_page  # which is slow to import

        write_page(report, out / PAGE)
    except Exception as error:
        reason = str(error) if isinstance(error, N3CheckError) else f"a bug in n3check: {error!r}"
        report = replace(report, about=report.about | {"unwritten": reason})
        with suppress(Exception):
            report_path(out).unlink(missing_ok=True)  # it may be an earlier one
            write_report(report, out)
    return report
