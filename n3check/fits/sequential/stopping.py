"""The stopping rule of one replica, in plain Python."""

from abc import ABC, abstractmethod

import numpy as np

from n3check.probe.trace import Losses, Outcome
from n3check.probe.training import StoppingRule


class AnyStopper(ABC):
    outcome = Outcome("unfinished", None, None)

    @property
    def stopped(self) -> bool:
        return self.outcome.status != "unfinished"

    @abstractmethod
    def observe(self, epoch: int, losses: Losses) -> bool:
        """Judge one epoch, and say whether its weights are the best so far."""

    def follow(self, history: Losses) -> Outcome:
        for epoch in range(history.epochs):
            self.observe(epoch, history.at(epoch))
            if self.stopped:
                break
        return self.outcome


class Stopper(AnyStopper):
    def __init__(self, rule: StoppingRule, dtype: str) -> None:
        self.rule = rule
        self.number = np.dtype(dtype).type  # thresholds round as the losses do, so ties are exact
        self.best_loss = self.number(rule.initial_best)
        self.best_epoch: int | None = None

    def observe(self, epoch: int, losses: Losses) -> bool:
        if not (np.isfinite(losses.training) and np.isfinite(losses.validation) and losses.finite):
            self.outcome = Outcome("nan", epoch, self.best_epoch)
            return False

        improved = self._improves(losses)
        if improved:
            self.best_epoch, self.best_loss = epoch, self.number(losses.validation)

        last = epoch == self.rule.epochs - 1
        if self.best_epoch is None:
            if last:  # it never improved, and keeps its last weights
                self.outcome = Outcome("vetoed", epoch, epoch)
        elif last or epoch == self.best_epoch + self.rule.patience + 1:
            self.outcome = Outcome("good", epoch, self.best_epoch)
        else:
            self.outcome = Outcome("unfinished", None, self.best_epoch)
        return improved

    def _improves(self, losses: Losses) -> bool:
        rule, number = self.rule, self.number
        return bool(
            (self.best_epoch is not None or losses.score < number(rule.score_threshold))
            and losses.validation < self.best_loss - number(rule.delta)
            and all(penalty < number(rule.penalty_threshold) for penalty in losses.penalties)
        )


def replay(rule: StoppingRule, history: Losses) -> Outcome:
    """What the rule makes of losses that were recorded, or scripted."""
    return Stopper(rule, history.validation.dtype.name).follow(history)
