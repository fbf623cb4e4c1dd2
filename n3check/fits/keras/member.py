"""Build a user's one-replica model, and read how it is to be trained."""

import copy
import inspect
import math
import random
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from n3check.core.errors import BadInput
from n3check.fits.keras.description import Table
from n3check.probe.training import StoppingRule, Training


def seeded(seed: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function after `keras.utils.set_random_seed`; Python's and NumPy's state return."""
    states = random.getstate(), np.random.get_state()
    try:
        keras.utils.set_random_seed(seed)
        return function(*arguments)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def build_member(build: Callable[..., Any], seed: int) -> keras.Model:
    """`build` gets the seed if it has a parameter named so, or one without a default."""
    parameters = inspect.signature(build).parameters
    needed = [p for p in parameters.values() if p.default is p.empty and "VAR" not in p.kind.name]
    if "seed" in parameters and parameters["seed"].kind.name != "POSITIONAL_ONLY":
        model = seeded(seed, lambda: build(seed=seed))
    else:
        model = seeded(seed, build, *[seed][: len(needed)])
    if not isinstance(model, keras.Model):
        raise BadInput(f"build: must return a keras.Model, not a {type(model).__name__}")
    if not model.built:
        raise BadInput("build: the model has no weights yet; start it with a keras.Input")
    if not (model.compiled and model.optimizer and model.loss):
        raise BadInput("build: the model must be compiled, with an optimizer and a loss")
    return model


def named_weights(model: keras.Model) -> dict[str, Any]:
    """Keras numbers its layers through a whole process. These numbers count within the model."""
    layers: dict[str, list[str]] = {}
    weights = {}
    for weight in model.weights:
        if "float" in weight.dtype:
            path = weight.path.rpartition("/")[0]
            kind = re.sub(r"_\d+$", "", path.rpartition("/")[2]).replace(" ", "_")
            paths = layers.setdefault(kind, [])
            name = re.sub(r"^variable_\d+$", "variable", weight.name).replace(" ", "_")
            if path not in paths or f"{kind}_{len(paths) - 1}/{name}" in weights:
                paths.append(path)
            weights[f"{kind}_{len(paths) - 1}/{name}"] = weight
    return weights


def require_alike(first: keras.Model, other: keras.Model, seed: int) -> None:
    """All replicas are trained with the first one's settings."""
    for (part, ours), theirs in zip(_recipe(first).items(), _recipe(other).values(), strict=True):
        if ours != theirs:
            raise BadInput(f"build: the seed {seed} gives other {part}; only weights may follow it")


def _recipe(model: keras.Model) -> dict[str, Any]:
    trained = set(map(id, model.trainable_weights))
    parts = {
        "layers": [(tuple(w.shape), id(w) in trained) for w in model.weights],
        "optimizer settings": model.optimizer,
        "losses": model.loss,
        "regularizers or constraints": [(w.regularizer, w.constraint) for w in model.weights],
        "activations": [getattr(layer, "activation", None) for layer in model.layers],
    }
    return {part: _described(value) for part, value in parts.items()}


def _described(thing: Any) -> Any:
    """As far as it can be compared: by its config without its name, or else by its kind."""
    if isinstance(thing, dict):
        return {key: _described(value) for key, value in thing.items() if key != "name"}
    if isinstance(thing, list | tuple):
        return list(map(_described, thing))
    if thing is None or isinstance(thing, str | int | float):
        return thing
    with suppress(AttributeError, NotImplementedError):
        return type(thing).__qualname__, _described(thing.get_config())
    return getattr(thing, "__qualname__", type(thing).__qualname__)


def training_of(model: keras.Model, rule: StoppingRule, table: Table) -> Training:
    _require_plain_training(model)
    try:
        optimizer = keras.optimizers.serialize(model.optimizer)
        keras.optimizers.get(copy.deepcopy(optimizer))  # which changes its argument
    except (TypeError, ValueError, NotImplementedError):
        raise BadInput(
            "the optimizer cannot be rebuilt from its config; give its class and its schedule a "
            "get_config, and decorate them with keras.saving.register_keras_serializable()"
        ) from None
    config = optimizer["config"]
    for key in ("use_ema", "gradient_accumulation_steps", "loss_scale_factor"):
        if config.get(key):
            raise BadInput(f"the optimizer's {key} is not supported")
    if any(
        getattr(model.optimizer, f"_exclude_from_weight_decay{s}", None) for s in ("", "_pattern")
    ):
        raise BadInput("the optimizer's exclude_from_weight_decay is not supported")
    clipnorm, together = config.pop("clipnorm", None), config.pop("global_clipnorm", None)
    return Training(
        dtype=keras.config.floatx(),
        optimizer=optimizer,
        clipnorm=clipnorm or together or math.inf,
        rule=rule,
        global_clipnorm=bool(together),
        batches=table.batches,
    )


def _require_plain_training(model: keras.Model) -> None:
    floatx = keras.config.floatx()
    for method in ("train_step", "compute_loss"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            raise BadInput(f"build: a model with its own {method} is not supported")
    if not model.trainable_weights:
        raise BadInput("build: the model has no trainable weights")
    for layer in model.layers:
        types = {layer.compute_dtype, layer.variable_dtype} if layer.weights else {floatx}
        if types != {floatx} or floatx not in ("float32", "float64"):
            raise BadInput(
                f"the layer '{layer.name}' has the dtype {layer.dtype_policy.name}, and Keras's "
                f"floatx is {floatx}; use float32, or keras.config.set_floatx('float64')"
            )
