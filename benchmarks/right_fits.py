"""Check right fits drawn at random, and count the false alarms. `untested` is one too."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import Task, run_checks, troubles

from n3check.formats.runcard.parameters import INITIALIZERS, OPTIMIZERS, SharedParameters
from n3check.formats.runcard.reader import content_of, load_runcard
from n3check.formats.runcard.schema import BASES
from n3check.launch.pool import Pool

_ACTIVATIONS = ("tanh", "tanh", "relu", "relu", "sigmoid", "elu", "leaky_relu", "softplus")
_LONG_EVERY = 20  # such a draw runs for over 2,000 epochs
_AUDITED_EVERY = 7  # such a draw is trained in blocks, and audited in stages
_NNPDF41_EVERY = 3  # such a draw may have feature scaling, a V15 of its own and dropout
_TRIALS_EVERY = 5  # the draw after such a one takes its settings from two or three trials


def tasks(draws: range) -> Iterator[Task]:
    return (Task(check_draw, (draw,)) for draw in draws)


def draw_overrides(draw: int) -> dict[str, Any]:
    """Changes to `basic.yml`. Lengths and rates are uniform in their logarithms."""
    random = np.random.default_rng(draw)
    content = content_of(load_runcard("basic.yml").card)

    def pick(*options: Any) -> Any:
        return options[random.integers(len(options))]

    def between(lowest: float, highest: float) -> float:
        return float(f"{np.exp(random.uniform(np.log(lowest), np.log(highest))):.3g}")

    long = draw % _LONG_EVERY == 0
    epochs = int(between(2010, 2600) if long else between(1, 600))
    first, count = pick(1, int(random.integers(2, 500))), pick(1, 2, 3, 4, 6, 11)
    count = min(count, 2 if epochs > 150 else 6 if epochs > 40 else 11)
    audited = not long and draw % _AUDITED_EVERY == 0
    if audited:
        count, epochs = pick(6, 7, 11), int(between(70, 300))
    hidden = random.integers(2, 26, pick(1, 2, 2)).tolist()
    name = pick(*OPTIMIZERS)
    rate = between(0.03, 1) if name == "Adadelta" else between(1e-4, 3e-2)
    clipnorm = pick(6.073e-6, between(1e-6, 1), 1.0, 1e12)
    if name == "SGD" and clipnorm > 1:
        rate = between(1e-10, 1e-6)
    datasets = content["dataset_inputs"]
    chosen = sorted({int(random.integers(5)), *random.integers(6, size=pick(0, 1, 2)).tolist()})
    trainable = pick(True, True, False)
    overrides = {
        **{
            key: pick(0, *random.integers(2**31, size=4).tolist())
            for key in ("trvlseed", "nnseed", "mcseed")
        },
        "n3check.replicas": f"{first}-{first + count - 1}",
        "n3check.backend": pick(*["tensorflow"] * 5, "jax"),
        "n3check.diagnose": False,
        **({"n3check.audit_steps": 300} if audited else {}),
        "dataset_inputs": [datasets[index] for index in chosen],
        "diagonal_basis": pick(True, False),
        "double_precision": pick(False, False, True),
        "parameters.nodes_per_layer": [*hidden, 8],
        "parameters.activation_per_layer": [*(pick(*_ACTIVATIONS) for _ in hidden), "linear"],
        "parameters.initializer": pick(*INITIALIZERS),
        "parameters.optimizer": {
            "optimizer_name": name,
            "learning_rate": None if name in ("Adagrad", "Adamax") else rate,
            "clipnorm": clipnorm,
        },
        "parameters.epochs": epochs,
        "parameters.stopping_patience": 1.0 if long else pick(0.0, 0.05, 0.2, 1.0),
        "parameters.stopping_delta": pick(0, 0, 1),
        "parameters.threshold_chi2": pick(3.5, 100),
        "fitting.basis": [f | {"trainable": trainable} for f in content["fitting"]["basis"]],
        "fitting.sum_rules": pick(True, True, True, False),
    }
    if draw % _NNPDF41_EVERY == 0:
        basis = overrides["fitting.basis"]
        if pick(True, True, False):
            overrides["parameters.feature_scaling_points"] = pick(2, 5, 5, 15, 40)
            basis = [flavour | {"largex": None} for flavour in basis]
        name = pick("EVOL", "CCBAR_ASYMM", "CCBAR_ASYMM", "CCBAR_ASYMM_FLAVOUR")
        like = {flavour["fl"]: flavour for flavour in basis}  # any other has the bounds of V
        overrides |= {
            "fitting.fitbasis": name,
            "fitting.basis": [like.get(fl, like["v"]) | {"fl": fl} for fl in BASES[name]],
            "fitting.sum_rules": pick(True, "ALLBUTCSR"),
            "parameters.nodes_per_layer": [*hidden, len(BASES[name])],
            "parameters.dropout": pick(0.0, between(0.01, 0.5)),
        }
    return overrides


def with_trials(draw: int, scan: Path) -> dict[str, Any]:
    """The draw's own settings are one trial, and those of other draws are the others."""
    overrides, count = draw_overrides(draw), 2 + draw % 2
    *_, outputs = overrides["parameters.nodes_per_layer"]
    trials = []
    for loss, own in enumerate(draw_overrides(draw + 1000 * k) for k in range(count)):
        values = {
            "optimizer": own["parameters.optimizer"],
            "epochs": min(own["parameters.epochs"], overrides["parameters.epochs"]),
            "stopping_patience": own["parameters.stopping_patience"],
            "positivity": {"initial": 10.0**loss},
            "nodes_per_layer": [*own["parameters.nodes_per_layer"][:-1], outputs],
            "activation_per_layer": own["parameters.activation_per_layer"][0],
            "initializer": own["parameters.initializer"],
            "layer_type": "dense",
            "dropout": own.get("parameters.dropout", 0.0),
        }
        trials.append({"state": 2, "result": {"loss": loss}, "misc": {"space_vals": values}})
    (folder := scan / "nnfit" / "replica_1").mkdir(parents=True)
    (folder / "tries.json").write_text(json.dumps(trials))
    parameters = content_of(load_runcard("basic.yml", overrides).card)["parameters"]
    return {key: value for key, value in overrides.items() if not key.startswith("parameters")} | {
        "parameters": {k: v for k, v in parameters.items() if k in SharedParameters.model_fields},
        "trial_specs": {"hyperscan": str(scan), "thermalization": 0, "number_of_trials": count},
    }


def check_draw(pool: Pool, draw: int, **keys: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scan:
        trials = draw % _TRIALS_EVERY == 1
        overrides = with_trials(draw, Path(scan)) if trials else draw_overrides(draw)
        report = run_checks(pool, "basic.yml", overrides | keys)
    (losses,) = (check.details for check in report.checks if check.name == "losses")
    stops = [replica["stop_epoch"] or 0 for replica in report.about.get("replicas", [])]
    return {
        "verdict": report.verdict,
        "epochs_run": max(stops, default=0) + 1,
        "steps": losses.get("chosen", 0),
        "unchecked": losses.get("unchecked", 0),
        "in_float64": losses.get("in_float64", 0),
        "not_passed": troubles(report),
    }


def summary(rows: list[dict[str, Any]]) -> str:
    alarms = sum(row["verdict"] != "agree" for row in rows)
    steps, unchecked = (sum(row[key] for row in rows) for key in ("steps", "unchecked"))
    lengths = [row["epochs_run"] for row in rows]
    return (
        f"{alarms} false alarms in {len(rows)} right fits of {min(lengths)} to {max(lengths)} "
        f"epochs; {unchecked} of {steps} steps unchecked, and "
        f"{sum(row['in_float64'] for row in rows)} checked in double precision"
    )
