"""Check that two runs of a command wrote the same logs and arrays."""

import filecmp
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from n3check.core.errors import CouldNotRun
from n3check.core.exhibits import Exhibits
from n3check.core.result import CheckResult, Divergence
from n3check.logs import names
from n3check.logs.pair import Demands, compare_logs
from n3check.rerun.arrays import Difference, difference, opened
from n3check.rerun.outputs import Outputs
from n3check.rerun.workspace import Request

_NOTHING = (
    "nothing to compare: the command wrote no log and no array that n3check reads. It must write "
    "in its working folder or in {out}; what it prints is read with --pattern"
)


class Sameness(NamedTuple):
    logs: CheckResult
    arrays: CheckResult
    notes: list[str]
    shown: Exhibits | None  # the curves of the log that differs, or else of the first

    @property
    def differs(self) -> bool:
        return "fail" in (self.logs.status, self.arrays.status)


def compare_outputs(
    subject: Outputs, reference: Outputs, request: Request, advice: str
) -> Sameness:
    """What only the subject wrote is no fault: a killed run leaves files behind."""
    notes: list[str] = []
    curves: dict[str, Exhibits | None] = {}
    logs = _check_logs(subject, reference, request, notes, curves)
    try:
        arrays = _check_arrays(subject, reference, request, notes)
    except CouldNotRun as error:
        arrays = CheckResult("arrays", "error", str(error))
    if logs.status == arrays.status == "skip":
        logs = CheckResult("logs", "error", _NOTHING)
    if others := [
        key
        for key, path in reference.others.items()
        if key not in subject.others or not filecmp.cmp(path, subject.others[key], shallow=False)
    ]:
        notes.append(f"these differ in bytes, but are no logs or arrays: {names.listed(others)}")
    ours, theirs = ({*side.logs, *side.arrays} for side in (subject, reference))
    if ours - theirs:
        notes.append(f"written by one run only, and not compared: {names.listed(ours - theirs)}")
    shown = curves.get(logs.details.get("file", ""), next(iter(curves.values()), None))
    return Sameness(_advised(logs, advice), _advised(arrays, advice), notes, shown)


def _advised(result: CheckResult, advice: str) -> CheckResult:
    if not result.divergence:
        return result
    return replace(result, divergence=replace(result.divergence, advice=advice))


def _check_logs(
    subject: Outputs,
    reference: Outputs,
    request: Request,
    notes: list[str],
    curves: dict[str, Exhibits | None],
) -> CheckResult:
    results = [CheckResult("logs", "error", text) for text in subject.unreadable]
    results += [CheckResult("logs", "error", text) for text in reference.unreadable]
    for key, log in reference.logs.items():
        if key not in subject.logs:
            results.append(CheckResult("logs", "error", f"{key}: only one run wrote this log"))
            continue
        report = compare_logs(subject.logs[key], log, Demands(request.rtol, exact=True))
        notes += report.about["notes"]
        result = next((c for c in report.checks if c.status != "pass"), report.checks[0])
        # That two configurations agree shows nothing.
        telling = key in reference.histories or log.stops or any(map(names.is_loss, log.series))
        if telling or result.status == "fail":
            curves[key] = report._exhibits
            details = result.details | {"file": key}
            summary = f"{key}: {result.summary}"
            results.append(replace(result, name="logs", summary=summary, details=details))
    if failed := [(r.divergence.epoch or 0, i) for i, r in enumerate(results) if r.divergence]:
        return results[min(failed)[1]]
    if unsure := [result for result in results if result.status == "error"]:
        return unsure[0]
    if not results:
        return CheckResult("logs", "skip", "the command wrote no log")
    summary = names.listed((result.summary for result in results), 3)
    return CheckResult("logs", "pass", summary, details={"logs": [r.details for r in results]})


def _check_arrays(
    subject: Outputs, reference: Outputs, request: Request, notes: list[str]
) -> CheckResult:
    compared = dict(_differences(subject, reference, request, notes))
    if found := {label: how for label, how in compared.items() if how}:
        label, first = next(iter(found.items()))
        summary = f"{label} {first.words}"
        reordered = [other for other, how in found.items() if how.reordered]
        if len(found) > 1:
            summary += f"; it is the first of {len(found)} that differ"
        if reordered and not first.reordered:
            summary += f"; {reordered[0]} {found[reordered[0]].words}"
        divergence = Divergence(
            None, None, label, first.subject, first.reference, "", None, None, first.element
        )
        details = {"differ": {k: how.words for k, how in found.items()}, "reordered": reordered}
        return CheckResult("arrays", "fail", summary, divergence, details)
    if missing := [key for key in reference.arrays if key not in subject.arrays]:
        return CheckResult("arrays", "error", f"only one run wrote {names.listed(missing)}")
    if not compared:
        return CheckResult("arrays", "skip", "the command saved no array as .npy, .npz or HDF5")
    how = f"within {request.rtol:g}" if request.rtol else "exactly"
    summary = f"{len(compared)} in {names.listed(reference.arrays, 4)} agree {how}"
    return CheckResult("arrays", "pass", summary, details={"arrays": list(compared)})


def _differences(
    subject: Outputs, reference: Outputs, request: Request, notes: list[str]
) -> Iterator[tuple[str, Difference | None]]:
    left_out = []
    for key, files in reference.arrays.items():
        others = subject.arrays.get(key, [])
        count = len(files) if len(files) == len(others) else 1  # else only the last of each
        for our_file, their_file in zip(others[-count:], files[-count:], strict=False):
            file = key if len(files) == 1 else f"{key} ({their_file.name})"
            with opened(our_file, file) as ours, opened(their_file, file) as theirs:
                for name in theirs | ours:
                    label, own = f"{file}: {name}" if name else file, name or their_file.stem
                    if request.reading.ignores(own) or ("/" not in own and names.is_clock(own)):
                        left_out.append(label)
                    elif name not in ours or name not in theirs:
                        held = ("present" if name in side else "absent" for side in (ours, theirs))
                        yield label, Difference("is in one run only", None, next(held), next(held))
                    elif (a := ours[name]()) is None or (b := theirs[name]()) is None:
                        left_out.append(f"{label} (text or a pickle)")
                    elif a.size or b.size:
                        yield label, difference(a, b, request.rtol)
    if left_out:
        notes.append(f"arrays that are not compared: {names.listed(left_out)}")
