"""Keep only the last state of each progress bar. The others depend on how fast the run was."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from n3check.logs import pairs

_TQDM = re.compile(
    r"(?:\d+%\|[^|]*\| *(?P<done>\d+)/(?P<total>\d+)|(?P<count>\d+)it) \[(?P<text>[^\]]*)\]?"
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
    final: bool  # a bar that follows is another one, even if it is complete too


class Bars:
    def __init__(self) -> None:
        self._open: dict[str, State] = {}
        self._closed: list[State] = []
        self.dropped = 0

    def take(self, line: int, text: str, *, ends_line: bool) -> str:
        """Returns what is printed in this line besides a bar."""
        if found := _KERAS.match(text):
            metrics, rest = text[found.end() :], ""
            complete = found["done"] == found["total"] and "ETA" not in metrics
            final = complete and ends_line
        elif ("%|" in text or "it [" in text) and (found := _TQDM.search(text)):
            metrics, rest = f"{text[: found.start()]}; {found['text']}", text[found.end() :]
            complete, final = found["done"] == found["total"], False
        elif (drawn := _DRAWN.match(text)) and (found := _COUNT.search(text)):
            metrics, rest = _COUNT.sub("", text[drawn.end() :]), ""
            complete = final = found["done"] == found["total"]
        else:
            return text
        done = int((found["done"] or found["count"])[:18])
        total = "" if found["total"] == "Unknown" else found["total"] or ""
        if earlier := self._open.pop(total, None):
            if earlier.final or done < earlier.done:
                self._closed.append(earlier)
            else:
                self.dropped += 1
        self._open[total] = State(line, done, total, metrics, complete, final)
        return rest

    def last_states(self) -> Iterator[tuple[str, State]]:
        """Those that show a number, each with a prefix for its names.

        A bar of another length is of another loop, as when `evaluate` follows `fit`.
        """
        states = [s for s in (*self._closed, *self._open.values()) if pairs.split(s.text)[1]]
        if any(state.complete for state in states):
            whole = [state for state in states if state.complete or _NOT_FINITE.search(state.text)]
            self.dropped, states = self.dropped + len(states) - len(whole), whole
        totals = [state.total for state in sorted(states)]
        usual = max(dict.fromkeys(totals), key=totals.count, default="")
        for state in states:
            yield "" if state.total == usual else f"bar_of_{state.total}/", state
