"""What `resume`, `repeat` and `stopping` say of a `KerasFit`. An exception stands in for a kill."""

import os
import pickle

import keras
import numpy as np
import pytest
from support import causes_of, diagnosed_here

import n3check
from n3check.core.errors import CouldNotRun, Crashed
from n3check.probe.segment import Segment

pytestmark = pytest.mark.keras

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = X[:, :1] * X[:, 1:2]
LOSSES = [5.0, 3.0, 4.0, 4.5, 4.0, 4.0, 1.0, 2.0]


@pytest.fixture(autouse=True)
def _kills(monkeypatch):
    def die():
        raise CouldNotRun("killed")

    def die_in_write(segment, record):
        record.files = segment.files()
        segment.leave(record)
        (segment.folder / (segment.folder / "next").read_text()).write_bytes(b"cut")
        die()

    monkeypatch.setattr("n3check.fits.keras.watch.die", die)
    monkeypatch.setattr(Segment, "die_in_next_write", die_in_write)


def build(seed=1):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1, 0.5), "mse")
    model.optimizer.build(model.trainable_weights)
    return model


def checkpointed(*faults):
    """Its steps are made by hand, since only the checkpoints are under test."""

    def train(seed, folder, watch):
        model, path, first = build(), folder / "saved", 0
        (folder / "next").write_text("saved" if "in place" in faults else "partial")
        variables, rate = (
            [*model.variables, *model.optimizer.variables],
            model.optimizer.variables[1],
        )
        if files := sorted(folder.glob("[ps]*" if "loads any" in faults else "saved")):
            if files[0].read_bytes() == b"cut":
                raise Crashed("the file is cut short")
            first, values = pickle.loads(files[0].read_bytes())
            for variable, value in zip(variables, values, strict=True):
                if "optimizer" not in faults or any(variable is own for own in model.variables):
                    variable.assign(value)
        callbacks = keras.callbacks.CallbackList(watch(), model=model, epochs=10)
        shuffler = np.random.default_rng(0)
        for epoch in range(first, 10):
            callbacks.on_epoch_begin(epoch)
            callbacks.on_train_batch_begin(0)
            model.optimizer.apply([w * w for w in model.get_weights()], model.trainable_weights)
            if "shuffle" in faults:
                model.train_on_batch(shuffler.permutation(X), Y)
            callbacks.on_train_batch_end(0)
            callbacks.on_epoch_end(epoch)
            early = [variable.numpy() for variable in variables]
            rate.assign(rate * 0.9)
            values = (
                early if "late rate" in faults else [variable.numpy() for variable in variables]
            )
            path.write_bytes(pickle.dumps((epoch + 1, values)))

    return n3check.KerasFit(train)


def test_a_right_checkpoint_passes():
    assert causes_of(diagnosed_here(checkpointed(), "resume")) == "pass"


def test_a_rate_that_is_saved_too_early_is_a_lag_and_no_lost_optimizer():
    found = diagnosed_here(checkpointed("late rate"), "resume").divergence
    assert (found.cause, found.place, found.phase) == (None, "learning_rate", "saving")
    assert (found.traits, found.others) == (("lag",), ())


def test_independent_failures_come_together_and_accepting_one_hides_no_other():
    fit = checkpointed("optimizer", "in place")
    result = diagnosed_here(fit, "resume")
    assert causes_of(result) == ["optimizer-not-restored", "checkpoint-overwritten-in-place"]
    assert result.divergence.others[0].place == "saved"
    assert "n3check.Resume" in result.divergence.advice
    result = diagnosed_here(fit, "resume", ["optimizer-not-restored"])
    assert (result.status, causes_of(result)) == ("fail", ["checkpoint-overwritten-in-place"])


@pytest.mark.slow
def test_a_lost_order_is_hidden_neither_by_a_lost_optimizer_nor_by_a_crash():
    result = diagnosed_here(checkpointed("optimizer", "shuffle", "in place"), "resume")
    assert causes_of(result) == [
        "optimizer-not-restored",
        "shuffle-not-restored",
        "checkpoint-overwritten-in-place",
    ]


def test_loading_an_unfinished_file_is_not_taken_for_overwriting():
    found = diagnosed_here(checkpointed("loads any"), "resume").divergence
    assert (found.cause, found.place) == (None, "partial")


def train_and_tune(seed, folder, watch):
    (model := build()).fit(X, Y, verbose=0, callbacks=watch())
    model.fit(X, Y + np.random.default_rng(list(os.urandom(4))).normal(), verbose=0)


def test_a_later_call_of_fit_is_watched_without_being_told():
    found = diagnosed_here(n3check.KerasFit(train_and_tune, seed=1), "repeat").divergence
    assert (found.epoch, found.quantity) == (1, "loss term loss (epoch 0 of call 2 of fit)")


class Late(keras.callbacks.EarlyStopping):
    def on_epoch_end(self, epoch, logs=None):
        super().on_epoch_end(epoch, logs)
        self.model.stop_training = self.wait > self.patience


class Aliasing(keras.callbacks.EarlyStopping):
    def on_train_end(self, logs=None):
        self.best_weights = self.model.get_weights()


def scripted(stopper, **options):
    def train(seed, folder, watch):
        (model := build()).stop_training = False
        callbacks = keras.callbacks.CallbackList(watch([stopper()]), model=model, epochs=8)
        callbacks.on_train_begin()
        for epoch, loss in enumerate(LOSSES):
            callbacks.on_epoch_begin(epoch)
            callbacks.on_train_batch_begin(0)
            model.weights[1].assign([epoch + 1])
            callbacks.on_train_batch_end(0)
            callbacks.on_epoch_end(epoch, {"val_loss": loss})
            if model.stop_training:
                break
        callbacks.on_train_end()

    return diagnosed_here(n3check.KerasFit(train, **options), "stopping")


@pytest.mark.filterwarnings("ignore:Early stopping conditioned")
@pytest.mark.parametrize(
    ("kind", "settings", "declared", "status", "quantity"),
    [
        (keras.callbacks.EarlyStopping, {}, None, "pass", None),
        (keras.callbacks.EarlyStopping, {}, 2, "pass", None),
        (keras.callbacks.EarlyStopping, {"mode": "max", "baseline": 6}, None, "pass", None),
        (
            keras.callbacks.EarlyStopping,
            {"min_delta": 2, "start_from_epoch": 1},
            None,
            "pass",
            None,
        ),
        (keras.callbacks.EarlyStopping, {}, 3, "fail", "stop epoch"),
        (keras.callbacks.EarlyStopping, {"monitor": "val_los"}, None, "fail", "quantity"),
        (Late, {}, 2, "fail", "stop epoch"),
        (Late, {}, None, "error", "stop epoch"),
        (Aliasing, {}, 2, "fail", "epoch of the returned weights"),
    ],
)
def test_stopping(kind, settings, declared, status, quantity):
    settings = {"patience": 2, "mode": "min", "restore_best_weights": True} | settings
    result = scripted(lambda: kind(**settings), patience=declared)
    assert result.status == status, result
    assert result.divergence.quantity.startswith(quantity) if quantity else not result.divergence


def test_a_fit_without_a_stopper_has_no_stopping_to_pass():
    assert scripted(keras.callbacks.Callback).status == "skip"
