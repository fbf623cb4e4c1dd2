"""A log as all readers return it, whatever its format was."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n3check.core.account import Entry
from n3check.core.errors import BadInput
from n3check.core.plot_data import Curve
from n3check.core.words import listed
from n3check.formats.logs import names

N3FIT, N3FIT_JSON = "n3fit's console output", "n3fit's chi2exps.log"
PRINTED = "lines of names and values"


class NotALog(BadInput):
    """The file is of no known format, as opposed to a log that is damaged or ambiguous."""


class Series(NamedTuple):
    """One metric, in the order in which it was written. Both arrays have shape (records,).

    Steps are whole numbers, unless the log counts in fractions of an epoch.
    """

    steps: np.ndarray
    values: np.ndarray

    def at(self, index: np.ndarray | slice) -> "Series":
        return Series(self.steps[index], self.values[index])

    def in_order(self) -> "Series":
        """Sorted by step. The records of one step keep their order."""
        if np.all(self.steps[1:] >= self.steps[:-1]):
            return self
        return self.at(np.argsort(self.steps, kind="stable"))

    def latest(self) -> "Series":
        """In the order of the steps. Of a step that was logged twice, the run went on with this."""
        if np.all(np.diff(self.steps) > 0):
            return self
        _, from_the_end = np.unique(self.steps[::-1], return_index=True)
        return self.at(len(self.steps) - 1 - from_the_end)

    def passes(self) -> list["Series"]:
        """It is split wherever it goes back to its first step, as for another fold."""
        again = (self.steps[1:] == self.steps[0]) & (self.steps[:-1] > self.steps[0])
        starts = (np.flatnonzero(again) + 1).tolist()
        return [self.at(slice(*ends)) for ends in pairwise([0, *starts, None])]

    @staticmethod
    def joined(parts: Sequence["Series"]) -> "Series":
        return Series(*map(np.concatenate, zip(*parts, strict=True)))


class Stop(NamedTuple):
    """The end of a fit, where the log announces it."""

    step: int
    by_nan: bool
    planned: int | None

    def __str__(self) -> str:
        planned = f" of {self.planned}" if self.planned else ""
        return f"stopped{' by NaN' * self.by_nan} at epoch {self.step}{planned}"


class Restarts(NamedTuple):
    """How a step that restarts in each epoch is counted through."""

    first_epoch: int
    first_step: int
    period: int

    def counted(self, epochs: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.asarray((epochs - self.first_epoch) * self.period + steps)

    def written(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The epochs and the steps that `counted` was given."""
        epochs, rest = np.divmod(steps - self.first_step, self.period)
        return epochs + self.first_epoch, rest + self.first_step


@dataclass(frozen=True, eq=False)
class Log:
    path: Path
    format: str
    unit: str  # "step" or "epoch"
    series: dict[str, Series]
    notes: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # clocks, text, and what the user left out
    stops: dict[str, Stop] = field(default_factory=dict)  # by replica; "" if there is one fit
    #: What the reader left out, could not read or had to guess.
    account: tuple[Entry, ...] = ()
    #: The cells of a last record that is cut off, and is not among the series.
    cut: dict[str, str] | None = None
    #: By loss: the step from which rows lack it. pandas and others write a NaN as an empty cell.
    blank_from: dict[str, float] = field(default_factory=dict)
    #: By name: numbers that belong to no step, such as a summary or a setting.
    loose: dict[str, np.ndarray] = field(default_factory=dict)
    #: By name: a hash of each piece of text, without its dates and durations.
    texts: dict[str, np.ndarray] = field(default_factory=dict)
    #: By result: the steps at which its cell is empty.
    blanks: dict[str, np.ndarray] = field(default_factory=dict)
    restarts: Restarts | None = None
    counted: bool = False  # it has no counter, so its records are counted from 0
    #: By the prefix of their series' names: the labels of each group of rows, such as its seed.
    parts: dict[str, dict[str, str]] = field(default_factory=dict)
    summed: tuple[str, ...] = ()  # the replicas over which its losses are sums
    #: The step from which its writer has withdrawn the earlier records of its folder.
    purged_from: int | None = None

    @property
    def cut_off(self) -> bool:
        return self.cut is not None

    @cached_property
    def metrics(self) -> dict[str, Series]:
        """What the model produced, without counters and learning rates."""
        return {name: s for name, s in self.series.items() if not names.is_setting(name)}

    @property
    def losses(self) -> dict[str, Series]:
        """The metrics that are named like a loss, or else all that might be one."""
        named = {name: s for name, s in self.metrics.items() if names.is_loss(name)}
        return named or {name: s for name, s in self.metrics.items() if not names.is_score(name)}

    @cached_property
    def steps(self) -> np.ndarray:
        every = [np.empty(0, int), *(series.steps for series in self.series.values())]
        ordered = np.sort(np.concatenate(every), kind="stable")  # which merges sorted runs fast
        return ordered[np.diff(ordered, prepend=ordered[:1] - 1) > 0]

    @property
    def curves(self) -> dict[int | str, Curve]:
        """For a picture: the losses first."""
        return {name: Curve(*series) for name, series in (self.losses | self.metrics).items()}

    @property
    def recognised(self) -> str:
        count = len(self.steps)
        unit = "record" if self.counted else self.unit
        metrics = listed(self.losses | self.series)
        return f"read as {self.format}: {count:,} {unit}{'s' * (count != 1)} of {metrics}"

    @property
    def description(self) -> dict[str, object]:
        return {
            "log": str(self.path),
            "format": self.format,
            "steps": len(self.steps),
            "metrics": list(self.series),
            "ignored": list(self.ignored),
        }


@dataclass(frozen=True)
class Reading:
    """What the user says about how to read a log."""

    patterns: tuple[str, ...] = ()
    step: str | None = None
    metrics: tuple[str, ...] = ()  # only these; wildcards are allowed
    ignore: tuple[str, ...] = ()
    finished: bool = False  # its run ended well, so a last line without a line break is whole
    finals: bool = False  # figures without a step are a log too
    by: tuple[str, ...] = ()  # these columns and all text part the rows, even at different steps

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            try:
                groups = re.compile(pattern).groupindex
            except (re.error, OverflowError, RecursionError) as error:
                raise BadInput(f"--pattern {pattern}: not a regular expression: {error}") from None
            if not groups:
                raise BadInput(
                    f"--pattern {pattern}: has no named group; mark the numbers as in "
                    r"'step (?P<step>\d+) loss (?P<loss>\S+)'"
                )

    @property
    def step_names(self) -> tuple[str, ...]:
        """In order of preference."""
        return (names.canonical(self.step),) if self.step else names.STEPS

    def ignores(self, name: str) -> bool:
        return _matches(name, self.ignore)

    def excludes(self, name: str) -> bool:
        """Whether the user's options leave it out."""
        return self.ignores(name) or bool(self.metrics and not _matches(name, self.metrics))

    def keeps(self, name: str, *, printed: bool = False) -> bool:
        clock = not self.metrics and names.is_clock(name, printed=printed)
        return not clock and not self.excludes(name)


def _matches(name: str, wildcards: Sequence[str]) -> bool:
    name, given = names.canonical(name), list(map(names.canonical, wildcards))
    return any(name == w or fnmatchcase(name, w) for w in (*given, *map(names.without_run, given)))


def span(unit: str, first: float, last: float) -> str:
    """Such as `epochs 0–58`, or `step 7`."""
    return f"{unit} {first}" if first == last else f"{unit}s {first}–{last}"
