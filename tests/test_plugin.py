"""`pytest --runcard`, run as a user runs it."""

from xml.etree import ElementTree

import pytest
from support import BASIC, read_report, statuses

from n3check.runcard.options import DEFAULT_CHECKS

SHORT = ("--n3check-set=parameters.epochs=10", "--n3check-set=n3check.diagnose=false")


@pytest.fixture
def run(pytester):
    pytester.makepyfile(test_other="def test_other(): assert False")
    return pytester.runpytest_subprocess


def test_basic_passes_its_five_checks_and_nothing_else_runs(run, pytester):
    result = run("--runcard", "basic.yml", "--junitxml=junit.xml")
    assert result.ret == 0
    result.assert_outcomes(passed=5)
    result.stdout.fnmatch_lines(["losses*pass*compared all * steps*", "verdict: agree*"])
    cases = ElementTree.parse(pytester.path / "junit.xml").iter("testcase")
    assert [case.get("name") for case in cases] == list(DEFAULT_CHECKS)


@pytest.mark.slow
def test_several_runcards_and_a_selection(run, pytester):
    options = ("-k", "inputs", "--n3check-out=out")
    result = run("--runcard", "basic.yml", "--runcard", "sgd.yml", *options)
    result.assert_outcomes(passed=2, deselected=8)
    for name in ("basic.yml", "sgd.yml"):
        assert list(statuses(pytester.path / "out" / name).values()) == ["pass"] + ["skip"] * 4


@pytest.mark.slow
def test_x_stops_at_the_first_failure(run, pytester):
    result = run("--runcard=basic.yml", "--fault=shared-clip-norm", "-x", *SHORT, "--n3check-out=.")
    assert result.ret == 1
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        ["replica 1, epoch 0: update dense_0/kernel differs", "*tolerance*"]
    )
    assert read_report(pytester.path)["verdict"] == "disagree"


def test_a_check_that_cannot_run_exits_125(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert run("--runcard=basic.yml", "--n3check-device=gpu").ret == 125


def test_a_bad_runcard_exits_2_before_any_fit(run, pytester):
    pytester.makefile(".yml", bad=BASIC.replace("epochs: 450", "epochs: -1"))
    result = run("--runcard", "basic.yml", "--runcard", "bad.yml")
    assert result.ret == 2
    output = result.stdout.str() + result.stderr.str()
    assert "bad.yml: parameters.epochs" in output
    assert "passed" not in output


def test_a_path_adds_its_tests(run):
    result = run("--runcard=basic.yml", "--collect-only", "-q", "test_other.py")
    result.stdout.fnmatch_lines(["test_other.py::test_other", "basic.yml::inputs", "6 tests*"])


def test_without_a_runcard_the_plugin_does_nothing(run):
    run().assert_outcomes(failed=1)
