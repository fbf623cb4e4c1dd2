"""Time and memory of `n3check compare` and `inspect` on logs of a million steps.

python benchmarks/large_log.py [CHECKOUT]

With a checkout of another commit, each command runs there too, in turns, and the ratio is given.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

STEPS, TURNS = 1_000_000, 3
Row = dict[str, float]


def rows(jump_at: int = STEPS) -> Iterator[Row]:
    """Three metrics at each step, and one in each epoch, with all digits."""
    random = np.random.default_rng(0)
    for epoch, steps in enumerate(np.arange(STEPS).reshape(-1, 1000)):
        loss = (1 + steps) ** -0.2 * random.lognormal(0, 0.2, 1000) * (1 + (steps >= jump_at))
        values = np.array([loss, 1 / (1 + loss), 1e-3 / (1 + steps / 1e5)], np.float32).T.tolist()
        for step, (first, second, third) in zip(steps.tolist(), values, strict=True):
            yield {"epoch": epoch, "step": step, "loss": first, "accuracy": second, "lr": third}
        yield {"epoch": epoch, "step": step, "val_loss": float(loss.mean())}


_COLUMNS = ("epoch", "step", "loss", "accuracy", "lr", "val_loss")
#: By name, the header and a row's line.
LAYOUTS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "CSV": (",".join(_COLUMNS) + "\n", lambda row: ",".join(str(row.get(n, "")) for n in _COLUMNS)),
    "CSV with a phase": (
        "step,phase,loss\n",
        lambda row: f"{row['step']},{'train' if 'loss' in row else 'val'},{[*row.values()][2]}",
    ),
    "JSON lines": ("", json.dumps),
    "printed": ("", lambda row: " | ".join(f"{name}: {value}" for name, value in row.items())),
}


def write(path: Path, layout: str, jump_at: int = STEPS) -> Path:
    header, line = LAYOUTS[layout]
    with path.open("w") as file:
        file.write(header)
        file.writelines(f"{line(row)}\n" for row in rows(jump_at))
    return path


def measure(checkout: Path, arguments: tuple[str | Path, ...]) -> tuple[int, float, float]:
    """The exit status, seconds of CPU and MB."""
    words = [sys.executable, "-m", "n3check", *arguments]
    environment, quiet = os.environ | {"PYTHONPATH": str(checkout)}, subprocess.DEVNULL
    with subprocess.Popen(words, cwd=checkout, env=environment, stdout=quiet, stderr=quiet) as run:
        _, status, usage = os.wait4(run.pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def report(title: str, checkouts: list[Path], *arguments: str | Path) -> None:
    turns = [[measure(checkout, arguments) for checkout in checkouts] for _ in range(TURNS)]
    best = np.min(turns, axis=0)
    sides = [f"exit {status:.0f}, {seconds:.1f} s, {size:.0f} MB" for status, seconds, size in best]
    ratio = f"; ratio of times {best[0, 1] / best[1, 1]:.2f}" if checkouts[1:] else ""
    print(f"  {title}: {' against '.join(sides)}{ratio}", flush=True)


if __name__ == "__main__":
    checkouts = [Path(__file__).parents[1], *(Path(word).resolve() for word in sys.argv[1:2])]
    with tempfile.TemporaryDirectory() as folder:
        tiny = Path(folder, "tiny")
        tiny.write_text("step,loss\n0,1\n1,0.5\n")
        report("a log of two steps", checkouts, "compare", tiny, tiny)
        for layout in LAYOUTS:
            straight = write(Path(folder, "straight"), layout)
            print(f"{layout}, {straight.stat().st_size / 1e6:.0f} MB")
            report("inspect", checkouts, "inspect", straight)
            if layout.startswith("CSV"):
                jumping = write(Path(folder, "jumping"), layout, jump_at=700_000)
                report("compare, equal", checkouts, "compare", straight, straight)
                report("compare, with a jump", checkouts, "compare", straight, jumping)
