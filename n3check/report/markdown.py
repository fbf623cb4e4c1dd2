"""A nightly job's summary, in Markdown."""

import re
from collections.abc import Iterator, Mapping

from n3check.core.result import Report
from n3check.report.text import closing_lines, overview, printable, result_lines


def summary_markdown(verdict: str, reports: Mapping[str, Report], started: str) -> str:
    lines = [
        f"# n3check: {verdict}",
        "",
        f"The job started at {started}.",
        "",
        "| Runcard | Verdict | Why | Subject | Median difference / tolerance "
        "| ms per replica and epoch |",
        "|---|---|---|---|--:|--:|",
        *(f"| {' | '.join(_cells(label, report))} |" for label, report in reports.items()),
    ]
    for label, report in reports.items():
        if report.exit_status:
            found = [line for result in report.checks for line in result_lines(result)]
            block = "\n".join([*found, "", *closing_lines(report)]).splitlines()
            lines += ["", f"## {_code(label)}", "", *(f"    {line}".rstrip() for line in block)]
    return "\n".join(lines) + "\n"


def _cells(label: str, report: Report) -> Iterator[str]:
    row = overview(report)
    skipped = ", ".join(check.name for check in report.checks if check.status == "skip")
    yield _cell(label)
    yield f"**{report.verdict}**" + f" (skipped: {skipped})" * bool(skipped)
    yield _cell(row["why"])
    yield _cell(row["subject"])
    for key in ("median_margin", "milliseconds_per_epoch"):
        yield "" if row[key] is None else f"{row[key]:.3g}"


def _cell(text: str | None) -> str:
    return _code(text).replace("|", r"\|") if text else ""


def _code(text: str) -> str:
    """In a code span, the user's text is no link, tag or emphasis."""
    text = printable(text).replace("\n", " ")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " * ("`" in text)
    return f"{fence}{space}{text}{space}{fence}"
