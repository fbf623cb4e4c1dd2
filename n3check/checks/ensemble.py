"""`ensemble`: past the horizon, the two sides' results agree as paired samples."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from n3check.checks.sides import Sides
from n3check.core.fit import Plan
from n3check.core.result import CheckResult, Divergence
from n3check.core.trace import ReplicaTrace, Trace

NAME = "ensemble"
#: Of the whole check. The results share one half of it, and the curves the other.
FALSE_ALARM_RATE = 1e-3
#: With fewer pairs, not even all of them leaning one way would be significant for a curve.
FEWEST_REPLICAS = 20
_TESTED_POINTS = 8  # of each curve; neighbouring points would add tests but no information
_ADVICE = (
    "The ensembles differ by more than chance allows. The `losses` check of `n3check run` names "
    "the quantity that differs first."
)


class _Test(NamedTuple):
    name: str
    ours: np.ndarray
    theirs: np.ndarray
    of_spread: bool = False


def run(sides: Sides) -> CheckResult:
    if len(sides.replicas) < FEWEST_REPLICAS:
        return _too_few(len(sides.replicas))
    plan = Plan(sides.replicas, weights=sides.shared_weights)
    return of_traces(sides.trace, sides.reference.run(plan))


def _too_few(replicas: int) -> CheckResult:
    return CheckResult(NAME, "skip", f"needs at least {FEWEST_REPLICAS} replicas, not {replicas}")


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    if len(subject.replicas) < FEWEST_REPLICAS:
        return _too_few(len(subject.replicas))
    from n3check.compare import paired  # SciPy's statistics are slow to import

    sides = list(subject.replicas.values()), [reference.replicas[n] for n in subject.replicas]
    sound = [all(np.isfinite(r.weights).all() for r in pair) for pair in zip(*sides, strict=True)]
    if 2 * sum(sound) < len(sound):
        return CheckResult(NAME, "error", "most replicas end on weights that are not finite")

    results, curves = list(_result_tests(*sides)), list(_curve_tests(*sides))
    shifts, excess = {}, {}
    for tests in (results, curves):
        for test in tests:
            level = FALSE_ALARM_RATE / 2 / len(tests)
            compare = paired.spread_differences if test.of_spread else paired.differences
            shifts[test.name] = paired.shift(compare(test.ours, test.theirs), level)
            excess[test.name] = shifts[test.name].p_value / level

    missed = {test.name: shifts[test.name].bound for test in results}
    in_spreads = [shifts[t.name].bound / _spread(t.theirs) for t in curves if not t.of_spread]
    missed["curves, in spreads"] = float(np.median(in_spreads)) if in_spreads else float("inf")
    grids = [_stacked_curves(side, sound) for side in sides]
    details: dict[str, Any] = {
        "false_alarm_rate": FALSE_ALARM_RATE,
        "tests": len(shifts),
        "p_values": {test.name: shifts[test.name].p_value for test in results},
        "could_have_missed": missed,
        "x": sides[1][0].curves.get("x", np.zeros(0)).tolist(),
        "distances": {
            name: dict(
                zip(
                    ("mean", "spread"),
                    np.array(paired.distances(grids[0][name], grid)).tolist(),
                    strict=True,
                )
            )
            for name, grid in grids[1].items()
        },
    }
    worst = min((*results, *curves), key=lambda test: excess[test.name])
    if excess[worst.name] < 1:
        found, middle = shifts[worst.name], _spread if worst.of_spread else _median
        quantity = f"{worst.name} over {len(sound)} replicas (p = {found.p_value:.1g})"
        divergence = Divergence(
            None, None, quantity, middle(worst.ours), middle(worst.theirs), _ADVICE,
            abs(found.estimate), found.bound - abs(found.estimate),
        )  # fmt: skip
        return CheckResult.failed(NAME, divergence, **details)

    shown = [name for name in missed if name not in ("good", "best epoch")]
    summary = (
        f"{len(sound)} pairs agree at a false-alarm rate of {FALSE_ALARM_RATE:.1%}; it could have "
        f"missed shifts of {'; '.join(f'{missed[name]:.3g} in {name}' for name in shown)}"
    )
    return CheckResult(NAME, "pass", summary, details=details)


def _result_tests(ours: list[ReplicaTrace], theirs: list[ReplicaTrace]) -> Iterator[_Test]:
    def figures(replica: ReplicaTrace) -> dict[str, float | None]:
        status, stop, best = replica.outcome
        return replica.results | {"stop epoch": stop, "best epoch": best, "good": status == "good"}

    for name in figures(theirs[0]):
        a, b = (np.array([figures(r).get(name) for r in side], float) for side in (ours, theirs))
        yield _Test(name, a, b)


def _curve_tests(ours: list[ReplicaTrace], theirs: list[ReplicaTrace]) -> Iterator[_Test]:
    x, everyone = theirs[0].curves.get("x", np.zeros(0)), [True] * len(ours)
    points = np.unique(np.linspace(0, len(x) - 1, _TESTED_POINTS).round().astype(int))
    grids = _stacked_curves(ours, everyone), _stacked_curves(theirs, everyone)
    for name in grids[1]:
        for point in points:
            a, b = (grid[name][:, point] for grid in grids)
            yield _Test(f"{name} at x = {x[point]:.3g}", a, b)
            yield _Test(f"spread of {name} at x = {x[point]:.3g}", a, b, of_spread=True)


def _stacked_curves(replicas: list[ReplicaTrace], chosen: list[bool]) -> dict[str, np.ndarray]:
    names = [name for name in replicas[0].curves if name != "x"]
    return {name: np.array([r.curves[name] for r in replicas], float)[chosen] for name in names}


def _median(values: np.ndarray) -> float:
    return float(np.median(values[np.isfinite(values)]))


def _spread(values: np.ndarray) -> float:
    """Half of the central 68%, which a few runaway replicas leave as it is."""
    low, high = np.percentile(values[np.isfinite(values)], [16, 84])
    return float(high - low) / 2 or float("inf")
