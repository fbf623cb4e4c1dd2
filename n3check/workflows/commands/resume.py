"""Kill a command, start it again, and compare it with a run that was left alone."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from n3check.core.account import assumed
from n3check.core.errors import Crashed, log_of
from n3check.core.result import CheckResult, Divergence, Report
from n3check.probe.plan import Progress
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.pace import ProgressWatcher
from n3check.workflows.commands.process import execute
from n3check.workflows.commands.repeat import report_of, straight_run
from n3check.workflows.commands.restart import RestartWatcher
from n3check.workflows.commands.sameness import compare_outputs
from n3check.workflows.commands.workspace import CONSOLE, Request, Run, Workspace

_FAILURE = "the resumed run is not the uninterrupted one"
_ADVICE = (
    "Save and restore all that a step reads: the weights, the optimizer, the schedule, the step, "
    "early stopping, every random state and the place in the data."
)
_NAMES = {"subject": "killed and resumed", "reference": "uninterrupted"}
_REMEDY = "If it needs a flag to resume, give it with --resume-with"
_DOUBTS = {
    "started over": f"started over. {_REMEDY}; if it had no checkpoint yet, kill later with --at",
    "unknown": f"showed no sign of resuming, and may have started over. {_REMEDY}",
    "nothing left": "had nothing left to train; use a longer run, or kill earlier with --at",
}
_TOO_FAST = "the command ended before it could be killed; it must write as it trains, for a second"


def resume(request: Request, share: float, more: Sequence[str], progress: Progress) -> Report:
    """Kill at this `share` of the run, and restart with `more` words."""
    return report_of(request, lambda space: _check(space, share, more, progress), _FAILURE, _NAMES)


def _check(space: Workspace, share: float, more: Sequence[str], progress: Progress) -> Report:
    request = space.request
    with space.run("straight") as run:
        pace = ProgressWatcher(run)
        execute(space, run, progress, pace)
        pace()
    straight = Outputs.of(run, request.reading)
    itself = compare_outputs(straight, straight, request, _ADVICE)
    if any(check.status == "error" for check in itself.checks):
        return Report(itself.checks, itself.about)
    straight_writes = pace.writes

    with space.run("resumed") as run, ExitStack() as stack:
        pace = ProgressWatcher(run, pace.goal(straight, share))
        if not execute(space, run, progress, pace):
            return Report((CheckResult("restart", "error", _TOO_FAST),))
        _drop_unfinished_lines(run)
        killed = Outputs.of(run, request.reading, finished=False)
        watch = RestartWatcher(run, killed, pace.since, stack)
        try:
            execute(space, run, progress, watch, more)
        except Crashed as crash:
            return Report((_failed_restart(crash, killed),))
        watch()
    resumed = Outputs.of(run, request.reading)
    finding = watch.finding(resumed, straight, most_writes=(1 - share / 2) * straight_writes)
    whole = resumed.continuing(killed)
    sameness = compare_outputs(whole, straight, request, _ADVICE, restarted=True)
    results = list(sameness.checks)
    step, where = _last_step(killed)
    details = {"killed_after": step, "finding": finding}
    summary = f"killed{where}, and then {_DOUBTS.get(finding, finding)}"
    restart = CheckResult("restart", "pass" if finding == "resumed" else "error", summary)
    if sameness.verdict == "disagree":
        control = compare_outputs(straight_run(space, "control", progress), straight, request, "")
        if control.verdict == "disagree":
            why = "the command differs between uninterrupted runs too; see `n3check repeat`"
            doubt = [assumed("that the restart is the cause", why)]
            results = [own.given(doubt) if own.status == "fail" else own for own in results]
    return replace(sameness, checks=(replace(restart, details=details), *results))


def _drop_unfinished_lines(run: Run) -> None:
    """So that what the restart prints does not join half a number."""
    for path in map(run.path, CONSOLE):
        text = path.read_bytes()
        os.truncate(path, max(text.rfind(b"\n"), text.rfind(b"\r")) + 1)


def _last_step(killed: Outputs) -> tuple[int | None, str]:
    logs = [log for log in killed.logs.values() if len(log.steps)]
    if not logs:
        return None, ""
    log = max(logs, key=lambda log: len(log.steps))
    return log.steps[-1].item(), f" after {log.unit} {log.steps[-1]}"


def _failed_restart(crash: Crashed, killed: Outputs) -> CheckResult:
    step, where = _last_step(killed)
    last_line = log_of(crash).strip().rpartition("\n")[2]
    advice = f"Write a checkpoint under another name, and rename it once it is whole. {_REMEDY}."
    divergence = Divergence(
        None, step, "exit status", last_line or str(crash), "ends well", advice, tolerance=None
    )
    details = {"log": log_of(crash)}
    return CheckResult("restart", "fail", f"killed{where}; {crash}", divergence, details)
