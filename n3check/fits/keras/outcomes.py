"""Tell how a replica of a user's fit ended, from the weights that it returns.

Such a fit reports no stop. It may freeze a replica or let it train on, and both are right if
the replica runs until the rule stops it and returns the weights of the rule's best epoch.
"""

import math
from collections.abc import Iterator

import numpy as np

from n3check.fits.sequential.stopping import replay
from n3check.probe.trace import Outcome, digest
from n3check.probe.training import StoppingRule
from n3check.probe.watcher import Watcher

_ULPS = 8  # by which the user's own validation loss may differ from ours
_DRAWS = 32


def infer(
    rule: StoppingRule,
    watcher: Watcher,
    slot: int,
    returned: np.ndarray,
    broken: tuple[np.ndarray, np.ndarray] | None,
) -> tuple[Outcome, np.ndarray]:
    """Also returns the weights to judge. `broken`: those before and after its first NaN."""
    history, last = watcher.history(slot), watcher.epochs - 1
    expected, cut = replay(rule, history), watcher.leaves_off_after(last)
    if broken and expected.status == "nan":  # where no best is kept, any weights will do
        if expected.best_epoch is None:
            return expected, broken[1]
        if math.isinf(rule.delta):
            return expected, broken[0]

    matches = np.flatnonzero(watcher.digests(slot) == digest(returned)).tolist()
    if matches and expected.best_epoch not in matches:
        for validation in _roundings(history.validation, matches[0]):
            other = replay(rule, history._replace(validation=validation))
            if other.best_epoch in matches and (cut or other.stop_epoch is not None):
                watcher.revise(slot, validation)
                expected = other
                break

    best = expected.best_epoch if expected.best_epoch in matches or not matches else matches[0]
    if expected.stop_epoch is not None and (best or 0) <= expected.stop_epoch:
        return expected._replace(best_epoch=best), returned
    if cut and expected.stop_epoch is None:
        return Outcome("unfinished", None, best), returned
    return Outcome("good", last, best), returned


def _roundings(losses: np.ndarray, best: int) -> Iterator[np.ndarray]:
    """The same losses within rounding: first so as to favour the `best` epoch, then at random."""
    epochs = np.arange(len(losses))
    falling = np.where(epochs > best, 1, 1 - 2 * epochs / max(best, 1))
    draws = np.random.default_rng(0).uniform(-1, 1, (_DRAWS, len(losses)))
    for shifts in (np.where(epochs == best, -1, 1), falling, *draws):
        yield (losses + abs(losses) * shifts * _ULPS * np.finfo(losses.dtype).eps).astype(
            losses.dtype
        )
