"""Find, by measurement, the weights on which no loss depends, so that a step is judged on the rest.

Such a weight's gradient is rounding noise, which an optimizer like Adam turns into real steps, so
no two right fits agree on it.

When a step is beyond its tolerance, two tests find such numbers:

- Twins update the weight so differently that the noise reaches the cap, or its gradient norm is
  below 10 times their scatter, or below the floor of the whole gradient. Where twins change a
  number's moments by a tenth, the subject's own difference counts as its noise.
- Moving it in the reference changes no training or validation term beyond rounding. If that holds
  for only some of its numbers, halving finds them. This test is repeated at each step.

Such numbers must be under half of all. The step is unchecked if the subject moves them over 10
times as far as the reference moves any weight, or if rounding hides the second test and such a
weight differs.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from n3check.checks.numerics.step import StepJudge
from n3check.checks.numerics.tolerance import CAP, CLOSE_TWINS, MULTIPLE, Judgement
from n3check.checks.sides import Sides
from n3check.core.account import Entry, left_out
from n3check.core.quantity import Kind
from n3check.core.rounding import FLOOR
from n3check.probe.plan import Twin
from n3check.probe.trace import Layout, Step

#: A weight is moved by about this much. An update is a hundred times smaller.
_SHIFT = 0.25
_MOST_TESTS = 64  # for one step
_LOSSES = (Kind.TRAINING, Kind.VALIDATION, Kind.PENALTY, Kind.SCORE)

Reference = Callable[[Twin | None], Step]


class IdleWeights:
    """A weight is idle at a step if rounding shakes it, and moving it changes no loss."""

    def __init__(self, sides: Sides) -> None:
        self._sides, self._found = sides, dict[int, np.ndarray]()
        self._steps = 0
        #: By replica and epoch: how far noise has taken the idle weights from the reference's step.
        self.drifts: dict[tuple[int, int], np.ndarray] = {}

    def judged(
        self, judge: StepJudge, replica: int, epoch: int, step: Step, reference: Reference
    ) -> tuple[StepJudge, Judgement]:
        """Returns the judge that has decided, too."""
        tests = iter(range(_MOST_TESTS))
        effect = partial(self._effect_on_losses, judge, replica, epoch, step, reference)

        def is_idle(marked: np.ndarray) -> bool:
            within = next(tests, None) is not None
            return within and effect(marked) == "equal"

        known = self._found.get(replica)
        idle = known if known is not None and is_idle(known) else None
        used = judge if idle is None else judge.without(idle)
        judgement = used(step, reference)
        mismatch = judgement.mismatch
        if mismatch and mismatch.quantity.kind not in _LOSSES and not self._sides.fixed:
            with np.errstate(all="ignore"):
                found = [*self._search(step, reference, is_idle), *([] if idle is None else [idle])]
            # A network that has blown up may depend on nothing. Its steps stay unchecked.
            if found and (marked := np.any(found, axis=0)).mean() < 0.5:
                self._found[replica] = idle = marked
                used = judge.without(idle)
                judgement = used(step, reference)
        if (found_wrong := judgement.failure) and found_wrong.quantity.kind not in _LOSSES:
            # Where rounding shakes the losses too, a weight that was idle before may still be.
            own = self._marking(found_wrong.quantity.name)
            seen = any(earlier[own].any() for earlier in self._found.values())
            if seen and effect(own) != "different":
                rest = judge.without(own if idle is None else own | idle)(step, reference)
                judgement = rest if rest.failure else judgement._replace(status="unchecked")
        if idle is not None and judgement.status == "equal":
            self._steps += 1
            apart = (step.after - reference(None).after)[: len(idle)]
            self.drifts[replica, epoch] = np.where(idle, apart, 0)
            if not _is_modest(step, reference(None), idle):  # harmless, but not shown to be noise
                plain = judge(step, reference)
                judgement = plain._replace(status="unchecked") if plain.mismatch else plain
        return used, judgement

    def likely_judge(self, judge: StepJudge, replica: int) -> StepJudge:
        """The one that `judged` will use, if the same weights are idle as at the last step."""
        return judge.without(self._found[replica]) if replica in self._found else judge

    def is_idle(self, judge: StepJudge, name: str, replica: int, epoch: int, step: Step) -> bool:
        """Whether no loss of this step depends on the weight of this name, or of this moment."""
        plain, own = cache(self._sides.reference_step(replica, epoch, step)), self._marking(name)
        effect = partial(self._effect_on_losses, judge, replica, epoch, step, plain)
        return bool(own.any()) and effect(own) == "equal"

    def _marking(self, name: str) -> np.ndarray:
        """All numbers of the weight of this name, or of this moment."""
        layout = self._sides.reference.layout()
        marked = np.zeros(layout.weight_count, bool)
        marked[layout.slices[layout.weight_of(name)]] = True
        return marked

    def _search(
        self, step: Step, reference: Reference, is_idle: Callable[[np.ndarray], bool]
    ) -> Iterator[np.ndarray]:
        """In each weight that rounding shakes: all of it, or else halves of its shaken numbers."""
        layout = self._sides.reference.layout()

        def update(twin: Twin | None) -> np.ndarray:
            taken = reference(twin)
            return (taken.after.astype(float) - taken.before)[: layout.weight_count]

        def marking(places: np.ndarray) -> np.ndarray:
            return np.isin(np.arange(layout.weight_count), places)

        def among(places: np.ndarray) -> Iterator[np.ndarray]:
            if is_idle(marking(places)):
                yield marking(places)
            elif len(places) > 1:
                for half in np.array_split(places, 2):
                    yield from among(half)

        if not np.isfinite(plain := update(None)).all():
            return
        twins, norms = [twin for twin in CLOSE_TWINS if twin.ulps], reference(None).gradient_norms
        noise = np.max([abs(update(twin) - plain) for twin in twins], axis=0)
        # Adam's kin move by the sign of such a gradient, which all twins may happen to share.
        rough = _rough_moments(layout, reference(None), [reference(twin) for twin in twins])
        ours = (step.after.astype(float) - step.before)[: layout.weight_count]
        noise = np.where(rough, np.fmax(noise, abs(ours - plain)), noise)
        scatter = np.max([abs(reference(twin).gradient_norms - norms) for twin in twins], axis=0)
        most = CAP[self._sides.training.dtype] * np.linalg.norm(plain) / MULTIPLE
        floor = FLOOR[self._sides.training.dtype] * np.linalg.norm(norms.astype(float))
        noisy = norms <= np.maximum(MULTIPLE * scatter, floor)
        for name, norm, is_noise in zip(layout.trainable, norms, noisy, strict=True):
            places = np.r_[layout.slices[name]]
            if not (is_noise or np.linalg.norm(noise[places]) > most):
                continue
            if not (norm or plain[places].any() or ours[places].any()):
                continue  # as in a layer that only other replicas have
            if is_idle(marking(places)):
                yield marking(places)
            elif len(shaken := places[noise[places] > most / len(places) ** 0.5]) > 0:
                yield from among(shaken)

    def _effect_on_losses(
        self,
        judge: StepJudge,
        replica: int,
        epoch: int,
        step: Step,
        reference: Reference,
        marked: np.ndarray,
    ) -> str:
        """The status of the losses once the marked numbers have been moved."""
        random, shift = np.random.default_rng(epoch), np.zeros_like(step.before)
        shift[: len(marked)] = marked * _SHIFT * random.uniform(0.5, 1.5, len(marked))
        moved = replace(step, before=step.before + shift, after=step.after + shift)
        taken = self._sides.reference_step(replica, epoch, moved)(None)
        losses = [own for own in judge.quantities.names if own.kind in _LOSSES]
        finite = np.isfinite([taken.losses.training, taken.losses.validation]).all()
        return judge(taken, reference, losses).status if finite else "unchecked"

    def account(self) -> Iterator[Entry]:
        if not self._found:
            return
        layout, marked = self._sides.reference.layout(), np.any([*self._found.values()], axis=0)
        parts = {name: own for name, own in layout.unpack(marked).items() if own.any()}
        names = (
            n if own.all() else f"{own.sum()} of the {own.size} numbers of {n}"
            for n, own in parts.items()
        )
        yield left_out(
            f"the updates of {', '.join(names)} in {self._steps} steps",
            "moving them changes no loss, so their gradient is rounding noise",
        )


def _rough_moments(layout: Layout, plain: Step, twins: list[Step]) -> np.ndarray:
    """The numbers of the weights with a moment that some twin changes by a good part of itself."""
    moved = MULTIPLE * np.max([abs(twin.after - plain.after) for twin in twins], axis=0)
    rough = np.zeros(layout.weight_count, bool)
    for name in filter(layout.has_weight, layout.moments):
        own, weight = layout.slices[name], layout.slices[layout.weight_of(name)]
        if own.stop - own.start == weight.stop - weight.start:
            rough[weight] |= moved[own] > abs(plain.after[own])
    return rough


def _is_modest(subject: Step, expected: Step, marked: np.ndarray) -> bool:
    """Noise moves a weight not much further than the optimizer moves any other."""
    ours, theirs = (abs(own.after - own.before)[: len(marked)] for own in (subject, expected))
    return bool(ours[marked].max() <= MULTIPLE * theirs.max())
