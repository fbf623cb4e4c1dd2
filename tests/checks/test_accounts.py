"""What `run` and `compare` do not compare is named, and cannot hide a fault behind `agree`."""

import os
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from support import DATA, Altered, command, problem_of, read_report, sides_of

import n3check
from n3check.checks import losses
from n3check.checks.numerics.tolerance import Judgement, Mismatch
from n3check.checks.suite import check_traces, run_check
from n3check.core.horizon import TWINS
from n3check.core.quantity import TRAINING_LOSS
from n3check.core.result import Report
from n3check.formats.runcard.reader import SHIPPED, load_runcard
from n3check.formats.trace import read_trace, write_trace
from n3check.probe.plan import Plan
from n3check.probe.trace import Invariant

QUICK = (SHIPPED / "quick.yml").read_text()
KFOLD = "kfold: {partitions: [{datasets: [SLAC_NC_NOTFIXED_P_EM-F2]}]}\n"
#: Replica 3 starts where one ulp moves its loss by 1%, and the others do not.
NEAR_A_POLE = {
    "trvlseed": 673996438, "nnseed": 2039790686, "mcseed": 957038861, "diagonal_basis": True,
    "n3check.replicas": "2-4", "parameters.epochs": 3, "parameters.initializer": "glorot_uniform",
    "parameters.nodes_per_layer": [6, 12, 8],
    "parameters.activation_per_layer": ["relu", "relu", "linear"],
    "dataset_inputs": [{"dataset": "NMC_NC_NOTFIXED_EM-F2", "variant": "legacy"}],
}  # fmt: skip


def fates(report, words):
    return {entry.fate for _, entry in report.account if words in str(entry)}


def compared(subject, reference):
    return Report(tuple(check_traces(subject, reference)))


def changed(trace, number, **changes):
    own = replace(trace.replicas[number], **changes)
    return replace(trace, replicas=trace.replicas | {number: own})


@pytest.fixture(scope="module")
def pole():
    sides = sides_of(problem_of(overrides=NEAR_A_POLE))
    double = sides_of(sides.problem.in_float64())
    sides.vary = lambda problem: nullcontext(double)
    return sides


@pytest.mark.keras
def test_a_replica_without_a_horizon_is_compared_in_its_first_step(pole):
    result = run_check("trajectory", replace(pole, evidence={}))
    assert (result.status, result.details["horizons"][3]) == ("pass", 1)

    def overshoots(right_run, plan):
        trace = right_run(plan)
        step = trace.replicas[3].steps[0]
        trace.replicas[3].steps[0] = replace(step, after=2 * step.after - step.before)
        return trace

    faulty = replace(pole, subject=Altered(pole.subject, overshoots), evidence={})
    result = run_check("trajectory", faulty)
    assert result.status != "pass"
    assert "replica 3" in result.summary


@pytest.mark.keras
def test_a_trace_keeps_the_noise_of_a_first_epoch_that_ends_the_horizon(pole, tmp_path):
    write_trace(pole.reference.run(Plan(pole.replicas, twins=TWINS)), tmp_path / "alone")
    subject, reference = pole.trace, read_trace(tmp_path / "alone")
    assert not len(reference.replicas[3].twin_noise)
    assert compared(subject, reference).verdict == "agree"

    history = subject.replicas[3].history
    faulty = changed(subject, 3, history=history._replace(score=1.05 * history.score))
    older = changed(reference, 3, first_noise=None)
    for report in (compared(faulty, reference), compared(subject, older)):
        assert (report.verdict, fates(report, "of replica 3 (")) == ("untested", {"unexplained"})


@pytest.mark.keras
def test_a_replica_with_no_checked_step_counts_however_small_its_share(pole, monkeypatch):
    monkeypatch.setattr(losses, "MOST_UNCHECKED", 0.5)
    monkeypatch.setattr(losses, "unchecked_in_float64", lambda sides, places: places)
    doubt = Judgement("unchecked", Mismatch(TRAINING_LOSS, 1.0, 2.0, 1.0, 0.1, None))
    examine = losses.StepAuditor.__call__

    def doubting(self, replica, epoch, step):
        judged = examine(self, replica, epoch, step)
        return judged._replace(judgement=doubt) if replica == 3 else judged

    monkeypatch.setattr(losses.StepAuditor, "__call__", doubting)
    result = run_check("losses", replace(pole, evidence={}))
    assert (result.status, "all steps of replica 3" in result.summary) == ("error", True)


@pytest.fixture
def stored():
    return read_trace(DATA / "parallel-1.h5"), read_trace(DATA / "sequential-1.h5")


@pytest.mark.parametrize(("extra", "verdict"), [(1, "agree"), (5, "untested")])
def test_replicas_of_one_trace_are_named_and_must_be_few(stored, extra, verdict):
    subject, reference = stored
    more = dict.fromkeys(range(50, 50 + extra), subject.replicas[3])
    subject = replace(subject, replicas=subject.replicas | more)
    report = compared(subject, reference)
    assert report.verdict == verdict
    assert fates(report, "replica 50") == {"left out" if verdict == "agree" else "unexplained"}
    wrong_weights = changed(subject, 50, weights=subject.replicas[3].weights + 1)
    assert compared(wrong_weights, reference).verdict == "disagree"


def test_a_nan_in_the_reference_widens_no_tolerance(stored):
    def with_data(trace, change):
        start = trace.replicas[3].start
        data = change(start.inputs["pseudodata"].copy())
        data[0] = np.nan
        return changed(trace, 3, start=replace(start, inputs=start.inputs | {"pseudodata": data}))

    subject, reference = stored
    report = compared(with_data(subject, lambda data: 2 * data), with_data(reference, np.array))
    assert report.checks[0].divergence.quantity == "pseudodata"
    results = dict.fromkeys(reference.replicas[3].results, np.nan)
    assert compared(subject, changed(reference, 3, results=results)).verdict == "disagree"


def test_a_sum_rule_that_is_not_finite_is_no_pass(stored):
    subject = changed(stored[0], 3, invariants={"momentum sum rule": Invariant(np.nan, 1, 1)})
    report = compared(subject, stored[1])
    assert (report.verdict, fates(report, "momentum sum rule")) == ("untested", {"unexplained"})


@pytest.fixture
def card(tmp_path):
    def write(keys, text=QUICK):
        (tmp_path / "card.yml").write_text(text + keys)
        return tmp_path / "card.yml"

    return write


@pytest.mark.parametrize(
    ("keys", "weight", "kinds"),
    [
        ("norm_threshold: 4", 1, ["unfollowed"]),
        ("norm_threshold: null\nuse_weights_in_covmat: true\nuse_t0: true\nkfold: null", 2, []),
        ("use_weights_in_covmat: false", 1, []),
        ("use_weights_in_covmat: false", 2, ["unfollowed"]),
        ("hyperscan_config: {a: 1}\nmy_label: 3", 1, ["hyperopt", "unknown"]),
    ],
)
def test_a_key_counts_only_where_it_changes_the_fit(card, keys, weight, kinds):
    loaded = load_runcard(card(keys), {"dataset_inputs.0.weight": weight})
    assert [key.kind for key in loaded.ignored] == kinds


@pytest.mark.keras
@pytest.mark.parametrize(
    ("keys", "fault", "verdict", "named"),
    [
        (KFOLD + "my_label: 3", None, "agree", {"no fold": "left out", "my_label": "left out"}),
        ("norm_threshold: 4", None, "untested", {"norm_threshold": "unexplained"}),
        ("norm_threshold: 4", "shared-clip-norm", "disagree", {"norm_threshold": "unexplained"}),
    ],
)
def test_a_key_that_both_sides_ignore_is_named_and_excuses_no_fault(
    card, keys, fault, verdict, named
):
    overrides = {"parameters.epochs": 2, "n3check.diagnose": False}
    report = n3check.check(card(keys), checks="losses", fault=fault, overrides=overrides)
    assert report.verdict == verdict
    for words, fate in named.items():
        assert fate in fates(report, words)


@pytest.mark.waits
def test_a_trace_remembers_the_keys_that_its_fit_ignored(card, tmp_path):
    options = ("--mode", "parallel", "--set", "parameters.epochs=2", "--out", tmp_path / "trace")
    assert command("fit", card("norm_threshold: 4"), *options).returncode == 0
    result = command("compare", tmp_path / "trace", tmp_path / "trace")
    assert (result.returncode, "the key norm_threshold" in result.stdout) == (125, True)


@pytest.mark.slow
def test_the_independent_reference_follows_a_key_that_validphys_prepares(
    card, nnpdf_folder, peer_environment, tmp_path
):
    text = (nnpdf_folder / "runcards" / "basic.yml").read_text()
    dataset = "{dataset: SLAC_NC_NOTFIXED_P_EM-F2, frac: 0.75, variant: legacy_dw, weight: 2}"
    result = command(
        *("run", card(f"\nuse_weights_in_covmat: false\n{KFOLD}", text), "--out", tmp_path),
        *("--subject", "n3fit", "--reference", "independent", "--checks", "losses"),
        *("--set", f"dataset_inputs=[{dataset}]", "--set", "parameters.epochs=2"),
        *("--set", "diagonal_basis=false", "--set", "n3check.diagnose=false", "--replicas", "1-2"),
        env=os.environ | peer_environment,
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    fates = {entry["what"]: entry["fate"] for entry in read_report(tmp_path)["account"]}
    assert (fates["the key kfold"], fates.get("the key use_weights_in_covmat")) == (
        "left out",
        None,
    )
