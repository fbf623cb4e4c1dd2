"""Why a resumed fit differs from an uninterrupted one. Each loss is reported by itself."""

from dataclasses import replace

import numpy as np

from n3check.checks import resume
from n3check.checks.numerics.bits import BitDifference, differing, reordered, rows_of, same
from n3check.checks.resume import Failure, Interruptions
from n3check.checks.sides import Sides
from n3check.core.result import Divergence
from n3check.diagnose.finding import Finding, listed
from n3check.probe.record import ORDER, RATE, VALIDATED, Key, Moment, Record

MEANINGS = {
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
        "The layers' random generators start anew after loading. Save all of `model.variables`, "
        "since `model.weights` and Keras's own files leave them out."
    ),
    "shuffle-not-restored": (
        "After loading, the shuffler is not where it left off. Save its state, or derive each "
        "epoch's order from the seed and the epoch."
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
_REMEDY = (
    "In place of your own saving and loading, give `fit` the one callback "
    "`n3check.Resume(folder, your_callbacks)`. It keeps all variables, callbacks and the place "
    "in the data, but no state that a layer holds outside its variables."
)


def _diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    """A failure spoils the folder, so the kills that were left are made on a new fit."""
    trial: Interruptions = sides.evidence[resume.NAME]
    found: dict[str, tuple[Divergence, Finding]] = {}
    pending, kills = list(trial.failures), list(trial.kills)[len(trial.made) :]
    while pending:
        failure = pending.pop(0)
        own = _explained(trial, failure, pending)
        part = "rate" if failure.difference and failure.difference.key == RATE else own.stage
        first, known = found.setdefault(part, (failure.divergence, own))
        if _is_explained(own) and not _is_explained(known):  # an early kill may not tell
            found[part] = first, own
        explained = all(_is_explained(known) for _, known in found.values())
        if kills and not pending and (finding.surveys or not explained):
            later = replace(trial, made=[])
            pending, kills = later.until_failure(kills), kills[len(later.made) :]
    (_, leading), *others = found.values()
    vars(finding).update(vars(leading), others=others)


def _is_explained(finding: Finding) -> bool:
    return bool(finding.cause or finding.traits)


def _explained(trial: Interruptions, failure: Failure, pending: list[Failure]) -> Finding:
    """What else its experiments come upon is added to `pending`."""
    finding, difference = Finding(), failure.difference
    if not (difference and failure.resumed and failure.loaded and failure.saved):
        _no_resume(trial, failure, finding, pending)
    elif failure.loaded.batch != failure.saved.batch:
        finding.stage, finding.place, finding.phase = "epoch", "batch", "loading"
        finding.experiments.append(
            f"its weights are from before batch {failure.saved.batch}, but it goes on at batch "
            f"{failure.loaded.batch}"
        )
        finding.advice = "Go on at the batch where it was saved, or save only between epochs."
    elif difference.ours is failure.loaded and difference.stage in _LOSSES:
        _lost_state(trial.straight, difference, finding)
    else:
        _later(trial.straight, failure.resumed, difference, finding)
    calls = trial.straight.calls
    if calls and all(call.budget and "Resume" not in call.callbacks for call in calls):
        finding.advice = f"{finding.advice} {_REMEDY}".strip()
    return finding


def _no_resume(
    trial: Interruptions, failure: Failure, finding: Finding, pending: list[Failure]
) -> None:
    """The control is the same kill just before the write."""
    finding.stage, (_, kill, ruined, begun) = "checkpoint", failure.killed
    if not (kill and kill.writing):
        finding.advice = "The fit does not go on from what it left in its folder. Look at loading."
        return
    control = replace(trial, made=[], resumed=1).until_failure([kill._replace(writing=False)])
    if not all(own.difference for own in control):
        finding.experiments.append("it does not go on after a kill just before that write either")
        finding.advice = "The fit does not go on from a whole checkpoint. Look at loading."
        return
    pending += control
    finding.phase = "saving"
    evidence = "the fit goes on after a kill just before the write, but not after one in it"
    left = f"{evidence}, which cuts or removes {listed(ruined)}"
    if not finding.confirms("checkpoint-overwritten-in-place", bool(ruined), left):
        finding.experiments.append(f"{evidence}, though the earlier files are whole")
        finding.advice = (
            f"The kill left {listed(begun or ['a file'])} unfinished. Load only a checkpoint "
            "that is complete, and give it its name when it is."
        )


def _lost_state(straight: Record, difference: BitDifference, finding: Finding) -> None:
    """A part is lost if all of it is as in a new fit, and a save one epoch late is not so too."""
    loaded, saved, stage = difference.ours, difference.theirs, difference.stage
    finding.stage = stage
    states = [moment for moment in straight.moments if moment.kind == "state"]
    call = straight.call_at(saved.epoch)
    new = straight.moments[call.moment] if call else states[0]
    keys = [key for key in saved.tensors | loaded.tensors if key[0] == stage]
    keys = [key for key in keys if key not in straight.idle_generators]
    wrong = [key for key in differing(loaded, saved) if key in keys]

    def is_as(state: Moment, among: list[Key]) -> bool:
        return all(_same_or_unbuilt(loaded.tensors.get(k), state.tensors.get(k)) for k in among)

    # A schedule may have set the rate since the load, so that is evidence of neither.
    telling = [key for key in keys if key != RATE]
    lost = wrong != [RATE] and (is_as(new, telling) or is_as(states[0], telling))
    before = [s for s in states if (s.epoch, s.batch) == (saved.epoch - 1, saved.batch)]
    lags = any(is_as(state, wrong) for state in before)
    fresh = is_as(new, wrong)
    names, when = listed([key[1] or stage for key in wrong]), f"loaded for epoch {saved.epoch}"
    if lags and fresh:
        finding.experiments.append(f"{when}: {names}: as one epoch before, and as in a new fit")
        finding.advice = f"Save {names} after its last change in an epoch, and load it."
    elif not finding.confirms(
        _LOSSES[stage], lost, f"{when}: {stage}: all is as in a new fit, and not as it was saved"
    ):
        _in_part(finding, f"{when}: {names}", names, lags, fresh)
        kept = [key[1] for key in keys if key not in wrong and not is_as(new, [key])]
        finding.experiments += [f"restored rightly: {listed(kept)}"] * bool(kept)


def _in_part(finding: Finding, opening: str, names: str, lags: bool, fresh: bool) -> None:
    if finding.shows("lag", lags, f"{opening}: as it was one epoch before" * lags):
        finding.phase = "saving"
        finding.advice = f"The checkpoint is one epoch behind in {names}. Save after it changes."
    elif fresh:
        finding.experiments.append(f"{opening}: as in a new fit")
        finding.advice = f"The checkpoint does not bring back {names}. Save and load that too."
    else:
        finding.experiments.append(f"{opening}: neither as it was saved, nor as in a new fit")
        finding.advice = f"Look at how {names} is saved and loaded, and at what sets it afterwards."


def _same_or_unbuilt(ours: object, theirs: object) -> bool:
    """An optimizer that has made no update may have no moments yet, or zeros."""
    present = [value for value in (ours, theirs) if value is not None]
    if len(present) == 1:
        return isinstance(present[0], np.ndarray) and not present[0].any()
    return same(ours, theirs)  # type: ignore[arg-type]


def _later(straight: Record, resumed: Record, difference: BitDifference, finding: Finding) -> None:
    finding.stage = difference.stage
    if difference.key == ORDER:
        rows = rows_of(resumed, difference.ours.epoch)
        epochs = range(straight.epochs)
        like = [e for e in epochs if np.array_equal(rows_of(straight, e)[: len(rows)], rows)]
        which = f"the order of epoch {like[0]}" if like else "another order"
        evidence = f"after loading, epoch {difference.theirs.epoch} takes the same rows in {which}"
        holds = reordered(resumed, straight, difference)
        if not finding.confirms("shuffle-not-restored", holds, evidence):
            finding.advice = (
                "After loading, the model is given other rows, and not just another order. Save "
                "the state of whatever draws, splits or changes the data."
            )
    elif difference.key == VALIDATED:
        ours, theirs = (moment.tensors.get(VALIDATED, 0) for moment in difference[:2])
        evidence = f"after loading, validation sees {ours} batches in place of {theirs}"
        holds = bool(np.less(0, ours) and np.less(ours, theirs))
        if not finding.confirms("partial-validation-after-resume", holds, evidence):
            finding.advice = f"{evidence.capitalize()}. Look at what decides when it runs."
    else:
        finding.advice = (
            "All that n3check saw up to here is as in the uninterrupted fit. So this depends on "
            "something else that the checkpoint lacks, such as an attribute of a callback, a layer "
            "or a loss, or a generator outside the model."
        )


DIAGNOSES = {"resume": _diagnose}
