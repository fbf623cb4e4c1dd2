"""Take one update of a user's stack apart, and the same update of one replica's own model."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.core.passes import INPUT, OUTPUT, Passes
from n3check.fits.keras.batches import Batch, leaves, mapped
from n3check.fits.keras.callbacks import callbacks_for
from n3check.fits.keras.layer_calls import calls_of, counterparts
from n3check.fits.keras.member import ON_JAX, as_tensor, is_concrete, named_weights, packed
from n3check.fits.keras.single import take_step
from n3check.fits.keras.state import Holder, StackState
from n3check.fits.keras.user_stack import Recorder, UserStack
from n3check.fits.model import intercepting, resetter

_HOOKS = "on_train_begin", "on_epoch_begin", "on_train_batch_begin", "on_train_batch_end"


class DissectedStack(UserStack):
    """It is taken apart at the state that it has been loaded with."""

    def dissect(self, slot: int, epoch: int, batch: int | None) -> Passes:
        batches, training = self._batch(batch), batch is not None
        (member, _), given = self._alone(slot), batches[slot][0]
        data, step = self._joined([batches]), self._problem.described.step

        def update() -> None:
            if step:
                step(self.model, *mapped(as_tensor, data[:2]))
            else:
                take_step(self.model, True, packed(mapped(as_tensor, data)))

        fed, mode = _as_called(self.model, given, update) if training else (given, False)
        ours, theirs = calls_of(self.model, fed, mode), calls_of(member, given, training)
        weights = zip(named_weights(member).values(), self._state.weights.values(), strict=True)
        stacked = {
            id(own): held.variables[slot if held.axis is None else 0] for own, held in weights
        }
        layers = counterparts(ours, theirs, stacked, slot, len(self._seeds))
        passes = {("forward", name): output for name, output in layers.items()}
        passes["forward", OUTPUT] = ours.output[:, slot]
        if batch is None:
            return passes
        if fed is not given:
            passes["data", INPUT] = _numbers(fed)
            passes["data", OUTPUT] = calls_of(self.model, given, mode).output[:, slot]
        self._count(self.model, epoch, batch)
        return passes | _update(self.model, self._state, slot, update)

    def dissect_alone(self, slot: int, epoch: int, batch: int | None) -> Passes:
        (member, state), data = self._alone(slot), self._batch(batch)[slot]
        calls = calls_of(member, data[0], batch is not None)
        passes = {("forward", own.name): own.output for own in calls.layers}
        passes["forward", OUTPUT] = calls.output
        if batch is None:
            return passes
        passes |= {("data", INPUT): _numbers(data[0]), ("data", OUTPUT): calls.output}
        self._count(member, epoch, batch)
        total = self.batch_losses(batch)[0].sum(dtype=float)
        given = packed(mapped(as_tensor, data))
        passes |= _update(member, state, 0, lambda: take_step(member, True, given))
        return passes | {("loss", "loss"): np.array(total)}

    def set_by_callbacks(self, slot: int, last: int) -> dict[str, int]:
        """Two more callbacks look at the replica before and after the user's."""
        epoch, before, changed = [0], dict[str, np.ndarray](), dict[str, int]()

        def variables() -> dict[str, np.ndarray]:
            rate = np.array(ops.convert_to_tensor(first.model.optimizer.learning_rate))
            return {"learning_rate": rate} | self.layout.unpack(self.state()[slot])

        def note(*_: Any, **__: Any) -> None:
            before.update(variables())

        def compare(*_: Any, **__: Any) -> None:
            for name, value in variables().items():
                if not np.array_equal(value, before[name], equal_nan=True):
                    changed[name] = epoch[0]

        def end(number: int, logs: Any) -> None:
            if number < last:
                compare()
            epoch[0] = number + 1

        first, final = keras.callbacks.Callback(), keras.callbacks.Callback()
        vars(first).update(dict.fromkeys(_HOOKS, note), on_epoch_end=note)
        vars(final).update(dict.fromkeys(_HOOKS, compare), on_epoch_end=end)
        theirs = callbacks_for(self._problem.described.callbacks, self._seeds[0])
        self._fit(range(last + 1), [Recorder(self, None), first, *theirs, final])
        return changed

    def _batch(self, batch: int | None) -> list[Batch]:
        return self._validation[0] if batch is None else self._training[batch]

    def _alone(self, slot: int) -> tuple[keras.Model, StackState]:
        """The replica's own model, with its state from the stack."""
        member = self._members[slot]
        weights = {n: Holder([own], tuple(own.shape)) for n, own in named_weights(member).items()}
        state = StackState(weights, member.optimizer, member.trainable_weights, 1)
        state.write(self.state()[slot : slot + 1])
        return member, state


def _as_called(model: keras.Model, x: Any, update: Callable[[], Any]) -> tuple[Any, bool]:
    """The input and the `training` with which an update calls the model, if it does so once."""
    calls, reset = list[Any](), resetter([*model.variables, *model.optimizer.variables])
    takes_mode = "training" in inspect.signature(model.call).parameters

    def call(stock: Any, inputs: Any, *rest: Any, **named: Any) -> Any:
        if all(map(is_concrete, leaves(inputs))):
            calls.append((mapped(_array, inputs), bool(named.get("training") or not takes_mode)))
        return stock(inputs, *rest, **named)

    with _uncompiled(), intercepting([model], "call", call):
        update()
    reset()
    if len(calls) != 1:
        return x, True
    fed, mode = calls[0]
    alike = list(map(np.shape, leaves(fed))) == list(map(np.shape, leaves(x)))
    return fed if alike and not np.array_equal(_numbers(fed), _numbers(x)) else x, mode


def _numbers(x: Any) -> np.ndarray:
    return np.hstack([0.0, *(np.ravel(own) for own in leaves(x) if own.dtype.kind not in "OSU")])


def _update(model: keras.Model, state: StackState, slot: int, update: Callable[[], Any]) -> Passes:
    """It is made twice, first without constraints, to see what the optimizer alone does."""
    optimizer, trained = model.optimizer, dict(reversed(state.trainable.items()))
    seen: dict[str, dict[int, Any]] = {"backward": {}, "clipping": {}, "optimizer": {}}
    losses: list[Any] = []
    owners = {id(own): id(v) for v in model.trainable_weights for own in (v, v.value)}

    def row(held: Holder, values: dict[int, Any]) -> np.ndarray:
        tensors = [values[id(variable)] for variable in held.variables]
        return np.array(held.rows(tensors, state.replicas), float)[slot]

    def now() -> dict[int, Any]:
        return {id(variable): _array(variable) for variable in model.weights}

    def apply(stock: Any, grads: Any, trainable_variables: Any = None) -> None:
        grads, variables = list(grads), list(trainable_variables or model.trainable_variables)
        for gradient, variable in zip(grads, variables, strict=True):
            seen["backward"][id(variable)] = (
                _array(variable) * 0 if gradient is None else _array(gradient)
            )
        stock(grads, variables)
        seen["optimizer"] = now()

    def update_step(stock: Any, gradient: Any, variable: Any, *rest: Any, **named: Any) -> Any:
        seen["clipping"][owners.get(id(variable), 0)] = _array(gradient)
        return stock(gradient, variable, *rest, **named)

    def compute_loss(stock: Any, *arguments: Any, **named: Any) -> Any:
        loss = stock(*arguments, **named)
        losses.append(ops.stop_gradient(loss))
        return loss

    before, reset = now(), resetter([*model.variables, *optimizer.variables])
    settings = {"learning_rate": float(_array(optimizer.learning_rate))}
    with suppress(NotImplementedError):  # a schedule need not have a config
        settings |= {
            name: float(value or 0)
            for name, value in optimizer.get_config().items()
            if name != "learning_rate" and isinstance(value, int | float | None)
        }
    with _uncompiled():
        with (
            _unconstrained(model.trainable_weights),
            intercepting([optimizer], "apply", apply),
            intercepting([optimizer], "update_step", update_step),
            intercepting([model], "compute_loss", compute_loss),
        ):
            update()
        reset()
        update()
    after, passes = now(), Passes()
    moved = {name: row(held, after) - row(held, before) for name, held in state.weights.items()}
    passes |= {("forward", name): own for name, own in moved.items() if name not in trained}
    if len(losses) == 1 and "Tracer" not in type(losses[0]).__name__:
        passes["loss", "loss"] = np.array(_array(losses[0]).sum(dtype=float))
    for phase, values in seen.items():
        for name, held in trained.items():
            if all(id(variable) in values for variable in held.variables):
                start = row(held, before) if phase == "optimizer" else 0
                passes[phase, name] = row(held, values) - start
    for name, held in state.moments.items():
        passes["optimizer", name] = np.array(held.rows(held.variables, state.replicas))[slot]
    for name, held in trained.items():
        if any(variable.constraint for variable in held.variables):
            passes["constraint", name] = moved[name]
    passes |= {("moved", name): own for name, own in moved.items()}
    return passes | {("setting", name): np.array(value) for name, value in settings.items()}


def _array(tensor: Any) -> np.ndarray:
    """A gradient may be sparse."""
    return np.array(ops.convert_to_numpy(ops.convert_to_tensor(tensor, sparse=False)))


@contextmanager
def _unconstrained(weights: Sequence[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for weight in weights:
            stack.callback(setattr, weight, "constraint", weight.constraint)
            weight.constraint = None
        yield


@contextmanager
def _uncompiled() -> Iterator[None]:
    if ON_JAX:
        import jax

        with jax.disable_jit():
            yield
        return
    import tensorflow as tf

    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_eager)
