"""Are sequential fits the same, bit for bit, wherever they run? All of it stays on loopback.

python benchmarks/clusters.py

Slurm is a mock: its `sbatch` runs the job's script on this machine.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import psutil

from n3check.formats.trace import read_trace

ROOT = Path(__file__).parents[1]
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
SBATCH = """#!/bin/sh
setsid bash -c "$(cat "$1")" >/dev/null 2>&1 &
echo $! >> "$(dirname "$0")/submitted"
echo "Submitted batch job $!"
"""
SCANCEL = """#!/bin/bash
echo "$1" >> "$(dirname "$0")/cancelled"
kill -- "-$1"
"""


def until(condition: Callable[[], Any], seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


def require_loopback(*pids: int) -> None:
    parents = [psutil.Process(pid) for pid in pids]
    processes = [*parents, *(child for own in parents for child in own.children(recursive=True))]
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}, hosts


class Bench:
    """Each process has a working folder and a cache of its own, and runs a copy of the source."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.expected: dict[str, Any] = {}
        for name in ("n3check", "runcards"):
            shutil.copytree(ROOT / name, folder / "source" / name)

    @contextmanager
    def started(self, place: str, *words: str, **variables: str) -> Iterator[Any]:
        (home := self.folder / place).mkdir(exist_ok=True)
        variables |= {"PYTHONPATH": str(self.folder / "source"), "N3CHECK_CACHE": str(home)}
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *words],
                cwd=home, env=os.environ | variables, stdout=log, stderr=log,
            )  # fmt: skip
        try:
            yield process
        finally:
            process.terminate()
            process.wait()

    def command(self, *words: str, **variables: str) -> Any:
        fit = ("fit", "quick.yml", "--mode", "sequential", "--replicas", "1-8", "--out", "fit.h5")
        return self.started("client", "n3check", *fit, *words, **variables)

    def shelved(self) -> list[int]:
        return sorted(int(file.stem) for file in self.folder.glob("client/jobs/*/[0-9].h5"))

    @contextmanager
    def fit(self, label: str, *words: str, **variables: str) -> Iterator[Any]:
        """The block runs while the command does."""
        began, out = time.monotonic(), self.folder / "client" / "fit.h5"
        out.unlink(missing_ok=True)
        with self.command(*words, **variables) as process:
            yield process
            assert process.wait(300) == 0, out.with_name("log").read_text()
        found = contents(out)
        self.expected = self.expected or found
        assert found == self.expected, f"{label}: the trace differs"
        print(f"{label}: {len(found)} items identical, {time.monotonic() - began:.0f} s")


def contents(path: Path) -> dict[str, Any]:
    """Every array's bytes, and all else that a trace holds but its time and environment."""
    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        found = {n: file[n][()].tobytes() for n in names if isinstance(file[n], h5py.Dataset)}
    return found | {"about": json.loads(found["about"]) | {"seconds": 0, "environment": {}}}


def on_dask(bench: Bench) -> None:
    file = bench.folder / "scheduler.json"
    with ExitStack() as stack:

        def start(place: str, *words: str) -> Any:
            module = f"distributed.cli.dask_{place.split()[0]}"
            return stack.enter_context(bench.started(place, module, *words, *LOOPBACK))

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", str(file))
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        workers = [start(f"worker {n}", address, "--nthreads", "1", "--no-nanny") for n in (1, 2)]

        def both_train() -> bool:
            return all(psutil.Process(worker.pid).children() for worker in workers)

        with bench.fit("dask, two workers", "--cluster", address):
            until(both_train)
            require_loopback(scheduler.pid, *(worker.pid for worker in workers))
        assert not any(psutil.Process(worker.pid).children() for worker in workers)

        with bench.fit("dask, one worker killed", "--cluster", address):
            until(lambda: both_train() and len(bench.shelved()) >= 2)
            workers[0].kill()
            print(f"  killed a worker after replicas {bench.shelved()}")

        with bench.command("--cluster", address) as process:
            until(lambda: len(bench.shelved()) >= 3)
            process.kill()
        kept = bench.shelved()
        with bench.fit("dask, the command killed and restarted", "--cluster", address):
            print(f"  killed the command after replicas {kept}")
        reused = read_trace(bench.folder / "client" / "fit.h5").environment["reused_replicas"]
        assert reused == kept != list(range(1, 9))
        assert not bench.shelved()
        print(f"  the restart reused replicas {reused}")


def on_mock_slurm(bench: Bench) -> None:
    (tools := bench.folder / "tools").mkdir()
    for name, script in (("sbatch", SBATCH), ("scancel", SCANCEL)):
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    slurm = {"scheduler-options": {"host": "127.0.0.1"}, "worker-extra-args": LOOPBACK}
    (tools / "dask.yaml").write_text(json.dumps({"jobqueue": {"slurm": slurm}}))
    variables = {"PATH": f"{tools}:{os.environ['PATH']}", "DASK_CONFIG": str(tools / "dask.yaml")}

    def jobs(name: str) -> list[int]:
        return [*map(int, (tools / name).read_text().split())] if (tools / name).exists() else []

    words = ("--cluster", "slurm", "--jobs", "1")
    with bench.fit("a mock of Slurm, its job killed", *words, **variables) as process:
        until(lambda: len(bench.shelved()) >= 2 or process.poll() is not None)
        require_loopback(process.pid, *jobs("submitted"))
        os.killpg(jobs("submitted")[0], 9)
    assert len(jobs("submitted")) == 2
    assert jobs("submitted")[-1] in jobs("cancelled")
    print("  a second job replaced it, and was cancelled at the end")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(Path(temporary))
        for count in ("1", "2"):
            with bench.fit(f"--jobs {count}", "--jobs", count):
                pass
        on_dask(bench)
        on_mock_slurm(bench)
