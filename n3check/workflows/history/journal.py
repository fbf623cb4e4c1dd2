"""The history of nightly jobs: one line of JSON for each runcard of each job."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.plot_data import Curve, Night, PlotData
from n3check.core.result import EXIT_STATUS, Report
from n3check.formats.files import require_writable
from n3check.formats.upgrades import current_format, upgraded_json
from n3check.report.store import as_json

_START = b'{"format": '
_PLACE = (
    "commit", "dirty", "working_commit", "backend", "device", "device_name", "cpu", "driver",
    "versions",
)  # fmt: skip
_DAMAGED = (LookupError, TypeError, ValueError, AttributeError)
_SHOWN = {
    "median difference / tolerance": lambda row: row["margins"]["median"],
    "ms per replica and epoch": lambda row: row["milliseconds_per_epoch"],
}


class Journal:
    """It only ever appends, so a full disk or a kill loses no earlier line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def require_usable(self) -> None:
        require_writable(path := self.path)
        with suppress(OSError), path.open("rb") as file:
            if not _START.startswith(file.read(len(_START))):
                raise BadInput(f"{path}: is not a history of n3check; name another file")
        self._rows()  # This refuses a later format before any work is done.

    def add(self, label: str, report: Report, seconds: float) -> None:
        subject = report.about.get("subject") or report.about.get("environment", {})
        details = {key: value for check in report.checks for key, value in check.details.items()}
        losses = next((check.details for check in report.checks if check.name == "losses"), {})
        failures = [check.divergence for check in report.checks if check.status == "fail"]
        row = {
            "format": current_format("history"),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "runcard": label,
            "verdict": report.verdict,
            "causes": sorted({found.cause for found in failures if found and found.cause}),
            **{key: subject.get(key) for key in _PLACE},
            **{key: losses.get(key) for key in ("margins", "steps", "chosen", "unchecked")},
            "shortest_horizon": min(details.get("horizons", {}).values(), default=None),
            "milliseconds_per_epoch": report.about.get("milliseconds_per_epoch"),
            "seconds": round(seconds, 1),
        }
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                cut_off = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * cut_off + as_json(row).encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise CouldNotRun(f"{self.path}: could not be written: {error.strerror}") from None

    def plot_data(self, labels: list[str]) -> PlotData:
        """Of these runcards. One that ran on several platforms has a curve for each."""
        shown, rows = PlotData(), []
        for row in self._rows():
            with suppress(*_DAMAGED):
                if row["runcard"] in labels and row["verdict"] in EXIT_STATUS:
                    when = np.datetime64(row["time"].removesuffix("+00:00"), "s")
                    night = Night(row["time"], row["verdict"], str(row["commit"] or ""))
                    shown.nights.setdefault(row["runcard"], []).append(night)
                    if row["backend"]:
                        rows.append((row, when, f"{row['backend']}, {row['device']}"))
        several = len({platform for *_, platform in rows}) > 1
        for quantity, read in _SHOWN.items():
            points: dict[str, list[tuple[np.datetime64, float]]] = {}
            for row, when, platform in rows:
                with suppress(*_DAMAGED):
                    point = when, float(read(row))
                    name = row["runcard"] + f" ({platform})" * several
                    points.setdefault(name, []).append(point)
            for name, own in points.items():
                curve = Curve(*map(np.array, zip(*own, strict=True)))
                shown.history.setdefault(quantity, {})[name] = curve
        return shown

    def _rows(self) -> list[dict[str, Any]]:
        with suppress(OSError), self.path.open("rb") as file:
            return [upgraded_json(line, "history", self.path) for line in file]
        return []
