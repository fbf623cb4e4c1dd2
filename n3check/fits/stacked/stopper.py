"""Early stopping, best weights and NaN handling for each replica, in tensor operations."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Tensor
from n3check.fits.stacked import backend
from n3check.probe.trace import Losses, Outcome
from n3check.probe.training import StoppingRule

NEVER = -1


def broken(losses: Losses) -> Tensor:
    """Which replicas cannot go on. Backends compare NaNs differently, so ask outright."""
    return ~(ops.isfinite(losses.training) & ops.isfinite(losses.validation) & losses.finite)


class StackedStopper:
    def __init__(self, rule: StoppingRule, replicas: int, weight_count: int, dtype: str) -> None:
        self._rule, self._dtype = rule, dtype
        # "int" is the integer type that the backend can keep on a GPU.
        self.active = _variable(np.ones(replicas), "bool")
        self.failed = _variable(np.zeros(replicas), "bool")
        self.stop_epoch = _variable(np.full(replicas, NEVER), "int")
        self.best_epoch = _variable(np.full(replicas, NEVER), "int")
        self.best_loss = _variable(np.full(replicas, rule.initial_best), dtype)
        self.best_weights = _variable(np.zeros((replicas, weight_count)), dtype)
        self.variables = {n: v for n, v in vars(self).items() if isinstance(v, keras.Variable)}

    def observe(self, epoch: Tensor, losses: Losses, weights: Tensor) -> None:
        """Judge an epoch by its losses and the weights after it. Epoch -1 changes nothing."""
        rule = self._rule
        delta, score_threshold, penalty_threshold = (
            ops.convert_to_tensor(np.asarray(number, self._dtype))
            for number in (rule.delta, rule.score_threshold, rule.penalty_threshold)
        )
        active, failed_before, stop_epoch, best_epoch, best_loss, best_weights = (
            ops.copy(variable) for variable in self.variables.values()
        )
        judged = active & (epoch >= 0)
        failed = judged & broken(losses)
        improved = (
            judged
            & ~failed
            & ((best_epoch != NEVER) | (losses.score < score_threshold))
            & (losses.validation < best_loss - delta)
            & ops.all(losses.penalties < penalty_threshold, axis=1)
        )
        best_epoch = ops.where(improved, epoch, best_epoch)
        self.best_epoch.assign(best_epoch)
        self.best_loss.assign(ops.where(improved, losses.validation, best_loss))
        self.best_weights.assign(ops.where(improved[:, None], weights, best_weights))

        patience = min(rule.patience, rule.epochs)
        tired = (best_epoch != NEVER) & (epoch - best_epoch > patience)
        stops = judged & (failed | tired | (epoch == rule.epochs - 1))
        self.failed.assign(failed_before | failed)
        self.stop_epoch.assign(ops.where(stops, epoch, stop_epoch))
        self.active.assign(active & ~stops)

    def outcomes(self) -> list[Outcome]:
        outcomes = []
        columns = (self.active, self.failed, self.stop_epoch, self.best_epoch)
        for active, failed, stop, best in zip(*(v.numpy().tolist() for v in columns), strict=True):
            found = None if best == NEVER else best
            if active:
                outcomes.append(Outcome("unfinished", None, found))
            elif failed:
                outcomes.append(Outcome("nan", stop, found))
            elif found is None:
                outcomes.append(Outcome("vetoed", stop, stop))
            else:
                outcomes.append(Outcome("good", stop, found))
        return outcomes

    def returned_weights(self, last: np.ndarray) -> np.ndarray:
        """Each replica's best weights, or its `last` if it never improved."""
        improved = self.best_epoch.numpy() != NEVER
        return np.where(improved[:, None], self.best_weights.numpy(), last)


def replay_scripts(
    rule: StoppingRule, scripts: Sequence[Losses], dtype: str
) -> list[tuple[Outcome, int]]:
    """As `Subject.replay`: each script is one replica of a compiled stopper."""
    replicas = len(scripts)
    stopper = StackedStopper(rule, replicas, 1, dtype)
    clock = keras.Variable(0, dtype="int", trainable=False)

    def one_pass(script: list[Tensor]) -> tuple[Tensor]:
        epoch = ops.copy(clock)
        weights = ops.ones((replicas, 1), dtype) * ops.cast(epoch, dtype)  # they name the epoch
        stopper.observe(epoch, Losses(*(ops.take(c, epoch, axis=1) for c in script)), weights)
        clock.assign(epoch + 1)
        return (weights,)

    shape = (rule.epochs, replicas, 1)
    loop = backend.compile_loop(one_pass, [clock, *stopper.variables.values()], [shape], dtype)
    loop([ops.convert_to_tensor(column) for column in Losses.stack(scripts)], rule.epochs)
    kept = stopper.returned_weights(stopper.stop_epoch.numpy()[:, None])
    return [(outcome, int(w[0])) for outcome, w in zip(stopper.outcomes(), kept, strict=True)]


def _variable(values: np.ndarray, dtype: str) -> keras.Variable:
    dtype = keras.backend.standardize_dtype(dtype)
    return keras.Variable(values.astype(dtype), dtype=dtype, trainable=False)
