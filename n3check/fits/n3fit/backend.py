"""What differs between Keras 2 and 3, and between TensorFlow, JAX and PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import keras
import numpy as np

from n3check.fits.model import Tensor, assign, intercepting, moments_of

NAME: str = keras.backend.backend()
KERAS_2 = not hasattr(keras, "ops")
_library = import_module(NAME)


def to_numpy(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.numpy() if NAME == "tensorflow" else keras.ops.convert_to_numpy(tensor))


def compiled(function: Callable[..., Any], xla: bool = False) -> Callable[..., Any]:
    """For a function that assigns variables, which only TensorFlow can compile."""
    if NAME != "tensorflow":
        return function
    return _library.function(function, autograph=False, jit_compile=xla or None)


def uses_xla(model: Any) -> bool:
    """Keras turns it on where there is a GPU. It rounds otherwise, above all in an optimizer."""
    return bool(model.jit_compile)


@contextmanager
def uncompiled() -> Iterator[None]:
    """For what is computed only once or twice, where compiling would take far longer."""
    switch = _library.config.run_functions_eagerly if NAME == "tensorflow" else bool
    switch(True)
    try:
        yield
    finally:
        switch(False)


def keeps_float64() -> bool:
    """On JAX and PyTorch, Keras computes in single precision unless it is told otherwise."""
    if NAME == "tensorflow":
        return True
    one = keras.ops.convert_to_tensor(np.ones(1), "float64")
    return bool(to_numpy(keras.ops.add(one, one)).dtype == np.float64)


def device_of(variable: Any) -> tuple[str, str]:
    """`cpu` or `gpu`, and a GPU's name."""
    value = variable if KERAS_2 else variable.value
    if NAME == "jax":
        (device,) = value.devices()
        return device.platform, "" if device.platform == "cpu" else device.device_kind
    if NAME == "torch":
        return ("gpu", _library.cuda.get_device_name()) if value.is_cuda else ("cpu", "")
    if "GPU" not in value.device:
        return "cpu", ""
    card = _library.config.get_visible_devices("GPU")[0]
    return "gpu", _library.config.experimental.get_device_details(card).get("device_name", "GPU")


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    if NAME == "tensorflow":
        return _library.concat([_library.reshape(tensor, [-1]) for tensor in tensors], 0)
    return keras.ops.concatenate([keras.ops.ravel(tensor) for tensor in tensors])


class Flat:
    """Variables of one dtype as one vector, so that a GPU is visited once for all of them."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self._variables = list(variables)
        ends = np.cumsum([0, *(np.prod(tuple(v.shape), dtype=int) for v in variables)]).tolist()
        self.slices = {id(v): slice(*ends[index : index + 2]) for index, v in enumerate(variables)}
        self._read = compiled(lambda: _joined(self._variables))
        self._write = compiled(self._assign)

    def read(self) -> np.ndarray:
        if NAME == "tensorflow" and self._variables:
            return to_numpy(self._read())
        return np.concatenate([to_numpy(v).ravel() for v in self._variables] or [np.zeros(0)])

    def write(self, vector: np.ndarray) -> None:
        if self._variables:
            self._write(vector)

    def _assign(self, vector: Tensor) -> None:
        reshape = _library.reshape if NAME == "tensorflow" else np.reshape
        for variable in self._variables:
            variable.assign(reshape(vector[self.slices[id(variable)]], tuple(variable.shape)))


def new_variable(values: np.ndarray) -> Any:
    return _library.Variable(values) if KERAS_2 else keras.Variable(values, dtype=values.dtype.name)


def build(optimizer: Any, weights: Sequence[Any]) -> None:
    """Keras 2's Nadam counts the traces of its step, and `fit` traces an unbuilt one twice."""
    optimizer.build(list(weights))
    if KERAS_2:
        zeros = [(_library.zeros_like(weight), weight) for weight in weights]
        step: Any = compiled(lambda: optimizer.apply_gradients(zeros))
        step.get_concrete_function()


def counters(optimizer: Any) -> list[Any]:
    """The step count, the learning rate and Nadam's momentum product, which no weight owns."""
    own = (value for _, value in sorted(vars(optimizer).items()) if hasattr(value, "assign"))
    return [variable for variable in own if not len(variable.shape)]


def moments(optimizer: Any, weights: Sequence[Any]) -> list[dict[str, Any]]:
    """For each of the optimizer's weights, its moments by kind."""
    if not KERAS_2:
        return moments_of(weights, optimizer)
    kinds: dict[str, list[Any]] = {}
    for variable in optimizer.variables:
        if len(variable.shape):
            kinds.setdefault(variable.name.partition("/")[0], []).append(variable)
    return [{kind: own[index] for kind, own in kinds.items()} for index in range(len(weights))]


class ObservedStep:
    """The model's own `train_step`. It returns the loss terms, and the gradients as one vector.

    Without `update`, the optimizer is not called. The running mean of the loss stays as it was.
    """

    def __init__(self, model: Any, x: dict[str, Tensor], *, update: bool) -> None:
        self._model, self._update = model, update
        self._data = x, list(model.target_tensors)
        self._metrics: list[Any] | None = None
        if NAME == "jax" or KERAS_2:
            # The loss makes variables, which `jit` cannot, and for which Keras 2 traces twice.
            model.compute_loss(x, self._data[1], model(x))
            model.reset_metrics()
        if NAME == "jax":
            self._step = _library.jit(self._stateless)
        else:
            self._step = compiled(
                lambda scales: self._observed(scales, self._data)[:2], uses_xla(model)
            )

    def __call__(self, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each trainable variable's gradient is multiplied by its number in `scales`."""
        model = self._model
        if NAME == "jax":
            groups = [model.trainable_variables, model.non_trainable_variables]
            groups += [model.optimizer.variables, model.metrics_variables]
            values = tuple([variable.value for variable in group] for group in groups)
            terms, gradients, new = self._step(scales, values)
            for group, own in zip(groups, new, strict=False):
                assign(group, own)
        else:
            known = self._metrics or [v for metric in model.metrics for v in metric.variables]
            before = {id(variable): to_numpy(variable) for variable in known}
            terms, gradients = self._step(scales)
            self._metrics = self._metrics or [v for m in model.metrics for v in m.variables]
            for variable in self._metrics:
                variable.assign(before.get(id(variable), 0.0))
        return np.stack([to_numpy(term) for term in terms], axis=1), to_numpy(gradients)

    def _stateless(self, scales: Tensor, values: tuple[list[Tensor], ...]) -> tuple[Any, ...]:
        terms, gradients, (_, state) = self._observed(scales, values, self._data)
        return terms, gradients, state[:3] if self._update else ()

    def _observed(self, scales: Tensor, *arguments: Any) -> tuple[Any, ...]:
        model, optimizer, seen = self._model, self._model.optimizer, {}
        weights = model.trainable_weights
        name = "apply_gradients" if KERAS_2 else "apply"

        def see_terms(
            stock: Any, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any
        ) -> dict[str, Any]:
            seen["terms"] = y_pred if isinstance(y_pred, list | tuple) else [y_pred]
            return {}

        def see_gradients(apply: Any, given: Any, *_: Any) -> None:
            gradients = [gradient for gradient, _ in given] if KERAS_2 else given
            scaled = [gradient * scales[index] for index, gradient in enumerate(gradients)]
            seen["gradients"] = _joined(scaled)
            if self._update and KERAS_2:
                apply(zip(scaled, weights, strict=True))
            elif self._update:
                apply(scaled, weights)

        with (
            intercepting([model], "compute_metrics", see_terms),
            intercepting([optimizer], name, see_gradients),
        ):
            result = model.train_step(*arguments)
        return seen["terms"], seen["gradients"], result
