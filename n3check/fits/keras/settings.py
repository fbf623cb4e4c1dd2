"""What a check must know of a user's compiled model, and what it cannot check."""

import copy
import math
from typing import Any

import keras

from n3check.core.errors import BadInput, CouldNotRun
from n3check.fits.keras.member import generators_of, overrides
from n3check.fits.sequential.optimizer import SpareOptimizer
from n3check.probe.training import StoppingRule, Training


def optimizer_settings(model: keras.Model, rule: StoppingRule, batches: int) -> Training:
    """Its `optimizer` is empty if it cannot be rebuilt from its config."""
    optimizer: dict[str, Any] = {}
    try:
        serialized = keras.optimizers.serialize(model.optimizer)
        keras.optimizers.get(copy.deepcopy(serialized))  # which changes its argument
        optimizer = serialized
        for key in ("clipnorm", "global_clipnorm"):
            optimizer["config"].pop(key, None)
    except (TypeError, ValueError, NotImplementedError):
        pass
    together = model.optimizer.global_clipnorm
    return Training(
        dtype=keras.config.floatx(),
        optimizer=optimizer,
        clipnorm=model.optimizer.clipnorm or together or math.inf,
        rule=rule,
        global_clipnorm=bool(together),
        batches=batches,
    )


def spare_for(training: Training) -> SpareOptimizer:
    if not training.optimizer:
        raise CouldNotRun(
            "the optimizer cannot be rebuilt from its config; give its class and its schedule a "
            "get_config, and decorate them with keras.saving.register_keras_serializable()"
        )
    return SpareOptimizer(training, training.dtype)


def require_checkable(model: keras.Model) -> None:
    floatx = keras.config.floatx()
    for layer in model.layers:
        types = {layer.compute_dtype, layer.variable_dtype} if layer.trainable_weights else {floatx}
        if types != {floatx} or floatx not in ("float32", "float64"):
            raise BadInput(
                f"the layer '{layer.name}' has the dtype {layer.dtype_policy.name}, and Keras's "
                f"floatx is {floatx}; use float32, or keras.config.set_floatx('float64')"
            )
    if model.optimizer.use_ema:
        raise BadInput(
            "the optimizer's use_ema cannot be checked, as it returns no epoch's weights"
        )


def require_stackable_by_hand(model: keras.Model) -> None:
    """n3check scores the outputs of a user's stack, and counts its optimizer's steps."""
    if overrides(model, "train_step"):
        raise BadInput("build: with `stacked`, a model with its own train_step is not supported")
    if model.optimizer.gradient_accumulation_steps:
        raise BadInput(
            "with `stacked`, the optimizer's gradient_accumulation_steps is not supported"
        )
    for layer in model.layers:
        if generators_of(layer) and getattr(layer, "dropout", None) != 0:
            raise BadInput(
                f"the {type(layer).__name__} '{layer.name}' draws random numbers while it trains, "
                "and your stack would draw others; leave it out, or use a KerasFit"
            )
