"""Read a log line by line: JSON objects, and names with values among bars and other text."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from n3check.core.account import left_out
from n3check.core.errors import BadInput
from n3check.formats.logs import fields, names
from n3check.formats.logs.announcements import Announcements
from n3check.formats.logs.bars import Bars
from n3check.formats.logs.cells import looks_cut
from n3check.formats.logs.fields import Shape
from n3check.formats.logs.headings import Headings
from n3check.formats.logs.json_values import JsonRows, Row, object_at
from n3check.formats.logs.log import N3FIT, PRINTED, Log, NotALog
from n3check.formats.logs.printed import PrintedLines
from n3check.formats.logs.records import Records

_RECENT = 20
_LONGEST_LINE, _MOST_NUMBERS = 20_000, 500  # more is a dump of data, and is kept as text
_OBJECT = re.compile(r'\{\s*"')


def read_lines(lines: Iterable[str], records: Records) -> Log:
    """In a file that is no log, `Reading.finals` still finds the loose numbers and the text."""
    reader = _Reader(records)
    for row, line in enumerate(lines, 1):
        reader.take(row, line)
    return reader.log()


class _Reader:
    def __init__(self, records: Records) -> None:
        self._records, self._json, self._printed = records, JsonRows(records), PrintedLines(records)
        self._bars, self._headings, self._announced = Bars(), Headings(), Announcements()
        self._recent: deque[tuple[Shape, list[str]]] = deque(maxlen=_RECENT)
        self._broken: list[int] = []

    def take(self, row: int, line: str) -> None:
        may_be_cut = line[-1] not in "\r\n" and not self._records.reading.finished
        if start := _OBJECT.search(line):
            prefix = fields.plain(line[: start.start()]) if start.start() else ""
            if (found := object_at(line, start.start(), row)) is not None:
                self._json.add(row, _with_counters(found, prefix) if prefix else found, prefix)
                return
            if may_be_cut and line.count("{") > line.count("}"):
                self._records.cut_off(row, fields.cells_of(line[-_LONGEST_LINE:]))
                return
            if not prefix.strip():
                self._broken.append(row)
        elif may_be_cut and line.strip() == "{" and self._json.first:
            self._records.cut_off(row, {})
            return
        text = self._bars.take(
            row, self._headings.named(fields.plain(line)), ends_line=line[-1] == "\n"
        )
        if not text.strip() or self._announced.take(row, text):
            return
        shape, numbers = _split(text)
        if may_be_cut and _is_cut(shape, numbers, self._recent):
            self._records.cut_off(row, fields.cells_of(text))
        else:
            self._recent.append((shape, numbers))
            self._printed.add(row, shape, numbers)

    def log(self) -> Log:
        records = self._records
        self._add_bars()
        self._announced.label(records)
        of_objects = self._json.is_history or (self._json.first and not self._recent)
        if self._broken and of_objects:
            raise BadInput(f"line {self._broken[0]} is not valid JSON")
        empty = self._json.finish()
        printed = self._printed.finish(self._json.first if of_objects else None)
        if of_objects or (self._json.first and not printed):
            return records.log("JSON lines", empty)
        if printed:
            log = records.log(N3FIT if self._announced.by_n3fit else PRINTED)
        elif self._announced.stops or records.reading.finals:
            log = records.without_steps(N3FIT if self._announced.by_n3fit else PRINTED)
        else:
            raise NotALog(
                "not a log that n3check knows: neither a table, nor JSON, nor lines with a step "
                "and a loss; name the counter with --step, or read any text with "
                r"--pattern 'step (?P<step>\d+) loss (?P<loss>\S+)'"
            )
        return replace(log, stops=self._announced.stops, summed=self._announced.summed)

    def _add_bars(self) -> None:
        records, bars = self._records, self._bars.kept()
        # One bar may span the whole run. Beside a run's other files, its end is its only record.
        if len(bars.records) == 1 and bars.earlier and not records.reading.finished:
            bars.records, bars.earlier = bars.earlier, []
        totals = Counter(state.total for state in bars.records)
        for state in bars.records:
            # A bar of another length is of another loop, as when `evaluate` follows `fit`.
            prefix = "" if state.total == totals.most_common(1)[0][0] else f"bar_of_{state.total}/"
            self._printed.add(state.line, *_split(state.text), prefix)
        earlier: dict[str, list[float]] = defaultdict(list)
        for state in bars.earlier:
            for name, cell in fields.cells_of(state.text).items():
                earlier[name] += [float(cell.replace(",", ""))] * names.is_result(name)
        for name, values in earlier.items():
            records.add_loose(f"{name} in progress bars", np.array(values))
        if bars.unfinished and not records.reading.finished:
            records.cut_off(bars.unfinished.line, fields.cells_of(bars.unfinished.text))
        if bars.dropped:
            why = "they depend on the run's speed; each bar's last state is read"
            records.account.append(left_out("other states of progress bars", why))


def _split(text: str) -> tuple[Shape, list[str]]:
    shape, numbers = fields.split(text) if len(text) < _LONGEST_LINE else ((text,), [])
    return (shape, numbers) if len(numbers) <= _MOST_NUMBERS else ((text,), [])


def _with_counters(record: Row, prefix: str) -> Row:
    """They may stand before an object that has none, as in `epoch 3: {"loss": 0.2}`."""
    cells = {} if any(name in record for name in names.STEPS) else fields.cells_of(prefix)
    return record | {name: cells[name] for name in ("epoch", "step") if name in cells}


def _is_cut(shape: Shape, numbers: list[str], recent: Iterable[tuple[Shape, list[str]]]) -> bool:
    """Whether the last line of a file is only the start of one like those above it."""
    start = "#".join(shape).rstrip(".e-")
    alike = [(own, cells) for own, cells in recent if cells and "#".join(own).startswith(start)]
    above = [cells[-1] for own, cells in alike if own == shape]
    return bool(alike) and (not above or (not shape[-1] and looks_cut(numbers[-1], above)))
