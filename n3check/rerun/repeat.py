"""Run a command twice."""

import shlex
import time
from collections.abc import Iterable
from dataclasses import replace

from n3check.checks.suite import could_not_run
from n3check.core.errors import CouldNotRun
from n3check.core.fit import Progress
from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Report
from n3check.rerun.outputs import Outputs
from n3check.rerun.process import execute
from n3check.rerun.sameness import compare_outputs
from n3check.rerun.workspace import Request, Workspace, workspace

#: Runs start this far apart, so that a seed taken from the clock differs.
APART_SECONDS = 1.0
_ADVICE = (
    "Seed every generator, the data loader's too, and ask the framework for deterministic "
    "operations. To find an operation, save its inputs and outputs as arrays."
)


def repeat(request: Request, progress: Progress) -> Report:
    meaning = "the command does not repeat"
    with workspace(request) as space:
        try:
            began = time.monotonic()
            first = straight_run(space, "first", progress)
            time.sleep(max(began + APART_SECONDS - time.monotonic(), 0))
            second = straight_run(space, "second", progress)
        except CouldNotRun as error:
            return report_of(request, [could_not_run("run", error)], [], meaning)
        checks, notes, shown = compare_outputs(second, first, request, _ADVICE)
        shown = shown and replace(shown, names={"subject": "second run", "reference": "first run"})
        return report_of(request, checks, notes, meaning, shown)


def straight_run(space: Workspace, name: str, progress: Progress) -> Outputs:
    with space.run(name) as run:
        execute(space, run, progress)
    return Outputs.of(run, space.request.reading)


def report_of(
    request: Request,
    checks: Iterable[CheckResult],
    notes: list[str],
    failure: str,
    shown: PlotData | None = None,
) -> Report:
    about = {
        "command": shlex.join(request.words),
        "notes": notes,
        "meanings": {"disagree": failure},
    }
    return Report(tuple(checks), about, shown)
