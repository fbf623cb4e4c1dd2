"""How often `inspect` finds something in a healthy log, and how often a fault that is there.

python benchmarks/healthy_logs.py [FIRST_SEED [LOGS_OF_EACH_KIND]]
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator

from n3check.checks.logs.inspection import inspect_log
from n3check.formats.logs.log import Log, Series

LENGTHS = (8, 20, 60, 200, 1000, 5000)
#: Each takes the share of the run that is done.
CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "exponential": lambda t: 0.3 + 2 * np.exp(-5 * t),
    "power law": lambda t: 10 * (1 + 300 * t) ** -0.4,
    "to zero": lambda t: 2 * np.exp(-14 * t),
    "steep start": lambda t: 1 + 1e5 * np.exp(-60 * t),
    "flat": lambda t: np.full(len(t), 0.7),
    "late drop": lambda t: 0.02 + 2 / (1 + np.exp(40 * (t - 0.6))),
    "staircase": lambda t: 2 * 0.4 ** np.floor(3.5 * t),
    "overfitting": lambda t: 0.3 + 2 * np.exp(-9 * t) + 1.5 * t**2,
    "warm restarts": lambda t: (1.5 - t) * (1 + 0.3 * np.cos(np.pi * (4 * t % 1))),
    "oscillating": lambda t: (2 - t) * (1 + 0.3 * np.sin(40 * t)),
}


def _correlated(random: Generator, n: int) -> np.ndarray:
    kernel = 0.9 ** np.arange(40)
    return np.exp(0.1 * np.convolve(random.normal(size=n + 39), kernel, "valid"))


def _hard_batch(random: Generator, n: int) -> np.ndarray:
    return random.lognormal(0, 0.1, n) * np.where(np.arange(n) % (n // 8 + 1) == n // 8, 4, 1)


#: Each turns a curve into what is logged.
NOISES: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "none": lambda r, c: c,
    "5%": lambda r, c: c * r.normal(1, 0.05, len(c)),
    "lognormal 0.3": lambda r, c: c * r.lognormal(0, 0.3, len(c)),
    "lognormal 1": lambda r, c: c * r.lognormal(0, 1, len(c)),
    "batches of 1": lambda r, c: c * r.chisquare(1, len(c)),
    "batches of 8": lambda r, c: c * r.chisquare(8, len(c)) / 8,
    "Student's t, 4": lambda r, c: c * np.exp(0.05 * r.standard_t(4, len(c))),
    "Pareto 3": lambda r, c: c * (1 + r.pareto(3, len(c))),
    "correlated": lambda r, c: c * _correlated(r, len(c)),
    "growing": lambda r, c: c * r.lognormal(0, np.linspace(0.05, 0.8, len(c))),
    "a hard batch": lambda r, c: c * _hard_batch(r, len(c)),
    "negative": lambda r, c: np.log(c) - 1 + r.normal(0, 0.2, len(c)),
    "often zero": lambda r, c: np.maximum(c + r.normal(-0.3, 0.3, len(c)), 0),
    "two decimals": lambda r, c: np.round(c * r.lognormal(0, 0.2, len(c)), 2),
}
SCHEDULES: tuple[Callable[[Generator, int], np.ndarray], ...] = (
    lambda r, n: np.arange(n),
    lambda r, n: 49 + 50 * np.arange(n),
    lambda r, n: np.maximum(100 * np.arange(n), 1),
    lambda r, n: np.cumsum(r.integers(90, 111, n)),  # by the clock
    lambda r, n: np.cumsum(np.where(np.arange(n) < n // 2, 1, 20)),
    lambda r, n: np.union1d(50 * np.arange(n), 391 * np.arange(n))[:n],  # and at each epoch's end
)


#: Each takes a loss and the number of records since the fault began, over the number that follow.
FAULTS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "drops to 0": lambda loss, since: 0 * loss,
    "stays 1.5 times as high": lambda loss, since: 1.5 * loss,
    "stays 2.5 times as high": lambda loss, since: 2.5 * loss,
    "one record 1.5 times as high": lambda loss, since: loss * np.where(since == since[0], 1.5, 1),
    "one record 2.5 times as high": lambda loss, since: loss * np.where(since == since[0], 2.5, 1),
    "grows 10,000 times": lambda loss, since: loss * 1e4**since,
    "runs to -1,000 times": lambda loss, since: loss * (1 - 1000 * since**2),
}
FAULT_LENGTHS = (12, 60, 1000, 20_000)
FAULT_NOISES = (0.01, 0.05, 0.3)


def healthy(seeds: range) -> Iterator[tuple[str, Series]]:
    for index, (seed, curve, noise, n) in enumerate(product(seeds, CURVES, NOISES, LENGTHS)):
        random = np.random.default_rng([seed, index])
        steps = SCHEDULES[random.integers(len(SCHEDULES))](random, n)
        yield noise, Series(steps, NOISES[noise](random, CURVES[curve](np.linspace(0, 1, n))))


def findings(series: Series) -> list[str]:
    report = inspect_log(Log(Path(), "table", "step", {"loss": series}))
    return [check.name for check in report.checks if check.status != "pass"]


def caught(noise: str, factor: float, seed: int) -> float:
    """The share of single spikes of this many times the curve that are found, in 200 records."""
    hits = []
    for index, curve in product(range(20), ("exponential", "power law", "flat", "overfitting")):
        random, clean = np.random.default_rng([seed, index]), CURVES[curve](np.linspace(0, 1, 200))
        values, where = NOISES[noise](random, clean), random.integers(20, 200)
        values[where] = factor * clean[where]
        hits.append(findings(Series(np.arange(200), values)) == ["spike"])
    return float(np.mean(hits))


def found(fault: str, noise: float, n: int, seed: int) -> float:
    """The share of these faults that is found and not before its start, at scales 0.001 to 1000."""
    hits = []
    for index, curve in product(range(10), ("exponential", "power law", "flat")):
        random = np.random.default_rng([seed, n, index])
        values = CURVES[curve](np.linspace(0, 1, n)) * random.lognormal(0, noise, n)
        values *= 10 ** random.uniform(-3, 3)
        start = int(random.integers(2 * n // 5, 3 * n // 4, endpoint=True))
        values[start:] = FAULTS[fault](values[start:], np.arange(1, n - start + 1) / (n - start))
        log = Log(Path(), "table", "step", {"loss": Series(np.arange(n), values)})
        first = inspect_log(log).checks[0].divergence
        hits.append(first is not None and (first.epoch or 0) >= start - n // 100)
    return float(np.mean(hits))


if __name__ == "__main__":
    first, count = (*map(int, sys.argv[1:]), *(1000, 10)[len(sys.argv) - 1 :])
    logs, alarms = Counter[str](), Counter[str]()
    for kind, log in healthy(range(first, first + count)):
        logs[kind] += 1
        alarms[kind] += bool(findings(log))
    for kind in logs:
        print(f"{kind:16} {alarms[kind]} false alarms in {logs[kind]}")
    print(f"{'all':16} {alarms.total()} false alarms in {logs.total()}")
    for kind in ("5%", "lognormal 0.3", "batches of 8", "lognormal 1"):
        shares = (f"{f}x {caught(kind, f, first):.0%}" for f in (4, 10, 30, 100, 1000, 100_000))
        print(f"spikes found under {kind}: {', '.join(shares)}")
    print(f"faults found in {', '.join(map(str, FAULT_LENGTHS))} records, by lognormal noise:")
    for fault in FAULTS:
        cells = (
            f"{noise}: " + " ".join(f"{found(fault, noise, n, first):4.0%}" for n in FAULT_LENGTHS)
            for noise in FAULT_NOISES
        )
        print(f"{fault:29} {'   '.join(cells)}")
