"""Every option of the NNPDF fit gives the same steps on both sides."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_agreement, problem_of

from n3check.fits.pdf.covariance import build_groups
from n3check.fits.stacked.fit import StackedFit
from n3check.formats.bundle import OPERANDS, Observable
from n3check.formats.runcard.parameters import OPTIMIZERS
from n3check.formats.runcard.schema import BASES
from n3check.probe.plan import Plan

pytestmark = pytest.mark.keras

SHORT = {"parameters.epochs": 6, "n3check.replicas": "3-4"}


def basis(name):
    entries = [{"fl": fl, "smallx": [0.4, 0.9], "largex": [2, 4]} for fl in BASES[name]]
    layers = [5, len(entries)]
    return {
        "fitting.fitbasis": name,
        "fitting.basis": entries,
        "parameters.nodes_per_layer": layers,
    }


def activations(*names):
    return {"parameters.activation_per_layer": list(names)}


#: Each optimizer takes some of the other options along, since every fit costs a compilation.
OPTIONS = {
    "Adadelta": basis("NN31PC") | activations("relu", "linear") | {"fitting.sum_rules": "MSR"},
    "Adagrad": basis("NN31IC") | activations("elu", "square") | {"fitting.sum_rules": "VSR"},
    "Adamax": basis("EVOL") | activations("modified_tanh", "square_singlet") | {"genrep": False},
    "Amsgrad": {"fitting.sum_rules": True, "diagonal_basis": True, "threshold": 0.05},
    "RMSprop": {"dataset_inputs.0.frac": 1, "dataset_inputs.1.frac": 1},
    "Adam": {"separate_multiplicative": True, "dataset_inputs.0.weight": 3},
}


def test_the_shipped_runcards_cover_the_other_optimizers():
    assert set(OPTIMIZERS) - set(OPTIONS) == {"SGD", "Nadam"}


@pytest.mark.parametrize("optimizer", OPTIONS)
def test_both_sides_take_the_same_steps(optimizer):
    chosen = {"parameters.optimizer": {"optimizer_name": optimizer}}
    assert_agreement(problem_of("sgd.yml", SHORT | chosen | OPTIONS[optimizer]))


def test_replicas_with_one_validation_point_and_with_none():
    sides = assert_agreement(problem_of("one_point.yml"))
    assert {start.inputs["validation mask"].sum() for start in sides.starts.values()} == {0, 1}


def test_every_operation_a_broadcast_denominator_and_a_node_at_one():
    problem = problem_of("sgd.yml", SHORT | {"parameters.optimizer.clipnorm": 1})
    first, datasets = problem.groups[0].datasets[0], []
    table = first.observable.tables[0]
    table = replace(table, x=np.append(table.x[:-1], 1.0))
    for operation, count in OPERANDS.items():
        tables = [replace(table, values=np.roll(table.values, k, 0)) for k in range(count)]
        if operation == "RATIO":
            tables[1] = replace(table, values=table.values[:1])
        observable = Observable(operation, tuple(tables))
        datasets.append(replace(first, name=operation, experiment=operation, observable=observable))
    entries = [problem.card.dataset_inputs[0]] * len(OPERANDS)
    card = problem.card.model_copy(update={"dataset_inputs": entries})
    sides = assert_agreement(replace(problem, card=card, groups=build_groups(card, datasets)))
    assert len(sides.trace.layout.training_terms) == len(OPERANDS)


def test_basic_is_as_untidy_as_it_should_be():
    problem = problem_of()
    fit = StackedFit(problem)
    audit = dict.fromkeys((1, 2, 3, 4), frozenset([0]))
    recorded, plain = fit.run(Plan((1, 2, 3, 4), audit=audit)), fit.run(Plan((1, 2, 3, 4)))
    replicas = recorded.replicas.values()
    stops = {replica.outcome.stop_epoch for replica in replicas}
    assert len(stops) == 4
    assert 100 < max(stops) < problem.training.rule.epochs - 1
    assert {bool(r.start.inputs["validation mask"][-1]) for r in replicas} == {True, False}
    assert all(r.results["validation chi2"] < 5 for r in replicas)
    assert all(np.median(r.steps[0].gradient_norms) > problem.training.clipnorm for r in replicas)
    for number, replica in plain.replicas.items():  # recording changes no bit
        np.testing.assert_array_equal(replica.digests, recorded.replicas[number].digests)
