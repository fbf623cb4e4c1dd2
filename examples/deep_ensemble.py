"""A deep ensemble of 100 small networks, trained together, and the test that checks it.

python examples/deep_ensemble.py
pytest examples/deep_ensemble.py
n3check run --subject examples/deep_ensemble.py:models
"""

from typing import Any

import keras
import numpy as np
from diabetes import VALIDATION, X, Y

import n3check

TRAINING: dict[str, Any] = {
    "epochs": 100,
    "batch_size": 64,
    "validation_data": VALIDATION,
    "patience": 8,
}


def build() -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((10,)),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(1),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3, clipnorm=0.5), loss="mse")
    return model


models = n3check.Models(build, X, Y, **TRAINING)


def test_each_member_trains_as_if_it_were_alone() -> None:
    n3check.assert_agrees(models)


if __name__ == "__main__":
    ensemble = n3check.Ensemble(build, seeds=range(100))
    histories = ensemble.fit(X, Y, **TRAINING)
    stops = [history["stop_epoch"] for history in histories]
    print(f"the members stop between epochs {min(stops)} and {max(stops)}")

    x, y = VALIDATION
    predictions = ensemble.model.predict(x, verbose=0)  # (rows, members, 1)
    print(f"validation error of the ensemble: {np.mean((predictions.mean(axis=1) - y) ** 2):.3f}")
    print(f"validation error of one member:   {ensemble.replica(0).evaluate(x, y, verbose=0):.3f}")
