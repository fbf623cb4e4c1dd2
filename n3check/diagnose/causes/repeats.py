"""Why two runs of one fit differ, or a resumed fit from an uninterrupted one."""

import numpy as np

from n3check.checks import repeat, resume
from n3check.checks.numerics.bits import BitDifference, differing, relative_difference, same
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
    "weights-not-restored": (
        "A resumed fit goes on with new weights. Load them into the very model that is trained."
    ),
    "optimizer-not-restored": (
        "A resumed fit has a new optimizer. Save its variables, and build it before loading them."
    ),
    "epoch-not-restored": (
        "A resumed fit counts from epoch 0, so its schedules and logs go back. Save the epoch, and "
        "pass it as `initial_epoch`."
    ),
    "patience-not-restored": (
        "A resumed fit forgets its best loss and how long it has waited. Save the stopper's state, "
        "and set it after `on_train_begin`, which resets it."
    ),
    "random-state-not-restored": (
        "Dropout's generator starts anew after loading. Save all of `model.variables`, since "
        "`model.weights` and Keras's own files leave it out."
    ),
    "shuffle-not-restored": (
        "The shuffler starts anew after loading. Save its state, or derive each epoch's order from "
        "the seed and the epoch."
    ),
    "partial-validation-after-resume": (
        "The first validation after loading sees only some batches. Start the validation loop and "
        "its counters anew."
    ),
    "checkpoint-overwritten-in-place": (
        "A kill during the write ruins the only checkpoint. Write another file, then rename it."
    ),
}

#: By the stage of the state that is lost.
_LOSSES = {
    "weights": "weights-not-restored",
    "optimizer": "optimizer-not-restored",
    "epoch": "epoch-not-restored",
    "stopper": "patience-not-restored",
    "random state": "random-state-not-restored",
}
_COMPUTED = ("loss term", "gradient", "weights", "optimizer", "validation", "tensor")
#: A loader may drop an incomplete last batch, and with it other rows each time.
_COMMON_ROWS = 0.8
#: The most that another order of a sum changes the first stage that it reaches, in norm.
_ULPS = 100


def _of_repeat(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    difference, ours, theirs = sides.evidence[repeat.NAME]
    finding.stage = difference.stage
    started = any(
        m.kind == "update" for m in theirs.moments[: _index(theirs, difference.theirs) + 1]
    )
    if started and difference.stage in _COMPUTED and _unordered_sum(sides, difference, finding):
        return
    if _seed_zero(sides, finding):
        return
    if difference.stage == "data order":
        evidence = "from the same state, the two runs take the same rows in another order"
        finding.confirms("unseeded-data-order", _reordered(ours, theirs, difference), evidence)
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


def _reordered(ours: Record, theirs: Record, difference: BitDifference) -> bool:
    """Whether the rows of this epoch, as far as it went, are those of the other run."""

    def rows(record: Record, epoch: int) -> np.ndarray:
        parts = [m.tensors.get(("data order", "")) for m in record.moments if m.epoch == epoch]
        return np.concatenate([[], *(part for part in parts if isinstance(part, np.ndarray))])

    found = rows(ours, difference.ours.epoch)
    return bool(found.size) and bool(
        np.isin(found, rows(theirs, difference.theirs.epoch)).mean() >= _COMMON_ROWS
    )


def _of_resume(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    straight, kill, segment, difference, batch = sides.evidence[resume.NAME]
    if not difference:
        finding.stage = "checkpoint"
        evidence = "the fit resumes after another kill, but not after one that cuts a write short"
        holds = kill.writing and resume.survives_plain_kill(sides, kill)
        finding.confirms("checkpoint-overwritten-in-place", holds, evidence)
        return

    finding.stage = difference.stage
    loaded = next((moment for moment in segment.moments if moment.kind == "state"), None)
    if difference.ours is loaded:
        _lost_state(next(m for m in straight.moments if m.kind == "state"), difference, finding)
    elif loaded and loaded.batch != batch:
        place = f"its weights are from before batch {batch}, but it goes on at batch {loaded.batch}"
        finding.experiments.append(place)
    elif difference.stage == "data order":
        evidence = (
            "the order repeats from the start, but after loading it is another of the same rows"
        )
        finding.confirms(
            "shuffle-not-restored", _reordered(segment, straight, difference), evidence
        )
    elif difference.stage == "validation":
        ours, theirs = (m.tensors.get(("validation", "batches"), 0) for m in difference[:2])
        evidence = f"at the same weights, validation sees {ours} batches in place of {theirs}"
        finding.confirms("partial-validation-after-resume", bool(ours < theirs), evidence)


def _lost_state(new: Moment, difference: BitDifference, finding: Finding) -> None:
    """A part is lost if, wherever it differs from what was saved, it is that of a new fit."""
    loaded, keys = difference.ours, list(differing(*difference[:2]))
    lost = []
    for stage, cause in _LOSSES.items():
        changed = [key for key in keys if key[0] == stage]
        if changed and all(same(loaded.tensors.get(key), new.tensors.get(key)) for key in changed):
            lost.append(stage)
        elif changed:
            finding.experiments.append(f"{stage}: is neither as it was saved nor as in a new fit")
            finding.confirms(cause, False, "")
    if lost:
        evidence = f"after loading, these are as in a new fit, and not as saved: {', '.join(lost)}"
        finding.confirms(_LOSSES[lost[0]], True, evidence)
        finding.stage = lost[0]


DIAGNOSES = {"repeat": _of_repeat, "resume": _of_resume}
