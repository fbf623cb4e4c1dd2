"""Faults in stopping and in the handling of NaN."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from keras import ops

from n3check.fits.faults.swap import Planted, swap
from n3check.fits.model import Tensor, Validation
from n3check.fits.pdf.stacked_model import StackedPdfModel
from n3check.fits.stacked import optimizer, stopper
from n3check.fits.stacked.stopper import StackedStopper
from n3check.probe.trace import Losses, Outcome
from n3check.probe.training import StoppingRule


def nan_stops_all() -> Planted:
    def broken(right: Any, losses: Losses) -> Tensor:
        own = right(losses)
        return own | ops.any(own)

    return swap(stopper, "broken", broken)


@contextmanager
def nan_hidden() -> Iterator[None]:
    def losses(right: Any, *arguments: Any) -> tuple[Tensor, Validation]:
        training, validation = right(*arguments)
        return ops.nan_to_num(training), Validation(*map(ops.nan_to_num, validation))

    def broken(right: Any, losses: Losses) -> Tensor:
        return right(losses._replace(finite=ops.ones_like(losses.finite)))  # it trusts the sums

    with swap(StackedPdfModel, "losses", losses), swap(stopper, "broken", broken):
        yield


def nan_spreads() -> Planted:
    def clip(right: Any, gradients: Sequence[Tensor], clipnorm: float) -> list[Tensor]:
        def select(gradient: Tensor) -> Tensor:
            """Each replica takes its own row from a masked sum over all rows."""
            rows = ops.reshape(gradient, (1, gradient.shape[0], -1))
            mask = ops.eye(gradient.shape[0], dtype=gradient.dtype)[:, :, None]
            return ops.reshape(ops.sum(mask * rows, axis=1), gradient.shape)

        return [select(gradient) for gradient in right(gradients, clipnorm)]

    return swap(optimizer, "clip", clip)


def nan_at_first_epoch() -> Planted:
    def outcomes(right: Any, own: StackedStopper) -> Iterator[Outcome]:
        for outcome in right(own):
            if outcome.status == "nan":
                history = range(outcome.stop_epoch)  # the broken epoch is not recorded
                outcome = outcome._replace(stop_epoch=history[-1] + 1)
            yield outcome

    return swap(StackedStopper, "outcomes", lambda *arguments: list(outcomes(*arguments)))


def stopped_replica_revives() -> Planted:
    def observe(right: Any, own: StackedStopper, *arguments: Any) -> None:
        active, failed, stop_epoch = map(ops.copy, (own.active, own.failed, own.stop_epoch))
        own.active.assign(active | (ops.any(active) & ~failed))
        right(own, *arguments)
        own.active.assign(active & ops.copy(own.active))
        own.failed.assign(ops.where(active, ops.copy(own.failed), failed))
        own.stop_epoch.assign(ops.where(active, ops.copy(own.stop_epoch), stop_epoch))

    return swap(StackedStopper, "observe", observe)


def threshold_on_ensemble() -> Planted:
    def observe(right: Any, own: Any, epoch: Tensor, losses: Losses, weights: Tensor) -> None:
        mean = ops.mean(losses.score) * ops.ones_like(losses.score)
        right(own, epoch, losses._replace(score=mean), weights)

    return swap(StackedStopper, "observe", observe)


def best_weights_not_copied() -> Planted:
    return swap(StackedStopper, "returned_weights", lambda right, own, live: live)


def ensemble_stop_epoch() -> Planted:
    def outcomes(right: Any, own: StackedStopper) -> list[Outcome]:
        last = int(own.stop_epoch.numpy().max())
        return [o if o.stop_epoch is None else o._replace(stop_epoch=last) for o in right(own)]

    return swap(StackedStopper, "outcomes", outcomes)


def patience_off_by_one() -> Planted:
    return _with_rule(lambda rule: replace(rule, patience=rule.patience - 1))


def epochs_rounded_down() -> Planted:
    return _with_rule(lambda rule: replace(rule, epochs=rule.epochs // 100 * 100 or rule.epochs))


def _with_rule(change: Callable[[StoppingRule], StoppingRule]) -> Planted:
    return swap(
        StackedStopper,
        "__init__",
        lambda right, own, rule, *others: right(own, change(rule), *others),
    )
