"""`MultiDense`: one `Dense` layer for each replica, computed in one batched product."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Shape = tuple[int | None, ...]
#: Any other activation may treat the last axis as that of the units.
_ELEMENTWISE = tuple(map(keras.activations.get, ("linear", "tanh", "sigmoid", "relu", "elu")))


def draw_per_replica(initializer: Any, seeds: Sequence[int]) -> Callable[..., Any]:
    """Make an initializer for a stacked weight that draws each replica's slice on its own.

    One draw of the whole shape would count the replica axis in Glorot's fan, and would tie a
    replica's numbers to its place in the stack.
    """
    config = initializer.get_config()

    def seeded(seed: int) -> Any:
        return initializer.from_config(config | {"seed": seed}) if "seed" in config else initializer

    def draw(shape: tuple[int, ...], dtype: str | None = None) -> Any:
        if isinstance(initializer, keras.initializers.Zeros):
            return initializer(shape, dtype=dtype)
        return ops.stack([seeded(seed)(tuple(shape[1:]), dtype=dtype) for seed in seeds])

    return draw


def _swapped(tensor: Any, axis: int) -> Any:
    """This axis and the next change places. TensorFlow would copy even if one has length 1."""
    for own, other in ((axis, axis + 1), (axis + 1, axis)):
        if tensor.shape[own] == 1:
            return ops.expand_dims(ops.squeeze(tensor, own), other)
    return ops.swapaxes(tensor, axis, axis + 1)


@keras.saving.register_keras_serializable(package="n3check")
class MultiDense(keras.layers.Layer):
    """Independent dense layers, one for each seed.

    Replica `i` starts exactly as a `Dense` whose initializers have the seed `seeds[i]`.
    Keras's own `clipnorm` and `EarlyStopping` couple the replicas of a stacked layer.

    Args:
        units: Width of each replica's output.
        seeds: One whole number for each replica.
        activation, use_bias, kernel_initializer, bias_initializer: As for `Dense`.
        shared_input: Whether all replicas read one input of shape `(batch, ..., features)`,
            or each its own from `(batch, replicas, ..., features)`. By default an input with two
            axes is shared, and one with more is not.
        features_first: Whether features, and units, come before the axes `...` and not after
            them. With few features and many points, a CPU is faster that way.

    The output has shape `(batch, replicas, ..., units)`.

    Example:
        >>> import numpy
        >>> tuple(n3check.MultiDense(4, seeds=[1, 2, 3])(numpy.ones((5, 2))).shape)
        (5, 3, 4)
    """

    def __init__(
        self,
        units: int,
        seeds: Iterable[int],
        *,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        shared_input: bool | None = None,
        features_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        try:
            self.units = operator.index(units)
            self.seeds = tuple(operator.index(seed) for seed in seeds)
        except TypeError:
            raise TypeError(
                f"MultiDense needs a whole number of units and a list of whole seeds, one for "
                f"each replica; got units={units!r}, seeds={seeds!r}"
            ) from None
        if self.units < 1 or not self.seeds:
            raise ValueError("MultiDense needs at least one unit and at least one seed")
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        for initializer in (self.kernel_initializer, self.bias_initializer):
            if not isinstance(initializer, keras.initializers.Initializer):
                raise TypeError(
                    f"MultiDense cannot give {initializer!r} each replica's seed; "
                    "pass a keras.initializers.Initializer or the name of one"
                )
        self.shared_input, self.features_first = shared_input, features_first

    @property
    def replicas(self) -> int:
        """Their number."""
        return len(self.seeds)

    def build(self, input_shape: Shape) -> None:
        axis = self._feature_axis(input_shape)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.replicas, input_shape[axis], self.units),
            initializer=draw_per_replica(self.kernel_initializer, self.seeds),
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.replicas, self.units),
                initializer=draw_per_replica(self.bias_initializer, self.seeds),
            )
        self.input_spec = keras.InputSpec(min_ndim=2, axes={axis: input_shape[axis]})
        self.built = True

    def call(self, inputs: Any) -> Any:
        shared = self._is_shared(tuple(inputs.shape))
        by_replica = ops.expand_dims(inputs, 0) if shared else _swapped(inputs, 0)
        stack, features = 1 if shared else self.replicas, self.kernel.shape[1]
        outer = ops.shape(by_replica)[1:]
        if self.features_first:
            columns = ops.reshape(_swapped(by_replica, 1), (stack, features, -1))
            outputs = self._activated(self._of_columns(columns))
            outputs = ops.reshape(outputs, (self.replicas, self.units, outer[0], *outer[2:]))
            return _swapped(_swapped(outputs, 1), 0)
        outputs = ops.matmul(ops.reshape(by_replica, (stack, -1, features)), self.kernel)
        if self.bias is not None:
            outputs = outputs + ops.expand_dims(self.bias, 1)
        outputs = ops.reshape(self._activated(outputs), (self.replicas, *outer[:-1], self.units))
        return _swapped(outputs, 0)

    def _of_columns(self, columns: Any) -> Any:
        kernel = ops.swapaxes(self.kernel, 1, 2)
        if self.bias is None:
            return ops.matmul(kernel, columns)
        if columns.shape[0] > 1:
            return ops.matmul(kernel, columns) + ops.expand_dims(self.bias, 2)
        # One plain product serves all replicas, with the bias as the weight of a constant input.
        kernel = ops.concatenate([kernel, ops.expand_dims(self.bias, 2)], axis=2)
        columns = ops.pad(ops.squeeze(columns, 0), [(0, 1), (0, 0)], constant_values=1)
        outputs = ops.matmul(ops.reshape(kernel, (self.replicas * self.units, -1)), columns)
        return ops.reshape(outputs, (self.replicas, self.units, -1))

    def _activated(self, outputs: Any) -> Any:
        if self.features_first and self.activation not in _ELEMENTWISE:
            return ops.swapaxes(self.activation(ops.swapaxes(outputs, 1, 2)), 1, 2)
        return self.activation(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        own = input_shape[1:] if self._is_shared(input_shape) else input_shape[2:]
        own = (self.units, *own[1:]) if self.features_first else (*own[:-1], self.units)
        return (input_shape[0], self.replicas, *own)

    def _feature_axis(self, shape: Shape) -> int:
        first = 1 if self._is_shared(shape) else 2
        return first if self.features_first else -1

    def _is_shared(self, shape: Shape) -> bool:
        """Decide by the number of axes, never by a length that might equal the replica count."""
        shared = len(shape) == 2 if self.shared_input is None else self.shared_input
        if len(shape) < (2 if shared else 3) or not (shared or shape[1] in (None, self.replicas)):
            raise ValueError(
                f"MultiDense '{self.name}' got an input of shape {tuple(shape)}. It takes "
                f"(batch, {self.replicas}, ..., features), or with shared_input=True "
                "(batch, ..., features)."
            )
        return shared

    def get_replica_weights(self, index: int) -> list[np.ndarray]:
        """Copy the weights of the replica with `seeds[index]`, as `Dense.get_weights` would."""
        self._require_replica(index)
        return [np.array(weight[index]) for weight in self.get_weights()]

    def set_replica_weights(self, index: int, weights: Sequence[np.ndarray]) -> None:
        """Set the weights of the replica with `seeds[index]`, and of no other."""
        self._require_replica(index)
        stacks = [np.array(weight) for weight in self.get_weights()]
        expected, given = [stack.shape[1:] for stack in stacks], [np.shape(w) for w in weights]
        if given != expected:
            raise ValueError(f"one replica's weights have shapes {expected}, not {given}")
        for stack, weight in zip(stacks, weights, strict=True):
            stack[index] = weight
        self.set_weights(stacks)

    def _require_replica(self, index: int) -> None:
        if not self.built:
            raise ValueError(f"MultiDense '{self.name}' has no weights until it is built or called")
        if not 0 <= operator.index(index) < self.replicas:
            raise IndexError(f"replica index {index} is not in 0..{self.replicas - 1}")

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "seeds": list(self.seeds),
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "shared_input": self.shared_input,
            "features_first": self.features_first,
        }
