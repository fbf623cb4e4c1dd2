"""Why replicas start differently: set up other stacks, and see what each replica then holds."""

import numpy as np

from n3check.checks.inputs import start_divergences, unlike_settings
from n3check.checks.sides import Sides
from n3check.core.quantity import Kind
from n3check.core.result import Divergence
from n3check.diagnose.finding import IMITATED, Finding
from n3check.diagnose.proportion import describe
from n3check.probe.trace import Start

MEANINGS = {
    "one-seed-for-stack": (
        "A replica's initial weights follow its place in the stack, not its own seed. Draw each "
        "replica's slice on its own."
    ),
    "replica-axis-in-fan": (
        "The initializer counts the replica axis in its fan, so a larger stack starts narrower. "
        "Give it one replica's shape."
    ),
    "constant-from-global-stream": (
        "A random initial value ignores the replicas' seeds. Draw it with a generator that this "
        "replica's seed starts."
    ),
    "shared-mask": (
        "Every replica has the first one's training and validation split. Stack one mask for each "
        "replica."
    ),
    "shared-fold-mask": (
        "Every replica has the first one's mask of held-out points, which does not fit its own "
        "split. Stack one fold mask for each replica."
    ),
    "first-replica-settings": (
        "Every replica of a stack trains with the first one's optimizer, epochs or multipliers. "
        "Stack only replicas that share those, or fit them one at a time."
    ),
    "shared-pseudodata": (
        "Every replica fits the first one's data. Stack one draw for each replica."
    ),
    "one-point-set-always-trained": (
        "A dataset of one point never validates. Keep it on both sides, with zero weight where it "
        "was not drawn."
    ),
    "loaded-into-first-slot": (
        "Weights that are set for any replica land in the first. Pass the replica's slot to the "
        "setter."
    ),
    "state-left-by-earlier-replica": (
        "In the one-at-a-time fit, setting one replica up changes how later ones in that process "
        "start. Look for a shared initializer or default that is changed in place."
    ),
}
COUPLING = ("state-left-by-earlier-replica", "shared-fold-mask", "first-replica-settings")
_SHARED_INPUTS = {
    **dict.fromkeys(("training mask", "validation mask"), "shared-mask"),
    **dict.fromkeys(("training fold mask", "validation fold mask"), "shared-fold-mask"),
}


def _diagnose(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    finding.stage, quantity = "inputs", divergence.typed
    if divergence.replica is None:
        return
    if quantity.kind is Kind.SETTING:
        _settings(sides, finding, divergence.replica)
    elif quantity.kind is Kind.SET_WEIGHT:
        _setter(sides, finding)
    elif quantity.kind is Kind.INITIAL:
        known = _loader(sides, finding) or _leak(sides, finding, divergence.replica)
        if not known and sides.problem.abilities.other_replicas:
            _weights(
                sides,
                finding,
                divergence.replica,
                sides.reference.layout().weight_of(quantity.name),
            )
    elif quantity.kind is Kind.INPUT and sides.problem.abilities.other_replicas:
        _data(sides, finding, divergence.replica, quantity.name)
    unexplained = quantity.kind in (Kind.INITIAL, Kind.INPUT) and not finding.cause
    if unexplained and finding.surveys and sides.problem.abilities.other_replicas:
        _survey(sides, divergence, finding)


def _survey(sides: Sides, divergence: Divergence, finding: Finding) -> None:
    """No cause is confirmed, so say in which stacks the replica starts rightly."""
    replica, quantity, layout = divergence.replica, divergence.typed, sides.reference.layout()
    assert replica is not None
    expected, (other,) = sides.expected_starts([replica])[replica], _others(sides, 1, replica)

    def part(start: Start) -> np.ndarray:
        return (start.inputs | layout.unpack(start.state))[quantity.name]

    def is_right(*stack: int) -> bool:
        found = start_divergences(replica, sides.subject.start(stack)[replica], expected, layout)
        return all(own.typed.name != quantity.name for own in found)

    alone, first, second = is_right(replica), is_right(replica, other), is_right(other, replica)
    words = (("is wrong", "is right")[own] for own in (alone, first, second))
    evidence = "alone it {}; as the first of two it {}, and as the second it {}".format(*words)
    finding.shows("slot", first != second, evidence)
    finding.shows("neighbours", alone and first == second, "")
    if replica in sides.replicas and not quantity.condition:
        describe(finding, str(quantity), part(sides.starts[replica]), part(expected))
    if not (alone or first or second):
        finding.advice = f"Even in a stack of one, {quantity.name} is not the replica's own."


def _settings(sides: Sides, finding: Finding, replica: int) -> None:
    """The control: with the two exchanged, it is the first that has the other's settings."""
    finding.stage, first = "settings", sides.replicas[0]
    names, own = unlike_settings(sides)[replica], sides.reference.start([first, replica])

    def leads(stack: tuple[int, ...]) -> bool:
        found, wanted = sides.subject.start(stack), own[stack[0]].settings or {}
        pair = (found[number].settings or {} for number in (first, replica))
        return all(given.get(name) == wanted.get(name) for given in pair for name in names)

    finding.confirms(
        "first-replica-settings",
        replica != first and leads(sides.replicas) and leads((replica, first)),
        f"replica {replica} has these settings of replica {first}; when it comes first in the "
        f"stack it has its own, and so does replica {first}",
    )


def _loader(sides: Sides, finding: Finding) -> bool:
    """Weights that a fit loads by itself, one replica after another, leave the last in slot 0."""
    expected = sides.expected_starts(sides.replicas)

    def first_holds_last(stack: tuple[int, ...]) -> bool:
        state = sides.subject.start(stack)[stack[0]].state
        alike = [n for n in stack if np.array_equal(state, expected[n].state)]
        return len(stack) > 1 and alike == [stack[-1]]

    return finding.confirms(
        "loaded-into-first-slot",
        first_holds_last(sides.replicas) and first_holds_last(sides.replicas[::-1]),
        "the first replica starts from the last one's weights, also with the stack reversed",
    )


def _leak(sides: Sides, finding: Finding, replica: int) -> bool:
    """Here the fault is the reference's."""
    holds = replica in sides.replicas and sides.same_platform
    if holds:
        with sides.vary(sides.problem) as fresh:
            alone = fresh.reference.start([replica])[replica].state
        among = sides.reference.start(sides.replicas)[replica].state
        ours = sides.starts[replica].state
        holds = np.array_equal(alone, ours) and not np.array_equal(among, ours)
    return finding.confirms(
        "state-left-by-earlier-replica",
        holds,
        f"set up before any other, the reference's replica {replica} has the subject's weights",
    )


def _data(sides: Sides, finding: Finding, replica: int, name: str) -> None:
    others = _others(sides, 2, replica)
    stacks = [(*sides.stack_of(replica), others[0]), (*others[::-1], replica)]
    expected = sides.expected_starts(list({number for stack in stacks for number in stack}))
    found = [sides.subject.start(stack) for stack in stacks]

    def alike(ours: Start, theirs: Start) -> bool:
        only = Start({name: theirs.inputs[name]}, ours.state)
        return not any(start_divergences(replica, ours, only, sides.reference.layout()))

    if finding.confirms(
        _SHARED_INPUTS.get(name, "shared-pseudodata"),
        all(
            alike(start, expected[stack[0]])
            for stack, starts in zip(stacks, found, strict=True)
            for start in starts.values()
        ),
        f"in two other stacks, every replica has the {name} of whichever comes first",
    ):
        return
    for cause, problem in sides.problem.imitations("inputs"):
        with sides.vary(problem) as varied:
            imitated = varied.reference.start(list(expected))
        holds = all(alike(start, imitated[n]) for starts in found for n, start in starts.items())
        if finding.confirms(cause, holds, IMITATED):
            return


def _others(sides: Sides, count: int, like: int) -> list[int]:
    """Replica numbers that are not in the fit, and would be stacked with `like`."""
    period, last = sides.problem.abilities.period, max(sides.replicas)
    return [last + 1 + (like - last - 1) % period + period * index for index in range(count)]


def _weights(sides: Sides, finding: Finding, replica: int, name: str) -> None:
    where = sides.reference.layout().slices[name]

    def drawn(stack: list[int], of: Sides = sides) -> np.ndarray:
        return np.array([start.state[where] for start in of.subject.start(stack).values()])

    a, b, c = _others(sides, 3, replica)
    pair = drawn([a, b])
    with sides.vary(sides.problem) as rebuilt:
        repeats = np.array_equal(drawn([a, b], rebuilt), pair)
    evidence = f"the same stack, built twice, gets another {name}"
    if finding.confirms("constant-from-global-stream", not repeats, evidence):
        return

    second, third = (start.state[where] for start in sides.expected_starts([b, c]).values())
    by_slot = np.array_equal(pair, drawn([a, c])) and pair.std() > 0 and any(second != third)
    evidence = f"another replica in the same slot, after the same first one, gets the same {name}"
    if finding.confirms("one-seed-for-stack", by_slot, evidence):
        return

    def narrows(size: int) -> bool:
        stack = _others(sides, size, replica)
        expected = np.array([s.state[where] for s in sides.expected_starts(stack).values()])
        ours, theirs = (float(np.linalg.norm(values)) for values in (drawn(stack), expected))
        return 0.75 * theirs < ours * np.sqrt(size) < 1.33 * theirs

    evidence = f"in stacks of 9 and 36 replicas, {name} is 3 and 6 times too narrow"
    finding.confirms("replica-axis-in-fan", narrows(9) and narrows(36), evidence)


def _setter(sides: Sides, finding: Finding) -> None:
    stack, count = _others(sides, 3, sides.replicas[0]), sides.reference.layout().weight_count
    given = np.linspace(-1, 1, count).astype(sides.training.dtype)

    def lands_in_first(replica: int) -> bool:
        starts = sides.subject.start(stack, {replica: given})
        return [n for n in stack if np.array_equal(starts[n].state[:count], given)] == stack[:1]

    finding.confirms(
        "loaded-into-first-slot",
        all(map(lands_in_first, stack[1:])),
        "weights that are set for the second or the third replica appear in the first alone",
    )


DIAGNOSES = {"inputs": _diagnose}
