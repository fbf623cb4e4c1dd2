"""What n3fit has built for some replicas. With `hooks.py`, all that n3check knows of its inside."""

from collections.abc import Callable, Sequence
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import keras
import numpy as np

from n3check.fits.n3fit import backend
from n3check.fits.n3fit.hooks import TRAIN, Pending, find, hook
from n3check.probe.training import StoppingRule, Training

#: Of an optimizer's configuration. Keras 2 compiles wherever it sees a GPU.
_NO_SETTINGS = ("clipnorm", "jit_compile", "is_legacy_optimizer")


class Part(NamedTuple):
    """One weight of one replica: a whole variable, or the `row` of one that all replicas share."""

    variable: Any
    shape: tuple[int, ...]
    row: int | None = None


class N3fitModels:
    def __init__(self, pending: Pending, replicas: Sequence[int]) -> None:
        self.replicas, self.trainer, self._pending = tuple(replicas), pending.trainer, pending
        with hook(f"{TRAIN}(training_model, stopping_object)"):
            self.model = pending.call["training_model"]
            self.stopping = pending.call["stopping_object"]
        self.validation_model = pending.stopper["validation_model"]
        self.has_stopping_delta = "stopping_delta" in pending.stopper  # since 4.1.5
        self.experimental_model: Any = pending.models.get("experimental")
        with hook("ModelTrainer.pos_info and integ_info"):
            self._positivity = [entry["name"] for entry in self.trainer.pos_info]
            kinds = dict.fromkeys(self._positivity, "positivity")
            kinds |= {entry["name"]: "integrability" for entry in self.trainer.integ_info or ()}
            growth = (self.trainer.training[f"{kind}multipliers"] for kind in ("pos", "integ"))
            self._growth = dict(zip(kinds, (own for kind in growth for own in kind), strict=True))
        with hook("MetaModel.x_in and its layers 'PDFs', 'all_NNs' and those of the penalties"):
            self.pdf, self.x = self.model.get_layer("PDFs"), dict(self.model.x_in)
            self._networks = self.pdf.get_layer("all_NNs")
            self.multipliers = [self.model.get_layer(name).weights[0] for name in kinds]
            self._outputs = list(self.model.output_names)
        self.terms = [f"{kinds.get(name, 'chi2')} {name}" for name in self._outputs]
        self.dtype = backend.to_numpy(self.model.trainable_weights[0]).dtype.name
        backend.build(self.model.optimizer, self.model.trainable_weights)
        self._first_multipliers = [backend.to_numpy(own).item() for own in self.multipliers]

    # A replica's network

    def _network(self, slot: int) -> Any:
        """Its own, or from February to July 2024 the one of all replicas."""
        own = [layer for layer in self._networks.layers if layer.name == f"NN_{slot}"]
        return own[0] if own else self._networks

    def weights(self, slot: int) -> dict[str, Part]:
        """Named as in n3check's own fit, and in the order of n3fit's `get_replica_weights`."""
        parts, layer, network = {}, -1, self._network(slot)
        for variable in network.weights:
            kind, shape = _kind(variable), tuple(variable.shape)
            layer += kind == "kernel"
            stacked = Part(variable, shape[1:] if kind == "kernel" else shape[-1:], slot)
            parts[f"dense_{layer}/{kind}"] = (
                stacked if network is self._networks else Part(variable, shape)
            )
        with hook("the layer 'preprocessing_factor'"):
            for exponent in self.pdf.get_layer("preprocessing_factor").weights:
                parts[_kind(exponent).replace("_", "/", 1)] = Part(exponent, (1,), slot)
        return parts

    def set_weights(self, slot: int, arrays: list[np.ndarray]) -> None:
        with hook("MetaModel.get_replica_weights and set_replica_weights"):
            given, now = iter(arrays), self.pdf.get_replica_weights(slot)
            layers = ("all_NNs", "preprocessing_factor")
            weights = {
                key: [next(given).reshape(tuple(old.shape)) for old in now[key]] for key in layers
            }
            self.pdf.set_replica_weights(weights, slot)

    def dropouts(self, slot: int) -> list[Any]:
        layers = self._network(slot).layers
        return [layer for layer in layers if isinstance(layer, keras.layers.Dropout) and layer.rate]

    # What it is trained with

    def training(self) -> Training:
        optimizer, given = self.model.optimizer, self._pending.stopper
        with hook("the arguments of n3fit.stopping:Stopping"):
            rule = StoppingRule(
                epochs=int(given["total_epochs"]),
                patience=int(given["stopping_patience"]),
                delta=float(given.get("stopping_delta", 0)),
                score_threshold=float(given["threshold_chi2"]),
                penalty_threshold=float(given["threshold_positivity"]),
            )
        period = getattr(find("n3fit.model_trainer"), "PUSH_POSITIVITY_EACH", rule.epochs)
        numbers = {k: v for k, v in optimizer.get_config().items() if isinstance(v, float | bool)}
        config = {key: value for key, value in numbers.items() if key not in _NO_SETTINGS}
        config |= {"learning_rate": backend.to_numpy(optimizer.learning_rate).item()}
        # A trial without a norm gives NaN, with which Keras does not clip.
        clipnorm = float(optimizer.clipnorm) if (optimizer.clipnorm or 0) > 0 else np.inf
        described = {"class_name": type(optimizer).__name__, "config": config}
        schedule = tuple(range(period, rule.epochs, period))
        return Training(self.dtype, described, clipnorm, rule, schedule)

    def settings(self, slot: int) -> dict[str, Any]:
        """Numbers have single precision, to which some backends round them."""
        own, layers = self.training(), self._network(slot).layers
        dense = [layer for layer in layers if hasattr(layer, "units")]
        settings = {
            "precision": own.dtype,
            "optimizer": own.optimizer["class_name"],
            **own.optimizer["config"],
            "clipnorm": own.clipnorm,
            **vars(own.rule),
            "widths": str([layer.units for layer in dense]),
            "activations": ", ".join(layer.activation.__name__ for layer in dense),
            "dropout": str([float(layer.rate) for layer in self.dropouts(slot)]),
        }
        for (name, growth), first in zip(
            self._growth.items(), self._first_multipliers, strict=True
        ):
            settings |= {f"first multiplier of {name}": first, f"growth of {name}": float(growth)}
        with np.errstate(over="ignore"):
            return {
                key: float(str(np.float32(value))) if isinstance(value, float) else value
                for key, value in settings.items()
            }

    def groups(self, slot: int) -> list[dict[str, Any]]:
        """Until replicas could have their own masks, one description served them all."""
        info = self.trainer.exp_info
        return list(info if isinstance(info[0], dict) else info[slot])

    def split(self, slot: int, side: str, index: int) -> tuple[Any, np.ndarray]:
        """The description of a group's training or validation χ², and its points in the group."""
        own = getattr(self.trainer, side)["output"][index]
        if hasattr(own, "trvl_mask_layer"):
            return own, backend.to_numpy(own.trvl_mask_layer.mask)[slot].astype(bool)
        return own, np.array(self.groups(slot)[index]["trmask" if side == "training" else "vlmask"])

    def inputs(self, slot: int) -> dict[str, np.ndarray]:
        """From the description that the loss layers are made of. The data are never rotated."""
        columns: dict[str, list[np.ndarray]] = {}
        with hook("ModelTrainer.exp_info, training['output'] and validation['output']"):
            for index, group in enumerate(self.groups(slot)):
                data = np.zeros(len(group["trmask"]))
                for side in ("training", "validation"):
                    own, mask = self.split(slot, side, index)
                    data[mask] = own.data[slot]
                    if np.ndim(own.invcovmat) == 3:  # a lone point is on both sides
                        mask[mask] = np.diagonal(own.invcovmat[slot]) != 0
                    columns.setdefault(f"{side} mask", []).append(mask)
                if (rotation := group.get("data_transformation")) is not None:
                    data = np.linalg.solve(rotation, data)
                columns.setdefault("pseudodata", []).append(data.astype(self.dtype))
        names = ("pseudodata", "training mask", "validation mask")
        return {name: np.concatenate(columns[name]) for name in names}

    # What it computes

    def pdf_at_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The tables' x, and x f(x) there: (replicas, flavours, nodes)."""
        with hook("the input 'pdf_input'"):
            x, first = np.unique(backend.to_numpy(self.x["pdf_input"])[0, :, -1], return_index=True)
            return x, backend.to_numpy(self.pdf(self.x))[0][:, first].swapaxes(1, 2)

    def validation(self, losses: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The loss, its terms, the score and the penalties, as the stopper reads them."""
        with hook("MetaModel.compute_losses and Stopping.vl_chi2"), np.errstate(all="ignore"):
            total, given = losses["loss"], SimpleNamespace(compute_losses=lambda: losses)
            terms = [
                losses.get(f"{name}_val_loss", losses.get(f"{name}_loss", np.zeros_like(total)))
                for name in self._outputs
            ]
            score = self.new_stopping(validation_model=given).vl_chi2
            penalties = np.array([losses[f"{name}_loss"] for name in self._positivity], total.dtype)
            return [total, np.stack(terms, axis=1), score, penalties.reshape(-1, len(total)).T]

    def new_stopping(self, **changes: Any) -> Any:
        return self._pending.stopping_class(**self._pending.stopper | changes)

    def results(self) -> dict[str, np.ndarray]:
        with hook("ModelTrainer.evaluate"), backend.uncompiled():
            training, validation, experimental = self.trainer.evaluate(self.new_stopping())
        chi2 = {"experimental": experimental, "training": training, "validation": validation}
        return {f"{name} chi2": values for name, values in chi2.items()}

    # Its training

    def train(self, stopping: Any, *callbacks: Any) -> Any:
        """n3fit's own training. These callbacks come before its stopper and its multipliers."""
        with hook("ModelTrainer.callbacks"):
            all_callbacks = [*self.trainer.callbacks, *callbacks]
        if backend.NAME != "tensorflow":  # uncompiled, it would read the repeated inputs
            self.model.compute_losses_function = None
        try:
            with patch.object(self.trainer, "callbacks", all_callbacks):
                return self._pending.train(**self._pending.call | {"stopping_object": stopping})
        finally:
            self.model.x_in.update(self.x)  # it repeats them, once for each batch

    def rehearse(self) -> tuple[int, Callable[[], None]]:
        """Without training: its number of updates, and what tells the multipliers of the next."""
        with hook("MetaModel.perform_fit and LagrangeCallback"):
            with patch.object(keras.Model, "fit") as fit:
                self.train(self.new_stopping())
            given = fit.call_args.kwargs
            growing = [c for c in given["callbacks"] if type(c).__name__ == "LagrangeCallback"]
            if self.multipliers and not growing:
                raise LookupError("no such callback is given to Keras")
            batches, updates = len(given["y"][0]), count()
            for callback in growing:
                callback.set_model(self.model)
                callback.on_train_begin()

        def grow() -> None:
            epoch, batch = divmod(next(updates), batches)
            for callback in growing:
                callback.on_train_batch_end(batch, {})
                if batch == batches - 1:
                    callback.on_epoch_end(epoch, {})

        return given["epochs"] * batches, grow


def _kind(variable: Any) -> str:
    """Keras 2 names a variable as in `dense_3/kernel:0`."""
    return str(variable.name.rpartition("/")[2].partition(":")[0])
