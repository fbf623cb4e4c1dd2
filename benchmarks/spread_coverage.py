"""How often the intervals of `n3check spread` hold the truth, in 2,000 simulations each."""

import numpy as np

from n3check.workflows.spread import statistics

SIMULATIONS = 2000
RATES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.9)


def of_difference(seeds: int, ratio: float, correlation: float | None) -> float:
    """One setting's noise is `ratio` times the other's. With a correlation, seeds are paired."""
    random, shared = np.random.default_rng([seeds, round(ratio)]), correlation or 0
    first, own = random.normal(size=(2, SIMULATIONS, seeds))
    second = 0.5 + ratio * (shared * first + np.sqrt(1 - shared**2) * own)
    found = (
        statistics.difference(ours, theirs, paired=correlation is not None).interval
        for ours, theirs in zip(second, first, strict=True)
    )
    return float(np.mean([low <= 0.5 <= high for _, low, high in found]))


def of_rate(seeds: int, rate: float) -> float:
    covers = [
        i.low <= rate <= i.high for i in (statistics.rate(k, seeds) for k in range(seeds + 1))
    ]
    counts = np.random.default_rng(seeds).binomial(seeds, rate, SIMULATIONS)
    return float(np.mean(np.array(covers)[counts]))


def power(effect: float, *, paired: bool) -> tuple[int, float]:
    """The seeds that are said to be needed at unit noise, and how often they find the effect."""
    seeds = statistics.seeds_needed(effect, np.sqrt(2), paired=paired)
    draws = np.random.default_rng(seeds).normal(size=(SIMULATIONS, 2, seeds))
    p_values = [statistics.difference(a + effect, b, paired=paired).p_value for a, b in draws]
    return seeds, float(np.mean(np.array(p_values) < statistics.LEVEL))


if __name__ == "__main__":
    for n in (4, 20):
        print(f"{n} seeds")
        print(f"  difference, equal noise: {of_difference(n, 1, None):.1%}")
        print(f"  difference, one noise 3 times the other: {of_difference(n, 3, None):.1%}")
        print(f"  difference, paired with correlation 0.8: {of_difference(n, 1, 0.8):.1%}")
        print(f"  rate, lowest over {RATES}: {min(of_rate(n, rate) for rate in RATES):.1%}")
    for pairs in (False, True):
        needed, share = power(1, paired=pairs)
        print(f"an effect of one deviation, paired {pairs}: {needed} seeds find it in {share:.1%}")
