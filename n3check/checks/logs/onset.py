"""Tell how two logs part: with a jump, or by rounding that grows.

Logs come with no twins that could measure the rounding noise, so these sizes are fixed. All are
relative, and assume single precision: a log does not show in what precision its run computed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n3check.checks.logs.alignment import Pair
from n3check.formats.logs import names

ROUNDING = 1e-6  # 8 ulps: logs that stay this close agree
FIRST = 1e-5  # a first difference above this is a jump
_LATER, _GROWTH = 1e-3, 1000  # so is a later one above this, and this many times all before it
_PLAIN = 0.01  # rounding can grow unseen to a few of the last written digits, but hardly to this


class Place(NamedTuple):
    pair: Pair
    record: int

    @property
    def step(self) -> int:
        step: int = self.pair.steps[self.record].item()  # or a fraction of an epoch
        return step

    @property
    def size(self) -> float:
        return float(self.pair.size[self.record])


def first_above(pairs: Sequence[Pair], limits: Sequence[np.ndarray | float]) -> Place | None:
    """The earliest difference above its pair's limit; at one step, a loss before the others."""
    above = ((pair, pair.size > limit) for pair, limit in zip(pairs, limits, strict=True))
    places = [Place(pair, int(where.argmax())) for pair, where in above if where.any()]
    return min(places, key=_order, default=None)


def first_difference(pairs: Sequence[Pair], limit: float = 0.0) -> Place | None:
    return first_above(pairs, [limit] * len(pairs))


def largest_difference(pairs: Sequence[Pair]) -> Place:
    return max((Place(pair, int(pair.size.argmax())) for pair in pairs), key=lambda p: p.size)


def first_jump(pairs: Sequence[Pair]) -> Place | None:
    """Once the losses differ by rounding, only they count: an accuracy moves in whole samples."""
    metrics = [pair for pair in pairs if not names.is_setting(pair.name)]
    losses = [pair for pair in metrics if names.is_loss(pair.name)] or metrics
    others = [pair for pair in pairs if pair not in losses]
    onset = first_difference(losses)
    limits = [_limit(pair, FIRST if names.is_setting(pair.name) else _LATER) for pair in others]
    other = first_above(others, limits)
    if onset is None or (other and other.step < onset.step):
        return other

    gentle = (
        (pair.steps == onset.step) & (pair.size > 0) & (pair.size <= _limit(pair, FIRST))
        for pair in losses
    )
    if not any(where.any() for where in gentle):
        return onset
    steps = np.concatenate([pair.steps for pair in losses])
    order = np.argsort(steps, kind="stable")
    sizes = np.concatenate([pair.size for pair in losses])[order]
    so_far = np.maximum.accumulate(np.append(0, sizes))
    before = (so_far[np.searchsorted(steps[order], pair.steps)] for pair in losses)
    return first_above(
        losses,
        [np.maximum(_limit(p, _LATER), _GROWTH * b) for p, b in zip(losses, before, strict=True)],
    )


def _limit(pair: Pair, least: float) -> np.ndarray:
    return np.maximum(least, np.clip(_PLAIN, 2.5 * pair.digit, 10 * pair.digit))


def _order(place: Place) -> tuple[int, bool, bool, str]:
    name = place.pair.name
    return place.step, not names.is_loss(name), names.is_validation(name), name
