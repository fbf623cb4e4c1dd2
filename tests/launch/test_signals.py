"""A signal that ends n3check ends all that it has started. A worker at rest is given up."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from in_process import n3check as in_process
from support import COMMAND, problem_of, read_report, slow

import n3check
from n3check.core.errors import CouldNotRun
from n3check.core.job import Job
from n3check.launch import waiting
from n3check.launch.remote import Worker
from n3check.launch.waiting import WaitLimit

pytestmark = pytest.mark.waits

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
#: The module of a subject, which starts a program of its own and never finishes.
STARTS_A_PROGRAM = """
import subprocess, n3check

def train(seed, folder, watch):
    subprocess.run(["sh", "-c", "echo $$ > {0}.new; mv {0}.new {0}; exec sleep 300"])

fit = n3check.KerasFit(train)
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def started(words, folder, hangup=signal.SIG_DFL):
    def prepare():
        signal.signal(signal.SIGHUP, hangup)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen(words, cwd=folder, preexec_fn=prepare, **streams) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for own in (*process.children(recursive=True), process):
                    own.kill()


@contextmanager
def repeating(tmp_path, **options):
    (project := tmp_path / "project").mkdir()
    script = 'echo $$ > "$0.new"; mv "$0.new" "$0"; until [ -e "$0.go" ]; do sleep 0.1; done'
    words = [*COMMAND, "repeat", "--", "sh", "-c", script, tmp_path / "pid"]
    with started(words, project, **options) as process:
        until((tmp_path / "pid").exists)
        command = psutil.Process(int((tmp_path / "pid").read_text()))
        try:
            yield process, command
        finally:
            (tmp_path / "pid.go").touch()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM])
def test_the_users_command_ends_with_repeat(tmp_path, number):
    with repeating(tmp_path) as (process, command):
        process.send_signal(number)
        assert process.wait() == 128 + number
        assert ended(command)


def test_under_nohup_a_hangup_ends_nothing(tmp_path):
    with repeating(tmp_path, hangup=signal.SIG_IGN) as (process, _):
        process.send_signal(signal.SIGHUP)
        (tmp_path / "pid.go").touch()
        assert "verdict: " in process.communicate()[0]


@pytest.mark.parametrize(
    ("number", "status"),
    [slow(signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_under_pytest_no_worker_nor_its_program_nor_an_earlier_verdict_is_left(
    tmp_path, number, status
):
    (tmp_path / "mine.py").write_text(STARTS_A_PROGRAM.format(tmp_path / "pid"))
    (tmp_path / "report.json").write_text('{"format": 1, "verdict": "agree"}')
    words = ["--n3check-subject=mine.py:fit", "--n3check-checks=repeat", "--n3check-out=."]
    with started([*PYTEST, *words], tmp_path) as process:
        until(lambda: (tmp_path / "pid").exists() or process.poll() is not None)
        descendants = process.children(recursive=True)
        assert int((tmp_path / "pid").read_text()) in [own.pid for own in descendants]
        process.send_signal(number)
        assert process.wait() == status
    until(lambda: all(map(ended, descendants)))
    assert not (tmp_path / "report.json").exists()


@pytest.mark.parametrize(
    "words",
    [
        [*COMMAND, "run", "quick.yml", "--wait-limit=2", "--out=."],
        [*PYTEST, "--runcard=quick.yml", "--n3check-wait-limit=2", "--n3check-out=."],
        [
            sys.executable,
            "-c",
            "import n3check; exit(n3check.check('quick.yml', wait_limit=2, out='.').exit_status)",
        ],
    ],
    ids=["command", "plugin", "api"],
)
def test_a_stopped_worker_is_given_up(tmp_path, words):
    def workers():
        with suppress(psutil.Error):
            return [own for own in process.children() if "n3check.probe" in own.cmdline()]

    with started(words, tmp_path) as process:
        (worker := until(workers)[0]).suspend()
        process.communicate(timeout=120)
        assert process.returncode == 125
    report = read_report(tmp_path)
    assert report["verdict"] == "untested"
    assert f"(process {worker.pid}) is stopped or frozen" in report["checks"]["inputs"]["summary"]
    assert ended(worker)


class Fit:
    """Each method lasts for several times the limit of `worker`."""

    def __init__(self, problem, progress):
        pass

    def start(self, *arguments):
        return os.getpid()

    def compute_without_releasing_the_interpreter(self):
        count = 10**6
        while True:
            began = time.monotonic()
            sum(range(count := 2 * count))
            if time.monotonic() > began + 1.5:
                return

    def wait_for_a_program(self):
        script = "import time\nwhile time.process_time() < 2: pass"
        subprocess.run([sys.executable, "-c", script], check=True)

    def poll(self):
        for _ in range(20):
            time.sleep(0.1)

    def deadlock(self):
        import threading

        threading.Event().wait()


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0.1)
    said = []
    job = Job(problem_of("quick.yml"), "parallel", "tensorflow", fit=f"{__name__}:Fit")
    with Worker(job, limit=WaitLimit(1, lambda label, *_: said.append(label))) as running:
        yield running.fit(job, Fit), said


def test_a_slow_fit_is_waited_for_and_a_frozen_one_is_not(worker):
    fit, said = worker
    fit.compute_without_releasing_the_interpreter()
    fit.wait_for_a_program()
    fit.poll()
    said.clear()
    with pytest.raises(CouldNotRun, match="stopped or frozen; gave up at --wait-limit 1 "):
        fit.deadlock()
    assert "is stopped or frozen; seconds waited" in said[0]


def test_a_stopped_worker_that_takes_no_request_is_given_up(worker):
    fit, _ = worker
    os.kill(fit.start(), signal.SIGSTOP)
    with pytest.raises(CouldNotRun, match="stopped or frozen"):
        fit.start(bytes(1 << 22))


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "soon", ""])
def test_a_wrong_limit_is_bad_input(limit):
    status, text = in_process("run", "quick.yml", f"--wait-limit={limit}")
    assert (status, text.partition(":")[0]) == (2, "--wait-limit")
    with pytest.raises(n3check.BadInput, match="seconds above 0"):
        n3check.check("quick.yml", wait_limit=limit)
