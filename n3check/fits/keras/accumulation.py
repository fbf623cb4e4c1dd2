"""A user's accumulation of gradients, and the stock optimizer on whole batches beside it."""

from typing import Any

import keras
import numpy as np
from keras import ops

from n3check.core.accumulation import Mistakes, Updates, Windows
from n3check.core.errors import BadInput, CouldNotRun
from n3check.fits.keras.description import KerasFit
from n3check.fits.keras.member import build_member, layers_of, named_weights
from n3check.fits.keras.shown import state_of
from n3check.fits.model import Tensor, resetter
from n3check.fits.sequential.backend import differentiate
from n3check.fits.sequential.nudges import nudge_state
from n3check.probe.plan import Twin

Batch = tuple[np.ndarray, np.ndarray]


class Accumulation:
    def __init__(self, fit: KerasFit, seed: int) -> None:
        self._fit, self._seed = fit, seed
        self._model = self._new_model()
        self._start = self._model.get_weights()
        self._optimizer = self._model.optimizer
        self._window = window_of(fit, self._model)
        self._optimizer.gradient_accumulation_steps = None
        weights = self._model.trainable_weights
        if not self._optimizer.built:
            self._optimizer.build(weights)
        self._reset_optimizer = resetter(list(self._optimizer.variables))
        self._apply = lambda gradients: self._optimizer.apply(gradients, weights)
        if (
            keras.backend.backend() == "tensorflow"
            and self._model.jit_compile
            and not fit.accumulate
        ):
            import tensorflow as tf

            # As in the model's own step: Adam's corrections magnify another rounding of a power.
            self._apply = tf.function(self._apply, autograph=False, jit_compile=True)

    def _new_model(self) -> keras.Model:
        """Without dropout, whose masks follow the shape of a batch."""
        assert self._fit.build
        model = build_member(self._fit.build, self._seed)
        if type(model).train_step is not keras.Model.train_step:
            raise CouldNotRun("the model has its own train_step, so its loss is not known")
        for layer in layers_of(model):
            if isinstance(layer, keras.layers.Dropout):
                layer.rate = 0.0
        x = self._batches(((4,),))[0][0][0]
        batches = x, x, x[[0, 1, 0, 1]]  # of one shape, so that a GPU rounds them alike
        outputs = [keras.tree.flatten(model(rows, training=True)) for rows in batches]
        for other, problem in (
            (outputs[1], "draws random numbers, other than in a Dropout of the model itself"),
            (outputs[2], "mixes the rows of a batch, as BatchNormalization does"),
        ):
            for a, b in zip(map(np.array, outputs[0]), map(np.array, other), strict=True):
                if not np.allclose(a[:2], b[:2], 0, 1e-3 * np.abs(a).max(), equal_nan=True):
                    raise CouldNotRun(f"a layer {problem}")
        return model

    def cases(self) -> dict[str, Windows]:
        """Keras carries a window over an epoch's end, so its windows are never short."""
        size, full = self._fit.batch_size, (self._fit.batch_size,) * self._window
        cases: dict[str, Windows] = {"one window": (full,), "three windows": (full,) * 3}
        if self._fit.accumulate and size > 1:
            cases["unequal counts"] = ((*full[2:], max(size // 4, 1), size),)
        elif len(self._fit.x) > size and (rest := len(self._fit.x) % size):
            cases["the short last batch"] = ((*full[1:], rest),)
        if self._fit.accumulate:
            cases["a short last window"] = (full, full[: self._window // 2])
        return cases

    def features(self) -> str:
        self._reset(None)
        window = self._batches(self.cases()["one window"])[0]
        x, y = map(np.concatenate, zip(*window, strict=True))
        gradients = self._gradients(x, y)
        clips = any(
            np.any(a != b) for a, b in zip(self._clipped(gradients), gradients, strict=True)
        )
        clipping = "clipping acts" if clips else "no clipping acts"
        return (
            f"{clipping}, and there is {'' if self._optimizer.weight_decay else 'no '}weight decay"
        )

    def accumulated(self, windows: Windows) -> Updates:
        model = self._new_model()
        model.set_weights(self._start)
        before, batches = state_of(model), [b for window in self._batches(windows) for b in window]
        if self._fit.accumulate:
            self._fit.accumulate(model, batches)
        else:
            for batch in batches:
                model.train_on_batch(*batch)
        return _changes(model, before)

    def whole(
        self, windows: Windows, mistakes: Mistakes, twin: Twin | None
    ) -> tuple[Updates, Updates]:
        """A twin moves the weights, sums the rows in another order, and scales the loss.

        A micro-batch's mean scales its backward pass too, and so moves all that is rounded there.
        """
        self._reset(twin)
        scale = np.random.default_rng(twin.seed).uniform(1, 2) if twin else 1.0
        before = state_of(self._model)
        for window in self._batches(windows):
            x, y = map(np.concatenate, zip(*window, strict=True))
            rows = np.random.default_rng(twin.seed).permutation(len(x)) if twin else slice(None)
            if mistakes._replace(drops_short_window=False) != Mistakes():
                self._apply(self._with_mistakes(window, mistakes, scale))
            elif len(window) == self._window or not mistakes.drops_short_window:
                self._apply(self._gradients(x[rows], y[rows], scale))
        sizes = {
            f"update {name}": value for (stage, name), value in before.items() if stage == "weights"
        }
        return _changes(self._model, before), sizes

    def _with_mistakes(
        self, window: list[Batch], mistakes: Mistakes, scale: float
    ) -> list[np.ndarray]:
        optimizer, total, parts = self._optimizer, sum(len(x) for x, _ in window), []
        divisor = {"window": len(window), "full window": self._window}.get(mistakes.divisor or "")
        for number, (x, y) in enumerate(window, 1):
            gradients = self._gradients(x, y, scale)
            share = 1 / divisor if divisor else len(x) / total
            gradients = self._clipped(gradients) if mistakes.clips == "before" else gradients
            gradients = [share * gradient for gradient in gradients]
            parts.append(self._clipped(gradients) if mistakes.clips == "after" else gradients)
            if number < len(window) and mistakes.decays and optimizer.weight_decay:
                for weight in self._model.trainable_weights:
                    weight.assign(
                        weight - weight * optimizer.weight_decay * optimizer.learning_rate
                    )
            if number < len(window) and mistakes.counts:
                optimizer.iterations.assign_add(1)
        return [np.sum(own, axis=0) for own in zip(*parts, strict=True)]

    def _gradients(self, x: np.ndarray, y: np.ndarray, scale: float = 1.0) -> list[np.ndarray]:
        model = self._model

        def loss() -> Tensor:
            return ops.expand_dims(scale * model.compute_loss(x, y, model(x, training=True)), 0)

        _, gradients = differentiate(loss, model.trainable_weights)
        return [np.array(ops.convert_to_numpy(gradient)) / scale for gradient in gradients]

    def _clipped(self, gradients: list[np.ndarray]) -> list[np.ndarray]:
        optimizer, norms = self._optimizer, [float(np.linalg.norm(g)) for g in gradients]
        if optimizer.clipvalue:
            return [np.clip(g, -optimizer.clipvalue, optimizer.clipvalue) for g in gradients]
        if optimizer.global_clipnorm:
            norms = [float(np.linalg.norm(norms))] * len(norms)
        limit = optimizer.clipnorm or optimizer.global_clipnorm or np.inf
        return [g / max(norm / limit, 1) for g, norm in zip(gradients, norms, strict=True)]

    def _reset(self, twin: Twin | None) -> None:
        self._model.set_weights(self._start)
        for weight in self._model.trainable_weights:
            weight.assign(nudge_state(np.array(weight.numpy()), twin))
        self._reset_optimizer()

    def _batches(self, windows: Windows) -> list[list[Batch]]:
        """The rows in their order, from the first again when they run out."""
        x, y = (np.asarray(array) for array in (self._fit.x, self._fit.y))
        x, y = (a.astype(keras.config.floatx()) if a.dtype.kind == "f" else a for a in (x, y))
        sizes = [size for window in windows for size in window]
        parts = iter(np.split(np.arange(sum(sizes)) % len(x), np.cumsum(sizes)[:-1]))
        return [[(x[rows := next(parts)], y[rows]) for _ in window] for window in windows]


def window_of(fit: KerasFit, model: keras.Model) -> int:
    if not (window := fit.window or model.optimizer.gradient_accumulation_steps):
        raise BadInput(
            "build: give its optimizer gradient_accumulation_steps, or give `accumulate`"
        )
    return int(window)


def _changes(model: keras.Model, before: dict[tuple[str, str], Any]) -> Updates:
    trained = set(map(id, model.trainable_weights))
    names = {name for name, weight in named_weights(model).items() if id(weight) in trained}
    changes = {}
    for (stage, name), value in state_of(model).items():
        if stage == "weights" and name in names:
            changes[f"update {name}"] = np.subtract(value, before[stage, name], dtype=float)
        elif name.split()[0] in names:
            changes[f"optimizer {name}"] = np.array(value, float)
    return changes
