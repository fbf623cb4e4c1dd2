"""The history of nightly jobs: one line of JSON for each runcard of each job."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.exhibits import Curve
from n3check.core.files import require_writable
from n3check.core.result import Report
from n3check.report.json_file import as_json

FORMAT = 1
_START = b'{"format": '
_PLACE = ("commit", "dirty", "backend", "device", "device_name", "cpu", "driver", "versions")
_SHOWN = {
    "median difference / tolerance": lambda row: row["margins"]["median"],
    "ms per replica and epoch": lambda row: row["milliseconds_per_epoch"],
}


class Journal:
    """It only ever appends, so a full disk or a kill loses no earlier line."""

    def __init__(self, path: Path) -> None:
        require_writable(path)
        self._path = path
        with suppress(OSError), path.open("rb") as file:
            if not _START.startswith(file.read(len(_START))):
                raise BadInput(f"{path}: is not a history of n3check; name another file")

    def add(self, label: str, report: Report, seconds: float) -> None:
        subject = report.about.get("subject", {})
        details = {key: value for check in report.checks for key, value in check.details.items()}
        losses = next((check.details for check in report.checks if check.name == "losses"), {})
        row = {
            "format": FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "runcard": label,
            "verdict": report.verdict,
            **{key: subject.get(key) for key in _PLACE},
            **{key: losses.get(key) for key in ("margins", "steps", "chosen", "unchecked")},
            "shortest_horizon": min(details.get("horizons", {}).values(), default=None),
            "milliseconds_per_epoch": report.about.get("milliseconds_per_epoch"),
            "seconds": round(seconds, 1),
        }
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                cut_off = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * cut_off + as_json(row).encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise CouldNotRun(f"{self._path}: could not be written: {error.strerror}") from None

    def curves(self, labels: list[str]) -> dict[str, dict[str, Curve]]:
        """By quantity and runcard, over the times of the jobs."""
        points: dict[str, dict[str, list[tuple[np.datetime64, float]]]] = {}
        for row in self._rows():
            for name, read in _SHOWN.items():
                with suppress(LookupError, TypeError, ValueError, AttributeError):
                    point = np.datetime64(row["time"].removesuffix("+00:00")), float(read(row))
                    if row["runcard"] in labels:
                        points.setdefault(name, {}).setdefault(row["runcard"], []).append(point)
        return {
            name: {k: Curve(*map(np.array, zip(*rows, strict=True))) for k, rows in own.items()}
            for name, own in points.items()
        }

    def _rows(self) -> Iterator[Any]:
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # a line that was cut off
                    yield json.loads(line)
