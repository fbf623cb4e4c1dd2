"""`pytest --runcard`, run as a user runs it."""

import sys
from xml.etree import ElementTree

import pytest
from support import BASIC, read_report, statuses

from n3check import BadInput, CheckResult
from n3check.core.check_names import DEFAULT_CHECKS
from n3check.driver.run import Run

SHORT = ("--n3check-set=parameters.epochs=10", "--n3check-set=n3check.diagnose=false")


@pytest.fixture
def run(pytester):
    pytester.makepyfile(test_other="def test_other(): assert False")
    return pytester.runpytest_subprocess


@pytest.mark.waits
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


@pytest.mark.waits
def test_a_check_that_cannot_run_exits_125(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert run("--runcard=basic.yml", "--n3check-device=gpu").ret == 125


@pytest.mark.waits
def test_a_bad_runcard_exits_2_before_any_fit(run, pytester):
    pytester.makefile(".yml", bad=BASIC.replace("epochs: 450", "epochs: -1"))
    result = run("--runcard", "basic.yml", "--runcard", "bad.yml")
    assert result.ret == 2
    output = result.stdout.str() + result.stderr.str()
    assert "bad.yml: parameters.epochs" in output
    assert "passed" not in output


@pytest.mark.waits
def test_a_path_adds_its_tests(run):
    result = run("--runcard=basic.yml", "--collect-only", "-q", "test_other.py")
    result.stdout.fnmatch_lines(["test_other.py::test_other", "basic.yml::inputs", "6 tests*"])


@pytest.mark.waits
def test_without_a_runcard_the_plugin_does_nothing(run):
    run().assert_outcomes(failed=1)


@pytest.fixture
def quick(pytester, monkeypatch):
    """Runs pytest in this process, with no fit. Checks pass, but for those with another status."""

    def run(*words, **others):
        def outcome(self, name):
            if isinstance(status := others.get(name, "pass"), BaseException):
                raise status
            return self.results.setdefault(name, CheckResult(name, status, "made up"))

        monkeypatch.setattr(Run, "check", outcome)
        return pytester.runpytest_inprocess(*words, no_reraise_ctrlc=True)

    monkeypatch.setattr("n3check.report.page._figures", lambda *_: [])
    pytester.makepyfile(test_mine="def test_mine(): pass")
    return run


def fates(folder):
    return {entry["check"]: entry["fate"] for entry in read_report(folder)["account"]}


def said(result):
    return result.stdout.str() + result.stderr.str()


CHECKED = ("--runcard", "basic.yml", "--n3check-out=.")


@pytest.mark.slow
@pytest.mark.waits
def test_with_xdist_in_addopts_a_fault_ends_in_disagree(run, pytester):
    pytester.makeini("[pytest]\naddopts = -n 2")
    result = run(*CHECKED, "--fault", "shared-clip-norm", "--n3check-checks=inputs,losses", *SHORT)
    assert (result.ret, read_report(pytester.path)["verdict"]) == (1, "disagree")
    assert statuses(pytester.path) == {"inputs": "pass", "losses": "fail"}


@pytest.mark.parametrize("words", ["-n auto", "-n2 --dist loadfile", "--dist each --tx 2*popen"])
def test_xdist_changes_no_verdict(quick, pytester, words):
    result = quick(*CHECKED, "test_mine.py", *words.split(), nan="error")
    assert (result.ret, read_report(pytester.path)["verdict"]) == (125, "untested")
    result.assert_outcomes(passed=5, failed=1)
    assert "pytest-xdist is off" in said(result)


def test_another_python_for_xdist_is_refused(quick):
    result = quick(*CHECKED, "-d", "--tx", f"popen//python={sys.executable}")
    assert (result.ret, "run only in pytest's own process" in said(result)) == (2, True)


@pytest.mark.parametrize(
    "words",
    [
        "--fault shared-clip-norm", "--fault=", "--n3check-fault=x", "--n3check-device gpu",
        "--n3check-set a=1", "--n3check-out=. -n2", "--n3check-subject=", "@words.txt",
    ],
)  # fmt: skip
def test_an_option_without_a_runcard_is_bad_input(quick, pytester, words):
    pytester.makefile(".txt", words="--fault\nshared-clip-norm")
    result = quick("test_mine.py", *words.split())
    assert (result.ret, "needs --runcard" in said(result)) == (2, True)


def test_options_in_addopts_wait_for_a_runcard(quick, pytester):
    pytester.makeini("[pytest]\naddopts = --fault shared-clip-norm --n3check-replicas 1-2")
    quick().assert_outcomes(passed=1)
    assert "planted fault: shared-clip-norm" in said(quick("--runcard=basic.yml"))


OWN_OPTIONS = """
def pytest_addoption(parser):
    parser.addoption("--runcard", default="none")
    parser.addoption("--fault", action="store_true")
"""


@pytest.mark.parametrize("place", ["conftest", "tests/conftest", "tests/deep/conftest", "theirs"])
def test_a_project_keeps_its_own_options(quick, pytester, place):
    test = "def test_it(pytestconfig): print(*map(pytestconfig.getoption, ('runcard', 'fault')))"
    pytester.makepyfile(**{place: OWN_OPTIONS, "tests/deep/test_it": test})
    pytester.makeini("[pytest]\npythonpath = .\naddopts = -s" + " -p theirs" * (place == "theirs"))
    assert "none False" in said(quick())
    theirs = ("tests/deep", "--runcard", "basic.yml", "--fault")
    result = quick(*theirs)
    result.assert_outcomes(passed=1)
    assert "basic.yml True" in said(result)
    result = quick(*theirs, "--n3check-runcard=quick.yml", "--n3check-fault=shared-clip-norm")
    result.stdout.fnmatch_lines(["*basic.yml True", "*n3check: quick.yml*", "planted fault: *"])


def test_a_runcards_path_hides_no_conftest(quick, pytester):
    option = "def pytest_addoption(parser): parser.addoption('--theirs')"
    pytester.makepyfile(**{"tests/conftest": option})
    pytester.makefile(".yml", **{"cards/my card": BASIC})
    quick("--runcard", "cards/my card.yml", "--theirs=1").assert_outcomes(passed=5)
    quick("--runcard=cards/my card.yml", "--theirs=1").assert_outcomes(passed=5)


def test_a_conftest_may_load_the_plugin(quick, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest("pytest_plugins = ['n3check.plugin']")
    quick("--runcard", "basic.yml").assert_outcomes(passed=5)


@pytest.mark.parametrize("words", [("-k", "not nan"), ("--deselect", "basic.yml::nan")])
def test_a_deselected_check_is_in_the_account(quick, pytester, words):
    result = quick(*CHECKED, *words)
    assert (result.ret, fates(pytester.path)["nan"]) == (0, "left out")
    result.stdout.fnmatch_lines(["left out*the check nan (it was deselected*"])


def test_the_last_failure_alone_fails_again(quick, pytester):
    quick(*CHECKED, nan="fail")
    assert quick(*CHECKED, "--lf", nan="fail").ret == 1
    assert fates(pytester.path) == dict.fromkeys(DEFAULT_CHECKS, "left out") | {"nan": "compared"}


@pytest.mark.parametrize("flag", ["-x", "--stepwise"])
def test_checks_that_an_early_end_cut_off_do_not_agree(quick, pytester, flag):
    assert quick(*CHECKED, "--runcard=sgd.yml", flag, losses="fail").ret == 1
    assert read_report(pytester.path / "basic.yml")["verdict"] == "disagree"
    assert set(fates(pytester.path / "sgd.yml").values()) == {"unexplained"}


def test_a_check_that_another_plugin_ends_does_not_agree(quick, pytester):
    assert quick(*CHECKED, nan=pytest.fail.Exception("Timeout")).ret != 0
    assert read_report(pytester.path)["verdict"] == "untested"


@pytest.mark.waits
def test_an_earlier_report_stays_only_if_nothing_was_to_run(quick, pytester):
    quick(*CHECKED)
    earlier = (report := pytester.path / "report.json").read_text()
    for words in ("--collect-only", "--setup-plan", "--n3check-checks=baseline"):
        quick(*CHECKED, words)
        assert report.read_text() == earlier
    assert (quick(*CHECKED, nan=BadInput("wrong")).ret, report.read_text()) == (2, earlier)
    assert quick(*CHECKED, "test_mine.py", "-k", "mine").ret == 0
    assert read_report(pytester.path)["verdict"] == "untested"
    assert (quick(*CHECKED, nan=KeyboardInterrupt()).ret, report.exists()) == (130, False)


def test_the_folders_of_earlier_runcards_go_and_those_of_other_runs_stay(quick, pytester):
    quick("--runcard=quick.yml", "--n3check-out=out/quick.yml")
    quick("--runcard=basic.yml", "--runcard=sgd.yml", "--n3check-out=out")
    quick("--runcard=basic.yml", "--n3check-out=out")
    left = sorted(path.name for path in (pytester.path / "out").iterdir())
    assert left == ["quick.yml", "report.html", "report.json"]
