"""A nightly job's summary, in Markdown."""

import re
from collections.abc import Iterator, Mapping

from n3check.core.result import Report
from n3check.report.text import closing_lines, platform, printable, result_lines


def summary_markdown(verdict: str, reports: Mapping[str, Report]) -> str:
    lines = [
        f"# n3check: {verdict}",
        "",
        "| Runcard | Verdict | Cause | Subject | Median difference / tolerance | ms per epoch |",
        "|---|---|---|---|---|---|",
        *(f"| {' | '.join(_cells(label, report))} |" for label, report in reports.items()),
    ]
    for label, report in reports.items():
        if report.exit_status:
            found = [line for result in report.checks for line in result_lines(result)]
            block = "\n".join([*found, "", *closing_lines(report)]).splitlines()
            lines += ["", f"## {_code(label)}", "", *(f"    {line}" for line in block)]
    return "\n".join(lines) + "\n"


def _cells(label: str, report: Report) -> Iterator[str]:
    causes = {c.divergence.cause or "unknown" for c in report.checks if c.divergence}
    skipped = [check.name for check in report.checks if check.status == "skip"]
    margins = [c.details["margins"]["median"] for c in report.checks if "margins" in c.details]
    subject, speed = report.about.get("subject"), report.about.get("milliseconds_per_epoch")
    yield _code(label).replace("|", r"\|")
    yield f"**{report.verdict}**" + (f" (skipped: {', '.join(skipped)})" if skipped else "")
    yield ", ".join(sorted(causes))
    yield _code(platform(subject)).replace("|", r"\|") if subject else "did not start"
    yield f"{margins[0]:.2g}" if margins else ""
    yield f"{speed:.3g}" if speed else ""


def _code(text: str) -> str:
    """In a code span, the user's text is no link, tag or emphasis."""
    text = printable(text).replace("\n", " ")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}"
