"""The PDFs of all replicas: stacked networks, exponents, rotation and sum rules."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Data, Tensor
from n3check.fits.pdf import stacked_dropout
from n3check.fits.pdf.keras_parts import activation, bounded, kernel_initializer
from n3check.fits.pdf.problem import PdfProblem, integration_grid
from n3check.fits.stacked.multidense import MultiDense, draw_per_replica
from n3check.formats.bundle import INDEPENDENT
from n3check.formats.runcard.schema import Fitting
from n3check.probe.trace import Invariant

#: The integral of each valence combination: its number of quarks.
_VALENCE = {"v": 3, "v3": 1, "v8": 3, "v15": 3}
#: What each fitted flavour adds to the evolution basis, where that is not just itself.
_CONTENT = {
    "sng": {"sng": 1, "t15": 1},
    "cp": {"t15": -4},
    "u": {"sng": 1, "v": 1, "v3": 1, "v8": 1, "t3": 1, "t8": 1, "t15": 1},
    "ubar": {"sng": 1, "v": -1, "v3": -1, "v8": -1, "t3": 1, "t8": 1, "t15": 1},
    "d": {"sng": 1, "v": 1, "v3": -1, "v8": 1, "t3": -1, "t8": 1, "t15": 1},
    "dbar": {"sng": 1, "v": -1, "v3": 1, "v8": -1, "t3": -1, "t8": 1, "t15": 1},
    "s": {"sng": 1, "v": 1, "v8": -2, "t8": -2, "t15": 1},
    "sbar": {"sng": 1, "v": -1, "v8": 2, "t8": -2, "t15": 1},
    "c": {"sng": 2, "t15": -6},
    "cbar": {"sng": 1, "v": -1, "v15": 3, "t15": -3},
}


def independent(fitting: Fitting) -> tuple[str, ...]:
    return (*INDEPENDENT, "v15") if fitting.own_v15 else INDEPENDENT


def rotation(fitting: Fitting) -> np.ndarray:
    """(independent flavours, fitted flavours): from the fit basis to the evolution basis."""
    fitted = [flavour.fl for flavour in fitting.basis]
    contents = _CONTENT | ({"sng": {"sng": 1}} if "t15" in fitted else {})
    if "cbar" in fitted:
        contents["c"] = {"sng": 1, "v": 1, "v15": -3, "t15": -3}
    rows = [contents.get(name, {name: 1}) for name in fitted]
    if "v15" not in fitted:  # all but charm add to it what they add to V
        rows = [{"v15": row.get("v", 0)} | row for row in rows]
    return np.array([[row.get(name, 0) for row in rows] for name in independent(fitting)], float)


class StackedPdf:
    """Evaluates on the given nodes followed by the integration grid. x is the last axis."""

    def __init__(self, problem: PdfProblem, replicas: Sequence[int], nodes: np.ndarray) -> None:
        parameters, fitting = problem.parameters, problem.card.fitting
        self._dtype, self._nodes, self._rules = problem.training.dtype, nodes, fitting.sum_rules
        self._flavours = [flavour.fl for flavour in fitting.basis]
        self._independent, self._rotation = independent(fitting), rotation(fitting)
        self._scaled = problem.scaled if problem.card.scales_x else None
        self._rate, self._dropout_after = parameters.dropout, parameters.dropout_after
        self._seeds = seeds = np.array([problem.network_seed(replica) for replica in replicas])

        self._layers = []
        self.weights: dict[str, keras.Variable] = {}
        shape: tuple[int | None, ...] = (1, 1 if self._scaled else 2, None)
        for index, units in enumerate(parameters.nodes_per_layer):
            layer = MultiDense(
                units,
                seeds + index,
                activation=activation(parameters.activation_per_layer[index]),
                kernel_initializer=kernel_initializer(parameters.initializer),
                shared_input=index == 0,
                features_first=True,
                name=f"dense_{index}",
                dtype=self._dtype,
            )
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
            self._layers.append(layer)
            self.weights |= {f"{layer.name}/kernel": layer.kernel, f"{layer.name}/bias": layer.bias}

        self._exponents: dict[str, keras.Variable] = {}
        for flavour in fitting.basis:
            largex = flavour.largex or [0.0, 0.0]  # feature scaling has no such exponent
            for kind, bounds in {"alpha": flavour.smallx, "beta": largex}.items():
                own_seeds = (seeds + len(self._exponents)).tolist()
                draw = draw_per_replica(keras.initializers.RandomUniform(*bounds), own_seeds)
                variable = keras.Variable(
                    draw((len(seeds), 1), self._dtype),
                    dtype=self._dtype,
                    trainable=flavour.trainable and not (self._scaled and kind == "beta"),
                    name=f"{kind}_{flavour.fl}",
                )
                variable.constraint = keras.constraints.get(bounded(*bounds))
                self._exponents[f"{kind}/{flavour.fl}"] = variable
        self.weights |= self._exponents

    def constants(self) -> dict[str, np.ndarray]:
        grid, dx = integration_grid()
        x = np.concatenate([self._nodes, grid])
        at_one = x == 1
        # The prefactor is exp(logs · powers), which is far cheaper than two powers. At x = 1, a
        # third column stands in for ln 0, and carries no gradient.
        logs = [np.log(x), np.log1p(-np.where(at_one, 0, x)), -1e30 * at_one]
        # Two more inputs are x = 1, for the nodes and for the grid: dropout treats them apart.
        features = [self._scaled(np.pad(x, (0, 2), constant_values=1))] if self._scaled else None
        return {
            "features": np.stack(features or [x, np.log(x)])[None],
            "logs": np.stack(logs),
            "measures": np.pad([dx, dx / grid], [(0, 0), (len(self._nodes), 0)]).T,
            "rotation": self._rotation[None],
        }

    def dropout_data(self, inputs: int) -> dict[str, Tensor]:
        """Whole numbers, for a network with so many inputs. The seeds lead with the replicas."""
        if self._dropout_after is None:
            return {}
        units = self._layers[self._dropout_after].units
        return {
            "dropout seeds": stacked_dropout.seeds_of(self._seeds.tolist()),
            "dropout entries": stacked_dropout.entries(units, inputs),
        }

    def __call__(self, data: Data, epoch: Tensor = None) -> Tensor:
        """x f(x) at the nodes: (replicas, independent flavours, nodes).

        With an `epoch`, it is under that one's dropout.
        """
        fitted = self._fitted(data, epoch)
        rotated = ops.matmul(data["rotation"], fitted[:, :, : len(self._nodes)])
        return rotated * self._normalisations(data, fitted)[:, :, None]

    def layer_outputs(self, data: Data, epoch: Tensor = None) -> dict[str, Tensor]:
        """By the layer's name: (replicas, units, x)."""
        outputs, values = {}, data["features"]
        for index, layer in enumerate(self._layers):
            values = layer(values)
            if epoch is not None and index == self._dropout_after:
                values = stacked_dropout.dropped(values, data, epoch, self._rate)
            outputs[layer.name] = ops.squeeze(values, 0)
        return outputs

    def intermediates(self, data: Data) -> dict[str, np.ndarray]:
        """On the way to the PDF, with x before the units."""
        layers = self.layer_outputs(data)
        values = {f"layer output: {name}": output for name, output in layers.items()}
        if self._scaled:
            values["subtraction at x = 1"] = self._subtracted([*layers.values()][-1])
        found = {name: np.array(output).swapaxes(1, 2) for name, output in values.items()}
        if self._rules == "ALLBUTCSR":
            factors = np.array(self._normalisations(data, self._fitted(data)))
            found["sum rule: V"] = factors[:, [self._independent.index("v")]]
        return found

    def _subtracted(self, outputs: Tensor) -> Tensor:
        inputs = outputs.shape[2]
        nodes, grid, *ends = ops.split(outputs, [len(self._nodes), inputs - 2, inputs - 1], axis=2)
        return ops.concatenate([nodes - ends[0], grid - ends[1]], axis=2)

    def _quarks(self, number: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """What each valence combination is normalised to, given the integrals before that."""
        if self._rules == "ALLBUTCSR":
            return {"v": 4 - number["v15"] / 3} | {name: _VALENCE[name] for name in ("v3", "v8")}
        held = number if self._rules in ("ALL", "VSR") else ()
        return {name: quarks for name, quarks in _VALENCE.items() if name in held}

    def _fitted(self, data: Data, epoch: Tensor = None) -> Tensor:
        """Unnormalised, in the fit basis: (replicas, fitted flavours, x)."""
        *_, outputs = self.layer_outputs(data, epoch).values()
        if self._scaled:
            outputs = self._subtracted(outputs)
        alpha, beta = (
            ops.concatenate([self._exponents[f"{kind}/{name}"] for name in self._flavours], axis=1)
            for kind in ("alpha", "beta")
        )
        powers = ops.reshape(ops.stack([1 - alpha, beta, ops.stop_gradient(beta)], axis=2), (-1, 3))
        return ops.reshape(ops.exp(ops.matmul(powers, data["logs"])), outputs.shape) * outputs

    def _normalisations(self, data: Data, fitted: Tensor) -> Tensor:
        """(replicas, independent flavours)"""
        integrals = ops.matmul(ops.reshape(fitted, (-1, fitted.shape[2])), data["measures"])
        integrals = ops.matmul(data["rotation"], ops.reshape(integrals, (*fitted.shape[:2], 2)))
        momentum, number = (
            dict(zip(self._independent, ops.unstack(row, axis=1), strict=True))
            for row in ops.unstack(integrals, axis=2)
        )
        factors = {}
        if self._rules in ("ALL", "MSR", "ALLBUTCSR"):
            factors["g"] = (1 - momentum["sng"]) / momentum["g"]
        factors |= {name: quarks / number[name] for name, quarks in self._quarks(number).items()}
        one = ops.ones(fitted.shape[:1], self._dtype)
        return ops.stack([factors.get(name, one) for name in self._independent], axis=1)

    def set_replica_weights(self, slot: int, weights: Mapping[str, np.ndarray]) -> None:
        for layer in self._layers:
            own = [weights[f"{layer.name}/{kind}"] for kind in ("kernel", "bias")]
            layer.set_replica_weights(slot, own)
        for name, variable in self._exponents.items():
            values = np.array(variable.numpy())
            values[slot] = weights[name]
            variable.assign(values)

    def sum_rules(self, data: Data) -> list[dict[str, Invariant]]:
        """Integrate each replica's normalised PDF anew, on the host and in double precision."""
        tensor = self._fitted(data)
        factors = np.array(self._normalisations(data, tensor), float)[:, :, None]
        fitted, matrix = np.asarray(tensor)[:, :, len(self._nodes) :], self._rotation
        x = integration_grid()[0]
        #: The share of each flavour, the weight of the integral, and its value.
        wanted: dict[str, tuple[dict[str, float], np.ndarray, int]] = {}
        if self._rules in ("ALL", "MSR", "ALLBUTCSR"):
            wanted["momentum sum rule"] = ({"sng": 1, "g": 1}, np.ones_like(x), 1)
        if self._rules in ("ALL", "VSR", "ALLBUTCSR"):
            for name, quarks in (("v", 3), ("v3", 1), ("v8", 3)):  # not the fit's own numbers
                wanted[f"valence sum rule {name}"] = ({name: 1}, 1 / x, quarks)
            if self._rules == "ALLBUTCSR":  # the light quarks alone add up to three
                wanted["valence sum rule v"] = ({"v": 3 / 4, "v15": 1 / 4}, 1 / x, 3)
            elif "v15" in self._independent:
                wanted["valence sum rule v15"] = ({"v15": 1}, 1 / x, 3)

        invariants: list[dict[str, Invariant]] = [{} for _ in fitted]
        with np.errstate(all="ignore"):  # a replica may have stopped on a NaN
            for label, (shares, weight, target) in wanted.items():
                rows = [self._independent.index(name) for name in shares]
                parts = matrix[rows], fitted, factors[:, rows] * np.c_[list(shares.values())]
                both = (m @ f * n for m, f, n in (parts, map(abs, parts)))
                values, scales = (np.trapezoid(xf.sum(axis=1) * weight, x) for xf in both)
                for own, value, scale in zip(invariants, values, scales, strict=True):
                    own[label] = Invariant(float(value), target, float(scale))
        return invariants
