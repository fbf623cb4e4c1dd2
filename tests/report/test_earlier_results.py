"""What a new run does to the files that it finds in `--out`, and to half-written ones."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from in_process import n3check
from support import BASIC, read_report

from n3check import check
from n3check.core.result import CheckResult, Divergence, Report
from n3check.driver.reproducer import write_reproducer
from n3check.driver.request import Request
from n3check.driver.subjects.choice import choose_case
from n3check.formats import files
from n3check.launch.pool import Pool
from n3check.report.store import stored
from n3check.workflows.history.journal import Journal
from n3check.workflows.history.nightly import run_nightly

OUT = Path("out")
FAILURE = CheckResult.failed("losses", Divergence(1, 0, "update", 1.0, 2.0, ""))
NAMES = ("report.json", "report.html", "junit.xml", "summary.md", "reproducer.yml", "spread.png")


def contents():
    return {str(p.relative_to(OUT)): p.read_bytes() for p in OUT.rglob("*") if p.is_file()}


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    for seed in range(3):
        rows = (f"{step},{(1 + seed / 10) / (step + 1):.6f}\n" for step in range(30))
        Path(f"logs/{seed}.csv").write_text("step,loss\n" + "".join(rows))


@pytest.fixture
def earlier(monkeypatch):
    """The results of a nightly job, and a reproducer beside them."""
    monkeypatch.setattr("n3check.report.page._figures", lambda *_: [])

    def failing(path, folder):
        case = choose_case(Request("basic.yml"))
        case.problem(Pool(), print)
        write_reproducer(case, FAILURE, lambda _: FAILURE, folder / NAMES[4])
        return stored(Report((FAILURE,)), folder)

    run_nightly({"a": Path("a")}, failing, OUT, Journal(Path("history.jsonl")))
    shutil.copy(OUT / "reports/a/reproducer.yml", OUT)
    assert len(contents()) == 8
    return contents()


@pytest.mark.waits
@pytest.mark.parametrize(
    "words", ["inspect logs/0.csv", "compare logs/0.csv logs/0.csv", "repeat -- cat logs/0.csv"]
)
def test_only_the_new_results_are_left(earlier, words):
    name, *rest = words.split()
    n3check(name, "--out", OUT, *rest)
    assert sorted(contents()) == ["report.html", "report.json"]
    assert "runcards" not in read_report(OUT)


def test_the_plot_of_an_earlier_spread_goes():
    n3check("spread", "logs", "--out", OUT)
    assert "spread.png" in contents()
    n3check("inspect", "logs/0.csv", "--out", OUT)
    assert sorted(contents()) == ["report.html", "report.json"]


@pytest.mark.waits
@pytest.mark.parametrize(
    "words",
    [
        "run basic.yml", "bisect a b", "blame a b --old-env current", "compare a b", "inspect a",
        "spread a", "repeat true", "resume true",
    ],
)  # fmt: skip
def test_every_command_clears_its_folder(earlier, words, monkeypatch):
    from n3check.cli import commands

    def dies(*arguments, **options):
        assert not [name for name in contents() if not Path(name).name.startswith(".")]
        raise MemoryError

    name, *rest = words.split()
    wrapper = commands.commands[name].callback
    monkeypatch.setattr(commands.commands[name], "callback", type(wrapper)(wrapper.func, dies))
    with pytest.raises(MemoryError):
        n3check(name, "--out", OUT, *rest)
    assert not contents()


@pytest.mark.waits
def test_a_killed_run_leaves_no_verdict_and_the_next_no_trace(earlier):
    words = ["repeat", "--out", OUT, "--", "sh", "-c", "kill -9 $PPID"]
    environment = os.environ | {"TMPDIR": str(Path.cwd().parent)}
    ended = subprocess.run([sys.executable, "-m", "n3check", *words], env=environment, check=False)
    assert ended.returncode == -9
    assert not [name for name in contents() if not Path(name).name.startswith(".")]
    n3check("inspect", "logs/0.csv", "--out", OUT)
    assert sorted(contents()) == ["report.html", "report.json"]


@pytest.mark.waits
@pytest.mark.parametrize(
    "words",
    [
        "run missing.yml", "run basic.yml --checks baseline", "inspect missing.csv", "spread none",
        "inspect out/report.json", "compare logs/0.csv missing.csv", "repeat no-such-program",
        "nightly basic.yml quick.yml --baseline one.h5",
    ],
)  # fmt: skip
def test_bad_input_loses_nothing(earlier, words):
    name, *rest = words.split()
    assert n3check(name, "--out", OUT, *rest).status == 2
    assert contents() == earlier


def test_the_users_files_stay_whatever_their_names():
    OUT.mkdir()
    for name in NAMES[2:]:
        (OUT / name).write_text(BASIC)
    mine = contents()
    n3check("inspect", "logs/0.csv", "--out", OUT)
    assert contents().items() > mine.items()


@pytest.mark.parametrize("front", ["path", "bare name", "api"])
def test_the_reproducer_that_is_run_stays(earlier, front, monkeypatch):
    monkeypatch.setattr("n3check.driver.run.Run.check", lambda *_: FAILURE)
    if front == "api":
        check(OUT / "reproducer.yml", out=OUT)
    else:
        Path("runcards").symlink_to(OUT)
        n3check("run", "out/reproducer.yml" if front == "path" else "reproducer.yml", "--out", OUT)
    assert sorted(contents()) == ["report.html", "report.json", "reproducer.yml"]
    assert contents()["reproducer.yml"] == earlier["reproducer.yml"]
    assert json.loads(contents()["report.json"])["runcard"].endswith("reproducer.yml")


def abandon(host):
    """The half-written file of a process that is gone, or whose number is another host's."""
    script = f"""if True:
        import os, pathlib, socket
        from n3check.formats.files import replacing
        socket.gethostname = lambda own=socket.gethostname(): {host!r} or own
        with replacing(pathlib.Path("out/file")) as partial:
            partial.touch()
            print(partial, flush=True)
            os._exit(0)
    """
    return Path(subprocess.check_output([sys.executable, "-c", script], text=True).strip())


@pytest.mark.waits
def test_a_half_written_file_goes_only_if_its_writer_is_known_to_be_gone():
    foreign, old, own = abandon("another"), abandon("a third"), abandon(None)
    os.utime(old, (time.time() - 3 * 86400,) * 2)
    with files.replacing(OUT / "file") as living:
        living.touch()
        files.write_text(OUT / "file", "new")
        assert [path.exists() for path in (foreign, living, old, own)] == [True, True, False, False]
