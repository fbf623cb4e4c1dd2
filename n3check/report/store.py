"""Write a report's files."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from n3check.core.environment import provenance
from n3check.core.errors import N3CheckError
from n3check.core.result import Report
from n3check.formats.files import require_writable, write_text
from n3check.formats.upgrades import current_format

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


def report_path(folder: Path) -> Path:
    return folder / "report.json"


def write_report(report: Report, folder: Path) -> None:
    """docs/formats.md describes `report.json`."""
    content = {
        "format": current_format("report"),
        "verdict": report.verdict,
        "checks": [{k: v for k, v in asdict(c).items() if k != "account"} for c in report.checks],
        "account": [{"check": name} | asdict(entry) for name, entry in report.account],
        **report.about,
    }
    write_text(report_path(folder), as_json(content, indent=2))


def as_json(content: Any, indent: int | None = None) -> str:
    return json.dumps(_plain(content), indent=indent, allow_nan=False) + "\n"


def _plain(content: Any) -> Any:
    """JSON has no NaN or infinity, so they become text."""
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value) for value in content]
    if isinstance(content, float) and not math.isfinite(content):
        return str(content)
    return content
