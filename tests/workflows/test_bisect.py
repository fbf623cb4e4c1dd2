"""`bisect` and `blame`, on real repositories and wheels. One test runs real fits."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from in_process import n3check
from support import COMMAND, command, read_report, refusal

from n3check.core.environment import PACKAGE
from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.fit import no_progress
from n3check.core.git import git
from n3check.core.job import Job
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence, Report
from n3check.driver.setup import Setup
from n3check.launch.source import Source
from n3check.workflows.history.bisect import bisect
from n3check.workflows.history.blame import blame, environment_of
from n3check.workflows.history.commits import Commits, Era, checkout_of
from n3check.workflows.history.environments import Environments
from n3check.workflows.history.releases import Releases
from n3check.workflows.history.trials import TrialRunner

STATUS = {"g": "pass", "b": "fail", "s": "error"}
AUTHOR = ("-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "commit.gpgSign=false")


class Bench(TrialRunner):
    """In place of the fits, `state` gives a letter of `STATUS`."""

    def __init__(self, state=lambda source: (source.checkout / "state").read_text(), packages=None):
        super().__init__(Setup(None), no_progress, lambda message: None)
        self._state, self._packages = state, packages

    def _run(self, source, only, diagnose):
        about = {"diagnosed": diagnose, "subject": {"packages": self._packages}}
        return Report((CheckResult("losses", STATUS[self._state(source)], ""),), about)


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "init", "-q", "repo")
    return tmp_path.resolve() / "repo"


def commit(repo, state, *parents):
    """On HEAD, or on these parents."""
    (repo / "state").write_text(state)
    git(repo, "add", "-A")
    parents = parents or git(repo, "rev-list", "--ignore-missing", "-1", "HEAD").split()
    flags = [word for parent in parents for word in ("-p", parent)]
    tree, title = git(repo, "write-tree"), f"{state} {time.time_ns()}"
    made = git(repo, *AUTHOR, "commit-tree", tree, "-m", title, *flags)
    git(repo, "update-ref", "HEAD", made)
    return made


def searched(repo, good, bad):
    with checkout_of(repo) as checkout, Bench() as bench:
        return bisect(Commits(checkout, good, bad), bench).about


def files(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("states", ["gb", "gbbbb", "ggggb", "gggsgggbbsbb", "gssgbssb"])
def test_the_first_bad_commit_is_blamed_and_diagnosed(repo, states):
    line = [commit(repo, state) for state in states]
    found = searched(repo, line[0], line[-1])
    assert found["first_bad"] == line[states.index("b")]
    assert found["diagnosed"]


@pytest.mark.parametrize("states", ["gsb", "ggssbb", "gsgsssbsb"])
def test_skips_that_hide_the_answer_give_the_range(repo, states):
    line = [commit(repo, state) for state in states]
    found = searched(repo, line[0], line[-1])
    assert found["first_bad"] is None
    assert found["suspects"] == line[states.rindex("g") + 1 : states.index("b") + 1]


@pytest.mark.parametrize(
    ("states", "words"),
    [("bgb", "GOOD fails"), ("gbg", "BAD passes"), ("sgb", "GOOD cannot"), ("gbs", "BAD cannot")],
)
def test_wrong_ends_blame_none(repo, states, words):
    line = [commit(repo, state) for state in states]
    found = searched(repo, line[0], line[-1])
    assert (found["first_bad"], len(found["trials"])) == (None, 2)
    assert words in found["conclusion"]


@pytest.mark.parametrize("states", ["bg", "bbbbg", "bggg", "bbsbbggsg"])
def test_the_commit_that_cured_a_failure_is_found(repo, states):
    line = [commit(repo, state) for state in states]
    with checkout_of(repo) as checkout:
        report = bisect(Commits(checkout, line[0], line[-1]), Bench(), fixed=True)
    assert (report.about["first_fixed"], report.about["first_bad"]) == (
        line[states.index("g")],
        None,
    )
    assert report.about["trials"][-1]["name"] == line[states.index("g") - 1]
    assert (report.verdict, report.about["diagnosed"]) == ("disagree", True)


@pytest.mark.parametrize(("states", "words"), [("gbg", "OLD passes"), ("bgb", "NEW fails")])
def test_no_fix_is_found_between_wrong_ends(repo, states, words):
    line = [commit(repo, state) for state in states]
    with checkout_of(repo) as checkout:
        found = bisect(Commits(checkout, line[0], line[-1]), Bench(), fixed=True).about
    assert found["first_fixed"] is None
    assert words in found["conclusion"]


class Causes(TrialRunner):
    """A state is the cause that is followed, one that hides it, a later one, or its exclusion."""

    def __init__(self):
        super().__init__(Setup(None), no_progress, lambda message: None, "shared-clip-norm")

    def _run(self, source, only, diagnose):
        def failure(kind, **diagnosis):
            found = Divergence.of(1, 0, Quantity(kind), 1.0, 2.0, "", **diagnosis)
            return CheckResult.failed("losses", found)

        results = {
            "g": CheckResult("losses", "pass", ""),
            "c": failure(Kind.UPDATE, cause="shared-clip-norm"),
            "h": failure(Kind.TRAINING, cause="tf32"),
            "l": failure(Kind.SCORE, cause="first-replica-point-count"),
            "x": failure(Kind.UPDATE, ruled_out=("shared-clip-norm",)),
        }
        return Report((results[(source.checkout / "state").read_text()],))


@pytest.mark.parametrize(
    ("states", "blamed", "words"),
    [
        ("xlxgcc", 4, "the first bad commit"),
        ("llllcc", 4, "fails for another reason"),
        ("ghhcc", None, "is among these"),
        ("ggl", None, "BAD does not show shared-clip-norm"),
    ],
)
def test_one_cause_is_followed_past_faults_that_cannot_hide_it(repo, states, blamed, words):
    line = [commit(repo, state) for state in states]
    with checkout_of(repo) as checkout:
        found = bisect(Commits(checkout, line[0], line[-1]), Causes()).about
    assert found["first_bad"] == (blamed and line[blamed])
    assert words in found["conclusion"]


def test_each_commit_gets_the_python_and_the_runcard_of_its_era(repo):
    line = [commit(repo, "g") for _ in range(4)]
    given = [f"{line[3]}=/bin/sh", f"{line[1]}={sys.executable}", f"{line[2]}=quick.yml"]
    with checkout_of(repo, eras=[Era.of(repo, text) for text in given]) as checkout:
        versions = [checkout.version(name) for name in line]
    assert [own.source.python for own in versions] == [None, *[sys.executable] * 2, "/bin/sh"]
    assert [own.runcard and own.runcard.name for own in versions] == [
        None,
        None,
        *["quick.yml"] * 2,
    ]


def test_only_sources_are_checked_out_and_a_lost_file_is_no_obstacle(repo):
    for name in ("src/a.py", "src/tests/b.py", "src/big [1].dat", "doc/c.txt"):
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(name)
    made = commit(repo, "g")
    lost = git(repo, "rev-parse", f"{made}:src/big [1].dat")
    (repo / ".git" / "objects" / lost[:2] / lost[2:]).unlink()
    with checkout_of(repo, ["src"]) as checkout:
        folder = checkout.version(made).source.checkout
        held = [p for p in folder.rglob("*") if p.is_file() and ".git" not in p.parts]
        assert held == [folder / "src" / "a.py"]


def test_a_commit_that_refuses_the_runcard_is_skipped_under_git_bisect(repo):
    line = [commit(repo, "g") for _ in range(3)]
    words = ("run", "quick.yml", "--subject", "n3fit", "--set", "n3check.data=null")
    words += ("--n3fit-python", sys.executable, "--n3fit-checkout", repo)
    assert n3check(*words).status == 2
    git(repo, "bisect", "start", "--no-checkout", line[2], line[0])
    ended = n3check(*words)
    assert ended.status == 125
    assert "has no folder n3fit/src/n3fit; `git bisect` is to skip" in ended.text


def test_ends_in_the_wrong_order_blame_none(repo):
    old, broken, mended = (commit(repo, state) for state in "gbg")
    assert "and BAD passes" in searched(repo, broken, old)["conclusion"]
    with pytest.raises(BadInput, match="descends"):
        searched(repo, mended, broken)


def test_a_failure_that_does_not_repeat_is_not_blamed(repo):
    ends, answers = [commit(repo, state) for state in "gb"], iter("bgg")
    with checkout_of(repo) as checkout:
        report = bisect(Commits(checkout, *ends), Bench(lambda _: next(answers)))
    assert (report.about["first_bad"], report.exit_status) == (None, 125)


@pytest.mark.parametrize("branch", ["gbb", "ggg"])
def test_a_merged_commit_is_blamed_or_else_the_merge(repo, branch):
    root = commit(repo, "g")
    side = [commit(repo, state) for state in branch]
    merge = commit(repo, "b", commit(repo, "g", root), side[-1])
    found = searched(repo, root, commit(repo, "b"))
    assert found["first_bad"] == (side[1] if "b" in branch else merge)


@pytest.mark.parametrize("fork", "bs")
def test_a_branch_is_not_blamed_for_what_it_may_have_inherited(repo, fork):
    start = commit(repo, fork)
    good, side = commit(repo, "g"), commit(repo, "b", start)
    for bad in (side, commit(repo, "b", good, side)):
        found = searched(repo, good, bad)
        assert found["first_bad"] is None
        assert start[:7] in found["conclusion"]


def test_a_shallow_clone_offers_commits_that_are_on_no_branch(repo, tmp_path):
    for state in "ggg":
        commit(repo, state)
    git(tmp_path, "clone", "-q", "--depth=2", repo.as_uri(), str(shallow := tmp_path / "shallow"))
    line = [commit(shallow, state) for state in "gbb"]
    git(shallow, "reset", "-q", "--hard", line[0])
    assert searched(shallow, git(shallow, "rev-parse", "HEAD~2"), line[2])["first_bad"] == line[1]


def at_work(repo, good, bad):
    git(repo, "bisect", "start", bad, good)
    (repo / "staged").write_text("staged")
    git(repo, "add", "staged")
    (repo / "state").write_text("unstaged")
    return files(repo)


def test_the_users_tree_index_and_bisect_are_untouched_even_from_a_hook(repo, monkeypatch):
    line = [commit(repo, state) for state in "gggbb"]
    before = at_work(repo, line[0], line[-1])
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git" / "index"))
    assert searched(repo, line[0], line[-1])["first_bad"] == line[3]
    assert files(repo) == before


@pytest.mark.waits
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_change_no_checkout_and_no_worker(repo, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    (repo / "n3check" / "probe").mkdir(parents=True)
    (repo / "n3check" / "__init__.py").touch()
    waits = f"import time; open({str(tmp_path / 'started')!r}, 'w'); time.sleep(100)"
    (repo / "n3check" / "probe" / "__main__.py").write_text(waits)
    line = [commit(repo, state) for state in "ggb"]
    before = at_work(repo, line[0], line[-1])
    words = [*COMMAND, "bisect", line[0], line[-1], "quick.yml", "--repo", repo]
    with psutil.Popen(
        words,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (tmp_path / "started").exists():
            time.sleep(0.05)
        workers = process.children()
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert workers and not any(worker.is_running() for worker in workers)
    assert files(repo) == before
    assert not list(scratch.glob("n3check-*"))


@pytest.mark.waits
def test_an_editable_installation_supplies_no_module_that_the_commit_lacks(repo, tmp_path):
    (repo / "model.py").write_text("print('committed')")
    old = commit(repo, "g")
    for name in ("model", "helper"):
        (repo / f"{name}.py").write_text("print('edited')")
    with checkout_of(repo) as checkout:
        source = checkout.version(old).source
        job = source.subject(Job(None, "parallel", "tensorflow"))
        code = f"import sys; sys.path.append({str(repo)!r}); import click, model, helper"
        options = {"env": {"PYTHONPATH": os.pathsep.join(job.path)}, "cwd": job.folder}
        ended = subprocess.run([sys.executable, "-c", code], capture_output=True, **options)
    assert ended.stdout == b"committed\n"
    assert b"this commit has no module 'helper'" in ended.stderr


def test_a_subjects_file_follows_the_commit_only_inside_the_repository(repo, monkeypatch):
    monkeypatch.chdir(repo)
    for name in ("in.py", "../out.py"):
        Path(name).touch()
    source = Source(Path("/checkout"), repo)
    assert source.moved("in.py:models") == "/checkout/in.py:models"
    assert source.moved("../out.py:models") == f"{repo}/../out.py:models"


@pytest.mark.waits
def test_bad_input_is_refused(repo, tmp_path):
    commit(repo, "g")
    (repo / "new.py").touch()
    for words, reason in {
        "HEAD nowhere quick.yml": "'nowhere' is no commit",
        "HEAD HEAD quick.yml": "--subject module:name",
        "HEAD HEAD --subject new.py:models": "does not hold new.py",
        "1 2 quick.yml --package keras --repo .": "give one of them",
    }.items():
        assert reason in refusal("bisect", *words.split(), cwd=repo)


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    """pip sees only these releases of `tiny`. The wheel of 4 is broken."""
    folder = tmp_path_factory.mktemp("wheels")
    for number in "1235":
        with zipfile.ZipFile(folder / f"tiny-{number}-py3-none-any.whl", "w") as wheel:
            info = f"tiny-{number}.dist-info"
            wheel.writestr("tiny.py", f"print({'g' if number < '3' else 'b'!r}, end='')")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {number}"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
    (folder / "tiny-4-py3-none-any.whl").touch()
    variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder, "PIP_CONFIG_FILE": os.devnull}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (variables | {"N3CHECK_CACHE": folder / "cache"}).items():
            patch.setenv(name, str(value))
        yield Environments(sys.executable, print)


def imported(source):
    """`click` comes from the environment behind."""
    return subprocess.check_output([source.python, "-c", "import click, tiny"], text=True)


_LOOPS = """
import numpy as np, n3check, only_there, tiny
from importlib.metadata import version

def loop(weights, rate=0.1):
    return weights, lambda w, index: (w - rate * w, (w**2).sum(-1))

def stacked(seeds):
    rate = 0.2 if version("tiny") > "2" else 0.1
    return loop(np.array([[1.0 * seed] * 3 for seed in seeds]), rate)

loops = n3check.Loops(lambda seed: loop(np.full(3, 1.0 * seed)), stacked, steps=3, seeds=[1, 2])
"""


@pytest.mark.slow
def test_releases_are_installed_over_the_python_of_the_subject(environments, tmp_path):
    python = Path(environments.with_releases({"tiny": "1"}))
    (site,) = python.parents[1].glob("lib/*/site-packages")
    (site / "only_there.py").touch()
    (tmp_path / "mine.py").write_text(_LOOPS)
    subject = "--subject", f"{tmp_path / 'mine.py'}:loops", "--python", python
    status, text = n3check("bisect", 1, 3, "--package", "tiny", *subject, "--checks", "losses")
    assert (status, "first bad release is tiny 3" in text) == (0, True), text


@pytest.mark.slow
@pytest.mark.waits
def test_releases_are_bisected_in_cached_environments(environments, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("N3CHECK_CACHE", str(tmp_path))  # other tests have filled the module's
    found = bisect(Releases(environments, "Tiny", "1.0", "3"), Bench(imported)).about
    assert found["first_bad"] == "3"
    assert capsys.readouterr().out.count("installing") == 3
    mended = Bench(lambda source: {"g": "b", "b": "g"}[imported(source)])
    assert bisect(Releases(environments, "tiny", "3", "1"), mended).about["first_bad"] == "2"
    assert "installing" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_release_that_cannot_be_installed_is_skipped_and_not_cached(environments):
    states = iter("bg")
    found = bisect(Releases(environments, "tiny", "3", "5"), Bench(lambda _: next(states))).about
    assert (found["first_bad"], found["suspects"]) == (None, ["4", "5"])
    held = [path.name for path in Path(os.environ["N3CHECK_CACHE"], "environments").iterdir()]
    assert not [name for name in held if name.startswith(("tiny==4", ".partial"))]


@pytest.mark.waits
def test_a_release_that_the_subject_did_not_import_is_not_judged(environments):
    found = bisect(Releases(environments, "tiny", "2", "3"), Bench(imported, {"tiny": "3.0"})).about
    assert [trial["status"] for trial in found["trials"]] == ["bad", "skip"]
    assert "imported tiny 3.0 instead" in found["conclusion"]


@pytest.mark.waits
def test_unknown_packages_releases_and_environments_are_bad_input(environments, tmp_path):
    for package, good in (("absent", "1"), ("tiny", "9"), ("tiny", "old"), ("--pre", "1")):
        with pytest.raises(BadInput, match=f"{package}|{good}"):
            Releases(environments, package, good, "3")
    (report := tmp_path / "report.json").write_text('{"subject": {"packages": [1]}}')
    for given in ("tiny=1", shutil.which("true"), str(report), __file__):
        with pytest.raises(BadInput, match=Path(given).name):
            environment_of(given, environments)
    with pytest.raises(CouldNotRun, match="pip failed"):
        environment_of("tiny==9", environments)


@pytest.mark.waits
def test_a_report_of_this_environment_needs_no_installation(environments, tmp_path):
    packages = {"numpy": np.__version__, "unrelated": "1"}
    (report := tmp_path / "report.json").write_text(json.dumps({"subject": {"packages": packages}}))
    assert environment_of(str(report), environments) == (sys.executable, {"numpy": np.__version__})


@pytest.mark.parametrize(
    ("old", "new", "culprit"),  # each commit's states in the old and the new environment
    [
        ("gg", "bb", "commit"),
        ("gb", "gb", "environment"),
        ("gb", "bb", "both"),
        ("gg", "gb", "together"),
        ("gs", "bb", None),
        ("bb", "bb", None),
        ("gb", "bg", None),
    ],
)
def test_blame_follows_the_four_combinations(repo, old, new, culprit):
    commits = [commit(repo, old), commit(repo, new)]
    bench = Bench(lambda source: (source.checkout / "state").read_text()[int(source.python)])
    with checkout_of(repo) as checkout:
        report = blame(checkout, commits, [("0", {}), ("1", {})], bench)
    assert (report.about["blame"], len(report.about["trials"])) == (culprit, 4)
    assert report.verdict == ("disagree" if culprit else "untested")


@pytest.mark.parametrize("diagnose", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.keras
def test_real_fits_find_an_edit_to_multidense_with_a_fixed_judge(repo, tmp_path, diagnose):
    shutil.copytree(PACKAGE, repo / "n3check", ignore=shutil.ignore_patterns("__pycache__"))
    for judge in ("checks/losses.py", "fits/sequential/fit.py"):
        (repo / "n3check" / judge).write_text("raise RuntimeError('this judge is broken')")
    layer = repo / "n3check" / "fits" / "stacked" / "multidense.py"
    head, call, tail = layer.read_text().partition("    def call(")
    good = commit(repo, "g")
    layer.write_text(head + call + tail.replace(" return ", " return 1.01 * ", 1))
    bad = commit(repo, "b")
    small = ("--checks", "losses", "--replicas", "4-5", "--set", "parameters.epochs=2")
    small += ("--set", f"n3check.diagnose={diagnose}")
    ended = command("bisect", good, bad, "quick.yml", "--repo", repo, *small, "--out", tmp_path)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    report = read_report(tmp_path)
    assert report["first_bad"] == report["subject"]["commit"] == bad
    stage = report["checks"]["losses"]["divergence"]["stage"]
    assert stage == ("layer output: dense_0" if diagnose else None)
