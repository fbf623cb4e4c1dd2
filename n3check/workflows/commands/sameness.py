"""Check that two runs of a command wrote the same logs, arrays and files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from n3check.checks.logs.comparable import Demands
from n3check.checks.logs.comparison import compare_logs
from n3check.checks.logs.coverage import own_account, stepless
from n3check.core.account import Entry, left_out
from n3check.core.result import CheckResult, Report
from n3check.core.words import listed
from n3check.formats.logs import names
from n3check.formats.logs.log import Log
from n3check.report.text import leading
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.pairing import unpaired
from n3check.workflows.commands.saved import check_arrays, check_files
from n3check.workflows.commands.workspace import CONSOLE, RerunRequest

_NOTHING = (
    "nothing to compare: the command wrote no log and no array that n3check reads. It must write "
    "in its working folder or in {out}, or print names with their values; other text is read with "
    "--pattern"
)


def compare_outputs(
    subject: Outputs,
    reference: Outputs,
    request: RerunRequest,
    advice: str,
    *,
    restarted: bool = False,
) -> Report:
    """`restarted`: the subject was killed and started again."""
    demands = Demands(request.rtol, exact=True, restarted=restarted)
    reports, notes, emptied = {}, list[str](), list[Entry]()
    for label, ours, theirs in _log_pairs(subject, reference):
        if restarted:
            ours, theirs = map(_without_summaries, (ours, theirs))
        if not any(log.metrics or log.stops for log in (ours, theirs)):
            entries = *stepless((ours, theirs), demands), *own_account(theirs)
            emptied += [_of_file(label, entry) for entry in entries]
            continue
        ours = replace(ours, path=Path(f"{label} of the {subject.run} run"))
        theirs = replace(theirs, path=Path(f"{label} of the {reference.run} run"))
        reports[label] = compare_logs(ours, theirs, demands), theirs
        if _is_evidence(theirs):
            notes += [f"{label}: {note}" for note in (theirs.recognised, *theirs.notes)]
    logs = _check_logs(reports)
    arrays = check_arrays(subject, reference, request, restarted=restarted)
    if logs.status == "skip" and "arrays" not in arrays.details and not arrays.divergence:
        why = "".join(f"; {name}: {reason}" for name, reason in reference.unreadable.items())
        logs = replace(logs, status="error", summary=_NOTHING + why)
    logs = logs.given([*emptied, *_beside_logs(subject, reference, demands)])
    files = check_files(subject, reference, restarted=restarted)
    checks = [_advised(check, advice) for check in (logs, arrays, files) if check]
    curves = {label: report._plot_data for label, (report, _) in reports.items()}
    # The picture is of the log that differs, or else of the first.
    shown = curves.get(logs.details.get("file", ""), next(iter(curves.values()), None))
    return Report(tuple(checks), {"notes": notes}, shown)


def _advised(result: CheckResult, advice: str) -> CheckResult:
    """The advice that follows from the shape of a difference is the better one."""
    if not result.divergence or result.details.get("shape"):
        return result
    return replace(result, divergence=replace(result.divergence, advice=advice))


def _log_pairs(subject: Outputs, reference: Outputs) -> Iterator[tuple[str, Log, Log]]:
    """Files of the same names are paired by them. Others of like names are parts of one log."""
    for key, parts in reference.parts.items():
        if key in subject.parts and subject.parts[key].keys() == parts.keys():
            yield from ((str(name), subject.parts[key][name], log) for name, log in parts.items())
        elif key in subject.parts:
            yield key, subject.logs[key], reference.logs[key]


def _without_summaries(log: Log) -> Log:
    """Those that a framework takes over the steps of one process, and not of the whole run."""
    own = [name for name, clue in names.OF_ONE_PROCESS.items() if clue in log.ignored]
    own = [n for n in own if n in log.loose or (n in log.series and len(log.series[n].steps) == 1)]
    return replace(
        log,
        series={name: log.series[name] for name in log.series if name not in own},
        loose={name: log.loose[name] for name in log.loose if name not in own},
        account=(*log.account, *(left_out(name, "it covers only the last start") for name in own)),
    )


def _is_evidence(log: Log) -> bool:
    """That two configurations agree shows nothing, nor do two tables of data."""
    is_history = len(log.steps) > 1 and not log.counted
    return is_history or bool(log.stops) or any(map(names.is_result, log.series))


def _check_logs(reports: dict[str, tuple[Report, Log]]) -> CheckResult:
    results, account = [], list[Entry]()
    for label, (report, log) in reports.items():
        result = leading(report) or report.checks[0]
        if _is_evidence(log) or result.status != "pass":
            summary, details = f"{label}: {result.summary}", result.details | {"file": label}
            results.append(CheckResult("logs", result.status, summary, result.divergence, details))
        entries = (entry for check in report.checks for entry in check.account)
        account += [_of_file(label, entry) for entry in entries]
    if failed := [result for result in results if result.status == "fail"]:
        first = min(failed, key=lambda result: (result.divergence and result.divergence.epoch) or 0)
        # What was assumed of another log does not touch this failure.
        return first.given(entry for entry in account if entry.fate != "assumed")
    if unsure := [result for result in results if result.status == "error"]:
        return unsure[0].given(account)
    if not results:
        return CheckResult("logs", "skip", "the command wrote no log").given(account)
    summary = listed((result.summary for result in results), 3)
    details = {"logs": [result.details for result in results]}
    return CheckResult("logs", "pass", summary, details=details).given(account)


def _of_file(label: str, entry: Entry) -> Entry:
    return entry if entry.what.startswith(label) else replace(entry, what=f"{label}: {entry.what}")


def _beside_logs(subject: Outputs, reference: Outputs, demands: Demands) -> Iterator[Entry]:
    ours, theirs = subject.parts.keys(), reference.parts.keys()
    yield from unpaired(sorted(ours - theirs), sorted(theirs - ours), restarted=demands.restarted)
    for name in CONSOLE:
        if str(name) not in {*ours, *theirs} and name not in reference.others:
            silence = Log(name, "text", "step", {})
            logs = subject.messages.get(name, silence), reference.messages.get(name, silence)
            yield from (_of_file(str(name), entry) for entry in stepless(logs, demands))
            yield from own_account(logs[1])
