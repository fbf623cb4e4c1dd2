"""Kill `n3check fit` with SIGKILL at random moments, resume it, and compare the bits.

    python benchmarks/kills.py [RUNCARD] [--mode sequential] [--kills 20]

Each kill comes a random while after the command has written a checkpoint, and every third one as
soon as it begins to write a file. A fit that ends is compared, and another is begun.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from n3check.formats.hdf5 import reading_hdf5
from n3check.formats.trace import read_trace


def same(first: Path, second: Path) -> bool:
    fields = ("history", "digests", "outcome", "weights", "results", "curves", "twin_noise")
    ours, theirs = (
        [[getattr(replica, name) for name in fields] for replica in read_trace(p).replicas.values()]
        for p in (first, second)
    )
    try:
        np.testing.assert_equal(ours, theirs)
    except AssertionError:
        return False
    return True


def kill(process: "subprocess.Popen[bytes]", when: Callable[[], bool], delay: float) -> bool:
    """The command and its worker at once. Returns whether they were still running."""
    while process.poll() is None and not when():
        time.sleep(0.002)
    time.sleep(delay)
    if process.poll() is not None:
        return False
    workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    for pid in (*map(int, workers), process.pid):
        os.kill(pid, signal.SIGKILL)
    return process.wait() == -signal.SIGKILL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runcard", nargs="?", default="basic.yml")
    parser.add_argument("--mode", default="parallel")
    parser.add_argument("--kills", type=int, default=20)
    options, random = parser.parse_args(), np.random.default_rng(0)
    words = [sys.executable, "-m", "n3check", "fit", options.runcard, "--mode", options.mode]
    kills, in_writes, results, strays = 0, 0, [], 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        straight, resumed, checkpoint = (folder / f"{n}.h5" for n in ("a", "b", "checkpoint"))
        subprocess.run([*words, "--out", straight], check=True, capture_output=True)
        seconds = read_trace(straight).seconds
        words += ["--out", str(resumed), "--checkpoint", str(checkpoint)]

        def files() -> set[tuple[str, int]]:
            return {(entry.name, entry.inode()) for entry in os.scandir(folder)}

        while kills < options.kills or checkpoint.exists():
            process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            before, writing = files(), kills % 3 == 2

            def written(before: set[tuple[str, int]] = before, partial: bool = writing) -> bool:
                return any(partial or name == checkpoint.name for name, _ in files() - before)

            delay = 0 if writing else random.uniform(0, seconds / 4)
            if kills < options.kills and kill(process, written, delay):
                kills += 1
                in_writes += any(name.endswith(".partial") for name, _ in files() - before)
                for path, kind in ((checkpoint, "checkpoint"), (resumed, "trace")):
                    if path.exists():
                        with reading_hdf5(path, kind):
                            pass
                continue
            if process.wait():
                sys.exit(f"a resumed fit ended with status {process.returncode}")
            results.append(same(straight, resumed))
            checkpoint.unlink(missing_ok=True)
            resumed.unlink()
            strays += len(files()) - 1
    print(
        f"{kills} kills, {in_writes} of them in a write; {sum(results)} of {len(results)} resumed "
        f"fits are bit-exact; every file opened, and {strays} stray ones were left"
    )
    sys.exit(not all(results) or bool(strays))


if __name__ == "__main__":
    main()
