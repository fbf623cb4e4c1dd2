"""Plant each fault of the catalogue under several sets of seeds, and see what is named."""

from collections.abc import Iterator
from typing import Any

from harness import Task, run_checks, seeds, troubles

from n3check.fits.faults import FAULTS, find_fault
from n3check.launch.pool import Pool


def tasks(sets: range) -> Iterator[Task]:
    """Set 0 has the runcards' own seeds."""
    for number in sets:
        for fault in FAULTS:
            yield Task(plant, (fault.name, number))


def plant(pool: Pool, name: str, number: int, **keys: Any) -> dict[str, Any]:
    fault = find_fault(name)
    report = run_checks(pool, fault.runcard, (seeds(number) if number else {}) | keys, fault)
    failed = [check for check in report.checks if check.divergence]
    causes = [check.divergence.cause for check in failed if check.divergence]
    return {
        "caught": report.verdict == "disagree",
        "named": causes[:1] == [fault.cause],
        "wrong": sorted({cause for cause in causes if cause not in (None, fault.cause)}),
        "failed": dict(zip([check.name for check in failed], causes, strict=True)),
        "errors": [check.summary for check in report.checks if check.status == "error"],
        **({} if causes[:1] == [fault.cause] else {"troubles": troubles(report)}),
        "reproducer": [
            report.about.get("reproducer", {}).get(k) for k in ("replicas", "datasets", "epochs")
        ],
    }


def summary(rows: list[dict[str, Any]]) -> str:
    caught, named, wrong = (
        sum(bool(row[key]) for row in rows) for key in ("caught", "named", "wrong")
    )
    return f"of {len(rows)} planted faults: {caught} caught, {named} named, {wrong} named wrongly"
