"""What a runcard's names mean in Keras: activations, initializers and the exponents' bounds."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from n3check.fits.model import Tensor

_OWN_ACTIVATIONS = {
    # TensorFlow's own round their constants to single precision, and JAX's do not.
    "leaky_relu": lambda y: ops.where(y > 0, y, 0.2 * y),
    "gelu": lambda y: y * (1 + ops.erf(y * 0.5**0.5)) / 2,
    # These are n3fit's.
    "square": ops.square,
    "square_singlet": lambda y: ops.concatenate([ops.square(y[..., :2]), y[..., 2:]], axis=-1),
    "modified_tanh": lambda y: ops.abs(y) * ops.tanh(y),
}


def activation(name: str) -> Any:
    return _OWN_ACTIVATIONS.get(name, name)


def expm1(y: Tensor) -> Tensor:
    """JAX derives its own as expm1(y) + 1, which has no digits left far below zero."""
    slope = ops.exp(y)
    return ops.stop_gradient(ops.expm1(y)) + (slope - ops.stop_gradient(slope))


def kernel_initializer(name: str, seed: int | None = None) -> Any:
    if name == "random_uniform":
        return keras.initializers.RandomUniform(-0.5, 0.5, seed=seed)
    return keras.initializers.get({"class_name": name, "config": {"seed": seed}})


def bounded(lowest: float, highest: float) -> Callable[[Tensor], Tensor]:
    """n3fit's constraint on an exponent. It is a clip, less about 1e-7."""

    class Bounded(keras.constraints.Constraint):  # older releases of Keras take no function
        def __call__(self, w: Tensor) -> Tensor:
            return w * (ops.clip(w, lowest, highest) / (w + 1e-7))

    return Bounded()
