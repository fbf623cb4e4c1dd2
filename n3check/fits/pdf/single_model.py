"""The NNPDF fit of one replica, written to be read. It shares no formula with the stacked model.

x f(x) = A · rotation[ x^(1-α) (1-x)^β NN(x, ln x) ]
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Data, Tensor, Validation
from n3check.fits.pdf.keras_parts import activation, bounded, kernel_initializer
from n3check.fits.pdf.problem import PdfProblem, integration_grid
from n3check.formats.bundle import FLAVOURS, INDEPENDENT, Table
from n3check.formats.runcard.schema import GROWTH_PERIOD

OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "NULL": lambda a: a,
    "ADD": lambda a, b: a + b,
    "RATIO": lambda a, b: a / b,
    "ASY": lambda a, b: (a - b) / (a + b),
    "SMN": lambda a, b, c, d: (a + b) / (c + d),
    "SMT": lambda *ten: sum(ten),
    "COM": lambda *twenty: sum(twenty[:10]) / sum(twenty[10:]),
    "SUBTRACT_ABS": lambda a, b: a - ops.abs(b),
    "SUBTRACT_ABSPAIR": lambda a, b, c, d: a + b - ops.abs(c + d),
}


class SinglePdfModel:
    def __init__(self, problem: PdfProblem, dtype: str) -> None:
        self.problem, self.dtype = problem, dtype
        self.parameters, self.fitting = problem.card.parameters, problem.card.fitting
        self.training_terms = self.validation_terms = problem.term_names
        tables = [t for observable in problem.observables.values() for t in observable.tables]
        self.table_x = np.unique(np.concatenate([table.x for table in tables]))

        self.layers, width = [], 2
        self.weights: dict[str, keras.Variable] = {}
        for index, units in enumerate(self.parameters.nodes_per_layer):
            function = activation(self.parameters.activation_per_layer[index])
            layer = keras.layers.Dense(units, function, name=f"dense_{index}", dtype=dtype)
            layer.build((None, width))
            self.layers.append(layer)
            self.weights |= {f"{layer.name}/kernel": layer.kernel, f"{layer.name}/bias": layer.bias}
            width = units
        for flavour in self.fitting.basis:
            for name, bounds in (("alpha", flavour.smallx), ("beta", flavour.largex)):
                exponent = keras.Variable(
                    np.zeros(1),
                    dtype=dtype,
                    trainable=flavour.trainable,
                    name=f"{name}_{flavour.fl}",
                )
                exponent.constraint = keras.constraints.get(bounded(*bounds))
                self.weights[f"{name}/{flavour.fl}"] = exponent

    # What a replica starts from

    def initial_weights(self, replica: int) -> list[np.ndarray]:
        seed, drawn = self.problem.network_seed(replica), []
        for index, layer in enumerate(self.layers):
            initializer = kernel_initializer(self.parameters.initializer, seed + index)
            drawn.append(initializer(layer.kernel.shape, self.dtype))
            drawn.append(ops.zeros(layer.bias.shape, self.dtype))
        for k, flavour in enumerate(self.fitting.basis):
            for offset, bounds in ((2 * k, flavour.smallx), (2 * k + 1, flavour.largex)):
                initializer = keras.initializers.RandomUniform(*bounds, seed=seed + offset)
                drawn.append(initializer((1,), self.dtype))
        return [np.array(weight) for weight in drawn]

    def inputs(self, replica: int) -> dict[str, np.ndarray]:
        samples = self.problem.samples(replica)
        return {
            "pseudodata": np.concatenate([s.pseudodata for s in samples]).astype(self.dtype),
            "training mask": np.concatenate([s.training for s in samples]),
            "validation mask": np.concatenate([s.validation for s in samples]),
        }

    def data(self, replica: int) -> dict[str, np.ndarray]:
        sum_x, dx = integration_grid()
        x = np.concatenate([self.table_x, sum_x])
        data = {"x": x, "ln x": np.log(x), "1 - x": 1 - x, "dx": dx, "dx / x": dx / sum_x}
        for name, observable in self.problem.observables.items():
            for index, table in enumerate(observable.tables):
                data[f"{name} table {index}"] = table.values
        samples = self.problem.samples(replica)
        for group, sample in zip(self.problem.groups, samples, strict=True):
            data[f"{group.name} pseudodata"] = sample.pseudodata
            data[f"{group.name} whitening"] = sample.whitening
            data[f"{group.name} training"] = sample.training
            data[f"{group.name} validation"] = sample.validation
        data["training points"] = np.array(sum(s.training_count for s in samples), np.int32)
        data["validation points"] = np.array(sum(s.validation_count for s in samples), np.int32)
        return data

    def schedules(self, replica: int, epoch: int) -> list[np.ndarray]:
        """Each penalty's λ: in the first row for training, in the second for validation."""
        positivity, integrability = self.problem.positivity, self.problem.integrability
        growths = np.float64(epoch // GROWTH_PERIOD)
        training = [p.initial * p.growth**growths for p in (*positivity, *integrability)]
        validation = [p.initial for p in positivity] + [0.0 for _ in integrability]
        return [np.array([training, validation], self.dtype)]

    # The PDF

    def network(self, data: Data) -> list[Tensor]:
        """Each layer's output: (x, units)."""
        values = [ops.stack([data["x"], data["ln x"]], axis=1)]
        for layer in self.layers:
            values.append(layer(values[-1]))
        return values[1:]

    def pdf(self, data: Data) -> Tensor:
        """x f(x) at the tables' nodes: (flavours, nodes)."""
        network, fitted = self.network(data)[-1], {}
        for flavour, output in zip(self.fitting.basis, ops.unstack(network, axis=1), strict=True):
            alpha, beta = self.weights[f"alpha/{flavour.fl}"], self.weights[f"beta/{flavour.fl}"]
            prefactor = ops.power(data["x"], 1 - alpha) * ops.power(data["1 - x"], beta)
            fitted[flavour.fl] = prefactor * output
        xf = self.rotate(fitted)

        nodes, factor = len(self.table_x), {}  # the integration grid follows the tables' nodes
        if self.fitting.sum_rules in ("ALL", "MSR"):
            singlet, gluon = (ops.sum(xf[name][nodes:] * data["dx"]) for name in ("sng", "g"))
            factor["g"] = (1 - singlet) / gluon
        if self.fitting.sum_rules in ("ALL", "VSR"):
            for name, quarks in (("v", 3), ("v3", 1), ("v8", 3)):
                factor[name] = quarks / ops.sum(xf[name][nodes:] * data["dx / x"])
        xf = {name: values[:nodes] * factor.get(name, 1) for name, values in xf.items()}

        xf["photon"] = ops.zeros_like(xf["g"])
        xf["v15"] = xf["v24"] = xf["v35"] = xf["v"]
        xf["t24"] = xf["t35"] = xf["sng"]
        return ops.stack([xf[name] for name in FLAVOURS])

    def rotate(self, f: dict[str, Tensor]) -> dict[str, Tensor]:
        """From the fit basis to Σ, g, V, V3, V8, T3, T8 and T15."""
        if self.fitting.fitbasis == "FLAVOUR":
            u_plus, d_plus, s_plus = (f[q] + f[f"{q}bar"] for q in "uds")
            u_minus, d_minus, s_minus = (f[q] - f[f"{q}bar"] for q in "uds")
            f = {
                "sng": u_plus + d_plus + s_plus + 2 * f["c"],
                "g": f["g"],
                "v": u_minus + d_minus + s_minus,
                "v3": u_minus - d_minus,
                "v8": u_minus + d_minus - 2 * s_minus,
                "t3": u_plus - d_plus,
                "t8": u_plus + d_plus - 2 * s_plus,
                "cp": 2 * f["c"],
            }
        if "t15" not in f:  # NN31PC has no charm
            f["t15"] = f["sng"] - 4 * f.pop("cp", 0)
        return f

    # Predictions

    def predictions(self, data: Data) -> dict[str, Tensor]:
        pdf, predictions = self.pdf(data), {}
        for name, observable in self.problem.observables.items():
            operands = [
                self.convolve(table, data[f"{name} table {index}"], pdf)
                for index, table in enumerate(observable.tables)
            ]
            predictions[name] = OPERATIONS[observable.operation](*operands)
        return predictions

    def convolve(self, table: Table, values: Tensor, pdf: Tensor) -> Tensor:
        """Contract one table: n runs over points, c over channels, i and j over x."""
        at_nodes = ops.take(pdf, np.searchsorted(self.table_x, table.x), axis=1)
        first = ops.take(at_nodes, table.channels[:, 0].astype(int), axis=0)
        if not table.hadronic:
            return ops.einsum("nci,ci->n", values, first)
        second = ops.take(at_nodes, table.channels[:, 1].astype(int), axis=0)
        return ops.einsum("ncij,cij->n", values, first[:, :, None] * second[:, None, :])

    def residuals(self, predictions: dict[str, Tensor], targets: list[Tensor]) -> list[Tensor]:
        """One vector for each group."""
        return [
            target
            - ops.concatenate([predictions[f"data {d.name}"] for d in group.datasets if d.t0.size])
            for group, target in zip(self.problem.groups, targets, strict=True)
        ]

    # Losses

    def chi2(self, data: Data, predictions: dict[str, Tensor], side: str) -> Tensor:
        """χ² of each group, on its `training` or its `validation` points."""
        names, terms = [group.name for group in self.problem.groups], []
        residuals = self.residuals(predictions, [data[f"{name} pseudodata"] for name in names])
        for name, residual in zip(names, residuals, strict=True):
            pulls = ops.einsum("mn,n->m", data[f"{name} whitening"], residual)
            terms.append(ops.sum(ops.square(pulls * ops.cast(data[f"{name} {side}"], self.dtype))))
        return ops.stack(terms)

    def terms(self, chi2: Tensor, predictions: dict[str, Tensor], lambdas: Tensor) -> Tensor:
        """χ² of each group, then each positivity penalty, then each integrability penalty."""
        penalties: list[Tensor] = []
        for penalty in self.problem.positivity:
            y = -lambdas[len(penalties)] * predictions[f"positivity {penalty.name}"]
            penalties.append(ops.sum(ops.where(y > 0, y, 1e-7 * ops.expm1(ops.minimum(y, 0)))))
        for penalty in self.problem.integrability:
            y = lambdas[len(penalties)] * predictions[f"integrability {penalty.name}"]
            penalties.append(ops.sum(ops.square(y)))
        return ops.concatenate([chi2, ops.stack(penalties)]) if penalties else chi2

    def training(self, data: Data, schedule: Tensor, draws: Data) -> Tensor:
        predictions = self.predictions(data)
        return self.terms(self.chi2(data, predictions, "training"), predictions, schedule[0])

    def validation(self, data: Data, schedule: Tensor) -> Validation:
        predictions = self.predictions(data)
        chi2, points = self.validation_chi2(data, predictions)
        lambdas = ops.where(data["validation points"] > 0, schedule[1], schedule[0])
        terms = self.terms(chi2, predictions, lambdas)
        positivity = terms[len(self.problem.groups) :][: len(self.problem.positivity)]
        return Validation(terms, self.per_point(chi2, points), positivity)

    def validation_chi2(self, data: Data, predictions: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """χ² and its number of points. With no validation point, the training points serve."""
        validates = data["validation points"] > 0
        training, validation = (self.chi2(data, predictions, s) for s in ("training", "validation"))
        points = ops.where(validates, data["validation points"], data["training points"])
        return ops.where(validates, validation, training), points

    def per_point(self, chi2: Tensor, points: Tensor) -> Tensor:
        return ops.sum(chi2) / ops.cast(ops.maximum(points, 1), self.dtype)

    # What is reported

    def intermediates(self, data: Data) -> dict[str, Tensor]:
        layers = zip(self.layers, self.network(data), strict=True)
        return {
            **{f"layer output: {layer.name}": output for layer, output in layers},
            "PDF": self.pdf(data),
            **{f"prediction: {name}": values for name, values in self.predictions(data).items()},
        }

    def curves(self, data: Data) -> dict[str, Tensor]:
        pdf = self.pdf(data)
        return {"x": self.table_x} | {name: pdf[FLAVOURS.index(name)] for name in INDEPENDENT}

    def results(self, data: Data) -> dict[str, Tensor]:
        groups, predictions = self.problem.groups, self.predictions(data)
        measured = [ops.convert_to_tensor(group.central, self.dtype) for group in groups]
        pulls = [
            ops.einsum("mn,n->m", ops.convert_to_tensor(group.whitening, self.dtype), residual)
            for group, residual in zip(groups, self.residuals(predictions, measured), strict=True)
        ]
        training = self.chi2(data, predictions, "training")
        return {
            "experimental chi2": ops.mean(ops.square(ops.concatenate(pulls))),
            "training chi2": self.per_point(training, data["training points"]),
            "validation chi2": self.per_point(*self.validation_chi2(data, predictions)),
        }
