"""All that n3check knows of n3fit's inside. Nothing of n3fit is replaced, only wrapped."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import keras
import numpy as np

from n3check.core.errors import CouldNotRun, N3CheckError
from n3check.fits.keras.state import Holder
from n3check.probe.trace import Losses, Outcome
from n3check.probe.training import StoppingRule

_INITIAL_BEST = 1e9  # n3fit's, which is no argument of its stopper
_TRAIN = "n3fit.model_trainer:ModelTrainer._train_and_fit"


def version() -> str:
    return str(getattr(import_module("n3fit"), "__version__", "of unknown version"))


def location() -> Path:
    return Path(inspect.getfile(import_module("n3fit"))).resolve().parent


@contextmanager
def _hook(name: str) -> Iterator[None]:
    try:
        yield
    except N3CheckError:
        raise
    except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{type(error).__name__}: {str(error).strip()[:200]}"
        raise CouldNotRun(f"in n3fit {version()}, the hook {name} has moved ({problem})") from None


def _find(name: str) -> Any:
    with _hook(name):
        return resolve_name(name)


def is_refusal(error: BaseException) -> bool:
    return isinstance(error, _find("reportengine.baseexceptions:ErrorWithAlternatives")) or (
        type(error).__name__ in ("ResourceError", "CheckError")
    )


def set_up_fit(options: list[str]) -> None:
    app = _find("n3fit.scripts.vp_setupfit:SetupFitApp")()
    offline = ["--no-eko-download"] if "--no-eko-download" in app.argparser.format_usage() else []
    with patch("sys.argv", ["vp-setupfit", *options, *offline]):
        app.main()


class _Built(BaseException):
    """Leaves n3fit's command, past its handlers, once the models exist."""


def run_fit(
    options: list[str], replicas: Sequence[int], train: Callable[["Models"], None] | None
) -> "Models":
    """Run `n3fit` on these replicas. Without `train`, it ends before it would train."""
    base, stopping = (_find(f"n3fit.model_trainer:{name}") for name in ("ModelTrainer", "Stopping"))
    train_and_fit, numbers = _find(_TRAIN), _find("n3fit.scripts.n3fit_exec:NSList")
    _find("n3fit.model_trainer:ModelTrainer.hyperparametrizable")
    stoppers, built = list[Any](), list[Models]()

    def first_stopping(*arguments: Any, **keywords: Any) -> Any:
        stoppers.append(inspect.signature(stopping).bind(*arguments, **keywords).arguments)
        with _hook("n3fit.stopping:Stopping(validation_model)"):
            stoppers[-1]["validation_model"] = _Listening(stoppers[-1]["validation_model"])
        return stopping(**stoppers[-1])

    class Trainer(base):  # type: ignore[misc, valid-type]
        def _train_and_fit(self, *arguments: Any, **keywords: Any) -> None:
            call = inspect.signature(train_and_fit).bind(self, *arguments, **keywords).arguments
            with _hook(f"{_TRAIN}(training_model, stopping_object)"):
                built.append(Models(self, train_and_fit, call, stopping, stoppers[-1]))
            if train:
                train(built[-1])

        def hyperparametrizable(self, *arguments: Any, **keywords: Any) -> Any:
            result = super().hyperparametrizable(*arguments, **keywords)
            if not train:
                raise _Built
            return result

    with (
        patch.multiple("n3fit.model_trainer", ModelTrainer=Trainer, Stopping=first_stopping),
        # Its command line takes only a range of replicas.
        patch("n3fit.scripts.n3fit_exec.NSList", lambda _, **key: numbers(list(replicas), **key)),
        patch("sys.argv", ["n3fit", options[0], str(replicas[0]), *options[1:]]),
        suppress(_Built),
    ):
        _find("n3fit.scripts.n3fit_exec:main")()
    with _hook(_TRAIN):
        if [tuple(models.trainer.replicas) for models in built] != [tuple(replicas)]:
            raise LookupError("it was not called once, for the replicas that were asked for")
    return built[0]


class _Listening:
    """The validation model, and the losses that it last gave to the stopper."""

    def __init__(self, model: Any) -> None:
        self._model, self.latest = model, dict[str, np.ndarray]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def compute_losses(self) -> dict[str, np.ndarray]:
        self.latest = self._model.compute_losses()
        return self.latest


class Models:
    """What n3fit has built for some replicas, just before it trains them."""

    def __init__(
        self, trainer: Any, train: Any, call: dict[str, Any], kind: Any, stopper: dict[str, Any]
    ) -> None:
        self.trainer, self._train, self._call = trainer, train, call
        self._stopping_class, self._stopper = kind, stopper
        self.model, self.stopping = call["training_model"], call["stopping_object"]
        self.validation_model = stopper["validation_model"]
        with _hook("ModelTrainer.pos_info, integ_info and replicas"):
            self.replicas = len(trainer.replicas)
            self._positivity = [entry["name"] for entry in trainer.pos_info]
            kinds = dict.fromkeys(self._positivity, "positivity")
            kinds |= {entry["name"]: "integrability" for entry in trainer.integ_info}
        with _hook("MetaModel.x_in and its layers 'PDFs' and those of the penalties"):
            self.pdf, self.x = self.model.get_layer("PDFs"), dict(self.model.x_in)
            self.multipliers = [w for name in kinds for w in self.model.get_layer(name).weights]
            self._outputs = list(self.model.output_names)
        self.terms = [f"{kinds.get(name, 'chi2')} {name}" for name in self._outputs]

    def weights(self) -> dict[str, Holder]:
        """Named as in n3check's own fit."""
        with _hook("the layers 'all_NNs', 'NN_<slot>' and 'preprocessing_factor'"):
            networks = self.pdf.get_layer("all_NNs")
            own = [networks.get_layer(f"NN_{slot}").weights for slot in range(self.replicas)]
            holders, layer = {}, -1
            for variables in zip(*own, strict=True):
                layer += variables[0].name == "kernel"
                name = f"dense_{layer}/{variables[0].name}"
                holders[name] = Holder(variables, tuple(variables[0].shape))
            for exponent in self.pdf.get_layer("preprocessing_factor").weights:
                holders[exponent.name.replace("_", "/", 1)] = Holder([exponent], (1,), axis=0)
            held = {id(variable) for holder in holders.values() for variable in holder.variables}
            if missed := [v.path for v in self.model.trainable_weights if id(v) not in held]:
                raise LookupError(f"{missed[0]} is trained, but is in none of them")
        return holders

    def set_weights(self, slot: int, arrays: list[np.ndarray]) -> None:
        with _hook("MetaModel.get_replica_weights and set_replica_weights"):
            given, now = iter(arrays), self.pdf.get_replica_weights(slot)
            layers = ("all_NNs", "preprocessing_factor")
            weights = {key: [next(given).reshape(old.shape) for old in now[key]] for key in layers}
            self.pdf.set_replica_weights(weights, slot)

    def inputs(self, slot: int) -> dict[str, np.ndarray]:
        """From the description that the loss layers are made of. The data are never rotated."""
        columns: dict[str, list[np.ndarray]] = {}
        with _hook("ModelTrainer.training['output'] and validation['output']"):
            outputs = self.trainer.training["output"], self.trainer.validation["output"]
            for index, group in enumerate(self.trainer.exp_info[slot]):
                data = np.zeros(len(group["trmask"]))
                for side, own in zip(("training", "validation"), outputs, strict=True):
                    mask = np.array(own[index].trvl_mask_layer.mask[slot])
                    data[mask] = own[index].data[slot]
                    mask[mask] = np.diagonal(own[index].invcovmat[slot]) != 0  # a lone point
                    columns.setdefault(f"{side} mask", []).append(mask)
                if (rotation := group.get("data_transformation")) is not None:
                    data = np.linalg.solve(rotation, data)
                columns.setdefault("pseudodata", []).append(data.astype(self.model.dtype))
        names = ("pseudodata", "training mask", "validation mask")
        return {name: np.concatenate(columns[name]) for name in names}

    def pdf_at_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The tables' x, and x f(x) there: (replicas, flavours, nodes)."""
        with _hook("the input 'pdf_input'"):
            x, first = np.unique(np.array(self.x["pdf_input"])[0, :, -1], return_index=True)
            return x, np.array(self.pdf(self.x))[0][:, first].swapaxes(1, 2)

    def validation(self, losses: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The loss, its terms, the score and the penalties, as the stopper reads them."""
        with _hook("MetaModel.compute_losses and Stopping.vl_chi2"):
            total, given = losses["loss"], SimpleNamespace(compute_losses=lambda: losses)
            terms = [
                losses.get(f"{name}_val_loss", losses.get(f"{name}_loss", np.zeros_like(total)))
                for name in self._outputs
            ]
            score = self._stopping_class(**self._stopper | {"validation_model": given}).vl_chi2
            penalties = np.array([losses[f"{name}_loss"] for name in self._positivity], total.dtype)
            return [total, np.stack(terms, axis=1), score, penalties.reshape(-1, self.replicas).T]

    def new_stopping(self) -> Any:
        return self._stopping_class(**self._stopper)

    def results(self) -> dict[str, np.ndarray]:
        with _hook("ModelTrainer.evaluate"):
            training, validation, experimental = self.trainer.evaluate(self.new_stopping())
        chi2 = {"experimental": experimental, "training": training, "validation": validation}
        return {f"{name} chi2": values for name, values in chi2.items()}

    def train(self, stopping: Any, *callbacks: Any) -> None:
        """n3fit's own training. These callbacks come before its stopper and its multipliers."""
        with _hook("ModelTrainer.callbacks"):
            all_callbacks = [*self.trainer.callbacks, *callbacks]
        try:
            with patch.object(self.trainer, "callbacks", all_callbacks):
                self._train(**self._call | {"stopping_object": stopping})
        finally:
            self.model.x_in.update(self.x)  # it repeats them, once for each batch

    def rehearse(self) -> tuple[int, Callable[[int], None]]:
        """Without training: its number of updates, and what grows the multipliers after one."""
        with _hook("MetaModel.perform_fit and LagrangeCallback.on_step_end"):
            with patch.object(keras.Model, "fit") as fit:
                self.train(self.new_stopping())
            given = fit.call_args.kwargs
            growing = [c for c in given["callbacks"] if type(c).__name__ == "LagrangeCallback"]
            if self.multipliers and not growing:
                raise LookupError("no such callback is given to Keras")
            callbacks = keras.callbacks.CallbackList(growing, model=self.model)
            callbacks.on_train_begin()
            updates = given["epochs"] * len(given["y"][0]) // given["batch_size"]
            steps = [callback.on_step_end for callback in growing]

        def grow(epoch: int) -> None:
            for step in steps:
                step(epoch)

        return updates, grow


def outcomes(stopping: Any, finished: bool) -> list[Outcome]:
    """What n3fit writes in each replica's JSON file, in n3check's terms."""
    with _hook("Stopping.stop_epoch, e_best_chi2 and positivity_statuses"):
        last = max(stopping.stop_epoch - 1, 0)
        passed = [status == "POS_PASS" for status in stopping.positivity_statuses]
        bests = [
            int(e) if own else None for e, own in zip(stopping.e_best_chi2, passed, strict=True)
        ]
    if not finished:
        return [Outcome("unfinished", None, best) for best in bests]
    return [Outcome("vetoed", last, last) if b is None else Outcome("good", last, b) for b in bests]


class ScriptedStopping:
    """n3fit's stopper on made-up losses. A replica's weights are the number of their epoch."""

    def __init__(self, models: Models, rule: StoppingRule, replicas: int, penalties: int) -> None:
        self._total, self._scale = models.model.loss, _INITIAL_BEST / rule.initial_best
        self.num_replicas, self.weights = replicas, [0] * replicas
        self._losses: dict[str, np.ndarray] = {}
        sets = [{"name": "data", "count_chi2": True, "ndata": [1], "ndata_vl": [1]}]
        sets += [{"name": str(index), "positivity": True} for index in range(penalties)]
        with _hook("n3fit.stopping:Stopping"):  # which has no `stopping_delta` before 4.1.5
            self._new = partial(
                _find("n3fit.stopping:Stopping"),
                self, sets, self, total_epochs=rule.epochs, stopping_patience=rule.patience,
                threshold_chi2=rule.score_threshold, threshold_positivity=rule.penalty_threshold,
                **({"stopping_delta": rule.delta * self._scale} if rule.delta else {}),
            )  # fmt: skip
            self.stopping = self._new()

    def observe(self, epoch: int, losses: Losses, last: bool) -> bool:
        """One epoch, with a leading axis of replicas. Returns whether the fit ends."""
        loss = (
            losses.validation if self._scale == 1 else losses.validation * np.float64(self._scale)
        )
        self._losses = {"loss": loss, "data_val_loss": losses.score}
        self._losses |= {f"{index}_loss": own for index, own in enumerate(losses.penalties.T)}
        self.weights = [epoch] * self.num_replicas
        finite = np.isfinite(losses.training).all()
        training = 1.0 if finite else float(self._total(None, losses.training))
        with _hook("Stopping.monitor_chi2, stop_here and make_stop"), np.errstate(all="ignore"):
            self._new()  # a class holds the point counts, and they are the newest stopper's
            self.stopping.monitor_chi2({"loss": training}, epoch)
            if last:
                self.stopping.make_stop()
            return bool(self.stopping.stop_here())

    # It stands in for both of the stopper's models.

    def compute_losses(self) -> dict[str, np.ndarray]:
        return self._losses

    def get_replica_weights(self, slot: int) -> int:
        return self.weights[slot]

    def set_replica_weights(self, weights: int, slot: int) -> None:
        self.weights[slot] = weights
