"""Tell the shape of a difference between two logs, which says where to look for its cause."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n3check.checks.logs import onset
from n3check.checks.logs.alignment import Pair
from n3check.checks.logs.onset import Place
from n3check.formats.logs import names

_FEWEST = 3  # records that make a pattern
_LONGEST_SHIFT, _CANDIDATES = 1000, 20


class DifferenceShape(NamedTuple):
    kind: str
    words: str
    advice: str


def shape_of(place: Place, pairs: Sequence[Pair], unit: str) -> DifferenceShape | None:
    """`place` is the first jump."""
    pair = place.pair
    found = _rate(place, pairs, unit)
    if names.is_setting(pair.name):
        return found
    return _shift(place, unit) or found or _one_record(place) or _constant(place)


def _slack(pair: Pair, part: slice) -> np.ndarray:
    """The relative error that writing both values may have caused."""
    return np.asarray(pair.digit[part] + onset.ROUNDING)


def _rate(place: Place, pairs: Sequence[Pair], unit: str) -> DifferenceShape | None:
    """A loss may follow its learning rate by a record, or be logged before the rate is."""
    rate = onset.first_difference([p for p in pairs if names.is_rate(p.name)], onset.FIRST)
    if rate is None:
        return None
    advice = "Compare the schedules, and whether a resume restores the scheduler's state."
    ours, theirs = (own[rate.record] for own in (rate.pair.subject, rate.pair.reference))
    values = f"{ours:.4g} against {theirs:.4g}"
    if rate.pair is place.pair:
        loss = onset.first_jump([pair for pair in pairs if not names.is_setting(pair.name)])
        follows = f", and {loss.pair.name} follows at {unit} {loss.step}" if loss else ""
        return DifferenceShape("rate", f"it is {values}{follows}", advice)
    if rate.step > place.step:
        return None
    when = f"the same {unit}" if rate.step == place.step else f"{unit} {rate.step}"
    return DifferenceShape("rate", f"{rate.pair.name} parts at {when}, {values}", advice)


def _one_record(place: Place) -> DifferenceShape | None:
    later = place.pair.size[place.record + 1 :]
    if not len(later) or later.max() > onset.ROUNDING:
        return None
    return DifferenceShape(
        "one record",
        f"only this one record differs, and all {len(later):,} later ones agree",
        "The training went on alike, so look at how this record was measured or written, as at "
        "an average that a restart cut short.",
    )


def _constant(place: Place) -> DifferenceShape | None:
    """From the jump on, one is a multiple of the other, or lies at a fixed distance from it."""
    pair, part = place.pair, slice(place.record, None)
    ours, theirs = pair.subject[part], pair.reference[part]
    if len(ours) < _FEWEST or not np.isfinite([ours, theirs]).all() or not theirs.all():
        return None
    extent = "throughout" if place.record == 0 else "from there on"
    room = 2 * _slack(pair, part) * np.maximum(abs(ours), abs(theirs))
    if np.all(abs(ours - theirs) < 5 * room):
        return None
    factor, offset = np.median(ours / theirs), np.median(ours - theirs)
    if factor and np.all(abs(ours - factor * theirs) <= room):
        larger = ("first", "second") if abs(factor) > 1 else ("second", "first")
        size = f"{max(factor, 1 / factor, key=abs):.4g}"
        times = "twice" if size == "2" else f"{size} times"
        return DifferenceShape(
            "factor",
            f"the {larger[0]} is {times} the {larger[1]} {extent}, a constant factor",
            "Look at how it is scaled or logged: a sum for a mean, or a division by the batch "
            "size, the number of devices or the accumulated steps.",
        )
    if np.all(abs(ours - theirs - offset) <= room):
        return DifferenceShape(
            "offset",
            f"the first is {abs(offset):.4g} {'above' if offset > 0 else 'below'} the second "
            f"{extent}, a constant offset",
            "Look for a constant term that only one run adds to it.",
        )
    return None


def _shift(place: Place, unit: str) -> DifferenceShape | None:
    """From the jump on, one has the values that the other had some records earlier."""
    pair, start = place.pair, place.record
    slack = np.median(_slack(pair, slice(None)))
    for name, ahead, behind in (
        ("first", pair.subject[start:], pair.reference[start:]),
        ("second", pair.reference[start:], pair.subject[start:]),
    ):
        reach = min(_LONGEST_SHIFT, len(ahead) // 2, len(ahead) - _FEWEST)
        near = np.isclose(behind[1 : max(reach, 0) + 1], ahead[0], slack, 0)
        for shift in (np.flatnonzero(near)[:_CANDIDATES] + 1).tolist():
            same = np.isclose(behind[shift:], ahead[:-shift], slack, 0, equal_nan=True)
            if same.all() and len(np.unique(ahead[:-shift])) >= _FEWEST:
                steps = (pair.steps[start + shift] - pair.steps[start]).item()
                records = "one record" if shift == 1 else f"{shift} records"
                return DifferenceShape(
                    "shift",
                    f"the logs are equal but for a shift of {records}: the {name} is "
                    f"{steps:g} {unit}{'s' * (steps != 1)} ahead",
                    "Look at the counting: from 0 or from 1, before or after the update, or a "
                    "resume that repeats or skips a step.",
                )
    return None
