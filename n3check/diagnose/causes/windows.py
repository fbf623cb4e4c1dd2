"""Why accumulated gradients differ: the reference imitates each suspected fault in turn."""

from itertools import product

from n3check.checks import accumulate
from n3check.checks.accumulate import Accumulated
from n3check.checks.sides import Sides
from n3check.core.accumulation import Mistakes
from n3check.core.result import Divergence
from n3check.diagnose.finding import IMITATED, Finding
from n3check.diagnose.proportion import describe

MEANINGS = {
    "mean-of-means": (
        "Each micro-batch's loss is divided by its own count, so small ones weigh too much. Divide "
        "by the count of the whole window."
    ),
    "short-window-mishandled": (
        "A short last window is dropped, or divided as if it were full. Use its own count."
    ),
    "per-micro-batch-update-rule": (
        "Clipping, weight decay or the step count acts on each micro-batch. Sum the raw gradients, "
        "and apply the optimizer once for each window."
    ),
}

#: Micro-batch by micro-batch, and with no fault.
_RIGHT = Mistakes(splits=True)
_PER_MICRO_BATCH = [
    Mistakes(clips=clips, decays=decays, counts=counts)  # type: ignore[arg-type]
    for clips, decays, counts in product((None, "before", "after"), (False, True), (False, True))
][1:]
_SHORT = "short-window-mishandled"
_SUSPECTS = {
    "mean-of-means": [Mistakes(divisor="window")],
    _SHORT: [Mistakes(divisor="full window"), Mistakes(drops_short_window=True)],
    "per-micro-batch-update-rule": _PER_MICRO_BATCH,
}


def _diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    trial: Accumulated = sides.evidence[accumulate.NAME]
    finding.stage = "update"
    if trial.judge(_RIGHT).status == "equal":
        finding.phase = "loss"
        finding.experiments.append(
            "the reference gets the same when it weighs each micro-batch by its share of the rows"
        )
        finding.advice = (
            "The loss of a batch is not the mean of its parts' losses: it is a sum, it couples the "
            "rows, or it counts something other than rows. Weigh the micro-batches as it requires."
        )
        return
    short = len(set(map(len, trial.windows))) > 1
    rivals = {c: _test(trial, own) for c, own in _SUSPECTS.items() if short or c != _SHORT}
    if not finding.decides(rivals):
        key = f"{divergence.typed.kind} {divergence.typed.name}"
        describe(finding, key, trial.found[key], trial.whole(Mistakes(), None)[0][key])


def _test(trial: Accumulated, suspects: list[Mistakes]) -> tuple[bool, str]:
    """The control: the imitation must itself differ from the right accumulation."""
    best = min(suspects, key=trial.distance)
    imitated = trial._replace(found=trial.whole(best, None)[0])
    holds = (
        trial.distance(best) <= trial.distance(Mistakes())
        and trial.judge(best).status == "equal"
        and imitated.judge(_RIGHT).status == "different"
    )
    parts = [part for part in ("clips", "decays", "counts") if getattr(best, part)]
    return holds, IMITATED + (f" (it {' and '.join(parts)} for each micro-batch)" if parts else "")


DIAGNOSES = {"accumulate": _diagnose}
