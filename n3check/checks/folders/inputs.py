"""`inputs`, for two folders: the same runcard, tables, pseudodata, splits and fixed exponents."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from n3check.checks.ensemble import MOST_LOST
from n3check.checks.folders import pseudodata
from n3check.checks.inputs import NAME, array_divergences, unlike, unlike_result, unlike_runcards
from n3check.core.account import Entry, assumed, compared, left_out, unexplained
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.core.words import ranges
from n3check.formats.folders import runcards
from n3check.formats.folders.folder import FitFolder
from n3check.formats.folders.tables import has_split, read_tables
from n3check.formats.runcard.other_keys import DROPPED

_EXPONENT_ATOL = 1e-5  # devices may round a draw in single precision differently
_EXPONENT_ADVICE = (
    "A fixed exponent keeps its first value, so the two fits of this replica started from "
    "different weights. Check its seed, and any weights that were loaded."
)


def check_inputs(subject: FitFolder, reference: FitFolder) -> CheckResult:
    keys = runcards.differences(subject.settings, reference.settings)
    if known := [key for key in keys if key.known]:
        return _unlike_runcards(known)

    for number, own in subject.finished.items():
        alone = reference.finished.get(number)
        if alone and own.trial and alone.trial and (other := unlike(own.trial, alone.trial)):
            texts = {name: (str(a), str(b)) for name, (a, b) in other.items()}
            return unlike_result(NAME, number, texts, "Fit both from one scan and one runcard.")

    common = [number for number in subject.started if number in reference.started]
    (ours, our_damaged), (theirs, their_damaged) = (
        read_tables({number: side.started[number] for number in common})
        for side in (subject, reference)
    )
    pairs = {
        number: (ours[number], theirs[number])
        for number in common
        if all(has_split(side.get(number, {})) for side in (ours, theirs))
    }
    divergence, rotated = pseudodata.compare_tables(pairs)
    exponents = _fixed_exponents(subject, reference)
    if divergence := divergence or next(_exponent_divergences(exponents), None):
        return doubted(CheckResult.failed(NAME, divergence), subject, reference)

    findings = ["the runcards ask for the same fit"]
    if pairs:
        basis = ", up to the choice of eigenvectors" if rotated else ""
        findings.append(f"pseudodata and splits of {len(pairs)} replicas are the same{basis}")
    if exponents:
        findings.append("fixed exponents are the same")
    account = [compared(finding) for finding in findings]
    damaged = sorted({*our_damaged, *their_damaged})
    unsaved = sorted(set(common) - set(pairs) - set(damaged))
    for numbers, cause in ((unsaved, "not saved in both fits"), (damaged, "cut off or damaged")):
        if numbers:
            findings.append(f"pseudodata of replica {ranges(numbers)} are {cause}, so not compared")

    details = {"pseudodata": {"compared": list(pairs), "not_saved": unsaved, "damaged": damaged}}
    account += _unread(subject, reference, unsaved, damaged, len(common))
    result = CheckResult(NAME, "pass", "; ".join(findings), details=details)
    return doubted(result.given(account), subject, reference)


def _unread(
    subject: FitFolder, reference: FitFolder, unsaved: list[int], damaged: list[int], common: int
) -> Iterator[Entry]:
    why = "the runcards ask for the same, and `ensemble` tests the results"
    if unsaved:
        yield left_out(f"the unsaved pseudodata of replica {ranges(unsaved)}", why)
    what = f"the damaged pseudodata of replica {ranges(damaged)}"
    if len(damaged) > MOST_LOST * common:
        yield unexplained(what, f"they are more than {MOST_LOST:.0%}")
    elif damaged:
        yield left_out(what, why)
    if not subject.checksums or subject.checksums.keys() != reference.checksums.keys():
        yield left_out("the FK tables that lack a checksum in an md5fk", why)


def _unlike_runcards(keys: list[runcards.KeyDifference]) -> CheckResult:
    return unlike_runcards({key.key: (key.subject, key.reference) for key in keys})


def doubted(result: CheckResult, subject: FitFolder, reference: FitFolder) -> CheckResult:
    """Given the differences that may change the fit or may not, and so leave any outcome open."""
    doubt, entries = assumed if result.status == "fail" else unexplained, []
    keys = runcards.differences(subject.settings, reference.settings)
    versions = {*subject.versions("nnpdf"), *reference.versions("nnpdf")}
    dropped = DROPPED if versions == {"4.1.5"} else ()  # another version may make use of them
    if names := [key.key for key in keys if key.key.rpartition(".")[2] not in dropped]:
        why = "the runcards differ in it, and n3check does not know its effect"
        entries.append(doubt(f"the key {', '.join(names)}", why))
    ours, theirs = subject.checksums, reference.checksums
    if names := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
        why = "md5fk shows other files, which may or may not hold the same numbers"
        entries.append(doubt(f"the FK tables {', '.join(names)}", why))
    return result.given(entries)


def _fixed_exponents(
    subject: FitFolder, reference: FitFolder
) -> list[tuple[int, str, float, float]]:
    """All that is left of the initial weights. Another backend or version draws other ones."""
    return [
        (number, name, value, theirs.exponents[name])
        for number, ours in subject.finished.items()
        if (theirs := reference.finished.get(number))
        and all(ours.versions.get(key) == theirs.versions.get(key) for key in ("keras", "nnpdf"))
        for name, value in ours.exponents.items()
        if name in theirs.exponents and np.isfinite(value + theirs.exponents[name])
    ]


def _exponent_divergences(exponents: list[tuple[int, str, float, float]]) -> Iterator[Divergence]:
    for number, name, ours, theirs in exponents:
        values = np.array([ours]), np.array([theirs])
        exponent = Quantity(Kind.OTHER, name)
        for found in array_divergences(
            number, exponent, *values, _EXPONENT_ADVICE, 0, _EXPONENT_ATOL
        ):
            yield replace(found, epoch=None)
