"""`inputs`: each replica starts from the same data and weights, whatever else is in the stack."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from n3check.checks.numerics.tolerance import gaps
from n3check.checks.sides import Sides, same_platform
from n3check.core.account import unexplained
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import CheckResult, Divergence
from n3check.probe.trace import Layout, Start, Trace

NAME = "inputs"
_DATA_ADVICE = "Draw each replica's data and split from its own number's seeds, not from its slot."
_WEIGHT_ADVICE = "Draw each replica's weights on their own, with its seed and one replica's shape."
_SETTING_ADVICE = "Give each replica its own settings, or stack only replicas that share them."
#: By name, the subject's value and the reference's.
Unlike = dict[str, tuple[Any, Any]]
#: Pseudodata come from a factorised covariance, whose rounding depends on the machine.
_DATA_RTOL = 1e-10


def run(sides: Sides) -> CheckResult:
    starts = sides.starts
    data = bool(starts[sides.replicas[0]].inputs)
    summary = f"{'data, masks and ' if data else ''}initial weights are the same"
    if not sides.same_platform:
        summary = (
            f"{'data and masks are the same; ' if data else ''}initial weights are those of the "
            "stock initializers on the subject's platform, and the reference takes them from the "
            "subject"
        )
    if sides.problem.abilities.is_loop:
        summary = "each member starts with the state that it has alone"
    for number, settings in unlike_settings(sides).items():
        return unlike_result(NAME, number, settings, _SETTING_ADVICE)
    if divergence := next(_divergences(sides, starts), None):
        return CheckResult.failed(NAME, divergence)
    return CheckResult(NAME, "pass", summary)


def unlike(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Unlike:
    """NaN stands for a setting that a trial lacks, and is like itself."""
    pairs = {key: (ours.get(key), theirs.get(key)) for key in {**theirs, **ours}}
    return {key: (a, b) for key, (a, b) in pairs.items() if a != b and repr(a) != repr(b)}


def unlike_settings(sides: Sides) -> dict[int, Unlike]:
    """For each replica that has any, among the settings that the reference tells."""
    if not sides.starts[sides.replicas[0]].settings:
        return {}
    pairs = zip(sides.starts.items(), sides.reference.start(sides.replicas).values(), strict=True)
    found = {
        n: unlike({key: (ours.settings or {}).get(key) for key in own.settings}, own.settings)
        for (n, ours), own in pairs
        if own.settings
    }
    return {number: own for number, own in found.items() if own}


def unlike_result(check: str, replica: int | None, settings: Unlike, advice: str) -> CheckResult:
    """The first of them is the divergence, and a table has the others."""
    (name, values), *others = settings.items()
    found = Divergence.of(replica, 0, Quantity(Kind.SETTING, name), *values, advice)
    table = [f"{'also':12}{name}: {ours}, not {theirs}" for name, (ours, theirs) in others]
    return CheckResult.failed(check, found, table=table, settings=list(settings))


def _divergences(sides: Sides, starts: Mapping[int, Start]) -> Iterator[Divergence]:
    layout, replicas = sides.reference.layout(), sides.replicas
    yield from layout_divergences(sides.subject.layout(), layout)
    outsiders = [min(set(range(1, len(replicas) + 2)) - set(replicas))]
    if not sides.problem.abilities.other_replicas:
        outsiders = []
    other_stack = tuple(dict.fromkeys([*outsiders, replicas[-1], replicas[0]]))
    expected = sides.expected_starts([*replicas, *outsiders])

    apart = partial(start_divergences, layout=layout, ulps=sides.start_ulps)
    for replica in replicas:
        yield from apart(replica, starts[replica], expected[replica])
    for replica, start in sides.subject.start(other_stack).items():
        yield from apart(replica, start, expected[replica], stack=other_stack)
    for stack in () if sides.problem.abilities.is_loop else (replicas, other_stack):
        yield from _misplaced_weights(sides, stack, expected, layout)


def _misplaced_weights(
    sides: Sides, stack: Sequence[int], expected: Mapping[int, Start], layout: Layout
) -> Iterator[Divergence]:
    """Give two replicas new weights, and see that they, and no others, have them."""
    random, dtype = np.random.default_rng(0), sides.training.dtype
    given = {
        replica: random.uniform(-1, 1, layout.weight_count).astype(dtype)
        for replica in (stack[len(stack) // 2], stack[-1])
    }
    when = f"after setting the weights of replica {' and '.join(map(sides.named, given))}"
    advice = "Setting one replica's weights must write to that replica's slot, and to no other."
    for replica, start in sides.subject.start(stack, given).items():
        wanted = layout.unpack(given.get(replica, expected[replica].state[: layout.weight_count]))
        for name, array in wanted.items():
            found = layout.unpack(start.state)[name]
            quantity = Quantity(Kind.SET_WEIGHT, name, when)
            yield from array_divergences(replica, quantity, found, array, advice)


def unlike_runcards(keys: Unlike) -> CheckResult:
    ours, theirs = (", ".join(map(str, side)) for side in zip(*keys.values(), strict=True))
    advice = "These are fits of different runcards. Fit both from one runcard."
    found = Divergence(None, None, ", ".join(keys), ours, theirs, advice)
    return CheckResult.failed(NAME, found, keys=list(keys))


def of_traces(subject: Trace, reference: Trace) -> CheckResult:
    if keys := unlike(subject.settings, reference.settings):
        return unlike_runcards(keys)

    same_backend = subject.environment.get("backend") == reference.environment.get("backend")
    # One backend draws the same numbers on all devices, but may round them differently.
    ulps = 0 if same_platform(subject.environment, reference.environment) else 16

    def divergences() -> Iterator[Divergence]:
        yield from layout_divergences(subject.layout, reference.layout)
        for number, ours in subject.replicas.items():
            theirs = reference.replicas[number].start
            if not same_backend:
                theirs = Start(theirs.inputs, ours.start.state)
            yield from start_divergences(number, ours.start, theirs, reference.layout, ulps=ulps)

    if divergence := next(divergences(), None):
        return CheckResult.failed(NAME, divergence)
    if not same_backend:
        reason = "data and masks are the same, but two backends draw different initial weights"
        return CheckResult(NAME, "error", f"{reason}; use `n3check run --backend`")
    result = CheckResult(NAME, "pass", "settings, data, masks and initial weights are the same")
    return result.given(
        unexplained(f"the input {name}", "only the subject's trace holds it")
        for number, ours in subject.replicas.items()
        for name in ours.start.inputs
        if name not in reference.replicas[number].start.inputs
    )


def layout_divergences(subject: Layout, reference: Layout) -> Iterator[Divergence]:
    advice = "Both sides must hold the same weights, optimizer state and loss terms, in one order."
    for name, ours in asdict(subject).items():
        if (found := str(ours)) != (wanted := str(asdict(reference)[name])):
            yield Divergence.of(None, 0, Quantity(Kind.LAYOUT, name), found, wanted, advice)


def start_divergences(
    replica: int,
    ours: Start,
    theirs: Start,
    layout: Layout,
    stack: Sequence[int] = (),
    ulps: int = 0,
) -> Iterator[Divergence]:
    """`stack` is the one that our start was set up in, if that is not the fit's."""

    def named(kind: Kind, name: str) -> Quantity:
        where = f"in the stack {', '.join(map(str, stack))}"
        return Quantity(kind, name, where, "other stack") if stack else Quantity(kind, name)

    for name, array in theirs.inputs.items():
        rtol = 4 * float(np.finfo(array.dtype).eps) + _DATA_RTOL if array.dtype.kind == "f" else 0
        found, quantity = ours.inputs.get(name, np.zeros(0)), named(Kind.INPUT, name)
        yield from array_divergences(replica, quantity, found, array, _DATA_ADVICE, rtol)
    arrays = layout.unpack(ours.state)
    for name, array in layout.unpack(theirs.state).items():
        # All of an array's numbers were scaled alike, so its largest one sets their rounding.
        atol = ulps * float(np.finfo(array.dtype).eps) * float(_sizes(array).max())
        yield from array_divergences(
            replica, named(Kind.INITIAL, name), arrays[name], array, _WEIGHT_ADVICE, 0, atol
        )


def _sizes(array: np.ndarray) -> np.ndarray:
    """Zero for a number that is not finite, since no difference exceeds a tolerance of NaN."""
    return np.where(np.isfinite(array), abs(array), 0)


def array_divergences(
    replica: int,
    quantity: Quantity,
    ours: np.ndarray,
    theirs: np.ndarray,
    advice: str,
    rtol: float = 0.0,
    atol: float = 0.0,
) -> Iterator[Divergence]:
    """The first element that differs, if any does."""
    if ours.shape != theirs.shape:
        shape = quantity._replace(kind=Kind.SHAPE)
        yield Divergence.of(replica, 0, shape, str(ours.shape), str(theirs.shape), advice)
        return
    ours, theirs = ours.ravel().astype(float), theirs.ravel().astype(float)
    differences, tolerances = gaps(ours, theirs), np.full(len(theirs), atol)
    if rtol:  # a fluctuation may cancel its central value, so no scale is below the typical one
        tolerances += rtol * np.maximum(_sizes(theirs), np.median(_sizes(theirs)))
    for index in np.flatnonzero(differences > tolerances)[:1].tolist():
        yield Divergence.of(
            replica, 0, quantity, float(ours[index]), float(theirs[index]), advice,
            float(differences[index]), float(tolerances[index]), index if len(ours) > 1 else None,
        )  # fmt: skip
