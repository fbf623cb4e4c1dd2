"""A checkpoint that forgets the random state, so that a resumed run sees other batches.

n3check resume -- python examples/commands/checkpoint.py {out}            # disagree
n3check resume -- python examples/commands/checkpoint.py {out} --fixed    # agree
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

out = Path(sys.argv[1])
random = np.random.default_rng(0)
x = random.normal(size=(256, 8))
y = np.sin(x.sum(axis=1))
first, weights = 0, np.zeros(8)

if (out / "checkpoint.npz").exists():
    saved = np.load(out / "checkpoint.npz")
    first, weights = int(saved["step"]), saved["weights"]
    if "--fixed" in sys.argv:
        random.bit_generator.state = json.loads(str(saved["random"]))

with (out / "log.jsonl").open("a") as log:
    for step in range(first, 100):
        batch = random.choice(len(x), 32)
        errors = x[batch] @ weights - y[batch]
        weights = weights - 0.01 * x[batch].T @ errors / 32
        print(json.dumps({"step": step, "loss": np.mean(errors**2)}), file=log, flush=True)
        time.sleep(0.01)  # a real step takes time
        if (step + 1) % 20 == 0:
            state = json.dumps(random.bit_generator.state)
            np.savez(out / "partial.npz", step=step + 1, weights=weights, random=state)
            (out / "partial.npz").replace(out / "checkpoint.npz")
