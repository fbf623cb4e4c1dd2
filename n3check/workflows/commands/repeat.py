"""Run a command twice."""

import shlex
import time
from collections.abc import Callable
from dataclasses import replace

from n3check.checks.suite import could_not_run
from n3check.core.errors import CouldNotRun
from n3check.core.result import Report
from n3check.probe.plan import Progress
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.process import execute
from n3check.workflows.commands.sameness import compare_outputs
from n3check.workflows.commands.workspace import Request, Workspace, workspace

#: Runs start this far apart, so that a seed taken from the clock differs.
APART_SECONDS = 1.0
_ADVICE = (
    "Seed every generator, the data loader's too, and ask the framework for deterministic "
    "operations. To find an operation, save its inputs and outputs as arrays."
)


def repeat(request: Request, progress: Progress) -> Report:
    def run_twice(space: Workspace) -> Report:
        began = time.monotonic()
        first = straight_run(space, "first", progress)
        time.sleep(max(began + APART_SECONDS - time.monotonic(), 0))
        return compare_outputs(straight_run(space, "second", progress), first, request, _ADVICE)

    names = {"subject": "second run", "reference": "first run"}
    return report_of(request, run_twice, "the command does not repeat", names)


def straight_run(space: Workspace, name: str, progress: Progress) -> Outputs:
    with space.run(name) as run:
        execute(space, run, progress)
    return Outputs.of(run, space.request.reading)


def report_of(
    request: Request, compare: Callable[[Workspace], Report], failure: str, names: dict[str, str]
) -> Report:
    """`failure` says what a disagreement means, and `names` label the two sides' curves."""
    with workspace(request) as space:
        try:
            found = compare(space)
        except CouldNotRun as error:
            found = Report((could_not_run("run", error),))
    command, notes = shlex.join(request.words), found.about.get("notes", [])
    about = {"command": command, "notes": notes, "meanings": {"disagree": failure}}
    return Report(found.checks, about, found._plot_data and replace(found._plot_data, names=names))
