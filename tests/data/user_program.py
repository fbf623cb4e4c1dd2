"""A program that was written for release 0.1.0, and must go on working unchanged."""

import keras
import numpy as np

import n3check

report = n3check.check(
    "quick.yml",
    replicas=[4, 5, 6],
    overrides={"parameters.epochs": 2, "parameters.stopping_patience": 1},
    checks=["inputs", "losses"],
    fault="shared-clip-norm",
    device="cpu",
    out="results",
)
inputs, losses = report.checks
print(report.verdict, report.exit_status, inputs.status, report.about["fault"])
print(losses.divergence.headline, losses.divergence.stage, losses.divergence.cause)

try:
    n3check.assert_agrees("quick.yml", replicas="0-2")
except n3check.BadInput:
    print("refused")

layer = n3check.MultiDense(4, seeds=[1, 2, 3], activation="tanh")
shape = tuple(layer(np.ones((5, 2), "float32")).shape)
layer.set_replica_weights(2, layer.get_replica_weights(0))
print(shape, np.array_equal(layer.kernel.numpy()[2], layer.kernel.numpy()[0]))
print(layer.units, list(layer.seeds), layer.use_bias, layer.bias.shape[0])


def build():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


x = np.linspace(-1, 1, 8, dtype="float32")[:, None]
ensemble = n3check.Ensemble(build, seeds=[1, 2])
first, _ = ensemble.fit(x, 2 * x, epochs=3)
print(sorted(first), first["status"], first["loss"][-1] < first["loss"][0])
print(list(ensemble.seeds), ensemble.model.output_shape, ensemble.replica(1).output_shape)
