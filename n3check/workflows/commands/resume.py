"""Kill a command, start it again, and compare it with a run that was left alone."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from n3check.core.account import Status, assumed, left_out
from n3check.core.errors import Crashed, log_of
from n3check.core.result import CheckResult, Divergence, Report
from n3check.probe.plan import Progress
from n3check.workflows.commands.live_state import NAME as STATE
from n3check.workflows.commands.live_state import Restart, ends, read_updates, within_tolerance
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.pace import ProgressWatcher
from n3check.workflows.commands.probing import probed
from n3check.workflows.commands.process import execute
from n3check.workflows.commands.repeat import advised_once, report_of, straight_run
from n3check.workflows.commands.restart import RestartWatcher
from n3check.workflows.commands.sameness import compare_outputs
from n3check.workflows.commands.workspace import CONSOLE, RerunRequest, RunFiles, Workspace

_FAILURE = "the resumed run is not the uninterrupted one"
_ADVICE = (
    "Save and restore all that a step reads: the weights, the optimizer, the schedule, the step, "
    "early stopping, every random state and the place in the data."
)
_REPORTED = (
    "The training ends with the same parameters. So save and restore what this is computed from, "
    "such as a running sum, a best value or a buffer, or leave it out with --ignore."
)
#: Two fall in the second half, since a loader may lose its place only after its first epoch.
_USUAL_SHARES = (0.5, 0.72, 0.29)
_NAMES = {"subject": "killed and resumed", "reference": "uninterrupted"}
_REMEDY = "If it needs a flag to resume, give it with --resume-with"
_DOUBTS = {
    "started over": f"started over. {_REMEDY}; if it had no checkpoint yet, kill later with --at",
    "unknown": f"showed no sign of resuming, and may have started over. {_REMEDY}",
    "nothing left": "had nothing left to train; use a longer run, or kill earlier with --at",
}
_TOO_FAST = "the command ended before it could be killed; it must write as it trains, for a second"


def resume(
    request: RerunRequest, share: float | None, more: Sequence[str], progress: Progress
) -> Report:
    """Kill at this `share` of the run, or else at the usual ones, and restart with `more` words."""

    def check(space: Workspace) -> Report:
        return _Kills(space, more, progress).check(share)

    return report_of(request, check, _FAILURE, _NAMES)


class _Kills:
    """The uninterrupted run, and the runs that are killed beside it."""

    def __init__(self, space: Workspace, more: Sequence[str], progress: Progress) -> None:
        self._space, self._more, self._progress = space, more, progress
        self._request = space.request
        variables, path = self._probe()
        with space.run("straight") as run:
            self._pace = ProgressWatcher(run)
            execute(space, run, progress, self._pace, variables=variables)
            self._pace()
        self._straight, self._updates = Outputs.of(run, self._request.reading), read_updates(path)

    def _probe(self, wait_at: int | None = None) -> tuple[dict[str, str], Path]:
        """The variables for one start, and the file in which it will list its updates."""
        path = self._space.private("updates") / "updates.jsonl"
        variables = probed("updates", path=path, wait_at=wait_at)
        return variables if self._request.diagnose else {}, path

    def check(self, asked: float | None) -> Report:
        """Of the usual moments, one at which there is nothing to resume from is left out."""
        itself = compare_outputs(self._straight, self._straight, self._request, _ADVICE)
        if any(check.status == "error" for check in itself.checks):
            return Report(itself.checks, itself.about)
        reports = []
        for share in [asked] if asked else _USUAL_SHARES:
            reports.append(report := self._killed_at(share))
            if report.verdict == "disagree":
                return report
        for report in reports:
            only_restart = all(own.status != "error" for own in report.checks[1:])
            if report.exit_status and (asked or not only_restart):
                return report
        good = [own for own in reports if own.verdict == "agree"]
        if not good:
            return reports[0]
        first, *others = (own.checks[0] for own in good)
        restart = replace(
            first,
            summary="; ".join(dict.fromkeys(own.summary for own in (first, *others))),
            details=first.details | {"kills": [own.checks[0].details for own in reports]},
        )
        idle = (own.checks[0].summary for own in reports if own.verdict != "agree")
        restart = restart.given(left_out("one kill", why) for why in idle)
        return replace(good[0], checks=(restart, *good[0].checks[1:]))

    def _killed_at(self, share: float) -> Report:
        """A script that the probe follows is killed just before an update, and never in a write."""
        space, request, updates = self._space, self._request, self._updates
        wait_at = min(round(share * len(updates)), len(updates) - 1) or None if updates else None
        (waiting, before), (following, after) = self._probe(wait_at), self._probe()
        with space.run("resumed") as run, ExitStack() as stack:
            pace = ProgressWatcher(run, self._pace.goal(self._straight, share))

            def is_due() -> bool:
                by_writes = pace()
                return before.with_suffix(".waiting").exists() if wait_at else by_writes

            if not execute(space, run, self._progress, is_due, variables=waiting):
                return Report((CheckResult("restart", "error", _TOO_FAST),))
            _drop_unfinished_lines(run)
            killed = Outputs.of(run, request.reading, finished=False)
            watch = RestartWatcher(run, killed, pace.since, stack)
            try:
                execute(space, run, self._progress, watch, self._more, following)
            except Crashed as crash:
                return Report((_failed_restart(crash, killed),))
            watch()
        resumed = Outputs.of(run, request.reading)
        finding = watch.finding(resumed, self._straight, (1 - share / 2) * self._pace.writes)
        whole = resumed.continuing(killed)
        report = compare_outputs(whole, self._straight, request, _ADVICE, restarted=True)
        if updates and (restarted := read_updates(after)):
            live = Restart(updates, read_updates(before), restarted)
            finding = "started over" if live.started_over else "resumed" if live.start else finding
            report = report if live.started_over else self._with_state(report, live.check())
        step, where = _last_step(killed)
        where = f" before update {wait_at}" if wait_at else where
        summary = f"killed{where}, and then {_DOUBTS.get(finding, finding)}"
        details = {"killed_after": step, "finding": finding}
        status: Status = "pass" if finding == "resumed" else "error"
        results = self._controlled(report.checks) if report.verdict == "disagree" else report.checks
        return replace(
            report, checks=(CheckResult("restart", status, summary, None, details), *results)
        )

    def _with_state(self, report: Report, state: CheckResult) -> Report:
        if not state.divergence:
            return advised_once(replace(report, checks=(state, *report.checks)), _ADVICE, _REPORTED)
        shown = (
            within_tolerance(state)
            if self._request.rtol and report.verdict != "disagree"
            else state
        )
        report = replace(report, checks=(shown, *report.checks))
        return advised_once(report, _ADVICE, state.divergence.advice)

    def _controlled(self, results: tuple[CheckResult, ...]) -> tuple[CheckResult, ...]:
        """A difference is the restart's only if a second uninterrupted run has none."""
        variables, path = self._probe()
        control = straight_run(self._space, "control", self._progress, variables)
        ends_alike = ends(read_updates(path)) == ends(self._updates)
        repeats = compare_outputs(control, self._straight, self._request, "").verdict != "disagree"
        why = "the command differs between uninterrupted runs too; see `n3check repeat`"
        doubt = [assumed("that the restart is the cause", why)]

        def judged(own: CheckResult) -> CheckResult:
            if own.name == STATE and repeats and not ends_alike:
                return within_tolerance(own) if self._request.rtol else own.given(doubt)
            return own if repeats else own.given(doubt)

        return tuple(judged(own) if own.status == "fail" else own for own in results)


def _drop_unfinished_lines(run: RunFiles) -> None:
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
