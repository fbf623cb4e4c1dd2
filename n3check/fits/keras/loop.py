"""The epochs of an ensemble's fit: each member's callbacks, its stop and its best weights."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from n3check.core.errors import BadInput
from n3check.fits.keras.batches import Table
from n3check.fits.keras.callbacks import require_own
from n3check.fits.keras.dense_loop import DenseLoop
from n3check.fits.keras.groups import Groups
from n3check.fits.keras.mapping import Logs
from n3check.fits.keras.member import loss_in
from n3check.fits.keras.members import Member
from n3check.fits.keras.stacking import NotDense, Stacking
from n3check.fits.model import Data, resetter
from n3check.fits.stacked import backend
from n3check.fits.stacked.stopper import StackedStopper
from n3check.probe.trace import Losses, Outcome
from n3check.probe.training import StoppingRule

Way = DenseLoop | Groups


def fastest_way(
    stacking: Stacking | NotDense,
    members: Sequence[Member],
    tables: Sequence[Table],
    rule: StoppingRule,
    callbacks: bool,
) -> Way:
    if isinstance(stacking, NotDense):
        return Groups(members, tables, str(stacking))
    try:
        if callbacks:
            raise NotDense("there are callbacks")
        return DenseLoop(stacking, members, tables, rule)
    except NotDense as obstacle:
        why = str(obstacle)
    return Groups(members, tables, why)


class EpochLoop:
    """Between `begin` and `end`, each epoch is `update`, `validate` and `call_back`."""

    def __init__(self, way: Way, members: Sequence[Member], rule: StoppingRule) -> None:
        self.way, self._members, self._rule = way, members, rule
        self._patient = np.isfinite(rule.delta)
        if self._patient and not way.validates:
            raise BadInput("patience: needs a validation loss, so give the model a test_step")
        weights = way.weights()
        self._dtype = np.result_type(weights, "f").name
        self._stopper = StackedStopper(rule, len(members), weights.shape[1], self._dtype)
        variables = list(self._stopper.variables.values())
        self._reset = resetter(variables)
        self._judge = backend.compile_loop(self._judgement, variables, [], self._dtype)

    @property
    def active(self) -> np.ndarray:
        return np.array(self._stopper.active.numpy())

    def begin(self, callbacks: Sequence[list[Any]], steps: int) -> None:
        """`callbacks` has a list for each member."""
        require_own(callbacks)
        self._reset()
        #: For each member and epoch, as its callbacks have left them.
        self.logs: list[list[dict[str, Any]]] = [[] for _ in self._members]
        params = {"verbose": 0, "epochs": self._rule.epochs, "steps": steps}
        self._callbacks = [
            keras.callbacks.CallbackList(own, add_history=True, model=member.model, **params)
            for member, own in zip(self._members, callbacks, strict=True)
            if any(callbacks)
        ]
        if isinstance(self.way, Groups) and self._callbacks:
            self.way.lend(self.active, optimizers=True)
            for member, own in zip(self._members, self._callbacks, strict=True):
                member.model.stop_training = False
                own.on_train_begin()
                own.on_epoch_begin(0)
            self.way.take_back(self.active)

    def update(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the training losses, and any gradient norms."""
        self._training, norms = self.way.update(epoch, self.active)
        return np.asarray(loss_in(self._training), self._dtype), norms

    def validate(self, epoch: int) -> np.ndarray:
        """Returns the validation losses, which are 0 for a model that cannot compute any."""
        active = self.active
        training = np.asarray(loss_in(self._training), self._dtype)
        logs, loss = Logs(), np.zeros_like(training)
        if self.way.validates:
            logs = self.way.evaluate("validation", epoch, active)
            loss = np.asarray(loss_in(logs), self._dtype)
        weights = self.way.weights().astype(self._dtype, copy=False)
        finite = np.isfinite(weights).all(axis=1)
        number = np.array(epoch, self._stopper.stop_epoch.dtype)
        self._judge({"epoch": number, "losses": (training, loss, finite), "weights": weights}, 1)
        named = self._training | {f"val_{name}": values for name, values in logs.items()}
        for slot in np.flatnonzero(active).tolist():
            own = {name: values[slot] for name, values in named.items()}
            self.logs[slot].append({n: v if v.ndim else float(v) for n, v in own.items()})
        self._latest = active
        return loss

    def call_back(self, epoch: int) -> None:
        """End this epoch for the callbacks, and begin the next for the members that go on."""
        if not (isinstance(self.way, Groups) and self._callbacks):
            return
        self.way.lend(self._latest, optimizers=True)
        active, stops = self.active, np.array(self._stopper.stop_epoch.numpy())
        failed = self._stopper.failed.numpy()
        for slot in np.flatnonzero(self._latest).tolist():
            own, logs = self._callbacks[slot], self.logs[slot][-1]
            if self.way.validates:
                own.on_test_begin()
                own.on_test_end({n[4:]: v for n, v in logs.items() if n.startswith("val_")})
            for callback in own.callbacks:  # the list would give them a copy of the logs
                # Weights that are not finite can give a finite loss, and must not become the best.
                if not (failed[slot] and isinstance(callback, keras.callbacks.EarlyStopping)):
                    callback.on_epoch_end(epoch, logs)
            if self._members[slot].model.stop_training:
                active[slot], stops[slot] = False, epoch
            elif active[slot]:
                own.on_epoch_begin(epoch + 1)
        self._stopper.active.assign(active)
        self._stopper.stop_epoch.assign(stops)
        self.way.take_back(self._latest)

    def revive(self) -> None:
        """Let the members that have stopped go on, for an experiment on a later epoch."""
        self._reset()
        for member in self._members:
            member.model.stop_training = False

    def end(self) -> list[Outcome]:
        """Leave each member with the weights that it returns."""
        way, outcomes = self.way, self._stopper.outcomes()
        kept = np.array([self._patient or own.status == "nan" for own in outcomes])
        last = way.weights()
        way.set_weights(np.where(kept[:, None], self._stopper.returned_weights(last), last))
        averages = any(member.model.optimizer.use_ema for member in self._members)
        if not (isinstance(way, Groups) and (self._callbacks or averages)):
            return outcomes
        way.lend(everyone := np.ones_like(kept), optimizers=True)
        for member, keeps in zip(self._members, kept, strict=True):
            if not keeps:
                member.model.optimizer.finalize_variable_values(member.model.trainable_weights)
        for slot, own in enumerate(self._callbacks):
            own.on_train_end(self.logs[slot][-1])
            outcomes[slot] = _as_restored(outcomes[slot], own.callbacks)
        way.take_back(everyone)
        return outcomes

    def _judgement(self, data: Data) -> tuple[()]:
        training, loss, finite = data["losses"]
        losses = Losses(training, loss, loss, loss[:, None][:, :0], finite)
        self._stopper.observe(data["epoch"], losses, data["weights"])
        return ()


def _as_restored(outcome: Outcome, callbacks: list[Any]) -> Outcome:
    for callback in callbacks:
        restores = isinstance(callback, keras.callbacks.EarlyStopping) and callback.best_weights
        if restores and outcome.best_epoch is not None:
            outcome = outcome._replace(best_epoch=callback.best_epoch)
    return outcome
