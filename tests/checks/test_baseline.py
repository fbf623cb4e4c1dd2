"""Baselines: the stored sample, recording, changes that both sides share, and bad input."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from in_process import n3check
from support import DATA, problem_of, read_report, sides_of

from n3check.checks import baseline as check
from n3check.checks import losses
from n3check.checks.baseline_file import BaselineFile
from n3check.core.errors import BadInput
from n3check.core.result import CheckResult
from n3check.fits.faults import find_fault
from n3check.formats.baseline import read_baseline, write_baseline

SAMPLE = DATA / "baseline-1.h5"


@pytest.fixture(scope="module")
def fits():
    return sides_of(problem_of("quick.yml"))


@pytest.fixture
def sides(fits):
    return sides_of(fits.problem, fits.reference, fits.subject)


@pytest.fixture
def sample():
    return read_baseline(SAMPLE)


def with_step(baseline, epoch, replica, **changes):
    step = replace(baseline.steps[epoch][replica], **changes)
    return replace(
        baseline, steps=baseline.steps | {epoch: baseline.steps[epoch] | {replica: step}}
    )


@pytest.mark.keras
def test_the_stored_sample_of_format_1_passes(sides):
    result = BaselineFile(SAMPLE, regenerate=False).run(sides, [])
    assert result.status == "pass", result.summary
    assert result.details["steps"] == 36
    assert "replica 4, 5, 6" in result.summary


@pytest.mark.keras
def test_a_recording_holds_the_steps_of_the_fit_and_passes(sides, tmp_path):
    recorded = BaselineFile.of(tmp_path / "new", True, Path("quick.yml")).run(sides, [])
    assert recorded.status == "skip", recorded.summary
    assert recorded.details["bytes"] < 150_000
    baseline = read_baseline(tmp_path / "new" / "quick.h5")
    for epoch in (0, 1, 2):
        fitted = sides.trace.replicas[5].steps[epoch]
        np.testing.assert_array_equal(baseline.steps[epoch][5].after, fitted.after)
    assert check.run(sides, baseline).status == "pass"


@pytest.mark.keras
def test_steps_that_are_not_the_fits_are_not_recorded(sides, tmp_path, monkeypatch):
    step = sides.subject.step
    monkeypatch.setattr(sides.subject, "step", lambda epoch, states: step(0, states))
    result = BaselineFile(tmp_path / "b.h5", regenerate=True).run(sides, [])
    assert result.status == "error"
    assert "taken on its own" in result.summary
    assert not list(tmp_path.iterdir())


@pytest.mark.keras
def test_a_right_fit_that_skips_to_an_epoch_wrongly_is_not_failed(sides, sample, monkeypatch):
    step = sides.subject.step
    monkeypatch.setattr(sides.subject, "step", lambda epoch, states: step(0, states))
    result = BaselineFile(SAMPLE, regenerate=False).run(sides, [])
    assert result.status == "error"
    assert result.summary.startswith("cannot be judged: taken on its own")


@pytest.mark.keras
@pytest.mark.parametrize("status", ["fail", "error"])
def test_a_fit_that_did_not_pass_replaces_nothing(sides, tmp_path, status):
    (file := tmp_path / "b.h5").write_bytes(SAMPLE.read_bytes())
    result = BaselineFile(file, regenerate=True).run(sides, [CheckResult("losses", status, "")])
    assert (result.status, result.summary) == ("error", "not recorded, since losses did not pass")
    assert file.read_bytes() == SAMPLE.read_bytes()


@pytest.mark.keras
def test_a_change_that_both_sides_share_fails_only_the_baseline(fits, sample):
    groups = tuple(replace(g, covariance=1.01 * g.covariance) for g in fits.problem.groups)
    changed = sides_of(replace(fits.problem, groups=groups))
    assert losses.run(changed).status == "pass"
    old = sample.environment | {"packages": sample.environment["packages"] | {"keras": "3.0"}}
    result = check.run(changed, replace(sample, environment=old))
    assert result.status == "fail"
    assert (result.divergence.epoch, result.divergence.quantity[:13]) == (0, "training chi2")
    assert any("keras: 3.0 -> " in line for line in result.details["table"])


@pytest.mark.keras
def test_one_late_update_that_differs_by_1_percent_fails(sides, sample):
    step = sample.steps[11][6]
    after, count = step.after.copy(), sample.layout.weight_count
    after[:count] += 0.01 * (step.after - step.before)[:count]
    found = check.run(sides, with_step(sample, 11, 6, after=after)).divergence
    assert (found.replica, found.epoch, found.quantity.split()[0]) == (6, 11, "update")


@pytest.mark.keras
def test_other_data_weights_or_rules_fail(sides, sample):
    swapped = sample.inputs | {4: sample.inputs[5]}
    reversed_weights = {backend: states[::-1] for backend, states in sample.initial.items()}
    for changes, quantity in [
        ({"inputs": swapped}, next(iter(sample.inputs[4]))),
        ({"initial": reversed_weights}, "initial "),
        ({"rule": replace(sample.rule, patience=9)}, "patience"),
        ({"dtype": "float64"}, "precision"),
    ]:
        assert check.run(sides, replace(sample, **changes)).divergence.quantity.startswith(quantity)


@pytest.mark.keras
def test_a_changed_stopper_fails(sides, sample):
    with find_fault("patience-off-by-one").planted():
        result = check.run(sides, replace(sample, steps={0: sample.steps[0]}))
    assert "in the script" in result.divergence.quantity


@pytest.mark.keras
def test_recorded_stops_that_cannot_be_replayed_are_no_pass(sides, sample, monkeypatch):
    monkeypatch.setattr(sides, "offers", lambda interface: False)
    result = check.run(sides, sample)
    assert result.status == "error"
    assert "the recorded stops" in result.summary


@pytest.mark.keras
def test_a_pass_says_what_it_did_not_see(sides, sample):
    changes = {"initial": {}, "settings": sample.settings | {"mcseed": "99"}}
    result = check.run(sides, replace(sample, steps={0: sample.steps[0]}, **changes))
    assert result.status == "pass"
    assert "holds no initial weights" in result.summary
    assert "mcseed changed" in result.summary


@pytest.mark.keras
def test_steps_without_a_finite_loss_are_no_pass(sides, sample):
    broken = {n: np.full_like(step.before, np.nan) for n, step in sample.steps[0].items()}
    result = check.run(sides, replace(sample, steps={0: sides.subject.step(0, broken)}))
    assert (result.status, result.summary) == ("error", "no recorded step has a finite loss")


DAMAGES = {
    "epochs": lambda b: replace(b, steps={10**12: b.steps[0]}),
    "replicas": lambda b: replace(b, inputs=dict(enumerate(b.inputs.values()))),
    "the rule": lambda b: replace(b, rule=replace(b.rule, patience="3")),
    "dtype": lambda b: replace(b, dtype="int8"),
    "settings": lambda b: replace(b, settings=[]),
    "initial": lambda b: replace(b, initial={"tensorflow": np.zeros((3, 2))}),
    "steps/training_terms": lambda b: replace(b, layout=replace(b.layout, training_terms=("a",))),
    "scripts": lambda b: replace(b, stops=[b.stops[0]._replace(answers=[])]),
}


@pytest.mark.parametrize("word", DAMAGES)
def test_a_file_that_contradicts_itself_is_bad_input(sample, tmp_path, word):
    write_baseline(DAMAGES[word](sample), tmp_path / "b.h5")
    with pytest.raises(BadInput, match=f"damaged: .*{word}"):
        read_baseline(tmp_path / "b.h5")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--regenerate", "name the file with --baseline"),
        ("--checks baseline", "needs a file"),
        ("--baseline absent.h5", "no such baseline; record it with --regenerate"),
        (f"--baseline {'long' * 99}.h5", "no such baseline"),
        ("--baseline .", "quick.h5: no such baseline"),
        ("--baseline cut.h5", "truncated or damaged"),
        ("--baseline trace.h5", "trace, not a baseline"),
        ("--baseline trace.h5 --regenerate", "replaces only a baseline"),
    ],
    ids=lambda text: text[:32],
)
def test_bad_input(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cut.h5").write_bytes(SAMPLE.read_bytes()[:40_000])
    Path("trace.h5").write_bytes((DATA / "parallel-1.h5").read_bytes())
    status, text = n3check("run", "quick.yml", *words.split())
    assert status == 2
    assert message in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--n3check-regenerate", "needs --runcard"),
        ("--n3check-baseline=b.h5", "needs --runcard"),
        ("--runcard=quick.yml --runcard=basic.yml --n3check-baseline=b.h5", "share a file"),
    ],
)
def test_bad_input_under_pytest(pytester, words, message):
    pytester.makepyfile("def test_other(): assert True")
    result = pytester.runpytest_inprocess(*words.split())
    assert result.ret == 2
    assert message in result.stdout.str() + result.stderr.str()


@pytest.mark.slow
def test_pytest_records_and_then_catches_another_learning_rate(pytester):
    words = ("--runcard=quick.yml", "--n3check-baseline=kept", "--n3check-checks=baseline")
    recorded = pytester.runpytest_subprocess(*words, "--n3check-regenerate")
    assert recorded.ret == 0
    recorded.assert_outcomes(passed=2, skipped=1)
    rate = "--n3check-set=parameters.optimizer.learning_rate=0.0202"
    assert pytester.runpytest_subprocess(*words, rate, "--n3check-out=.").ret == 1
    changed = read_report(pytester.path)["checks"]["baseline"]["details"]["changed"]
    assert "parameters.optimizer.learning_rate: 0.02 -> 0.0202" in changed


@pytest.mark.slow
def test_a_baseline_brings_its_own_reference_to_an_audited_fit(tmp_path):
    words = "--checks=repeat", "--set=n3check.audit_steps=12", "--regenerate", "--out", tmp_path
    status, text = n3check("run", "quick.yml", "--baseline", tmp_path / "b.h5", *words)
    assert status == 0, text
    details = read_report(tmp_path)["checks"]["losses"]["details"]
    assert details["chosen"] < details["steps"]


@pytest.mark.slow
def test_the_stored_sample_passes_on_jax():
    pytest.importorskip("jax")
    words = ("--checks", "baseline", "--baseline", SAMPLE, "--backend", "jax")
    status, text = n3check("run", "quick.yml", *words)
    assert status == 0, text
