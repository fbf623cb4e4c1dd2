"""Find the operation that does not repeat, by saving what goes in and what comes out.

n3check repeat -- python examples/commands/unordered.py {out}            # disagree
n3check repeat -- python examples/commands/unordered.py {out} --fixed    # agree
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np


def march(ray: np.ndarray) -> np.ndarray:
    time.sleep(np.random.default_rng().uniform(0, 0.01))  # as a GPU's threads take turns
    return np.sin(ray * np.arange(3, dtype=np.float32))


rays = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
with ThreadPoolExecutor(16) as pool:
    jobs = [pool.submit(march, ray) for ray in rays]
    finished = jobs if "--fixed" in sys.argv else as_completed(jobs)
    points = np.array([job.result() for job in finished])
np.savez(Path(sys.argv[1], "stages.npz"), rays=rays, points=points, image=points.sum(axis=0))
