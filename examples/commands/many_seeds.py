"""Logs of three settings over 20 seeds. Is a gain real, and does accumulation cure divergence?

python examples/commands/many_seeds.py runs
n3check spread runs/accumulate-8 runs/accumulate-9 --effect 2%
n3check spread runs/accumulate-8 runs/accumulate-1 --out result
"""

import sys
from pathlib import Path

import numpy as np

data = np.random.default_rng(0)
x = data.normal(size=(2000, 8))
y = x.sum(axis=1) + data.normal(size=len(x))
np.seterr(all="ignore")

for batches in (1, 8, 9):
    (folder := Path(sys.argv[1], f"accumulate-{batches}")).mkdir(parents=True)
    for seed in range(20):
        random = np.random.default_rng([batches, seed])
        roots = random.uniform(0.1, 0.5, 8)  # of the weights
        with (folder / f"{seed}.csv").open("w") as log:
            print("step,val_loss", file=log)
            for step in range(100):
                print(f"{step},{np.mean((x[1000:] @ roots**2 - y[1000:]) ** 2)}", file=log)
                rows = random.choice(1000, 2 * batches)
                roots -= 0.2 * roots * (x[rows].T @ (x[rows] @ roots**2 - y[rows])) / len(rows)
