"""Time `n3check run basic.yml`: when it agrees, and when it fails with and without diagnosis."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from harness import Task

from n3check.launch.pool import Pool


def tasks() -> Iterator[Task]:
    yield Task(seconds, ("agree", "true"))
    for fault in ("shared-clip-norm", "swapped-x-axes"):
        yield from (Task(seconds, (fault, diagnose)) for diagnose in ("false", "true"))


def seconds(pool: Pool, fault: str, diagnose: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-m", "n3check", "run", "basic.yml", "--out", out]
        words += ["--set", f"n3check.diagnose={diagnose}"]
        words += [] if fault == "agree" else ["--fault", fault]
        began = time.perf_counter()
        status = subprocess.run(words, capture_output=True, check=False).returncode
    return {"fault": fault, "status": status, "seconds": round(time.perf_counter() - began, 1)}


def summary(rows: list[dict[str, Any]]) -> str:
    agree, *failing = rows
    added = ", ".join(
        f"{diagnosed['seconds'] - plain['seconds']:.0f} s for {plain['fault']}"
        for plain, diagnosed in zip(failing[::2], failing[1::2], strict=True)
    )
    return f"basic.yml agrees in {agree['seconds']:.0f} s; diagnosis and reproducer add {added}"
