"""The program that a GPU is given, lowered or run on a CPU: XLA's, with no scatter and no loop."""

import json
import os
import re
import subprocess
import sys
from unittest.mock import patch

import pytest
from support import problem_of, sides_of, slow

from n3check.checks.suite import run_check

pytestmark = pytest.mark.keras

#: A deterministic scatter is a serial loop, and each of the others waits for the host.
SLOW = {"scatter", "while", "conditional", "case", "if", "infeed", "outfeed", "send", "recv"}


def operations_of_a_pass(runcard):
    """In a process of its own backend. The pass is caught as it is first called."""
    import keras

    from n3check.fits.stacked import backend
    from n3check.fits.stacked.fit import StackedFit
    from n3check.probe.plan import Plan

    on_jax, texts = keras.backend.backend() == "jax", []
    library = sys.modules[keras.backend.backend()]
    name = "jit" if on_jax else "function"
    compiler = getattr(library, name)

    def lowering(function, **options):
        compiled = compiler(function, **options)

        def call(*arguments):
            if on_jax:
                lowered = compiled.trace(*arguments).lower(lowering_platforms=("cuda",))
                texts.append(lowered.as_text(dialect="hlo"))
            else:  # this raises unless XLA must compile the function
                texts.append(compiled.experimental_get_compiler_ir(*arguments)("hlo"))
            raise InterruptedError

        return call

    in_turn = backend._in_turn

    def spied(*arguments):
        with patch.object(library, name, lowering):
            return in_turn(*arguments)

    with (
        patch.object(backend, "device_of", lambda _: ("gpu", "A Card")),
        patch.object(backend, "_in_turn", spied),
        pytest.raises(InterruptedError),
    ):
        StackedFit(problem_of(runcard)).run(Plan((1, 3), until=1))
    return sorted(set(re.findall(r"[\]})] ([a-z-]+)\(", texts[0])))


@pytest.mark.parametrize("backend", [slow("tensorflow"), "jax"])
def test_a_pass_has_no_serial_part_and_no_wait(backend):
    pytest.importorskip(backend)
    variables = os.environ | {"KERAS_BACKEND": backend, "PYTHONPATH": os.pathsep.join(sys.path)}
    words = [sys.executable, __file__, "quick.yml", "nnpdf41.yml"]
    listing = subprocess.check_output(words, env=variables, text=True)
    for operations in json.loads(listing):
        assert {"dot", "gather"} <= set(operations)
        assert not {*SLOW, "custom-call"} & set(operations)


def test_the_queued_passes_agree_with_the_reference(monkeypatch):
    from n3check.fits.stacked import backend

    monkeypatch.setattr(backend, "device_of", lambda _: ("gpu", "A Card"))
    monkeypatch.delattr(backend, "_in_one_call")
    keys = {"parameters.epochs": 70, "parameters.stopping_patience": 1, "n3check.replicas": "1-2"}
    sides = sides_of(problem_of("quick.yml", keys), audit_steps=60)
    losses, stopping = (run_check(name, sides) for name in ("losses", "stopping"))
    assert (losses.status, stopping.status) == ("pass", "pass")
    assert (losses.details["screened"], losses.details["odd"]) == (140, 0)


def test_the_optimizer_is_probed_under_xla_where_tensorflow_has_a_gpu(monkeypatch):
    import tensorflow as tf

    from n3check.fits.sequential.optimizer import SpareOptimizer

    training = problem_of("quick.yml").training_of(1)
    plain = SpareOptimizer(training, "float32").probe()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["A Card"])
    compiled = SpareOptimizer(training, "float32").probe()
    assert compiled == pytest.approx(plain, rel=1e-2, abs=1e-6)
    assert (compiled != plain).any()


if __name__ == "__main__":
    print(json.dumps([operations_of_a_pass(runcard) for runcard in sys.argv[1:]]))
