"""The NNPDF fit of one replica, written to be read. It shares no formula with the stacked model.

x f(x) = A · rotation[ x^(1-α) (1-x)^β NN(x, ln x) ]

With feature scaling, β is 0, and NN(u(x)) - NN(u(1)) takes the network's place.
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Data, Tensor, Validation
from n3check.fits.pdf.keras_parts import activation, bounded, expm1, kernel_initializer
from n3check.fits.pdf.problem import PdfProblem, integration_grid
from n3check.fits.pdf.single_dropout import kept
from n3check.formats.bundle import FLAVOURS, INDEPENDENT, Table
from n3check.formats.runcard.parameters import GROWTH_PERIOD
from n3check.formats.runcard.schema import Flavour
from n3check.probe.trace import Draws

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
        self.parameters, self.fitting = problem.parameters, problem.card.fitting
        self.training_terms = self.validation_terms = problem.term_names
        tables = [t for observable in problem.observables.values() for t in observable.tables]
        self.table_x = np.unique(np.concatenate([table.x for table in tables]))
        self.scales_x = problem.card.scales_x

        self.layers, width = [], 1 if self.scales_x else 2
        self.weights: dict[str, keras.Variable] = {}
        for index, units in enumerate(self.parameters.nodes_per_layer):
            function = activation(self.parameters.activation_per_layer[index])
            layer = keras.layers.Dense(units, function, name=f"dense_{index}", dtype=dtype)
            layer.build((None, width))
            self.layers.append(layer)
            self.weights |= {f"{layer.name}/kernel": layer.kernel, f"{layer.name}/bias": layer.bias}
            width = units
        for flavour in self.fitting.basis:
            for name, bounds in self.bounds(flavour).items():
                exponent = keras.Variable(
                    np.zeros(1),
                    dtype=dtype,
                    trainable=flavour.trainable and bounds is not None,
                    name=f"{name}_{flavour.fl}",
                )
                if bounds:
                    exponent.constraint = keras.constraints.get(bounded(*bounds))
                self.weights[f"{name}/{flavour.fl}"] = exponent

    def bounds(self, flavour: Flavour) -> dict[str, list[float] | None]:
        """An exponent without any stays at zero."""
        return {"alpha": flavour.smallx, "beta": None if self.scales_x else flavour.largex}

    # What a replica starts from

    def initial_weights(self, replica: int) -> list[np.ndarray]:
        if loaded := self.problem.loaded_weights(replica):
            return [loaded[name].astype(self.dtype) for name in self.weights]
        seed, drawn = self.problem.network_seed(replica), []
        for index, layer in enumerate(self.layers):
            initializer = kernel_initializer(self.parameters.initializer, seed + index)
            drawn.append(initializer(layer.kernel.shape, self.dtype))
            drawn.append(ops.zeros(layer.bias.shape, self.dtype))
        for k, flavour in enumerate(self.fitting.basis):
            for offset, bounds in enumerate(self.bounds(flavour).values(), 2 * k):
                initializer = keras.initializers.RandomUniform(
                    *bounds or (0, 0), seed=seed + offset
                )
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
        if self.scales_x:  # u(1) comes twice: for the tables' nodes, and for the sum rules' grid
            data["u"] = self.problem.scaled(np.append(x, [1, 1]))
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

    def draws(self, replica: int, epoch: int) -> Draws:
        """Which units dropout keeps, at each input of the network."""
        if (layer := self.parameters.dropout_after) is None:
            return {}
        seed = self.problem.network_seed(self.problem.masks_of or replica)
        points = len(self.table_x) + len(integration_grid()[0]) + 2 * self.scales_x
        units = self.parameters.nodes_per_layer[layer]
        return {"kept": kept(seed, epoch, self.parameters.dropout, points, units)[None]}

    # The PDF. Only training has a dropout mask.

    def network(self, data: Data, mask: Tensor = None) -> list[Tensor]:
        """Each layer's output: (inputs, units)."""
        features = [data["u"]] if self.scales_x else [data["x"], data["ln x"]]
        values = [ops.stack(features, axis=1)]
        for index, layer in enumerate(self.layers):
            output = layer(values[-1])
            if mask is not None and index == self.parameters.dropout_after:
                output = ops.where(mask, output / (1 - self.parameters.dropout), 0 * output)
            values.append(output)
        return values[1:]

    def subtracted(self, output: Tensor) -> Tensor:
        """NN(u(x)) - NN(u(1)): (x, units)."""
        nodes = len(self.table_x)
        return ops.concatenate([output[:nodes] - output[-2], output[nodes:-2] - output[-1]])

    def unnormalised(self, data: Data, mask: Tensor = None) -> dict[str, Tensor]:
        """x f(x) at the tables' nodes, and then on the integration grid."""
        network, fitted = self.network(data, mask)[-1], {}
        if self.scales_x:
            network = self.subtracted(network)
        for flavour, output in zip(self.fitting.basis, ops.unstack(network, axis=1), strict=True):
            alpha, beta = self.weights[f"alpha/{flavour.fl}"], self.weights[f"beta/{flavour.fl}"]
            prefactor = ops.power(data["x"], 1 - alpha) * ops.power(data["1 - x"], beta)
            fitted[flavour.fl] = prefactor * output
        return self.rotate(fitted)

    def factors(self, data: Data, xf: dict[str, Tensor]) -> dict[str, Tensor]:
        """Those that make the sum rules hold."""

        def integral(name: str, measure: str) -> Tensor:
            return ops.sum(xf[name][len(self.table_x) :] * data[measure])

        rules, factor = self.fitting.sum_rules, {}
        if rules in ("ALL", "MSR", "ALLBUTCSR"):
            factor["g"] = (1 - integral("sng", "dx")) / integral("g", "dx")
        quarks: dict[str, Tensor] = {}
        if rules in ("ALL", "VSR"):
            quarks = {"v": 3, "v3": 1, "v8": 3} | ({"v15": 3} if "v15" in xf else {})
        if rules == "ALLBUTCSR":  # charm may have a valence, so V15 is free
            quarks = {"v": 4 - integral("v15", "dx / x") / 3, "v3": 1, "v8": 3}
        return factor | {name: n / integral(name, "dx / x") for name, n in quarks.items()}

    def pdf(self, data: Data, mask: Tensor = None) -> Tensor:
        """x f(x) at the tables' nodes: (flavours, nodes)."""
        xf = self.unnormalised(data, mask)
        nodes, factor = len(self.table_x), self.factors(data, xf)
        xf = {name: values[:nodes] * factor.get(name, 1) for name, values in xf.items()}

        xf["photon"] = ops.zeros_like(xf["g"])
        xf.setdefault("v15", xf["v"])
        xf["v24"] = xf["v35"] = xf["v"]
        xf["t24"] = xf["t35"] = xf["sng"]
        return ops.stack([xf[name] for name in FLAVOURS])

    def rotate(self, f: dict[str, Tensor]) -> dict[str, Tensor]:
        """From the fit basis to Σ, g, V, V3, V8, T3, T8 and T15; and to V15, if that is not V."""
        if "u" in f:
            c_minus = f["c"] - f["cbar"] if "cbar" in f else None
            c_plus = f["c"] + f["cbar"] if "cbar" in f else 2 * f["c"]
            u_plus, d_plus, s_plus = (f[q] + f[f"{q}bar"] for q in "uds")
            u_minus, d_minus, s_minus = (f[q] - f[f"{q}bar"] for q in "uds")
            f = {
                "sng": u_plus + d_plus + s_plus + c_plus,
                "g": f["g"],
                "v": u_minus + d_minus + s_minus,
                "v3": u_minus - d_minus,
                "v8": u_minus + d_minus - 2 * s_minus,
                "t3": u_plus - d_plus,
                "t8": u_plus + d_plus - 2 * s_plus,
                "cp": c_plus,
            }
            if c_minus is not None:
                f |= {"v": f["v"] + c_minus, "v15": f["v"] - 3 * c_minus}
        if self.fitting.own_v15:
            f.setdefault("v15", f["v"])
        if "t15" not in f:  # NN31PC has no charm
            f["t15"] = f["sng"] - 4 * f.pop("cp", 0)
        return f

    # Predictions

    def predictions(self, data: Data, mask: Tensor = None) -> dict[str, Tensor]:
        pdf, predictions = self.pdf(data, mask), {}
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
            penalties.append(ops.sum(ops.where(y > 0, y, 1e-7 * expm1(ops.minimum(y, 0)))))
        for penalty in self.problem.integrability:
            y = lambdas[len(penalties)] * predictions[f"integrability {penalty.name}"]
            penalties.append(ops.sum(ops.square(y)))
        return ops.concatenate([chi2, ops.stack(penalties)]) if penalties else chi2

    def training(self, data: Data, schedule: Tensor, draws: Data) -> Tensor:
        predictions = self.predictions(data, draws.get("kept"))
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
        outputs = self.network(data)
        layers = zip(self.layers, outputs, strict=True)
        values = {f"layer output: {layer.name}": output for layer, output in layers}
        if self.scales_x:
            values["subtraction at x = 1"] = self.subtracted(outputs[-1])
        if self.fitting.sum_rules == "ALLBUTCSR":
            values["sum rule: V"] = self.factors(data, self.unnormalised(data))["v"][None]
        return {
            **values,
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
