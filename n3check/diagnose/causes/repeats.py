"""Why two runs of one fit differ."""

import numpy as np

from n3check.checks import repeat
from n3check.checks.numerics.bits import BitDifference, differing, relative_difference, reordered
from n3check.checks.sides import Sides
from n3check.core.fit import Recording
from n3check.core.result import Divergence
from n3check.diagnose.finding import Finding
from n3check.probe.record import Moment, Record

MEANINGS = {
    "seed-zero-ignored": (
        "The seed 0 is taken for no seed. Test `seed is None`, not whether the seed is true."
    ),
    "unordered-sum": (
        "A sum is taken in an order that varies, so its rounding does. Turn on deterministic "
        "operations, or replace the atomic, scattered or threaded sum."
    ),
    "unseeded-data-order": (
        "The order of the data ignores the seed. Give the loader, and each of its workers, a "
        "seeded generator."
    ),
}

_COMPUTED = ("loss term", "gradient", "weights", "optimizer", "validation", "tensor")
#: The most that another order of a sum changes the first stage that it reaches, in norm.
_ULPS = 100


def _of_repeat(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    difference, ours, theirs, in_one_process = sides.evidence[repeat.NAME]
    finding.stage = difference.stage
    started = any(
        m.kind == "update" for m in theirs.moments[: _index(theirs, difference.theirs) + 1]
    )
    if started and difference.stage in _COMPUTED and _unordered_sum(sides, difference, finding):
        return
    if _seed_zero(sides, finding):
        return
    if in_one_process:
        evidence = "two fresh processes agree, and only the second fit in one process differs"
        finding.shows("earlier fit", True, evidence)
        finding.advice = (
            "The first fit leaves something behind that the second reads, such as a generator, an "
            "initializer, a callback or an array that is made once and then changed in place."
        )
    elif difference.stage == "data order":
        evidence = "from the same state, the two runs take the same rows in another order"
        finding.confirms("unseeded-data-order", reordered(ours, theirs, difference), evidence)
    elif not started and difference.stage == "weights":
        evidence = "built twice from the same seeds, the fit starts from other weights"
        both = all(value is not None for value in difference.values)
        finding.confirms("constant-from-global-stream", both, evidence)


def _index(record: Record, moment: Moment) -> int:
    return next(index for index, other in enumerate(record.moments) if other is moment)


def _unordered_sum(sides: Sides, difference: BitDifference, finding: Finding) -> bool:
    """Rounding that varies from run to run. Rounding that follows the process is a setting."""

    def twice_more() -> BitDifference | None:
        runs = [repeat.record(sides.subject_as(Recording), sides.replicas) for _ in range(2)]
        return repeat.difference_between(*runs)

    return finding.confirms(
        "unordered-sum",
        _is_rounding(difference) and _is_rounding(twice_more()),
        "from the same state and data, the results differ by rounding alone, and so do those of "
        "two more runs in one process",
    )


def _is_rounding(difference: BitDifference | None) -> bool:
    """Later stages of the same moment may have amplified it."""
    if not difference or difference.stage not in _COMPUTED:
        return False
    (ours, theirs, _), array = difference, difference.values[1]
    if not (isinstance(array, np.ndarray) and array.dtype.kind == "f"):
        return False
    eps = float(np.finfo(array.dtype).eps)
    limits = {key[0]: eps**0.5 for key in differing(ours, theirs)} | {difference.stage: _ULPS * eps}
    return all(relative_difference(ours, theirs, stage) <= most for stage, most in limits.items())


def _seed_zero(sides: Sides, finding: Finding) -> bool:
    if not (problem := sides.problem.reseeded()):
        return False
    with sides.vary(problem) as varied:
        first = repeat.record(varied.subject_as(Recording), sides.replicas)

        def repeats(subject: Recording) -> bool:
            return not repeat.difference_between(repeat.record(subject, sides.replicas), first)

        if holds := repeats(varied.subject_as(Recording)):
            with varied.fresh_subject() as fresh:
                holds = repeats(fresh)
    evidence = "with another seed in place of 0, the fit repeats exactly"
    return finding.confirms("seed-zero-ignored", holds, evidence)


DIAGNOSES = {"repeat": _of_repeat}
