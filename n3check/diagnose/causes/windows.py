"""Why accumulated gradients differ: the reference imitates each suspected fault in turn."""

from itertools import product

from n3check.checks import accumulate
from n3check.checks.sides import Sides
from n3check.core.accumulation import Habits
from n3check.core.result import Divergence
from n3check.diagnose.finding import IMITATED, Finding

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

_PER_MICRO_BATCH = [
    Habits(clips=clips, decays=decays, counts=counts)  # type: ignore[arg-type]
    for clips, decays, counts in product((None, "before", "after"), (False, True), (False, True))
][1:]
_SUSPECTS = {
    "mean-of-means": [Habits(divisor="window")],
    "short-window-mishandled": [Habits(divisor="full window"), Habits(drops_short_window=True)],
    "per-micro-batch-update-rule": _PER_MICRO_BATCH,
}


def _diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    trial, finding.stage = sides.evidence[accumulate.NAME], "update"
    plain = trial.distance(Habits())
    for cause, suspects in _SUSPECTS.items():
        best = min(suspects, key=trial.distance)
        holds = trial.distance(best) <= plain and trial.judge(best).status == "equal"
        parts = [part for part in ("clips", "decays", "counts") if getattr(best, part)]
        how = f" (it {' and '.join(parts)} for each micro-batch)" if parts else ""
        if finding.confirms(cause, holds, IMITATED + how):
            break


DIAGNOSES = {"accumulate": _diagnose}
