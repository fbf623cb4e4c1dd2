"""Keep the states of progress bars that are records. The others depend on the run's speed."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from n3check.formats.logs import fields

_TQDM = re.compile(
    r"(?:\d{1,3}%\|[^|]*\| *(?P<done>\d+)/(?P<total>\d+)|\b(?P<count>\d+)it) \[(?P<text>[^\]]*)\]?"
)
_KERAS = re.compile(
    r" *(?P<done>\d+)/(?P<total>\d+|Unknown) +(?:[━╸╺]+|\[[=>.]+\]|(?=[- ]*\d+s\b))"
)
#: A home-made bar has its count inside, or after the metrics.
_DRAWN = re.compile(r" *\[[=>.#\- ]{8}[=>.#\- \d/]*\]")
_COUNT = re.compile(r"(?<= )(?P<done>\d+)/(?P<total>\d+)(?: +[=>.#\- ]*\]| *$)")
_NOT_FINITE = re.compile(r"\b(nan|inf)\b", re.IGNORECASE)


class State(NamedTuple):
    line: int
    done: int
    total: str
    text: str  # its description and its metrics
    complete: bool
    final: bool = False  # a bar that follows is another one, even if it is complete too
    #: The epoch or step in a tqdm bar's description. None for a bar that is drawn by the clock.
    place: tuple[str, ...] | None = None


@dataclass
class KeptStates:
    records: list[State] = field(default_factory=list)
    #: tqdm draws its bar whenever its metrics are set, so two equal runs have these alike.
    earlier: list[State] = field(default_factory=list)
    unfinished: State | None = None  # the last bar, where others were completed
    dropped: int = 0


class Bars:
    def __init__(self) -> None:
        self._bars: dict[str, list[list[State]]] = defaultdict(list)  # by their length
        self._count = 0

    def take(self, line: int, text: str, *, ends_line: bool) -> str:
        """Returns what is printed in this line besides a bar."""
        place, rest = None, ""
        if found := _KERAS.match(text):
            metrics = text[found.end() :]
            complete = found["done"] == found["total"] and "ETA" not in metrics
            final = complete and ends_line
        elif ("%|" in text or "it [" in text) and (found := _TQDM.search(text)):
            metrics, rest = f"{text[: found.start()]}; {found['text']}", text[found.end() :]
            complete, final = found["done"] == found["total"], False
            place = _place(text[: found.start()].strip())
        elif (drawn := _DRAWN.match(text)) and (found := _COUNT.search(text)):
            metrics = _COUNT.sub("", text[drawn.end() :])
            complete = final = found["done"] == found["total"]
        else:
            return text
        done = int((found["done"] or found["count"])[:18])
        total = "" if found["total"] == "Unknown" else found["total"] or ""
        bars, self._count = self._bars[total], self._count + 1
        if not bars or bars[-1][-1].final or done < bars[-1][-1].done:
            bars.append([])
        elif place is None and not _NOT_FINITE.search(bars[-1][-1].text):
            bars[-1].pop()
        bars[-1].append(State(line, done, total, metrics, complete, final, place))
        return rest

    def kept(self) -> KeptStates:
        found, seen = KeptStates(), None
        bars = sorted(bar for own in self._bars.values() for bar in own)
        ends: list[State] = []
        for bar in bars:
            showing = [(state, fields.split(state.text)[1]) for state in bar]
            states = [state for state, numbers in showing if len(numbers) > len(state.place or ())]
            places = [list(own)[-1] for _, own in groupby(states, lambda state: state.place)]
            # A bar over the epochs names each in its description, and each is a record.
            ends += [s._replace(complete=True) for s in places] if places[2:] else states[-1:]
            for state, numbers in showing:
                if state.place is not None and numbers != seen and len(numbers) > len(state.place):
                    found.earlier.append(state)
                    seen = numbers
        any_complete = any(state.complete for state in ends)
        for state in sorted(ends):
            if state.complete or not any_complete or _NOT_FINITE.search(state.text):
                found.records.append(state)
            elif state.line == max(ends).line:
                found.unfinished = state
        found.dropped = self._count - len({state.line for state in found.records + found.earlier})
        return found


@lru_cache(1024)
def _place(description: str) -> tuple[str, ...]:
    cells = fields.cells_of(description)
    return tuple(cells[name] for name in ("epoch", "step") if name in cells)
