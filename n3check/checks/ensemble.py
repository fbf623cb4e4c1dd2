"""`ensemble`: past the horizon, the two sides' results agree as paired samples.

Each flavour is tested at eight nodes, in its values and in its spread. A pass says how
large a shift it could have missed, which is the far end of each confidence interval. For the PDFs
that is the median over the tested points, in units of half of the reference's central 68%.

The report also gives NNPDF's distances: the difference of the two ensembles' means, and of their
variances, over its standard error. They are about 1 for independent, equivalent ensembles, and
smaller here, where both share their pseudodata.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from n3check.checks.sides import Sides
from n3check.core.account import Entry, compared, left_out, unexplained
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.probe.plan import Plan
from n3check.probe.trace import ReplicaTrace, Trace

NAME = "ensemble"
#: Of the whole check. The results share one half of it, and the curves the other.
FALSE_ALARM_RATE = 1e-3
#: With fewer than 19 pairs, not even all of them leaning one way would be significant for a curve.
FEWEST_REPLICAS = 20
#: The share of the replicas that may go uncompared in ensembles that are said to agree.
MOST_LOST = 0.1
_TESTED_POINTS = 8  # of each curve; neighbouring points would add tests but no information
_ADVICE = (
    "The ensembles differ by more than chance allows. The `losses` check of `n3check run` names "
    "the quantity that differs first."
)


class Member(NamedTuple):
    """What the check reads of one replica, be it from a trace or from a fit's folder."""

    good: bool
    finite: bool
    figures: dict[str, float | None]
    curves: dict[str, np.ndarray]  # on the grid under the key `x`


class _Test(NamedTuple):
    quantity: Quantity
    ours: np.ndarray
    theirs: np.ndarray

    @property
    def name(self) -> str:
        return str(self.quantity)

    @property
    def of_spread(self) -> bool:
        return self.quantity.kind is Kind.SPREAD


def run(sides: Sides) -> CheckResult:
    if len(sides.replicas) < FEWEST_REPLICAS:
        return _too_few(len(sides.replicas))
    plan = Plan(sides.replicas, weights=sides.shared_weights)
    return of_traces(sides.trace, sides.free_reference(plan))


def _too_few(replicas: int) -> CheckResult:
    return CheckResult(NAME, "skip", f"needs at least {FEWEST_REPLICAS} replicas, not {replicas}")


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    ours, theirs = (
        [_member(trace.replicas[number]) for number in subject.replicas]
        for trace in (subject, reference)
    )
    return of_members(ours, theirs)


def _member(replica: ReplicaTrace) -> Member:
    status, stop, best = replica.outcome
    figures = replica.results | {"stop epoch": stop, "best epoch": best}
    finite = bool(np.isfinite(replica.weights).all())
    return Member(status == "good", finite, figures, replica.curves)


def of_members(ours: list[Member], theirs: list[Member]) -> CheckResult:
    """Judge the subject's members against the reference's, which are in the same order."""
    if len(ours) < FEWEST_REPLICAS:
        return _too_few(len(ours))
    from n3check.checks.numerics import paired  # SciPy's statistics are slow to import

    names = [{*member.figures, *member.curves} for member in (*ours, *theirs)]
    shared = set.intersection(*names)
    sides = _reduced(ours, shared), _reduced(theirs, shared)
    unshared = sorted(set.union(*names) - shared)
    sound = [a.finite and b.finite for a, b in zip(*sides, strict=True)]
    results, curves = list(_result_tests(*sides)), list(_curve_tests(*sides))
    shifts, excess = {}, {}
    for tests in (results, curves):
        for test in tests:
            level = FALSE_ALARM_RATE / 2 / len(tests)
            shifts[test.name] = paired.shift(test.ours, test.theirs, level, test.of_spread)
            excess[test.name] = shifts[test.name].p_value / level

    missed = {test.name: shifts[test.name].bound for test in results}
    in_spreads = [shifts[t.name].bound / _spread(t.theirs) for t in curves if not t.of_spread]
    missed["curves, in spreads"] = float(np.median(in_spreads)) if in_spreads else float("inf")
    del missed["good"]  # the counts say more
    good = [sum(member.good for member in side) for side in sides]
    details: dict[str, Any] = {
        "false_alarm_rate": FALSE_ALARM_RATE,
        "tests": len(shifts),
        "p_values": {test.name: shifts[test.name].p_value for test in results},
        "could_have_missed": missed,
        "x": theirs[0].curves.get("x", np.zeros(0)).tolist(),
        "good": good,
        "distances": _distances(*sides, sound) if sum(sound) > 1 else {},
    }
    worst = min((*results, *curves), key=lambda test: np.nan_to_num(excess[test.name], nan=1))
    if excess[worst.name] < 1:
        found, middle = shifts[worst.name], _spread if worst.of_spread else _median
        middle = _share if worst.name == "good" else middle
        quantity = worst.quantity.noting(f"over {len(sound)} replicas (p = {found.p_value:.1g})")
        values = middle(worst.ours), middle(worst.theirs)
        divergence = Divergence.of(None, None, quantity, *values, _ADVICE, tolerance=None)
        return CheckResult.failed(NAME, divergence, **details)

    if sum(sound) < len(sound) / 2:
        return CheckResult(NAME, "error", "most replicas end on weights that are not finite")
    shown = "; ".join(f"{bound:.3g} in {name}" for name, bound in missed.items())
    summary = (
        f"{len(sound)} pairs ({good[0]} and {good[1]} good) agree at a false-alarm rate of "
        f"{FALSE_ALARM_RATE:.1%}; it could have missed shifts of {shown}"
    )
    account = [
        compared(f"{len(sound)} pairs of replicas, in {len(shifts)} tests"),
        *(unexplained(name, "only some replicas report it") for name in unshared),
        *_not_finite(*sides, results + curves),
        *(
            unexplained(f"the test of {name}", "its p-value is not finite")
            for name, shift in shifts.items()
            if not np.isfinite(shift.p_value)
        ),
    ]
    return CheckResult(NAME, "pass", summary, details=details).given(account)


def _reduced(members: list[Member], names: set[str]) -> list[Member]:
    return [
        member._replace(
            figures={name: value for name, value in member.figures.items() if name in names},
            curves={name: value for name, value in member.curves.items() if name in names},
        )
        for member in members
    ]


def _not_finite(ours: list[Member], theirs: list[Member], tests: list[_Test]) -> Iterator[Entry]:
    """The tests see only finite pairs, and a fault may be just what spoilt the others."""
    good = np.array([[member.good for member in side] for side in (ours, theirs)])
    finite = np.array([[member.finite for member in side] for side in (ours, theirs)])
    lost, unseen = finite[0] != finite[1], ~finite.all(axis=0)
    for test in tests:
        one_sided = np.isfinite(test.ours) != np.isfinite(test.theirs)
        if count := np.sum(one_sided & good.all(axis=0)):
            why = f"it is not finite on one side of {count} pairs that count as good"
            yield unexplained(test.name, why)
        elif not np.any(np.isfinite(test.ours) & np.isfinite(test.theirs)):
            fate = left_out if test.name == "best epoch" else unexplained  # none need have one
            yield fate(test.name, "no pair has a finite value of it")
        # Where only one side is good, a best epoch is rightly missing, and `good` tests that.
        lost |= one_sided & ~good.any(axis=0)
    if lost.mean() > MOST_LOST:
        why = f"they are not finite on one side only, and are more than {MOST_LOST:.0%}"
        yield unexplained(f"{lost.sum()} of {len(lost)} pairs", why)
    elif count := np.sum(lost | unseen):
        why = (
            f"they are not finite, at most {MOST_LOST:.0%} on one side only, and `good` counts them"
        )
        yield left_out(f"the results of {count} of {len(lost)} pairs", why)


def _distances(
    ours: list[Member], theirs: list[Member], sound: list[bool]
) -> dict[str, dict[str, list[float]]]:
    from n3check.checks.numerics.paired import distances

    a, b = _stacked_curves(ours, sound), _stacked_curves(theirs, sound)
    pairs = {name: distances(a[name], b[name]) for name in b}
    return {name: {"mean": m.tolist(), "spread": s.tolist()} for name, (m, s) in pairs.items()}


def _result_tests(ours: list[Member], theirs: list[Member]) -> Iterator[_Test]:
    def figures(member: Member) -> dict[str, float | None]:
        return member.figures | {"good": member.good}

    for name in figures(theirs[0]):
        a, b = (np.array([figures(r).get(name) for r in side], float) for side in (ours, theirs))
        yield _Test(Quantity(Kind.OTHER, name), a, b)


def _curve_tests(ours: list[Member], theirs: list[Member]) -> Iterator[_Test]:
    x, everyone = theirs[0].curves.get("x", np.zeros(0)), [True] * len(ours)
    points = np.unique(np.linspace(0, len(x) - 1, _TESTED_POINTS).round().astype(int))
    grids = _stacked_curves(ours, everyone), _stacked_curves(theirs, everyone)
    for name in grids[1]:
        for point in points:
            a, b = (grid[name][:, point] for grid in grids)
            for kind in (Kind.OTHER, Kind.SPREAD):
                yield _Test(Quantity(kind, name, f"at x = {x[point]:.3g}"), a, b)


def _stacked_curves(replicas: list[Member], chosen: list[bool]) -> dict[str, np.ndarray]:
    names = [name for name in replicas[0].curves if name != "x"]
    return {name: np.array([r.curves[name] for r in replicas], float)[chosen] for name in names}


def _share(values: np.ndarray) -> float:
    return float(values.mean())


def _median(values: np.ndarray) -> float:
    return float(np.median(values[np.isfinite(values)]))


def _spread(values: np.ndarray) -> float:
    """Half of the central 68%, which a few runaway replicas leave as it is."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [16, 84]) if finite.size else (0, 0)
    return float(high - low) / 2 or float(np.finfo(float).tiny)
