"""Does a baseline survive other settings, and catch a change that both sides share?

python benchmarks/baselines.py [basic] [float64] [models]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
COVARIANCE = "covariance = weighted(t0=True, additive_only=False)"  # of χ², not of pseudodata
MODEL = """
import keras, numpy as np, n3check
X = np.random.default_rng(0).normal(size=(24, 3))
def build():
    dense = keras.layers.Dense
    model = keras.Sequential([keras.Input((3,)), dense(4, "tanh"), dense(1)])
    model.compile(keras.optimizers.Adam(0.01, clipnorm=0.05), "mse")
    return model
models = n3check.Models(build, X, X[:, :1] * X[:, 1:2], epochs=6, batch_size=10, seeds=(0, 7))
"""


class Bench:
    """Runs a copy of the source, which it may edit."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.right = folder, True
        for name in ("n3check", "runcards"):
            shutil.copytree(ROOT / name, folder / name)

    def run(
        self,
        label: str,
        wanted: str,
        *words: str,
        checks: str = "baseline",
        cores: int = 2,
        onednn: int = 1,
    ) -> None:
        """`wanted` is the status of `baseline`. All other checks must pass."""
        (file := self.folder / "out" / "report.json").unlink(missing_ok=True)
        chosen = sorted(os.sched_getaffinity(0))[:cores]
        result = subprocess.run(
            [sys.executable, "-m", "n3check", "run", *words, "--checks", checks, "--out", "out"],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.folder), "TF_ENABLE_ONEDNN_OPTS": str(onednn)},
            preexec_fn=lambda: os.sched_setaffinity(0, chosen),
            capture_output=True,
            text=True,
            check=False,
        )
        print(f"== {label}: exit {result.returncode}\n{result.stdout}{result.stderr}", end="")
        found = {check["name"]: check for check in json.loads(file.read_text())["checks"]}
        own = found.pop("baseline")
        if own["status"] == "pass":
            print(f"changed: {own['details']['changed']}")
        self.right &= own["status"] == wanted and all(c["status"] == "pass" for c in found.values())
        print(flush=True)


def basic(bench: Bench) -> None:
    card = ("basic.yml", "--baseline", "basic.h5")
    bench.run("recorded on one thread", "skip", *card, "--regenerate", cores=1)
    bench.run("two threads", "pass", *card)
    bench.run("oneDNN off", "pass", *card, cores=1, onednn=0)
    bench.run("JAX", "pass", *card, "--backend", "jax")
    source = bench.folder / "n3check" / "fits" / "pdf" / "covariance.py"
    text = source.read_text()
    assert text.count(COVARIANCE) == 1
    source.write_text(text.replace(COVARIANCE, f"{COVARIANCE} * 1.01"))
    bench.run("the covariance 1% larger", "fail", *card, checks="losses,baseline")
    source.write_text(text)


def float64(bench: Bench) -> None:
    card = ("quick.yml", "--set", "double_precision=true", "--baseline", "double.h5")
    bench.run("float64, recorded on TensorFlow", "skip", *card, "--regenerate")
    bench.run("float64 on JAX", "pass", *card, "--backend", "jax")


def models(bench: Bench) -> None:
    (bench.folder / "tiny.py").write_text(MODEL)
    subject = ("--subject", "tiny.py:models", "--baseline", "tiny.h5")
    bench.run("a Keras model, recorded on one thread", "skip", *subject, "--regenerate", cores=1)
    bench.run("a Keras model on two threads without oneDNN", "pass", *subject, onednn=0)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (basic, float64, models)}
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(Path(temporary))
        for name in sys.argv[1:] or parts:
            parts[name](bench)
    sys.exit(None if bench.right else "a verdict was not the expected one")
