"""Write a report's files."""

from dataclasses import replace
from pathlib import Path

from n3check.core.environment import provenance
from n3check.core.errors import N3CheckError
from n3check.core.result import Report
from n3check.report.json_file import write_report


def stored(report: Report, out: Path | None) -> Report:
    """Write the report if asked. If that fails, the report says so, and its verdict is not lost."""
    report = replace(report, about=report.about | {"environment": provenance()})
    try:
        if out:
            from n3check.report.page import write_page  # which is slow to import

            write_report(report, out)
            write_page(report, out)
    except N3CheckError as error:
        report = replace(report, about=report.about | {"unwritten": str(error)})
    return report
