"""Faults in the losses, the gradient and the update."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from keras import ops

from n3check.fits.faults.swap import Planted, swap
from n3check.fits.model import Data, Tensor
from n3check.fits.pdf import stacked_dropout
from n3check.fits.pdf.stacked_model import StackedPdfModel
from n3check.fits.pdf.stacked_pdf import StackedPdf
from n3check.fits.pdf.stacked_tables import StackedTables
from n3check.fits.stacked import optimizer
from n3check.fits.stacked.loop import TrainingLoop
from n3check.fits.stacked.recorder import Recorder
from n3check.fits.stacked.rows import as_rows, from_rows
from n3check.formats.bundle import Table
from n3check.probe.trace import Losses
from n3check.probe.training import Training

_KERAS_EPOCH = 100  # n3fit runs this many of its epochs as the batches of one of Keras's


def shared_clip_norm() -> Planted:
    def clip(right: Any, gradients: Sequence[Tensor], clipnorm: float) -> list[Tensor]:
        as_one_replica = [gradient[None] for gradient in gradients]
        return [gradient[0] for gradient in right(as_one_replica, clipnorm)]

    return swap(optimizer, "clip", clip)


def global_clip_norm() -> Planted:
    def clip(right: Any, gradients: Sequence[Tensor], clipnorm: float) -> list[Tensor]:
        (joined,) = right([as_rows(gradients)], clipnorm)
        return from_rows(joined, [gradient.shape[1:] for gradient in gradients])

    return swap(optimizer, "clip", clip)


def mean_over_replicas() -> Planted:
    def differentiate(right: Any, *arguments: Any) -> Any:
        gradients, losses = right(*arguments)
        return [gradient / gradient.shape[0] for gradient in gradients], losses

    return swap(TrainingLoop, "_differentiate", differentiate)


def first_replica_point_count() -> Planted:
    def chi2(right: Any, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
        training, validation, points = right(*arguments)
        return training, validation, ops.broadcast_to(points[:1], points.shape)

    return swap(StackedPdfModel, "_chi2", chi2)


def swapped_x_axes() -> Planted:
    def form(right: Any, tables: Any, table: Table, reads: np.ndarray) -> np.ndarray:
        return right(tables, replace(table, values=table.values.swapaxes(2, 3)), reads)

    return swap(StackedTables, "_quadratic_form", form)


def first_replica_subtraction() -> Planted:
    def subtracted(right: Any, pdf: StackedPdf, outputs: Tensor) -> Tensor:
        at_one = ops.repeat(outputs[:1, :, -2:], outputs.shape[0], axis=0)
        return right(pdf, ops.concatenate([outputs[:, :, :-2], at_one], axis=2))

    return swap(StackedPdf, "_subtracted", subtracted)


def first_replica_sum_rule() -> Planted:
    def quarks(right: Any, pdf: StackedPdf, number: dict[str, Tensor]) -> Any:
        return right(pdf, {name: integrals[:1] for name, integrals in number.items()})

    return swap(StackedPdf, "_quarks", quarks)


def shared_dropout_mask() -> Planted:
    return swap(stacked_dropout, "seeds_of", lambda right, seeds: right(seeds[:1] * len(seeds)))


def running_mean_losses() -> Planted:
    def history(right: Any, recorder: Recorder) -> Losses:
        losses = right(recorder)
        for start in range(0, losses.epochs, _KERAS_EPOCH):
            block = losses.training[start : start + _KERAS_EPOCH]
            counts = np.arange(1, len(block) + 1)
            means = np.cumsum(block, dtype=np.float32) / counts.astype(np.float32)
            block[:] = np.diff(means * counts, prepend=0)
        return losses

    return swap(Recorder, "history", history)


def late_multiplier() -> Planted:
    def lambdas(right: Any, model: Any, data: Data, epoch: Tensor) -> Tensor:
        late, due = right(model, data, ops.maximum(epoch - 1, 0)), right(model, data, epoch)
        return ops.where(np.arange(due.shape[1]) < model.penalty_count, late, due)

    return swap(StackedPdfModel, "_lambdas", lambdas)


def tf32() -> Planted:
    def rounded(matrix: Any) -> Tensor:
        """Veltkamp's split leaves the upper bits. The gradient passes as if nothing were lost."""
        matrix = ops.convert_to_tensor(matrix)
        if "float32" not in str(matrix.dtype):
            return matrix
        scaled = matrix * 2**13 + matrix  # the product is exact, so fusing it changes nothing
        return ops.stop_gradient(scaled - (scaled - matrix)) + (matrix - ops.stop_gradient(matrix))

    return swap(ops, "matmul", lambda right, a, b: right(rounded(a), rounded(b)))


def float32_leak() -> Planted:
    def build(right: Any, stacked: Any, training: Training, weights: Any) -> None:
        config = training.optimizer["config"]
        config = config | {"learning_rate": float(np.float32(config["learning_rate"]))}
        right(
            stacked, replace(training, optimizer=training.optimizer | {"config": config}), weights
        )

    return swap(optimizer.StackedOptimizer, "__init__", build)
