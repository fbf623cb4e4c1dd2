"""Check a subject that is several fits, one fit at a time, and join the results of each check."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from n3check.checks.suite import could_not_run
from n3check.core.errors import CouldNotRun
from n3check.core.job import Problem
from n3check.core.result import CheckResult
from n3check.diagnose.runner import CheckRunner
from n3check.driver.open_sides import open_sides
from n3check.driver.setup import Setup
from n3check.launch.pool import Pool

_WORST_FIRST = ("fail", "error", "pass", "skip")


def check_parts(
    pool: Pool,
    setup: Setup,
    parts: Iterable[tuple[str, Problem]],
    checks: Iterable[str],
    diagnose: bool,
    about: dict[str, Any],
) -> dict[str, CheckResult]:
    """A check goes on to its first failure. `about` is told where the sides ran."""
    found: dict[str, dict[str, CheckResult]] = {name: {} for name in checks}
    try:
        with setup.skippable():
            for label, problem in parts:
                with open_sides(pool, setup.case, problem, checks=setup.checks) as sides:
                    runner = CheckRunner(sides, setup.case.options.xfail)
                    for name, own in found.items():
                        if all(result.status != "fail" for result in own.values()):
                            pool.progress(f"{name} in {label}", 0, 0)
                            own[label] = (runner.diagnosed if diagnose else runner.plain.result)(
                                name
                            )
                about |= {k: v for k, v in sides.about.items() if k in ("subject", "reference")}
    except CouldNotRun as error:
        for name, own in found.items():
            own["the next fit"] = could_not_run(name, error)
    return {name: _joined(own) for name, own in found.items()}


def _joined(results: dict[str, CheckResult]) -> CheckResult:
    label, lead = min(results.items(), key=lambda item: _WORST_FIRST.index(item[1].status))
    alike = sum(result.status == lead.status for result in results.values())
    summary = f"{label}: {lead.summary}"
    if lead.status == "pass" and len(results) > 1:
        summary += f"; {alike} of the {len(results)} fits pass"
    accepted = [own for result in results.values() for own in result.details.get("accepted", ())]
    details = {"parts": {name: result.status for name, result in results.items()}, "part": label}
    account = (
        replace(entry, what=f"{entry.what}, in {name}")
        for name, result in results.items()
        for entry in result.account
    )
    details = lead.details | details | ({"accepted": accepted} if accepted else {})
    return replace(lead, summary=summary, details=details, account=tuple(account))
