"""From the seeds of all settings to a report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from n3check.core.account import Entry, Status, compared, left_out, unexplained
from n3check.core.errors import BadInput
from n3check.core.result import CheckResult, Divergence, Report
from n3check.core.words import listed
from n3check.workflows.spread import statistics
from n3check.workflows.spread.setting import Sample, Seed, Setting
from n3check.workflows.spread.statistics import LEVEL, Interval, MeanDifference

_USUAL_EFFECTS = (1, 2, 5, 10)  # percent
_FAR = 100  # times the usual distance between seeds: such a one is no part of their noise
_ADVICE = "Confirm it on new seeds if you chose this setting or metric after seeing the results."


class Effect(NamedTuple):
    """The smallest difference that matters."""

    size: float
    percent: bool  # of the baseline's mean

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            if 0 < (size := float(text.strip().removesuffix("%"))) < math.inf:
                return cls(size, text.strip().endswith("%"))
        except ValueError:
            pass
        raise BadInput(f"--effect {text}: expected a positive number, such as 0.01 or 2%")

    def absolute(self, baseline: float) -> float:
        return self.size * abs(baseline) / 100 if self.percent else self.size

    def __str__(self) -> str:
        return f"{self.size:g}{'%' * self.percent}"


@dataclass(frozen=True)
class Study:
    sample: Sample
    effect: Effect | None
    differences: dict[str, MeanDifference]  # from the baseline; none where the noise is unknown

    @classmethod
    def of(cls, sample: Sample, effect: Effect | None) -> Self:
        baseline, *others = sample.settings
        found = {other.name: _difference(other, baseline, sample.paired) for other in others}
        return cls(sample, effect, {name: one for name, one in found.items() if one})

    @property
    def report(self) -> Report:
        baseline, *others = self.sample.settings
        p_values = statistics.holm([one.p_value for one in self.differences.values()])
        adjusted = dict(zip(self.differences, p_values, strict=True))
        checks = [
            self._check_difference(other, adjusted.get(other.name)).given(self._account(other))
            for other in others
        ]
        if any(setting.divergences[0] for setting in self.sample.settings):
            rates = [statistics.rates_p_value(o.divergences, baseline.divergences) for o in others]
            checks += map(self._check_rate, others, statistics.holm(rates))
        about = {
            "metric": self.sample.metric,
            "paired": self.sample.paired,
            "settings": [describe(setting) for setting in self.sample.settings],
            "notes": list(self.sample.notes),
            "meanings": {
                "agree": "no difference stands out of the seed noise",
                "disagree": "the settings differ by more than their seeds do",
            },
        }
        alone = CheckResult("difference", "skip", "there is only one setting")
        return Report(tuple(checks) or (alone.given(self.sample.account),), about)

    def _account(self, setting: Setting) -> Iterator[Entry]:
        both = setting, self.sample.settings[0]
        for own, other, used in zip(
            both, both[::-1], _used(*both, self.sample.paired), strict=True
        ):
            yield compared(f"{own.name}: {self.sample.metric} of {len(used)} seeds")
            if lost := [seed.label for seed in own.seeds if seed.diverged]:
                yield left_out(listed(lost), "it diverged, and counts in that rate instead")
            if alone := [
                seed.label for seed in own.healthy if seed.key not in {s.key for s in used}
            ]:
                fate = unexplained if 2 * len(alone) > len(used) else left_out
                yield fate(listed(alone), f"{other.name} has no result for this seed")
        if far := _outliers(*both):
            why = "it lies so far from the other seeds that its noise would hide any difference"
            yield unexplained(listed(far), why)
        yield from self.sample.account

    def _check_difference(self, setting: Setting, p_value: float | None) -> CheckResult:
        baseline = self.sample.settings[0]
        title = f"{setting.name} against {baseline.name}"
        if p_value is None:
            ours, theirs = _used(setting, baseline, self.sample.paired)
            cause = "too few seeds are left"
            if len(theirs) > 1 and (len(ours) > 1 or len(setting.seeds) == len(ours) == 1):
                same = len({seed.value for seed in theirs}) == 1
                cause = "all seeds give the same value" if same else "the statistic is not finite"
            return CheckResult("difference", "error", f"{title}: {cause}, so the noise is unknown")
        found, middle = self.differences[setting.name], float(baseline.values.mean())
        shift, low, high = found.interval
        share = f" ({shift / abs(middle):+.1%})" if middle else ""
        summary = f"{title}: {shift:+.4g}{share}, interval {low:+.4g} to {high:+.4g}"
        effects = [self.effect] if self.effect else [Effect(p, True) for p in _USUAL_EFFECTS]
        needed = {
            str(effect): statistics.seeds_needed(
                effect.absolute(middle), found.deviation, paired=found.paired
            )
            for effect in effects
        }
        details = found.interval._asdict() | {
            "setting": setting.name,
            "p_value": p_value,
            "real": p_value < LEVEL,
            "seeds_needed": needed,
        }
        status: Status = "pass"
        divergence, words = None, "within the seed noise"
        if p_value < LEVEL:
            status, words = "fail", "real"
            means = (float(setting.values.mean()), middle)
            divergence = Divergence(None, None, self.sample.metric, *means, _ADVICE, shift, None)
        elif self.effect and max(-low, high) >= self.effect.absolute(middle):
            status, words = "error", f"too few seeds to rule out {self.effect}"
        several = ", allowing for several settings" * (len(self.differences) > 1)
        summary += f": {words} (p = {p_value:.2g}{several})"
        return CheckResult("difference", status, summary, divergence, details)

    def _check_rate(self, setting: Setting, p_value: float) -> CheckResult:
        baseline = self.sample.settings[0]
        ours, theirs = ("{} of {}".format(*one.divergences) for one in (setting, baseline))
        summary = f"{setting.name} against {baseline.name}: {ours} against {theirs}"
        details = {"setting": setting.name, "p_value": p_value, "real": p_value < LEVEL}
        if p_value >= LEVEL:
            summary += f": within chance (p = {p_value:.2g})"
            why = "half or more of a setting's seeds diverged, so the rest say little; add seeds"
            many = [2 * own.divergences[0] >= len(own.seeds) for own in (setting, baseline)]
            doubts = [unexplained("the rate of divergence", why)] * (many[0] != many[1])
            return CheckResult("diverged", "pass", summary, details=details).given(doubts)
        divergence = Divergence(None, None, "seeds that diverge", ours, theirs, _ADVICE, None, None)
        summary += f": real (p = {p_value:.2g})"
        return CheckResult("diverged", "fail", summary, divergence, details)


def _used(setting: Setting, baseline: Setting, paired: bool) -> tuple[list[Seed], list[Seed]]:
    """The seeds of each that enter the difference; if paired, in the same order."""
    if not paired:
        return setting.healthy, baseline.healthy
    partners = {seed.key: seed for seed in baseline.healthy}
    ours = [seed for seed in setting.healthy if seed.key in partners]
    return ours, [partners[seed.key] for seed in ours]


def _difference(setting: Setting, baseline: Setting, paired: bool) -> MeanDifference | None:
    """One run may be compared with several, but not the one that is left of several."""
    ours, theirs = (np.array([s.value for s in own]) for own in _used(setting, baseline, paired))
    if len(theirs) < 2 or len(ours) < min(len(setting.seeds), 2):
        return None
    with np.errstate(all="ignore"):
        if not (np.ptp(ours) or np.ptp(theirs)):
            return None
        found = statistics.difference(ours, theirs, paired=paired)
    return found if np.isfinite([*found.interval, found.p_value]).all() else None


def _outliers(*settings: Setting) -> list[str]:
    """Seeds that ran away, where no curve shows it. The quieter setting gives the scale."""
    several = [own.values for own in settings if len(own.values) > 1]
    scales = [(np.median(abs(v - np.median(v))), np.median(v)) for v in several]
    distance, middle = min(scales, default=(np.inf, 0.0))
    reach = max(_FAR * distance, 10 * abs(middle)) or np.inf
    return [
        seed.label for own in settings for seed in own.healthy if abs(seed.value - middle) > reach
    ]


def intervals(setting: Setting) -> dict[str, Interval | None]:
    values = setting.values
    with np.errstate(all="ignore"):
        return {
            "mean": statistics.mean(values) if len(values) > 1 else None,
            "noise": statistics.noise(values) if len(values) > 1 else None,
            "divergence_rate": statistics.rate(*setting.divergences),
        }


def describe(setting: Setting) -> dict[str, Any]:
    seeds = [{"seed": s.label, "value": s.value, "diverged": s.diverged} for s in setting.seeds]
    found = {name: one and one._asdict() for name, one in intervals(setting).items()}
    return {"name": setting.name, **found, "seeds": seeds}
