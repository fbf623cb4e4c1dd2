"""The PDFs of all replicas: stacked networks, exponents, rotation and sum rules."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import ops

from n3check.fits.model import Data, Tensor
from n3check.fits.pdf.keras_parts import activation, bounded, kernel_initializer
from n3check.fits.pdf.problem import PdfProblem, integration_grid
from n3check.fits.stacked.multidense import MultiDense, draw_per_replica
from n3check.formats.bundle import INDEPENDENT
from n3check.probe.trace import Invariant

#: The integral of each valence combination: its number of quarks.
_VALENCE = {"v": 3, "v3": 1, "v8": 3}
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
}


def rotation(fitted: Sequence[str]) -> np.ndarray:
    """(independent flavours, fitted flavours): from the fit basis to the evolution basis."""
    contents = _CONTENT | ({"sng": {"sng": 1}} if "t15" in fitted else {})
    rows = [contents.get(name, {name: 1}) for name in fitted]
    return np.array([[row.get(name, 0) for row in rows] for name in INDEPENDENT], float)


class StackedPdf:
    """Evaluates on the given nodes followed by the integration grid. x is the last axis."""

    def __init__(self, problem: PdfProblem, replicas: Sequence[int], nodes: np.ndarray) -> None:
        parameters, fitting = problem.card.parameters, problem.card.fitting
        self._dtype, self._nodes, self._rules = problem.training.dtype, nodes, fitting.sum_rules
        self._flavours = [flavour.fl for flavour in fitting.basis]
        seeds = np.array([problem.network_seed(replica) for replica in replicas])

        self._layers = []
        self.weights: dict[str, keras.Variable] = {}
        shape: tuple[int | None, ...] = (1, 2, None)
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
            for kind, bounds in {"alpha": flavour.smallx, "beta": flavour.largex}.items():
                own_seeds = (seeds + len(self._exponents)).tolist()
                draw = draw_per_replica(keras.initializers.RandomUniform(*bounds), own_seeds)
                variable = keras.Variable(
                    draw((len(seeds), 1), self._dtype),
                    dtype=self._dtype,
                    trainable=flavour.trainable,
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
        return {
            "features": np.stack([x, np.log(x)])[None],
            "logs": np.stack(logs),
            "measures": np.pad([dx, dx / grid], [(0, 0), (len(self._nodes), 0)]).T,
            "rotation": rotation(self._flavours)[None],
        }

    def __call__(self, data: Data) -> Tensor:
        """x f(x) at the nodes: (replicas, independent flavours, nodes)."""
        fitted = self._fitted(data)
        rotated = ops.matmul(data["rotation"], fitted[:, :, : len(self._nodes)])
        return rotated * self._normalisations(data, fitted)[:, :, None]

    def layer_outputs(self, data: Data) -> dict[str, Tensor]:
        """By the layer's name: (replicas, units, x)."""
        outputs, values = {}, data["features"]
        for layer in self._layers:
            values = layer(values)
            outputs[layer.name] = ops.squeeze(values, 0)
        return outputs

    def _fitted(self, data: Data) -> Tensor:
        """Unnormalised, in the fit basis: (replicas, fitted flavours, x)."""
        *_, outputs = self.layer_outputs(data).values()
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
            dict(zip(INDEPENDENT, ops.unstack(row, axis=1), strict=True))
            for row in ops.unstack(integrals, axis=2)
        )
        factors = {}
        if self._rules in ("ALL", "MSR"):
            factors["g"] = (1 - momentum["sng"]) / momentum["g"]
        if self._rules in ("ALL", "VSR"):
            factors |= {name: quarks / number[name] for name, quarks in _VALENCE.items()}
        one = ops.ones(fitted.shape[:1], self._dtype)
        return ops.stack([factors.get(name, one) for name in INDEPENDENT], axis=1)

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
        fitted, matrix = np.asarray(tensor)[:, :, len(self._nodes) :], rotation(self._flavours)
        x = integration_grid()[0]
        wanted: dict[str, tuple[list[str], np.ndarray, int]] = {}
        if self._rules in ("ALL", "MSR"):
            wanted["momentum sum rule"] = (["sng", "g"], np.ones_like(x), 1)
        if self._rules in ("ALL", "VSR"):
            for name, quarks in (("v", 3), ("v3", 1), ("v8", 3)):  # not the fit's own numbers
                wanted[f"valence sum rule {name}"] = ([name], 1 / x, quarks)

        invariants: list[dict[str, Invariant]] = [{} for _ in fitted]
        with np.errstate(all="ignore"):  # a replica may have stopped on a NaN
            for label, (names, weight, target) in wanted.items():
                rows = [INDEPENDENT.index(name) for name in names]
                parts = matrix[rows], fitted, factors[:, rows]
                both = (m @ f * n for m, f, n in (parts, map(abs, parts)))
                values, scales = (np.trapezoid(xf.sum(axis=1) * weight, x) for xf in both)
                for own, value, scale in zip(invariants, values, scales, strict=True):
                    own[label] = Invariant(float(value), target, float(scale))
        return invariants
