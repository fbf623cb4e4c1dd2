"""What the two training loops need of a model. A tensor is one of the Keras backend."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from n3check.probe.trace import Draws, Invariant

Tensor = Any
Data = Mapping[str, Tensor]
#: (steps, values), with which two platforms' optimizers are compared.
PROBE_GRADIENTS = np.random.default_rng(0).normal(size=(200, 16))


def unnumbered(name: str) -> str:
    """Keras numbers what has no name through a whole process, as in `auc_1` or `variable_7`."""
    return re.sub(r"_\d+(?=_|$)", "", name)


def assign(variables: Iterable[Any], values: Iterable[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def resetter(variables: Sequence[Any]) -> Callable[[], None]:
    """Returns what gives these variables their present values back."""
    return partial(assign, variables, [np.array(variable.numpy()) for variable in variables])


def moments_of(weights: Iterable[Any], optimizer: Any) -> list[dict[str, Any]]:
    """For each of an optimizer's weights, in its order, that weight's moments by kind.

    Keras names a moment after its weight's path. Weights of one path get theirs in turn.
    """
    prefixes = [weight.path.replace("/", "_") + "_" for weight in weights]
    owners: dict[str, list[int]] = {}
    for index, prefix in enumerate(prefixes):
        owners.setdefault(prefix, []).append(index)
    moments: list[dict[str, Any]] = [{} for _ in prefixes]
    seen: Counter[str] = Counter()
    for variable in optimizer.variables:
        name = variable.name
        starts = [name[: end + 1] for end, letter in enumerate(name) if letter == "_"]
        if prefix := next((start for start in reversed(starts) if start in owners), ""):
            moments[owners[prefix][seen[name]]][name.removeprefix(prefix)] = variable
            seen[name] += 1
    return moments


class Validation(NamedTuple):
    terms: Tensor  # their sum is the validation loss
    score: Tensor
    penalties: Tensor


class Model(Protocol):
    weights: dict[str, Any]  # Keras variables
    training_terms: tuple[str, ...]
    validation_terms: tuple[str, ...]


class StackedModel(Model, Protocol):
    """Weights and losses lead with the replica axis.

    It is built from a problem, its replicas, and a dictionary that all stacks of a fit share.
    """

    data: dict[str, Tensor]  # all that the losses read besides the weights
    #: Keys of the data that lead with the replica axis. `losses` may get a large one as a tuple.
    own_data: tuple[str, ...]
    penalty_count: int

    def narrowed(self, replicas: int) -> "StackedModel":
        """The same for `losses` of so many replicas, whose weights and data the caller supplies."""

    def losses(self, data: Data, updates: Tensor) -> tuple[Tensor, Validation]:
        """From one forward pass: epoch `updates`' training terms, and the validation before it."""

    def set_replica_weights(self, slot: int, weights: Mapping[str, np.ndarray]) -> None: ...

    def inputs(self) -> dict[str, np.ndarray]: ...

    def results(self) -> dict[str, np.ndarray]: ...

    def intermediates(self) -> dict[str, np.ndarray]: ...

    def curves(self) -> dict[str, np.ndarray]: ...

    def invariants(self) -> list[dict[str, Invariant]]: ...


class SingleModel(Model, Protocol):
    """Built from a problem and a dtype. It serves one replica after another."""

    def initial_weights(self, replica: int) -> list[np.ndarray]: ...

    def data(self, replica: int) -> dict[str, np.ndarray]:
        """All that the losses read besides the weights. Twins move every float in it."""

    def schedules(self, replica: int, epoch: int) -> list[np.ndarray]:
        """For each update of an epoch, the numbers in its loss: multipliers, or a batch's rows."""

    def training(self, data: Data, schedule: Tensor, draws: Data) -> Tensor:
        """The terms of the training loss. `draws` are the subject's, in its dtypes, or empty."""

    def validation(self, data: Data, schedule: Tensor) -> Validation: ...

    def inputs(self, replica: int) -> dict[str, np.ndarray]: ...

    def results(self, data: Data) -> dict[str, Tensor]: ...

    def intermediates(self, data: Data) -> dict[str, Tensor]: ...

    def curves(self, data: Data) -> dict[str, Tensor]:
        """The fitted functions, on the grid under the key `x`."""


@runtime_checkable
class Drawing(Protocol):
    """A single model that makes its own draws for a step that comes without the subject's."""

    def draws(self, replica: int, epoch: int) -> Draws: ...


@contextmanager
def intercepting(owners: Sequence[Any], name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Replace a method of each object for a while. `method` gets the old one as its first argument.

    This goes past the tracking of Keras, which would take a function for a part of the model.
    """
    before = [vars(owner).get(name) for owner in owners]
    for owner in owners:
        vars(owner)[name] = partial(method, getattr(owner, name))
    try:
        yield
    finally:
        for owner, own in zip(owners, before, strict=True):
            del vars(owner)[name]
            vars(owner).update({name: own} if own else {})
