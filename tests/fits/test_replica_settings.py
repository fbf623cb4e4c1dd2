"""Settings belong to a replica, and random draws to a step. The toy fits w·x to 1 by SGD."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import keras
import numpy as np
import pytest
from keras import ops

from n3check.checks.audit import choose_epochs
from n3check.checks.sides import Sides
from n3check.checks.suite import check_traces, run_check
from n3check.core.errors import BadInput
from n3check.core.fit import no_progress
from n3check.core.job import Abilities
from n3check.fits.model import Validation
from n3check.fits.sequential.fit import SequentialFit
from n3check.formats.trace import read_trace, write_trace
from n3check.probe.observed import Ending, ObservedFit
from n3check.probe.plan import Plan
from n3check.probe.trace import Layout, Outcome
from n3check.probe.training import StoppingRule, Training
from n3check.probe.watcher import Epoch

pytestmark = pytest.mark.keras

X = np.array([0.5, -0.25, 1.0])


def sgd(rate, clipnorm=np.inf, **rule):
    """No loss falls by `delta`, so the best epoch is the first."""
    optimizer = {"class_name": "SGD", "config": {"learning_rate": rate}}
    return Training("float32", optimizer, clipnorm, StoppingRule(**rule, delta=10.0))


@dataclass(frozen=True)
class Toy:
    trainings: tuple[Training, ...]
    abilities = Abilities(scripts=False, float64_twin=False)
    settings = property(lambda self: {})
    models = property(lambda self: {"sequential": f"{__name__}:SingleToy"})
    training = property(lambda self: self.trainings[0])

    def training_of(self, replica):
        return self.trainings[replica - 1]

    def in_float64(self):
        return None


UNLIKE = Toy(
    (
        sgd(0.125, epochs=12, patience=2),
        sgd(0.03125, epochs=12, patience=5),
        sgd(0.125, clipnorm=0.5, epochs=15, patience=20),
    )
)
ALIKE = Toy(UNLIKE.trainings[:1] * 3)
REPLICAS = (1, 2, 3)
STOPS = [Outcome("good", 3, 0), Outcome("good", 6, 0), Outcome("good", 14, 0)]


class SingleToy:
    training_terms = validation_terms = ("square",)

    def __init__(self, problem, dtype):
        self.weights = {"w": keras.Variable(np.zeros(3, dtype), dtype=dtype)}

    def initial_weights(self, replica):
        return [np.full(3, -replica / 4, "float32")]

    def data(self, replica):
        return {"x": X}

    def schedules(self, replica, epoch):
        return [np.zeros(1)]

    def training(self, data, schedule, draws):
        return (ops.sum(self.weights["w"] * data["x"] * draws.get("mask", 1.0)) - 1)[None] ** 2

    def validation(self, data, schedule):
        terms = self.training(data, schedule, {})
        return Validation(terms, terms[0], terms[:0])

    def inputs(self, _):
        return {}

    results = curves = inputs


def mask(replica, epoch):
    """For the one update of an epoch."""
    return (np.arange(3) != (replica + epoch) % 3).astype("float32")[None]


class NumpyStack:
    """It trains by `trainings`, whatever the problem says."""

    layout = Layout({"w": (3,)}, {}, ("w",), ("square",), ("square",))

    def __init__(self, replicas, trainings, dropout):
        self.replicas, self.trainings, self.dropout = replicas, trainings, dropout

    def environment(self):
        return {"backend": keras.backend.backend(), "device": "cpu"}

    def reset(self):
        self.w = np.outer(self.replicas, np.full(3, -0.25)).astype("float32")

    def state(self):
        return self.w

    def inputs(self):
        return [{} for _ in self.replicas]

    def step(self, epoch):
        before = self.w
        masks = np.vstack([mask(n, epoch) if self.dropout else np.ones(3) for n in self.replicas])
        errors = (before * X * masks).sum(1, keepdims=True) - 1
        gradients = 2 * errors * X * masks
        norms = np.linalg.norm(gradients, axis=1, keepdims=True)
        rates = np.c_[[own.optimizer["config"]["learning_rate"] for own in self.trainings]]
        scales = np.minimum(np.c_[[own.clipnorm for own in self.trainings]] / norms, 1)
        self.w = (before - rates * scales * gradients).astype("float32")
        loss = (self.w @ X - 1) ** 2
        columns = errors**2, norms, loss, loss[:, None], loss, masks[:, :0]
        return Epoch(before, self.w, *(column.astype("float32") for column in columns))

    def train(self, watcher):
        stops = [min(own.rule.patience + 1, own.rule.epochs - 1) for own in self.trainings]
        epochs = [self.step(epoch) for epoch in range(max(stops) + 1)]
        for epoch in epochs:
            watcher.add(epoch)
        return Ending([Outcome("good", stop, 0) for stop in stops], epochs[0].after, {}, {})


class NumpyFit(ObservedFit):
    def __init__(self, trainings, dropout=None):
        super().__init__(UNLIKE, no_progress)
        self._trainings, self._dropout = trainings, dropout

    def _build(self, replicas):
        return NumpyStack(replicas, self._trainings, self._dropout)

    def run(self, plan):
        trace = super().run(plan)
        for number, own in trace.replicas.items() if self._dropout == "recorded" else ():
            for epoch, step in own.steps.items():
                own.steps[epoch] = replace(step, draws={"mask": mask(number, epoch)})
        return trace


@pytest.fixture(scope="module")
def reference():
    return SequentialFit(UNLIKE)


def check(name, reference, trainings=UNLIKE.trainings, dropout=None):
    subject = NumpyFit(trainings, dropout)
    sides = Sides(subject, reference, reference, nullcontext, nullcontext, UNLIKE, REPLICAS, 1000)
    return run_check(name, sides)


@pytest.mark.parametrize("name", ["losses", "stopping", "trajectory"])
def test_replicas_with_their_own_settings_agree(reference, name):
    result = check(name, reference)
    assert result.status == "pass", result


@pytest.mark.parametrize(("name", "quantity"), [("losses", "update w"), ("stopping", "stop epoch")])
def test_the_first_settings_for_all_fail(reference, name, quantity):
    result = check(name, reference, ALIKE.trainings)
    assert result.status == "fail"
    assert (result.divergence.replica, str(result.divergence.quantity)) == (2, quantity)


def test_the_first_clipping_norm_for_all_fails(reference):
    unclipped = [replace(own, clipnorm=np.inf) for own in UNLIKE.trainings]
    assert check("losses", reference, unclipped).divergence.replica == 3


@pytest.mark.parametrize(("dropout", "status"), [("recorded", "pass"), ("hidden", "fail")])
def test_a_step_is_reproduced_only_with_its_draws(reference, dropout, status):
    assert check("losses", reference, dropout=dropout).status == status


def test_a_stored_trace_keeps_the_rule_of_each_replica(reference, tmp_path):
    write_trace(reference.run(Plan(REPLICAS)), tmp_path / "trace.h5")
    trace = read_trace(tmp_path / "trace.h5")
    assert [own.outcome for own in trace.replicas.values()] == STOPS
    assert list(map(trace.rule_of, REPLICAS)) == [own.rule for own in UNLIKE.trainings]
    assert {r.name: r.status for r in check_traces(trace, trace)}["stopping"] == "pass"
    assert reference.run(Plan((2,))).rules is None


def test_the_audit_stays_within_the_epochs_of_each_replica():
    toy = Toy((sgd(1, epochs=5000, patience=1), sgd(1, epochs=100, patience=1)))
    audit = choose_epochs(toy, (1, 2), steps=80, step_bytes=1)
    assert max(audit[2]) < 100 < max(audit[1])


def test_the_reference_refuses_optimizers_with_unlike_moments():
    adam = replace(ALIKE.training, optimizer={"class_name": "Adam", "config": {}})
    with pytest.raises(BadInput, match="replica 2 has other moments"):
        SequentialFit(Toy((ALIKE.training, adam))).start((1, 2))
