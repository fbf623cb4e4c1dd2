"""Build a user's one-replica model, and name its parts. Both sides of a check start from here."""

import inspect
import random
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet

import keras
import numpy as np
from keras import ops

from n3check.core.crash import users_frames
from n3check.core.environment import PACKAGE
from n3check.core.errors import BadInput
from n3check.fits.keras.batches import Batch, leaves, mapped
from n3check.fits.model import intercepting, moments_of, unnumbered

ON_JAX = keras.backend.backend() == "jax"
#: Of the validation data: predictions on so many rows stand for the fitted function.
SHOWN_ROWS = 8
_OPTIMIZERS_IN_USE: WeakSet[Any] = WeakSet()
_EXCLUSIONS = "exclude_from_weight_decay", "exclude_from_weight_decay_pattern"


def seeded(seed: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function after `keras.utils.set_random_seed`; Python's and NumPy's state return."""
    states = random.getstate(), np.random.get_state()
    try:
        keras.utils.set_random_seed(seed)
        return function(*arguments)
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def given_seed(function: Callable[..., Any], seed: int) -> Any:
    """It gets the seed if it has a parameter named so, or one without a default."""
    parameters = inspect.signature(function).parameters
    needed = [p for p in parameters.values() if p.default is p.empty and "VAR" not in p.kind.name]
    if "seed" in parameters and parameters["seed"].kind.name != "POSITIONAL_ONLY":
        return function(seed=seed)
    return function(*[seed][: len(needed)])


def build_member(build: Callable[..., Any], seed: int) -> keras.Model:
    """For a caller that has no data with which to make the weights."""
    model = member_for(build, seed, None)
    if not model.built:
        raise BadInput("build: the model has no weights yet; start it with a keras.Input")
    if not model.loss:
        raise BadInput("build: the model must be compiled, with an optimizer and a loss")
    return model


def member_for(build: Callable[..., Any], seed: int, sample: Batch | None) -> keras.Model:
    """A model that has no weights yet makes them for the `sample`, as it would in `model.fit`."""

    def make() -> keras.Model:
        model = given_seed(build, seed)
        if not isinstance(model, keras.Model):
            raise BadInput(f"build: must return a keras.Model, not a {type(model).__name__}")
        if not (model.compiled and model.optimizer):
            raise BadInput("build: the model must be compiled, with an optimizer and a loss")
        if sample and awaits_data(model):
            with keras.StatelessScope():  # so that no random generator advances
                model(mapped(as_tensor, sample[0]))
        return model

    model = seeded(seed, make)
    if model.optimizer in _OPTIMIZERS_IN_USE:  # it was made outside `build`
        # No public method tells whether it excludes weights, and its configuration does not.
        if any(own for key, own in vars(model.optimizer).items() if key.endswith(_EXCLUSIONS)):
            raise BadInput("build: must make an optimizer itself, to exclude weights from decay")
        model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    _OPTIMIZERS_IN_USE.add(model.optimizer)
    return model


def overrides(model: keras.Model, method: str) -> bool:
    return method in vars(model) or getattr(type(model), method) is not getattr(keras.Model, method)


def awaits_data(model: keras.Model) -> bool:
    return not model.built and overrides(model, "call")


def has_loss(model: keras.Model) -> bool:
    """Outside a `train_step` of its own. Without one, it cannot be validated."""
    own = overrides(model, "compute_loss") or overrides(model, "test_step")
    return bool(model.loss or own or not overrides(model, "train_step"))


def optimizers_of(model: keras.Model) -> list[Any]:
    """A model with its own `train_step` may hold several, as a GAN does."""
    held = (own for own in vars(model).values() if isinstance(own, keras.Optimizer))
    return unique([model.optimizer, *held])


def unique(things: Sequence[Any]) -> list[Any]:
    return list({id(thing): thing for thing in things}.values())


def generators_of(model: keras.Model) -> list[Any]:
    """The states of its random generators."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


def as_tensor(array: Any) -> Any:
    text = isinstance(array, np.ndarray) and array.dtype == object
    return ops.convert_to_tensor(array, "string" if text else None)


def packed(batch: Batch) -> Any:
    """As `train_step` takes it."""
    return keras.utils.pack_x_y_sample_weight(*batch)


def loss_in(logs: dict[str, Any]) -> Any:
    """A `train_step` of the user's may report several losses, and no total."""
    if "loss" in logs:
        return logs["loss"]
    if parts := [value for name, value in logs.items() if "loss" in name]:
        return sum(parts)
    raise BadInput(f"build: the model's steps report no loss, only: {', '.join(logs) or 'nothing'}")


def prepare(model: keras.Model, sample: Batch) -> None:
    """Make the variables that `model.fit` makes before its first step, and refuse unfit data."""
    _require_fitting_inputs(model, sample[0])
    wanted = "(state, data)" if ON_JAX else "(data)"
    try:
        inspect.signature(model.train_step).bind(*wanted.split(","))
    except TypeError:
        backend = keras.backend.backend()
        raise BadInput(f"build: on {backend}, the model's train_step must take {wanted}") from None
    if model.run_eagerly:
        raise BadInput("build: run_eagerly is not supported, as the members' steps are compiled")
    if ON_JAX and any(array.dtype == object for array in leaves(sample)):
        raise BadInput("strings are not supported on JAX; turn them into numbers first")
    if not model.trainable_weights:
        raise BadInput("build: the model has no trainable weights")
    if not (model.optimizer.built or optimizers_of(model)[1:]):
        model.optimizer.build(model.trainable_variables)
    if not ON_JAX:  # TensorFlow makes the rest while it traces a step
        return
    import jax

    def forward(x: Any, y: Any, weights: Any) -> None:
        outputs = model(x)
        if model.loss:
            model.compute_loss(x, y, outputs, weights)
        model.compute_metrics(x, y, outputs, weights)

    values = [(variable, variable.value) for variable in model.variables]
    with blaming_data(model, sample), keras.StatelessScope(values):
        jax.eval_shape(forward, *sample)


def _require_fitting_inputs(model: keras.Model, x: Any) -> None:
    """Keras adds or drops a last axis of length 1."""
    inputs, arrays = getattr(model, "inputs", None), leaves(x)
    if not inputs or not isinstance(model, keras.Sequential | keras.Function):
        return
    if not isinstance(x, dict) and len(inputs) == len(arrays) == 1:
        wanted, found = list(inputs[0].shape[1:]), list(arrays[0].shape[1:])
        if len(wanted) != len(found):
            longer = max(wanted, found, key=len)
            del longer[len(longer) - (longer[-1] == 1) :]
        pairs = zip(wanted, found, strict=False)
        if len(wanted) != len(found) or any(n not in (None, m) for n, m in pairs):
            shapes = (None, *arrays[0].shape[1:]), inputs[0].shape
            raise BadInput("x has shape {}, but the model takes {}".format(*shapes))


@contextmanager
def blaming_data(model: keras.Model, sample: Batch) -> Iterator[None]:
    """An error that does not pass through the user's code comes from data that do not fit."""
    try:
        yield
    except Exception as error:
        unfit = isinstance(error, ValueError | TypeError) or "InvalidArg" in type(error).__name__
        ours = traceback.extract_tb(error.__traceback__)[-1].filename.startswith(str(PACKAGE))
        if ours or not unfit or users_frames(error):
            raise
        x, y = (mapped(lambda array: (None, *array.shape[1:]), own) for own in sample[:2])
        shapes = f"x has shape {x}, y {y}"
        if isinstance(model, keras.Sequential | keras.Function):
            shapes += f", and the model's output {model.output_shape}"
        cause = " ".join(re.sub(r"\x1b\[\dm", "", str(error)).split())[:300]
        raise BadInput(f"the loss cannot be computed: {shapes} ({cause})") from error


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


def named_moments(model: keras.Model) -> dict[str, Any]:
    """All of its optimizers' variables that follow the gradients, as `<weight> <kind>`."""
    trained = set(map(id, model.trainable_weights))
    weights = {name: own for name, own in named_weights(model).items() if id(own) in trained}
    moments: dict[str, Any] = {}
    for number, optimizer in enumerate(optimizers_of(model)):
        mark = f"_{number}" if number else ""
        for name, kinds in zip(weights, moments_of(weights.values(), optimizer), strict=True):
            moments |= {f"{name} {kind}{mark}": moment for kind, moment in kinds.items()}
        # Keras's scalars follow from the number of updates. Another optimizer's may not.
        known, stock = set(map(id, moments.values())), type(optimizer).__module__[:6] == "keras."
        for index, variable in enumerate(optimizer.variables):
            counts = not variable.ndim and (stock or variable.name == "learning_rate")
            if "float" in variable.dtype and id(variable) not in known and not counts:
                moments[f"{next(iter(weights))} variable_{index}{mark}"] = variable
    return moments


def outputs_by_name(model: keras.Model, x: Any, **options: Any) -> dict[str, np.ndarray]:
    """Each layer's output in the order of the calls, and then the prediction."""
    if not overrides(model, "call"):
        return {}
    found = dict[str, Any]()

    def see(name: str, layer: Any, inputs: Any, output: Any) -> None:
        found[f"layer output: {name}"] = output

    outputs = watched_call(model, x, see, **options)
    found |= {f"prediction: output {n}" if n else "prediction": o for n, o in enumerate(outputs)}
    arrays = {name: np.array(own) for name, own in found.items() if is_concrete(own)}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "fiub"}


def watched_call(model: keras.Model, x: Any, see: Callable[..., None], **options: Any) -> list[Any]:
    """The model's outputs. `see` gets each call's name, layer, inputs and first output."""
    counts = Counter[str]()

    def call(layer: Any, stock: Any, *arguments: Any, **named: Any) -> Any:
        outputs, kind = stock(*arguments, **named), unnumbered(layer.name).replace(" ", "_")
        see(f"{kind}_{counts[kind]}", layer, [arguments, named], keras.tree.flatten(outputs)[0])
        counts[kind] += 1
        return outputs

    with ExitStack() as stack:
        for layer in unique(layers_of(model)):
            stack.enter_context(intercepting([layer], "call", partial(call, layer)))
        return keras.tree.flatten(model(mapped(as_tensor, x), **options))


def layers_of(model: keras.Model) -> list[Any]:
    nested = (layers_of(own) if isinstance(own, keras.Model) else [own] for own in model.layers)
    return [layer for layers in nested for layer in layers]


def is_concrete(tensor: Any) -> bool:
    """A layer may be called inside a loop that the backend traces."""
    return ops.is_tensor(tensor) and not re.search("Tracer|Symbolic", type(tensor).__name__)


def shown_curves(outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The first number of each row's prediction."""
    if "prediction" not in outputs:
        return {}
    rows = np.atleast_1d(outputs["prediction"])[:SHOWN_ROWS]
    return {"x": np.arange(len(rows), dtype=float), "prediction": rows.reshape(len(rows), -1)[:, 0]}
