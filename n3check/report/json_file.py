"""Write `report.json`. docs/formats.md describes it."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from n3check.core.result import Report
from n3check.formats.files import write_text
from n3check.formats.upgrades import current_format


def report_path(folder: Path) -> Path:
    return folder / "report.json"


def write_report(report: Report, folder: Path) -> None:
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
