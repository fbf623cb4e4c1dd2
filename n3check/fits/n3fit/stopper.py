"""n3fit's stopper: its outcomes in n3check's terms, and its answers to scripted losses."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from n3check.fits.n3fit import backend
from n3check.fits.n3fit.hooks import find, hook
from n3check.fits.n3fit.models import N3fitModels
from n3check.fits.sequential.stopping import AnyStopper
from n3check.probe.trace import Losses, Outcome
from n3check.probe.training import StoppingRule

_INITIAL_BEST = 1e9  # n3fit's, which is no argument of its stopper


def outcomes(stopping: Any, finished: bool) -> list[Outcome]:
    """What n3fit writes in each replica's JSON file."""
    with hook("Stopping.stop_epoch, e_best_chi2 and positivity_statuses"):
        last = 0
        with suppress(TypeError):  # in early 2024, a NaN at the first epoch leaves no stop epoch
            last = max(stopping.stop_epoch - 1, 0)
        passed = [status == "POS_PASS" for status in stopping.positivity_statuses]
        bests = [
            int(e) if own else None for e, own in zip(stopping.e_best_chi2, passed, strict=True)
        ]
    if not finished:
        return [Outcome("unfinished", None, best) for best in bests]
    return [Outcome("vetoed", last, last) if b is None else Outcome("good", last, b) for b in bests]


class ScriptedStopping:
    """n3fit's stopper on made-up losses. A replica's weights are the number of their epoch."""

    def __init__(
        self, models: N3fitModels, rule: StoppingRule, replicas: int, penalties: int
    ) -> None:
        self._total, self._scale = models.model.loss, _INITIAL_BEST / rule.initial_best
        self.num_replicas, self.weights = replicas, [0] * replicas
        self._losses: dict[str, np.ndarray] = {}
        one = np.ones(1, int)
        sets = [{"name": "data", "count_chi2": True, "ndata": one, "ndata_vl": one}]
        sets += [{"name": str(index), "positivity": True} for index in range(penalties)]
        with hook("n3fit.stopping:Stopping"):
            self._new = partial(
                find("n3fit.stopping:Stopping"),
                self, sets, self, total_epochs=rule.epochs, stopping_patience=rule.patience,
                threshold_chi2=rule.score_threshold, threshold_positivity=rule.penalty_threshold,
            )  # fmt: skip
            if rule.delta:
                self._new = partial(self._new, stopping_delta=rule.delta * self._scale)
            self.stopping = self._new()

    def observe(self, epoch: int, losses: Losses, last: bool) -> bool:
        """One epoch, with a leading axis of replicas. Returns whether the fit ends."""
        loss = (
            losses.validation if self._scale == 1 else losses.validation * np.float64(self._scale)
        )
        self._losses = {"loss": loss, "data_val_loss": losses.score}
        self._losses |= {f"{index}_loss": own for index, own in enumerate(losses.penalties.T)}
        self.weights = [epoch] * self.num_replicas
        finite = np.isfinite(losses.training).all()
        training = 1.0 if finite else backend.to_numpy(self._total(None, losses.training)).item()
        with hook("Stopping.monitor_chi2, stop_here and make_stop"), np.errstate(all="ignore"):
            self._new()  # a class holds the point counts, and they are the newest stopper's
            self.stopping.monitor_chi2({"loss": training, "data_loss": np.ones(1)}, epoch)
            if last:
                self.stopping.make_stop()
            return bool(self.stopping.stop_here())

    # It stands in for both of the stopper's models.

    def compute_losses(self) -> dict[str, np.ndarray]:
        return self._losses

    def get_replica_weights(self, slot: int) -> int:
        return self.weights[slot]

    def set_replica_weights(self, weights: int, slot: int) -> None:
        self.weights[slot] = weights


class LoneStopper(AnyStopper):
    """`budget`: the updates that n3fit makes, where that may not be the rule's epochs."""

    def __init__(self, models: N3fitModels, rule: StoppingRule, budget: int) -> None:
        self._models, self._rule, self._last = models, rule, (budget or rule.epochs) - 1
        self._scripted: ScriptedStopping | None = None

    def observe(self, epoch: int, losses: Losses) -> bool:
        if not self._scripted:
            self._scripted = ScriptedStopping(self._models, self._rule, 1, len(losses.penalties))
        ends = self._scripted.observe(epoch, Losses.stack([losses]), epoch == self._last)
        (self.outcome,) = outcomes(self._scripted.stopping, ends)
        return self.outcome.best_epoch == epoch
