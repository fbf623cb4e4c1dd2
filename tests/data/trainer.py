"""A tiny training program for the tests of `repeat` and `resume`. Its arguments are its habits."""

import os
import sys
import time
from pathlib import Path

habits = set(sys.argv[1:])
first, weight, momentum, checkpoint = 0, 1.0, 0.0, Path("checkpoint")
if "unseeded" in habits:
    weight += int.from_bytes(os.urandom(4)) / 2**32
if "clock-seeded" in habits:
    weight += int(time.time()) % 100
if checkpoint.exists() and ("needs-flag" not in habits or "--resume" in habits):
    assert "crashes" not in habits, "cannot load the checkpoint"
    first, weight, momentum = map(float, checkpoint.read_text().split())
    if "ignores-checkpoint" in habits:
        first, weight, momentum = 0, 1.0, 0.0
    first = 0 if "loses-step" in habits else int(first)
    momentum = 0 if "loses-momentum" in habits else momentum

name = f"log-{time.time_ns()}.jsonl" if "dated" in habits else "log.jsonl"
with Path(name).open("w" if "overwrites" in habits else "a") as file:
    for step in range(first, 30):
        momentum = 0.9 * momentum + weight
        weight -= 0.002 * momentum
        if "prints" in habits:
            print(f"step {step}: {weight}")
        elif "late" not in habits or step == 29:
            print(f'{{"step": {step}, "loss": {weight}, "time": {time.time()}}}', file=file)
        file.flush()
        if step % 4 == 3:
            Path("partial").write_text(f"{step + 1} {weight} {momentum}")
            Path("partial").replace(checkpoint)
        time.sleep(0.02 * ("slow" in habits))
