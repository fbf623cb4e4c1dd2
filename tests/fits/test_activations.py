"""In float64, each activation is the same function on both backends."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from n3check.formats.runcard.parameters import ACTIVATIONS

EVALUATE = """
import json, keras, numpy as np
from n3check.fits.pdf.keras_parts import activation, expm1
from n3check.formats.runcard.parameters import ACTIVATIONS
from n3check.fits.stacked.backend import gradients

y, rows = keras.Variable(np.linspace(-3, 3, 14), dtype="float64"), {}
for name in ACTIVATIONS:
    def objective():
        values = keras.activations.get(activation(name))(keras.ops.convert_to_tensor(y))
        return keras.ops.sum(values), values
    (slopes,), values = gradients(objective, [y])
    rows[name] = np.array([values, slopes]).tolist()
tail = keras.Variable(np.array([-40.0, -20.0, -1e-9]), dtype="float64")
rows["tail"] = np.array(gradients(lambda: (keras.ops.sum(expm1(tail)), ()), [tail])[0][0]).tolist()
print(json.dumps(rows))
"""


def evaluate(backend):
    variables = {"KERAS_BACKEND": backend, "JAX_ENABLE_X64": "1", "KERAS_X64_MODE": "explicit_x64"}
    words = [sys.executable, "-c", EVALUATE]
    return json.loads(subprocess.check_output(words, env=os.environ | variables).splitlines()[-1])


@pytest.mark.slow
def test_no_activation_passes_through_single_precision():
    ours, theirs = evaluate("tensorflow"), evaluate("jax")
    assert not [n for n in ACTIVATIONS if not np.allclose(ours[n], theirs[n], 1e-13, 1e-15)]


@pytest.mark.slow
def test_the_tail_of_the_positivity_penalty_keeps_the_digits_of_its_slope_on_jax():
    np.testing.assert_allclose(evaluate("jax")["tail"], np.exp([-40, -20, -1e-9]), rtol=1e-14)
