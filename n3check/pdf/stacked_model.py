"""The NNPDF fit of all replicas at once: predictions and losses. Replicas are the first axis."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from keras import ops

from n3check.core.model import Data, Tensor, Validation
from n3check.core.trace import Invariant
from n3check.pdf.bundle import FLAVOURS, INDEPENDENT, Table
from n3check.pdf.problem import PdfProblem
from n3check.pdf.replica import Sample
from n3check.pdf.stacked_pdf import StackedPdf
from n3check.runcard.schema import GROWTH_PERIOD


class StackedPdfModel:
    def __init__(self, problem: PdfProblem, replicas: Sequence[int]) -> None:
        self.problem, self._dtype = problem, problem.training.dtype
        self._observables = problem.observables
        self.training_terms = self.validation_terms = problem.term_names
        self.penalty_count = len(problem.positivity)
        tables = {
            f"{name}/{index}": table
            for name, observable in self._observables.items()
            for index, table in enumerate(observable.tables)
        }
        self._nodes = np.array(sorted({x for table in tables.values() for x in table.x}))
        self._pdf = StackedPdf(problem, replicas, self._nodes)
        self.weights = self._pdf.weights

        arrays = self._pdf.constants() | self._stack_samples(replicas) | self._multipliers()
        arrays |= {key: t.values.reshape(len(t.values), -1).T for key, t in tables.items()}
        with np.errstate(over="ignore"):  # a multiplier may outgrow single precision
            self.data = {
                key: ops.convert_to_tensor(array.astype(self._dtype, copy=False), self._dtype)
                for key, array in arrays.items()
            }

    def _samples(self, replicas: Sequence[int]) -> Iterator[list[Sample]]:
        return map(self.problem.samples, replicas)

    def _stack_samples(self, replicas: Sequence[int]) -> dict[str, np.ndarray]:
        columns: dict[str, list[np.ndarray]] = {}
        for samples in self._samples(replicas):
            own = {"counts": np.sum([(s.training_count, s.validation_count) for s in samples], 0)}
            for index, sample in enumerate(samples):
                own[f"pseudodata/{index}"] = sample.pseudodata
                own[f"masks/{index}"] = np.stack([sample.training, sample.validation])
                if not self.problem.card.diagonal_basis:
                    own[f"whitening/{index}"] = sample.whitening
            for key, array in own.items():
                columns.setdefault(key, []).append(array.astype(self._dtype))
        arrays = {key: np.stack(rows) for key, rows in columns.items()}
        if self.problem.card.diagonal_basis:  # all replicas share the eigenmodes
            arrays["whitening/0"] = self.problem.groups[0].whitening.T
        return arrays

    def _multipliers(self) -> dict[str, np.ndarray]:
        """Each penalty's λ for every period of the fit, and its fixed value in validation."""
        penalties = (*self.problem.positivity, *self.problem.integrability)
        initial, growth = np.array([(p.initial, p.growth) for p in penalties]).reshape(-1, 2).T
        periods = np.arange(self.problem.card.parameters.epochs // GROWTH_PERIOD + 1)
        with np.errstate(over="ignore"):
            grown = initial * growth ** periods[:, None]
        return {
            "lambdas": grown,
            "validation lambdas": initial * (np.arange(len(penalties)) < self.penalty_count),
        }

    def losses(self, data: Data, updates: Tensor) -> tuple[Tensor, Validation]:
        predictions = self._predict(data)
        training_chi2, validation_chi2, points = self._chi2(data, predictions)
        score = ops.sum(validation_chi2, axis=1) / points[:, 1]
        if not (self.problem.positivity or self.problem.integrability):
            return training_chi2, Validation(validation_chi2, score, validation_chi2[:, :0])

        now, before = (self._lambdas(data, e) for e in (updates, ops.maximum(updates - 1, 0)))
        fixed = ops.where(data["counts"][:, 1:] > 0, data["validation lambdas"][None], before)
        penalties = self._penalties(predictions, fixed)
        training = ops.concatenate([training_chi2, self._penalties(predictions, now)], axis=1)
        validation = ops.concatenate([validation_chi2, penalties], axis=1)
        return training, Validation(validation, score, penalties[:, : self.penalty_count])

    def _lambdas(self, data: Data, epoch: Tensor) -> Tensor:
        """(1, sets)"""
        return ops.take(data["lambdas"], epoch // GROWTH_PERIOD, axis=0)[None]

    def _predict(self, data: Data) -> dict[str, Tensor]:
        pdf = self._pdf(data)
        rows = ops.transpose(ops.reshape(pdf, (pdf.shape[0], -1)))  # (nodes × 14, replicas)
        predictions = {}
        for name, observable in self._observables.items():
            operands = [
                ops.matmul(self._luminosity(table, rows), data[f"{name}/{index}"])
                for index, table in enumerate(observable.tables)
            ]
            predictions[name] = _combine(observable.operation, operands)
        return predictions

    def _luminosity(self, table: Table, rows: Tensor) -> Tensor:
        """What multiplies each of a table's entries: (replicas, entries)."""
        offsets = np.searchsorted(self._nodes, table.x) * len(FLAVOURS)
        product, *target = (
            ops.take(rows, flavours.astype(int)[:, None] + offsets, axis=0)
            for flavours in table.channels.T
        )
        if target:
            product = ops.expand_dims(product, 2) * ops.expand_dims(target[0], 1)
        return ops.transpose(ops.reshape(product, (-1, rows.shape[1])))

    def _by_group(self, predictions: dict[str, Tensor]) -> list[Tensor]:
        names = [[f"data {d.name}" for d in group.datasets] for group in self.problem.groups]
        return [
            ops.concatenate([predictions[name] for name in own if name in predictions], axis=1)
            for own in names
        ]

    def _chi2(self, data: Data, predictions: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Training and validation χ², (replicas, groups), and their points, (replicas, 2)."""
        sums = []
        for index, predicted in enumerate(self._by_group(predictions)):
            residuals, whitening = (
                data[f"pseudodata/{index}"] - predicted,
                data[f"whitening/{index}"],
            )
            if len(whitening.shape) == 2:
                pulls = ops.matmul(residuals, whitening)
            else:
                pulls = ops.squeeze(ops.matmul(whitening, ops.expand_dims(residuals, 2)), 2)
            masked = ops.expand_dims(pulls, 1) * data[f"masks/{index}"]
            sums.append(ops.sum(ops.square(masked), axis=2))
        training, validation = ops.unstack(ops.stack(sums, axis=2), axis=1)
        counts = data["counts"]
        validates = counts[:, 1:] > 0  # a replica with no validation point uses its training points
        points = ops.maximum(ops.where(validates, counts, counts[:, :1]), 1)
        return training, ops.where(validates, validation, training), points

    def _penalties(self, predictions: dict[str, Tensor], lambdas: Tensor) -> Tensor:
        """(replicas, sets), for multipliers of shape (replicas or 1, sets)."""
        names, columns = self.training_terms[len(self.problem.groups) :], []
        for index, name in enumerate(names):
            scaled = predictions[name] * lambdas[:, index : index + 1]
            if index < self.penalty_count:
                values = ops.relu(-scaled) + 1e-7 * ops.expm1(-ops.maximum(scaled, 0))
            else:
                values = ops.square(scaled)
            columns.append(ops.sum(values, axis=1))
        return ops.stack(columns, axis=1)

    def set_replica_weights(self, slot: int, weights: Mapping[str, np.ndarray]) -> None:
        self._pdf.set_replica_weights(slot, weights)

    def inputs(self) -> dict[str, np.ndarray]:
        pseudodata, masks = (
            np.concatenate([self.data[f"{key}/{i}"] for i in range(len(self.problem.groups))], -1)
            for key in ("pseudodata", "masks")
        )
        return {
            "pseudodata": pseudodata,
            "training mask": masks[:, 0] != 0,
            "validation mask": masks[:, 1] != 0,
        }

    def results(self) -> dict[str, np.ndarray]:
        predictions = self._predict(self.data)
        training, validation, points = map(np.array, self._chi2(self.data, predictions))
        pairs = zip(self.problem.groups, self._by_group(predictions), strict=True)
        with np.errstate(all="ignore"):  # a replica may have stopped on a NaN
            pulls = np.hstack([(g.central - np.array(p)) @ g.whitening.T for g, p in pairs])
            return {
                "experimental chi2": np.mean(pulls**2, axis=1),
                "training chi2": training.sum(axis=1) / points[:, 0],
                "validation chi2": validation.sum(axis=1) / points[:, 1],
            }

    def intermediates(self) -> dict[str, np.ndarray]:
        layers, predictions = self._pdf.layer_outputs(self.data), self._predict(self.data)
        return {
            **{f"layer output: {name}": np.array(values) for name, values in layers.items()},
            "PDF": np.array(self._pdf(self.data)).swapaxes(1, 2),
            **{f"prediction: {name}": np.array(values) for name, values in predictions.items()},
        }

    def curves(self) -> dict[str, np.ndarray]:
        pdf = np.array(self._pdf(self.data))
        grid = np.broadcast_to(self._nodes, pdf.shape[:2])
        return {"x": grid} | {name: pdf[..., FLAVOURS.index(name)] for name in INDEPENDENT}

    def invariants(self) -> list[dict[str, Invariant]]:
        return self._pdf.sum_rules(self.data)


def _combine(operation: str, operands: list[Tensor]) -> Tensor:
    def total(parts: list[Tensor]) -> Tensor:
        return sum(parts[1:], start=parts[0])

    if operation in ("NULL", "ADD", "SMT"):
        return total(operands)
    half = len(operands) // 2
    first, second = total(operands[:half]), total(operands[half:])
    if operation in ("RATIO", "SMN", "COM"):
        return first / second
    if operation == "ASY":
        return (first - second) / (first + second)
    return first - ops.abs(second)  # SUBTRACT_ABS and SUBTRACT_ABSPAIR
