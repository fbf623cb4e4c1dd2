"""n3fit under `--hyperopt`: watch a whole scan, build one fold alone, and score a fold."""

import inspect
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from n3check.core.folds import MERIT, Figures, Fold
from n3check.fits.n3fit import backend
from n3check.fits.n3fit.hooks import Pending, find, hook
from n3check.fits.n3fit.models import N3fitModels
from n3check.fits.n3fit.stack import N3fitStack
from n3check.probe.plan import Progress

#: The arguments of `HyperLoss.compute_loss` with a number for each replica. One has been renamed.
_SCORES = {
    "validation_loss": "validation chi2",
    "experimental_loss": "held-out chi2",
    "kfold_loss": "held-out chi2",
}


class FoldModels(N3fitModels):
    def __init__(self, pending: Pending, replicas: Sequence[int], index: int) -> None:
        super().__init__(pending, replicas)
        self._index = index
        with hook("ModelTrainer.kpartitions"):
            self.partition = self.trainer.kpartitions[index]

    def _layer(self, side: str, description: Any) -> Any:
        model = self.model if side == "training" else self.validation_model
        return model.get_layer(description.name)

    def inputs(self, slot: int) -> dict[str, np.ndarray]:
        """A fold's mask says which of a replica's training or validation points count."""
        masks = {}
        with hook("the mask of the layer LossInvcovmat"):
            for side in ("training",) if self.trainer.no_validation else ("training", "validation"):
                groups = (self.split(slot, side, i)[0] for i in range(len(self.groups(slot))))
                rows = (backend.to_numpy(self._layer(side, own).mask)[0] for own in groups)
                masks[f"{side} fold mask"] = np.hstack([row[slot % len(row)] != 0 for row in rows])
        return super().inputs(slot) | masks

    def held_out_effect(self, slot: int) -> float:
        """The training χ² that n3fit's layers give if the held-out points alone are off by 1%."""
        total = 0.0
        with hook("the folds in ModelTrainer.exp_info, and the layer LossInvcovmat"):
            for index, group in enumerate(self.groups(slot)):
                description, mask = self.split(slot, "training", index)
                rotation = group.get("data_transformation")
                central = np.ravel(group["expdata_true"])
                central = central if rotation is None else np.linalg.solve(rotation, central)
                shift = 0.01 * central * group["folds"]["experimental"][self._index]
                predictions = np.array(description.data, self.dtype)
                predictions[slot] += (shift if rotation is None else rotation @ shift)[mask]
                chi2 = self._layer("training", description)(predictions[None])
                total += backend.to_numpy(chi2).ravel()[slot].item()
        return total

    def results(self) -> dict[str, np.ndarray]:
        with hook("ModelTrainer.experimental"), backend.uncompiled():
            data = self.trainer.experimental
            points = sum(np.count_nonzero(own[self._index]) for own in data["folds"])
            held_out = self.experimental_model.compute_losses()["loss"] / (points or data["ndata"])
            return {"validation chi2": self.new_stopping().vl_chi2, "held-out chi2": held_out}


@contextmanager
def alone(trainer: Any, fold: Fold) -> Iterator[dict[str, Any]]:
    """Yields the trial's parameters, with which the trainer then goes to this fold at once."""

    def only_this(items: Any, *start: int) -> Any:
        own = items is trainer.kpartitions
        return [(fold.index, items[fold.index])] if own else enumerate(items, *start)

    with patch("n3fit.model_trainer.enumerate", only_this, create=True):
        yield pickle.loads(fold.parameters) | fold.changes


class Scan:
    """Follows n3fit's own scan, and only reads."""

    def __init__(self, replicas: Sequence[int], progress: Progress) -> None:
        self._replicas, self._progress = replicas, progress
        self.folds: list[Fold] = []
        self._trial, self._parameters = 0, b""

    def around(self, trainer: Any, params: dict[str, Any], proceed: Callable[..., Any]) -> Any:
        self._trial, self._parameters = self._trial + 1, pickle.dumps(params)
        scorer = getattr(trainer, "_hyper_loss", None)
        if not (compute := getattr(scorer, "compute_loss", None)):
            return proceed(params)

        def watched(*arguments: Any, **keywords: Any) -> Any:
            given = inspect.signature(compute).bind(*arguments, **keywords).arguments
            figures = self.folds[-1].figures
            figures |= _by_replica(self._replicas, given)
            figures[None, MERIT] = float(merit := compute(*arguments, **keywords))
            return merit

        with patch.object(scorer, "compute_loss", watched):
            return proceed(params)

    def train(self, pending: Pending) -> Any:
        index = sum(fold.trial == self._trial for fold in self.folds)
        self._progress(f"n3fit's scan is at fold {index + 1} of trial {self._trial}", 0, 0)
        models = FoldModels(pending, self._replicas, index)
        stack = N3fitStack(models)
        starts, status = stack.starts(), models.train(models.stopping)
        weights = stack.state()[:, : stack.layout.weight_count]
        first = self.folds[-index].starts if index else starts
        fold = Fold(
            self._trial, index, self._parameters, starts, first[self._replicas[0]].settings or {},
            dict(zip(self._replicas, weights, strict=True)),
            dict(zip(self._replicas, map(int, models.stopping.e_best_chi2), strict=True)), {}, {},
        )  # fmt: skip
        self.folds.append(fold)
        return status


def _by_replica(replicas: Sequence[int], given: Mapping[str, Any]) -> Figures:
    columns = {label: given[name] for name, label in _SCORES.items() if name in given}
    columns |= {f"penalty {name}": own for name, own in given.get("penalties", {}).items()}
    return {
        (replica, label): float(np.ravel(values)[slot])
        for slot, replica in enumerate(replicas)
        for label, values in columns.items()
    }


def merit(lone: Sequence[FoldModels], fold: Fold) -> Figures:
    """n3fit's own figure of merit, from the numbers and the PDFs of one replica at a time."""
    trainer, results = lone[0].trainer, [models.results() for models in lone]
    with hook("HyperLoss.compute_loss, the penalties and N3PDF"), backend.uncompiled():
        wanted = inspect.signature(trainer._hyper_loss.compute_loss).parameters
        given: dict[str, Any] = {
            name: np.hstack([own[label] for own in results])
            for name, label in _SCORES.items()
            if name in wanted
        }
        given["penalties"] = {
            penalty.__name__: np.hstack([_penalty(penalty, models, fold) for models in lone])
            for penalty in trainer.hyper_penalties
        }
        figures = _by_replica([models.replicas[0] for models in lone], given)
        if "pdf_object" in wanted:
            members = [models.pdf.split_replicas()[0] for models in lone]
            pdf = find("n3fit.vpinterface:N3PDF")(members)
            if trainer.boundary_condition is not None:
                pdf.register_boundary(trainer.boundary_condition["unpolarized_bc"])
            data = trainer._filter_datagroupspec(lone[0].partition["datasets"])
            combined = trainer._hyper_loss.compute_loss(
                **given, pdf_object=pdf, experimental_data=data, fold_idx=0
            )
            figures[None, MERIT] = float(combined)
    return figures


def _penalty(penalty: Callable[..., Any], models: N3fitModels, fold: Fold) -> Any:
    own = models.new_stopping()
    stopping = SimpleNamespace(
        e_best_chi2=[fold.best_epochs[models.replicas[0]]],
        stopping_patience=own.stopping_patience,
        total_epochs=own.total_epochs,
        vl_chi2=own.vl_chi2,
    )
    return penalty(pdf_model=models.pdf, stopping_object=stopping)
