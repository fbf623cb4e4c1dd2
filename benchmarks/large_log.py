"""Time and memory of `n3check compare` and `inspect` on CSV logs of a million steps."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

STEPS = 1_000_000


def write(path: Path, jump_at: int = STEPS) -> None:
    """Lightning's layout, with all digits: three metrics at each step, and one in each epoch."""
    random = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("epoch,step,loss,accuracy,lr,val_loss\n")
        for epoch, steps in enumerate(np.arange(STEPS).reshape(-1, 1000)):
            loss = (1 + steps) ** -0.2 * random.lognormal(0, 0.2, 1000) * (1 + (steps >= jump_at))
            rows = np.array([loss, 1 / (1 + loss), 1e-3 / (1 + steps / 1e5)], np.float32).T.tolist()
            for step, (first, second, third) in zip(steps.tolist(), rows, strict=True):
                file.write(f"{epoch},{step},{first},{second},{third},\n")
            file.write(f"{epoch},{steps[-1]},,,,{loss.mean()}\n")


def measure(*arguments: str | Path) -> str:
    began = time.perf_counter()
    words = [sys.executable, "-m", "n3check", *arguments]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    return (
        f"exit {os.waitstatus_to_exitcode(status)}, {time.perf_counter() - began:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss / 1000:.0f} MB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        straight, jumping = Path(folder, "straight.csv"), Path(folder, "jumping.csv")
        write(straight)
        write(jumping, jump_at=700_000)
        print(f"each log has {straight.stat().st_size / 1e6:.0f} MB")
        print("compare, equal:", measure("compare", straight, straight))
        print("compare, with a jump:", measure("compare", straight, jumping))
        print("inspect:", measure("inspect", straight))
