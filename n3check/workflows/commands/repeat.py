"""Run a command twice, and more often only to find out why those runs differ."""

import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from n3check.checks.suite import could_not_run
from n3check.core.errors import CouldNotRun
from n3check.core.result import Report
from n3check.probe.plan import Progress
from n3check.report.text import leading
from n3check.workflows.commands.conditions import tried
from n3check.workflows.commands.first_operation import explained
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.process import execute
from n3check.workflows.commands.sameness import compare_outputs
from n3check.workflows.commands.workspace import RerunRequest, Workspace, workspace

#: Runs start this far apart, so that a seed taken from the clock differs.
APART_SECONDS = 1.0
_ADVICE = (
    "Seed every generator, the data loader's too, and ask the framework for deterministic "
    "operations. To find an operation, save its inputs and outputs as arrays."
)


def repeat(request: RerunRequest, progress: Progress) -> Report:
    names = {"subject": "second run", "reference": "first run"}
    return report_of(request, partial(_check, progress), "the command does not repeat", names)


def _check(progress: Progress, space: Workspace) -> Report:
    began = -APART_SECONDS

    def run(name: str, variables: Mapping[str, str]) -> Outputs:
        nonlocal began
        time.sleep(max(began + APART_SECONDS - time.monotonic(), 0))
        began = time.monotonic()
        return straight_run(space, name, progress, variables)

    def differ(ours: Outputs, theirs: Outputs) -> bool:
        return compare_outputs(ours, theirs, space.request, "").verdict == "disagree"

    first, second = run("first", {}), run("second", {})
    report = compare_outputs(second, first, space.request, _ADVICE)
    failure = leading(report)
    if not (space.request.diagnose and failure and failure.status == "fail" and failure.divergence):
        return report
    found = failure.divergence
    try:
        found = explained(space, failure, progress)
        found = tried(found, second, partial(run, "experiment"), differ)
    except CouldNotRun as error:  # the verdict stands without a diagnosis
        note = f"the diagnosis could not finish: {error}"
        found = replace(found, experiments=(*found.experiments, note))
    checks = (replace(own, divergence=found) if own is failure else own for own in report.checks)
    return advised_once(replace(report, checks=tuple(checks)), _ADVICE, found.advice)


def advised_once(report: Report, general: str, found: str) -> Report:
    """What a diagnosis has found takes the place of the general advice."""
    checks = (
        replace(own, divergence=replace(own.divergence, advice=found))
        if own.divergence and own.divergence.advice == general
        else own
        for own in report.checks
    )
    return replace(report, checks=tuple(checks))


def straight_run(
    space: Workspace, name: str, progress: Progress, variables: Mapping[str, str]
) -> Outputs:
    with space.run(name) as run:
        execute(space, run, progress, variables=variables)
    return Outputs.of(run, space.request.reading)


def report_of(
    request: RerunRequest,
    compare: Callable[[Workspace], Report],
    failure: str,
    names: dict[str, str],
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
