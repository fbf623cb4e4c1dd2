"""The first set: mistakes in a stack's constraints, optimizer and callbacks."""

from typing import Any

import keras
from keras import constraints, ops, optimizers
from keras.optimizers import schedules

from n3check import Models
from planted import planted
from planted.kit import RATE, WEIGHTS, ensemble, gradients, mlp, mlps


@planted("constraint", "middle")
def max_norm_over_members(wrong: bool) -> Models:
    """The default axis of `MaxNorm` is the members' in a stacked kernel."""
    return ensemble(
        lambda: mlp(kernel_constraint=constraints.MaxNorm(0.8)),
        lambda n: mlps(n, kernel_constraint=constraints.MaxNorm(0.8, axis=0 if wrong else 1)),
    )


@planted("constraint", "middle_0/bias")
def constraint_on_both(wrong: bool) -> Models:
    """The bias is kept positive along with the kernel."""

    def stack(n: int) -> keras.Model:
        positive = constraints.NonNeg()
        return mlps(n, kernel_constraint=positive, bias_constraint=positive if wrong else None)

    return ensemble(lambda: mlp(kernel_constraint=constraints.NonNeg()), stack, batch_size=12)


class Box(constraints.Constraint):
    def __call__(self, weight: Any) -> Any:
        return ops.clip(weight, -0.5, 0.5)


@planted("constraint", "middle")
def projected_before_update(wrong: bool) -> Models:
    """The user's own step clips a kernel, and then updates it."""

    def step(model: keras.Model, x: Any, y: Any) -> None:
        kernel = model.get_layer("middle").kernel
        slopes = gradients(model, x, y)
        if wrong:
            kernel.assign(Box()(kernel))
        model.optimizer.apply(slopes, model.trainable_variables)
        if not wrong:
            kernel.assign(Box()(kernel))

    return ensemble(lambda: mlp(kernel_constraint=Box()), mlps, step=step)


@planted("optimizer", *WEIGHTS, "nesterov")
def nesterov_left_out(wrong: bool) -> Models:
    """The stack's optimizer is rebuilt from only some of the member's settings."""
    settings = {"learning_rate": 0.05, "momentum": 0.9, "nesterov": True}
    kept = ("learning_rate", "momentum") if wrong else tuple(settings)
    return ensemble(
        lambda: mlp(optimizers.SGD(**settings)),
        lambda n: mlps(n, optimizers.SGD(**{key: settings[key] for key in kept})),
    )


@planted("optimizer", "bias")
def biases_decay(wrong: bool) -> Models:
    """The pattern that exempts the biases from weight decay matches none in the stack."""

    def adamw(exempt: str) -> optimizers.Optimizer:
        optimizer = optimizers.AdamW(0.03, weight_decay=0.3)
        optimizer.exclude_from_weight_decay(var_names=[exempt])
        return optimizer

    pattern = "biases" if wrong else "bias"
    return ensemble(lambda: mlp(adamw("bias")), lambda n: mlps(n, adamw(pattern)), epochs=5)


@planted("optimizer", *RATE, *WEIGHTS)
def schedule_in_epochs(wrong: bool) -> Models:
    """The length of the decay is given in epochs, where Keras counts updates."""
    epochs, batches = 4, 2

    def rmsprop(steps: int) -> optimizers.Optimizer:
        return optimizers.RMSprop(schedules.CosineDecay(0.02, steps, alpha=0.1))

    return ensemble(
        lambda: mlp(rmsprop(epochs * batches)),
        lambda n: mlps(n, rmsprop(epochs if wrong else epochs * batches)),
        epochs=epochs,
        batch_size=24 // batches,
    )


class Lars(optimizers.SGD):
    """Scales each kernel's gradient to the kernel's own norm."""

    def __init__(self, learning_rate: float = 0.05, axes: Any = None, **options: Any) -> None:
        super().__init__(learning_rate, **options)
        self.axes = axes

    def norm(self, tensor: Any) -> Any:
        return ops.sqrt(ops.sum(ops.square(tensor), self.axes, keepdims=True))

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if "kernel" in variable.name:
            gradient = gradient * self.norm(variable) / (self.norm(gradient) + 1e-6)
        super().update_step(gradient, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axes": self.axes}


@planted("optimizer", "kernel")
def shared_trust_ratio(wrong: bool) -> Models:
    """A layer-wise optimizer takes the stacked kernel for one layer."""
    return ensemble(lambda: mlp(Lars()), lambda n: mlps(n, Lars(axes=None if wrong else (1, 2))))


@planted("callback", *RATE)
def decay_compounds(wrong: bool) -> Models:
    """The scheduler applies the whole decay to the present rate, and not to the first."""

    def rate(epoch: int, present: float) -> float:
        return (present if wrong else 0.04) * 0.5**epoch

    return ensemble(
        lambda: mlp(optimizers.Adam(schedules.ExponentialDecay(0.04, 2, 0.5, staircase=True))),
        lambda n: mlps(n, optimizers.Adam(0.04)),
        callbacks=lambda: [keras.callbacks.LearningRateScheduler(rate)],
        batch_size=12,
    )


@planted("callback", *RATE)
def warm_up_lags(wrong: bool) -> Models:
    """At the end of an epoch, the callback sets that epoch's rate and not the next one's."""

    class WarmUp(keras.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            coming = epoch if wrong else epoch + 1
            self.model.optimizer.learning_rate = 0.02 + 0.02 * min(coming, 4)

    return ensemble(
        lambda: mlp(optimizers.SGD(schedules.PolynomialDecay(0.02, 4, 0.1))),
        lambda n: mlps(n, optimizers.SGD(0.02)),
        callbacks=lambda: [WarmUp()],
        epochs=5,
    )
