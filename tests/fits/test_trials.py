"""`trial_specs`: each replica takes its network, optimizer and stopping from a trial of a scan."""

import json
import shutil

import numpy as np
import pytest
from in_process import n3check
from support import assert_agreement, problem_of, sides_of

from n3check.checks import baseline
from n3check.checks.suite import run_check
from n3check.core.errors import BadInput
from n3check.formats.baseline import read_baseline, write_baseline
from n3check.formats.folders.runcards import differences, training_settings
from n3check.formats.runcard.reader import SHIPPED, overridden, read_content
from n3check.probe.plan import Plan

TRIES = "nnfit/replica_1/tries.json"
THREE = {"trial_specs.number_of_trials": 3}


@pytest.fixture
def scan(tmp_path):
    """Gives the keys for a copy of the shipped scan, with its trials changed."""

    def scan(change):
        folder = shutil.copytree(SHIPPED / "toy-scan", tmp_path / "scan", dirs_exist_ok=True)
        trials = json.loads((folder / TRIES).read_text())
        changed = change(trials)
        text = changed if isinstance(changed, str) else json.dumps(trials)
        (folder / TRIES).write_text(text, encoding="utf-8")
        return {"trial_specs.hyperscan": str(folder)}

    return scan


def optimizers(keys):
    problem = problem_of("nnpdf41.yml", keys)
    return [problem.training_of(n).optimizer["class_name"] for n in (1, 2, 3, 4)]


def values(trial):
    return trial["misc"]["space_vals"]


def test_a_replica_takes_the_trial_of_its_number_among_the_best_after_thermalization():
    assert optimizers(THREE) == ["Adam", "RMSprop", "Nadam", "Adam"]
    assert optimizers({"trial_specs.thermalization": 0}) == ["Nadam", "SGD", "Nadam", "SGD"]


def test_an_unfinished_trial_does_not_count_and_one_without_a_loss_comes_last(scan):
    assert optimizers(scan(lambda t: t[0].update(state=0)))[:2] == ["RMSprop", "Nadam"]
    assert optimizers(scan(lambda t: t[3]["result"].update(loss=np.nan)))[:2] == ["RMSprop", "Adam"]


def test_a_trial_sets_the_first_positivity_multiplier_and_an_override_sets_all_trials():
    keys = {"parameters.positivity.initial": 7, "trial_specs.override.epochs": 200}
    problem = problem_of("nnpdf41.yml", keys)
    penalties = [problem.of_replica(n).positivity[0] for n in (2, 3)]
    assert [(own.initial, own.growth) for own in penalties] == [(100, 10), (30, (1e4 / 30) ** 0.5)]
    assert [problem.training_of(n).rule.patience for n in (2, 3)] == [40, 20]


def test_a_null_override_gives_the_default_or_is_refused():
    own = problem_of("nnpdf41.yml", {"trial_specs.override.learning_rate": None}).training_of(2)
    assert own.optimizer == {"class_name": "Nadam", "config": {"learning_rate": 0.001}}
    with pytest.raises(BadInput, match="has no epochs"):
        problem_of("nnpdf41.yml", {"trial_specs.override.epochs": None})


@pytest.mark.parametrize(("replicas", "noted"), [("1-2", True), ("1-3", False), ("1", False)])
def test_replicas_that_share_no_stack_are_pointed_out(replicas, noted):
    text = n3check("run", "nnpdf41.yml", "--dry-run", "--replicas", replicas).text
    assert ("use --replicas 1,3" in text) == noted


def test_a_fit_does_not_write_over_its_scan(scan):
    (folder,) = scan(lambda trials: None).values()
    words = "fit", "nnpdf41.yml", "--mode=parallel", f"--set=trial_specs.hyperscan={folder}"
    assert "is an input" in n3check(*words, "--out", f"{folder}/{TRIES}").text


@pytest.mark.parametrize(
    ("keys", "known"),
    [
        ({"trial_specs": False, "closuretest": {"fakedata": False}}, []),
        ({"parameters.feature_scaling_points": False, "theorycovmatconfig": None}, []),
        ({"closuretest": {"fakedata": True}, "norm_threshold": 4}, [True, True]),
    ],
)
def test_two_fit_folders_differ_only_in_keys_that_are_on(keys, known):
    plain = read_content(SHIPPED / "basic.yml")
    found = differences(*map(training_settings, (overridden(plain, keys), plain)))
    assert [own.known for own in found] == known


def test_settings_follow_the_trials_and_not_the_folder(scan):
    def settings(change):
        return problem_of("nnpdf41.yml", scan(change)).settings

    usual = problem_of("nnpdf41.yml").settings
    assert settings(lambda t: "\ufeff" + json.dumps(t, indent=1).replace("\n", "\r\n")) == usual
    assert settings(lambda t: values(t[1]).update(epochs=91)) != usual


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: json.dumps(t)[:-9], "tries.json: is damaged"),
        (lambda t: '{"a": 1}', "tries.json: is damaged"),
        (lambda t: "[]", "0 finished trials, which is too few"),
        (lambda t: t[2].pop("result"), "trial 2 has no 'result'"),
        (lambda t: values(t[1]).pop("epochs"), "trial 1: has no epochs"),
        (lambda t: values(t[1]).update(nodes_per_layer=[5, 8]), "trial 1: .* last width is 8"),
        (lambda t: values(t[3]).update(layer_type="dense_per_flavour"), "--subject n3fit"),
    ],
)
def test_a_bad_scan_is_refused(scan, change, message):
    with pytest.raises(BadInput, match=message):
        problem_of("nnpdf41.yml", scan(change))


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        (["trial_specs.hyperscan=not-here"], 0, "nothing was run"),
        (["parameters.epochs=5"], 2, "parameters.epochs: each trial sets this"),
        (["trial_specs.override.epoch=5"], 2, "did you mean 'epochs'"),
        (["trial_specs.number_of_trials=0"], 2, "number_of_trials: must be greater"),
        (["trial_specs=false"], 2, "parameters.optimizer: is missing"),
    ],
)
def test_a_dry_run_judges_the_keys_without_the_scan(keys, status, message):
    ended = n3check("run", "nnpdf41.yml", "--dry-run", *(f"--set={key}" for key in keys))
    assert (ended.status, message in ended.text) == (status, True), ended.text


@pytest.mark.keras
def test_a_replica_among_other_trials_trains_as_under_a_runcard_of_its_own_trial():
    """The third trial is deeper and has other moments. Replica 5's stack outlasts the other."""
    problem = problem_of("nnpdf41.yml", THREE | {"n3check.replicas": "4-5"})
    sides = sides_of(problem, audit_steps=24)
    for name in ("inputs", "losses", "stopping"):
        assert run_check(name, sides).status == "pass"
    trace, plain = sides.trace, sides_of(problem.of_replica(4)).subject.run(Plan((4,)))
    assert trace.replicas[4].history.epochs < 64 < trace.replicas[5].history.epochs
    assert trace.replicas[4].outcome == plain.replicas[4].outcome
    named = trace.layout.unpack(trace.replicas[4].weights)
    for name, own in plain.layout.unpack(plain.replicas[4].weights).items():
        np.testing.assert_array_equal(named[name].ravel()[: own.size], own.ravel())
    assert not named["dense_3/kernel"].any()


@pytest.mark.slow
def test_a_fit_of_several_trials_repeats_and_resumes():
    keys = ["--set=trial_specs.number_of_trials=3", "--replicas=4-7"]
    assert n3check("run", "nnpdf41.yml", *keys, "--checks=repeat,resume").status == 0


@pytest.mark.slow
def test_one_trial_for_all_needs_no_common_layout():
    keys = {"trial_specs.number_of_trials": 1, "trial_specs.override.epochs": 3}
    assert assert_agreement(problem_of("nnpdf41.yml", keys)).trace.rules is None


@pytest.mark.slow
def test_a_stack_may_order_its_moments_otherwise_than_the_common_layout():
    """Replica 1 would get RMSprop, whose only moment is Nadam's second."""
    override = {"nodes_per_layer": [6, 5, 9], "epochs": 3}
    keys = {"trial_specs.thermalization": 2, "trial_specs.override": override}
    assert_agreement(problem_of("nnpdf41.yml", keys | {"n3check.replicas": "2,4"}))


@pytest.mark.slow
def test_a_baseline_holds_the_rule_and_the_optimizer_of_each_trial(scan, tmp_path):
    sides = sides_of(problem_of("nnpdf41.yml"))
    write_baseline(baseline.record(sides), tmp_path / "b.h5")
    recorded = read_baseline(tmp_path / "b.h5")
    assert list(recorded.probes) == [2, 4]
    assert baseline.run(sides, recorded).status == "pass"
    keys = scan(lambda t: values(t[1]).update(stopping_patience=0.2))
    found = baseline.run(sides_of(problem_of("nnpdf41.yml", keys)), recorded).divergence
    assert (found.replica, found.quantity) == (3, "patience")
