"""`arrays` and `files`: two runs saved the same arrays, and the same other files."""

import filecmp
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n3check.checks.logs.coverage import grouped
from n3check.core import limits
from n3check.core.account import Entry, assumed, compared, left_out, unexplained
from n3check.core.errors import CouldNotRun
from n3check.core.result import CheckResult, Divergence
from n3check.core.words import listed
from n3check.formats.logs import names
from n3check.formats.logs.clocks import without_dates
from n3check.formats.logs.reader import without_times
from n3check.workflows.commands.arrays import ArrayDifference, difference, opened
from n3check.workflows.commands.checkpoints import as_archives
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.pairing import FilePair, pair_files
from n3check.workflows.commands.workspace import RerunRequest

_SAME = Entry("compared", "", "byte for byte")
_GZIP = b"\x1f\x8b"
_UNREAD = "it differs, and n3check cannot read it; if that is right, leave it out with --ignore"
_NO_TENSOR = "it differs, and is no tensor; if it is mere bookkeeping, leave it out with --ignore"


class _Array(NamedTuple):
    label: str
    difference: ArrayDifference | None
    assumptions: list[Entry]


def check_arrays(
    subject: Outputs, reference: Outputs, request: RerunRequest, *, restarted: bool
) -> CheckResult:
    pairs, account = pair_files(subject.arrays, reference.arrays, restarted=restarted)
    arrays: list[_Array] = []
    unread: dict[str, Entry] = {}
    refusals = []
    for pair in pairs:
        paths = subject.arrays[pair.subject], reference.arrays[pair.reference]
        try:
            with as_archives(paths, request.words) as (readable, refusal):
                refusals += [f"{pair.label} is not read: {refusal}"] * bool(refusal)
                why = f"it differs, and {refusal}" if refusal else _UNREAD
                why = why if readable[0] == paths[0] else _NO_TENSOR
                arrays += _compare_file(pair, readable, request, unread, why)
        except CouldNotRun as error:
            account.append(unexplained(pair.label, str(error)))
    account += grouped(unread.items())
    if found := [array for array in arrays if array.difference]:
        return _failure(found).given(account)
    if not arrays:
        summary = "the command saved no array as .npy, .npz, .pt, safetensors or HDF5"
        if unread:
            summary += f", only {listed(unread, 3)} (text or a pickle)"
        return CheckResult("arrays", "skip", next(iter(refusals), summary)).given(account)
    how = f"within {request.rtol:g}" if request.rtol else "exactly"
    files = f"{len(arrays)} in {listed((pair.label for pair in pairs), 4)}"
    details = {"arrays": [array.label for array in arrays]}
    result = CheckResult("arrays", "pass", f"{files} agree {how}", details=details)
    return result.given([compared(f"arrays: {files}"), *account])


def _compare_file(
    pair: FilePair, paths: list[Path], request: RerunRequest, unread: dict[str, Entry], why: str
) -> Iterator[_Array]:
    """What is no array of numbers goes to `unread`, with its fate, and `why` if it differs."""
    with opened(paths[0], pair.label) as ours, opened(paths[1], pair.label) as theirs:
        for name in theirs | ours:
            label, own = f"{pair.label}: {name}" if name else pair.label, name or paths[1].stem
            if request.reading.ignores(own):
                unread[label] = left_out("", "by --ignore")
                continue
            a, b = (side[name]() if name in side else None for side in (ours, theirs))
            if not any(isinstance(side, np.ndarray) for side in (a, b)):
                unread[label] = _fate(a, b, why)
                continue
            if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
                found = difference(a, b, request.rtol)
            else:
                held = ("present" if isinstance(side, np.ndarray) else "absent" for side in (a, b))
                found = ArrayDifference("is in one run only", None, next(held), next(held))
            doubt = assumed(f"that {label} is no time", "if it is one, leave it out with --ignore")
            if found or np.size(a):  # type: ignore[arg-type]
                yield _Array(label, found, pair.assumptions + [doubt] * names.is_clock(own))


def _failure(found: list[_Array]) -> CheckResult:
    """An array that differs beyond doubt comes before one that may be a time."""
    label, first, assumptions = min(found, key=lambda array: bool(array.assumptions))
    assert first
    how = {array.label: array.difference for array in found if array.difference}
    summary = f"{label} {first.words}"
    reordered = [other for other, own in how.items() if own.reordered]
    if len(found) > 1:
        summary += f"; it is the first of {len(found)} that differ"
    if reordered and not first.reordered:
        summary += f"; {reordered[0]} {how[reordered[0]].words}"
    divergence = Divergence(
        None, None, label, first.subject, first.reference, "", None, None, first.element
    )
    details = {"differ": {name: own.words for name, own in how.items()}, "reordered": reordered}
    result = CheckResult("arrays", "fail", summary, divergence, details)
    return result.given([compared(f"arrays that differ: {listed(how)}"), *assumptions])


def check_files(subject: Outputs, reference: Outputs, *, restarted: bool) -> CheckResult | None:
    """Of files that are neither logs nor arrays; None if there are none."""
    pairs, account = pair_files(subject.others, reference.others, restarted=restarted)
    fates = {}
    for pair in pairs:
        ours, theirs = subject.others[pair.subject], reference.others[pair.reference]
        if filecmp.cmp(ours, theirs, shallow=False):
            fates[pair.label] = _SAME
        elif reason := subject.unreadable.get(
            pair.subject, reference.unreadable.get(pair.reference)
        ):
            fates[pair.label] = unexplained("", f"it differs, and cannot be read: {reason}")
        elif max(path.stat().st_size for path in (ours, theirs)) > limits.LINE_LENGTH.most:
            fates[pair.label] = unexplained("", _UNREAD)
        else:
            fates[pair.label] = _fate(ours.read_bytes(), theirs.read_bytes())
    links, unpaired = pair_files(subject.links, reference.links, restarted=restarted)
    for pair in links:
        targets = subject.links[pair.subject], reference.links[pair.reference]
        same = without_times(Path(targets[0])) == without_times(Path(targets[1]))
        fates[pair.label] = _SAME if same else unexplained("", "it links to another file")
    account += [*unpaired, *grouped(fates.items())]
    if ignored := dict.fromkeys((*reference.ignored, *subject.ignored)):
        account.append(left_out(listed(ignored), "by --ignore"))
    if not account:
        return None
    summary = f"{len(pairs)} other file{'s' * (len(pairs) != 1)}, compared by content"
    return CheckResult("files", "pass", summary).given(account)


def _fate(ours: object, theirs: object, why: str = _UNREAD) -> Entry:
    """Of two pieces of content that are not read as numbers."""
    if not (isinstance(ours, bytes) and isinstance(theirs, bytes)):
        return unexplained("", "only one run wrote it")
    if ours == theirs:
        return _SAME
    if ours.startswith(_GZIP) and ours[:4] + ours[8:] == theirs[:4] + theirs[8:]:
        return left_out("", "it differs only in the time at which gzip wrote it")
    texts = [own.decode(errors="surrogateescape") for own in (ours, theirs) if b"\0" not in own]
    if len(texts) == 2 and without_dates(texts[0]) == without_dates(texts[1]):
        return left_out("", "it differs only in dates, durations or addresses")
    return unexplained("", why)
