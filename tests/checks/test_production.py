"""A stack that is trained in blocks, audited while it runs, or too large for the memory."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pytest
from in_process import n3check
from support import problem_of, sides_of

from n3check.checks import baseline
from n3check.checks.audit import choose_epochs, default_steps
from n3check.checks.suite import run_check
from n3check.core.fit import CHUNK
from n3check.core.result import CheckResult, Divergence
from n3check.diagnose import runner
from n3check.diagnose.diagnoser import Diagnoser
from n3check.fits.pdf import stacked_tables
from n3check.fits.stacked import blocks
from n3check.fits.stacked.fit import StackedFit
from n3check.probe.plan import Plan, Poison, Twin

pytestmark = pytest.mark.keras

#: Three blocks, of which the last is not full. The replicas stop at many different epochs.
PROBLEM = problem_of(
    "quick.yml",
    {
        "n3check.replicas": "1-12",
        "parameters.epochs": 200,
        "parameters.stopping_patience": 0.15,
        "parameters.optimizer.learning_rate": 0.05,
    },
)
REPLICAS = tuple(PROBLEM.card.n3check.replicas)
GOOD = CheckResult("losses", "pass", "")


class InProcess:
    """What a worker offers for a fit in stages. It notes what happens, and may spoil a step."""

    def __init__(self, fit, spoil=lambda steps: None):
        self._fit, self._spoil, self.events = fit, spoil, []

    def __getattr__(self, method):
        return getattr(self._fit, method)

    @cached_property
    def go_on(self):
        def ahead(epochs):
            self.events.append("training")
            steps = self._fit.go_on(epochs)
            self._spoil(steps or {})
            return lambda: steps

        call = partial(self._fit.go_on)
        call.ahead = ahead
        return call


@pytest.fixture(scope="module")
def sides():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_LARGE", 2000)  # one group's matrices are sliced, not copied
        sides = sides_of(PROBLEM, audit_steps=240)
        sides.trace  # noqa: B018
    return sides


def staged(sides, subject):
    def progress(label, done, total):
        subject.events.append(label)

    return replace(sides, subject=subject, in_stages=True, progress=progress, evidence={})


@pytest.mark.parametrize("check", ["losses", "stopping", "nan"])
def test_replicas_in_blocks_pass(sides, check):
    assert len({own.outcome.stop_epoch for own in sides.trace.replicas.values()}) > 5
    result = run_check(check, sides)
    assert result.status == "pass", result


def test_a_replica_that_moves_to_another_block_keeps_every_bit(sides):
    without = sides.subject.run(Plan(REPLICAS, poison=Poison(1, 0))).replicas
    assert without[1].outcome.stop_epoch == 0
    for number in REPLICAS[1:]:
        np.testing.assert_array_equal(without[number].digests, sides.trace.replicas[number].digests)


def test_blocks_of_stopped_replicas_are_not_computed(monkeypatch):
    calls, right = [], blocks.backend.gather_calls

    def counting(function, count, *others):
        import tensorflow as tf

        tf.numpy_function(calls.append, [count], [])
        return right(function, count, *others)

    monkeypatch.setattr(blocks.backend, "gather_calls", counting)
    StackedFit(PROBLEM).run(Plan(REPLICAS))
    assert calls[0] == 3
    assert calls[-1] <= 1
    assert calls == sorted(calls, reverse=True)


def test_an_audit_in_stages_sees_the_same_fit_and_the_same_steps(sides):
    subject = InProcess(sides.subject)
    result = run_check("losses", followed := staged(sides, subject))
    assert result.status == "pass", result
    assert result.details["chosen"] < result.details["steps"]
    audits = [i for i, event in enumerate(subject.events) if event.startswith("checking epoch")]
    assert "training" in subject.events[audits[0] :]
    for number, own in sides.trace.replicas.items():
        np.testing.assert_array_equal(followed.trace.replicas[number].digests, own.digests)
        assert list(followed.trace.replicas[number].steps) == list(own.steps)


@pytest.mark.parametrize("in_short", [False, True])
def test_an_audit_in_stages_finds_one_late_wrong_step(sides, in_short):
    spoiled = []

    def spoil(steps):
        for number, epoch in ((n, e) for n, own in steps.items() for e in own if not spoiled):
            steps[number][epoch].after[0] *= 1.01
            spoiled.append((number, epoch))

    subject = InProcess(sides.subject, spoil)
    checks = runner.CheckRunner(followed := staged(sides, subject), ())
    divergence = (checks.in_short if in_short else checks.plain.result)("losses").divergence
    assert [(divergence.replica, divergence.epoch)] == spoiled
    assert ("trace" in vars(followed)) != in_short  # a fit that is broken off leaves none
    assert divergence.epoch >= 63


@pytest.mark.parametrize(("count", "epochs"), [(100, 5000), (100, 17_000), (4, 17_000)])
def test_a_production_audit_meets_every_edge_and_every_replica(count, epochs):
    problem, replicas = PROBLEM.lasting(epochs), range(1, count + 1)
    audit = choose_epochs(problem, replicas, default_steps(problem, replicas), step_bytes=20_000)
    assert sum(map(len, audit.values())) <= epochs / 4
    assert all({0, 1} <= own for own in audit.values())
    for edge in {*range(CHUNK, epochs, CHUNK), *problem.training.schedule}:
        assert any({edge - 1, edge} <= own for own in audit.values())


@pytest.mark.parametrize("count", [301, 401, 1000, 10_000])
def test_an_audit_of_many_replicas_meets_every_edge(count):
    problem, replicas = PROBLEM.lasting(1100), range(1, count + 1)
    audit = choose_epochs(problem, replicas, default_steps(problem, replicas), step_bytes=2000)
    for edge in {*range(CHUNK, 1100, CHUNK), *problem.training.schedule}:
        assert sum({edge - 1, edge} <= own for own in audit.values()) > 10


def test_a_sparse_audit_says_what_it_cannot_show(sides):
    assert "too sparse" in run_check("losses", sides).summary
    whole = replace(sides, until=3, evidence={})
    assert "too sparse" not in run_check("losses", whole).summary


@pytest.mark.parametrize("later", [(), range(3, CHUNK)])
def test_a_difference_that_breaks_a_fit_off_stands_though_it_comes_once(sides, later, monkeypatch):
    def go_on(epochs):
        steps = sides.subject.go_on(epochs)
        if not fits:
            for step in (steps[5][1], *(steps[4][e] for e in later if e in steps[4])):
                step.after[0] *= 1.01
        fits.append(epochs)
        return steps

    subject, fits = InProcess(sides.subject), []
    go_on.ahead = subject.go_on.ahead  # so that only the first stage of each fit is spoiled
    subject.go_on = go_on
    monkeypatch.setattr(runner, "_LONG_FIT", 100)
    divergence = runner.CheckRunner(staged(sides, subject), ()).diagnosed("losses").divergence
    assert (divergence.replica, divergence.epoch, divergence.cause) == (5, 1, None)
    assert "when the fit ran again" in divergence.advice
    assert len(fits) == 2  # the first was broken off


@pytest.mark.slow
def test_running_means_are_named_from_a_sparse_audit():
    sparse = "--set=parameters.epochs=121", "--set=n3check.audit_steps=24", "--checks=losses"
    fault = "--fault=running-mean-losses", "--xfail=running-mean-losses"
    _, text = n3check("run", "schedule.yml", *sparse, *fault)
    assert "accepted: running-mean-losses" in text


@pytest.mark.parametrize("wrong", [False, True])
def test_only_a_difference_in_its_first_epochs_breaks_a_long_fit_off(sides, wrong, monkeypatch):
    def spoiled(steps):
        if wrong and 1 in steps:
            steps[1].after[0] *= 1.01

    def go_on(epochs):
        spoiled((steps := sides.subject.go_on(epochs))[3])
        return steps

    def run(plan):
        looks.append(plan.until)
        spoiled((trace := sides.subject.run(plan)).replicas[3].steps)
        return trace

    subject, looks = InProcess(sides.subject), []
    go_on.ahead = subject.go_on.ahead
    subject.go_on, subject.run = go_on, run
    monkeypatch.setattr(runner, "_LONG_FIT", 100)
    failed = CheckResult.failed("losses", Divergence(3, 1, "", 0, 1, "", cause="tf32"))
    monkeypatch.setattr(
        Diagnoser, "diagnosed", lambda self, name: failed if self.result(name).divergence else GOOD
    )
    assert runner.CheckRunner(own := staged(sides, subject), ()).diagnosed("losses") is (
        failed if wrong else GOOD
    )
    assert (looks, own.can_follow) == (([3], True) if wrong else ([], False))


def test_a_baseline_steps_within_the_whole_stack(sides, monkeypatch):
    stacks, step = set(), sides.subject.step
    monkeypatch.setattr(
        sides.subject, "step", lambda e, own: stacks.add(tuple(own)) or step(e, own)
    )
    recorded = baseline.record(sides)
    assert baseline.run(sides, recorded).status == "pass"
    assert (tuple(recorded.inputs), stacks) == (REPLICAS[:4], {REPLICAS})


def test_a_difference_in_the_first_look_stands_though_the_audit_leaves_it_out(sides, monkeypatch):
    def run(plan, right=sides.subject.run):
        if not plan.until:
            return sides.trace
        trace = right(plan)
        trace.replicas[2].steps[epoch].after[0] *= 1.01
        return trace

    epoch = 9
    assert epoch not in sides.trace.replicas[2].steps
    monkeypatch.setattr(sides.subject, "run", run)
    monkeypatch.setattr(runner, "_LONG_FIT", 100)
    monkeypatch.setattr(runner, "first_epochs", lambda steps: 10)
    monkeypatch.setattr(Diagnoser, "diagnosed", Diagnoser.result)
    divergence = runner.CheckRunner(replace(sides, evidence={}), ()).diagnosed("losses").divergence
    assert (divergence.replica, divergence.epoch) == (2, epoch)


@pytest.mark.parametrize("words", [["run"], ["fit", "--mode=parallel", "--out=trace.h5"]])
def test_a_fit_that_cannot_fit_in_memory_says_so_at_once(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    huge = "--replicas=1-10000", "--set=parameters.nodes_per_layer=[10000,10000,8]"
    status, text = n3check(*words, "basic.yml", *huge)
    assert status == 2
    assert "10,000 replicas needs at least" in text
    assert "mostly for the weights" in text


def test_steps_taken_together_have_the_bits_of_single_ones(sides):
    twins = None, Twin(1, 1), Twin(running_sums=True)
    calls = [
        (number, epoch, step.before, step.after, None, twins[epoch % 3])
        for number, own in sides.trace.replicas.items()
        for epoch, step in own.steps.items()
    ][:60]
    judge = sides.step_judge(sides.trace.replicas[1].steps[0])
    for together, call in zip(sides.reference.steps(calls), calls, strict=True):
        alone = sides.reference.step(*call)
        np.testing.assert_array_equal(judge.values(together), judge.values(alone))


def test_wide_blocks_and_tables_in_parts_agree_with_the_reference(monkeypatch):
    monkeypatch.setattr(blocks, "_LARGE_TABLES", 0)
    monkeypatch.setattr(stacked_tables, "_LARGE_FORM", 0)
    keys = {"n3check.replicas": "1-43", "parameters.epochs": 2}
    sides = sides_of(problem_of("basic.yml", keys))
    result = run_check("losses", sides)
    assert result.status == "pass", result
    model = sides.subject._stack(sides.replicas)._first.model
    assert blocks.lanes_for(model, 43) == 10
    assert max(model._tables._part_counts) > 1
