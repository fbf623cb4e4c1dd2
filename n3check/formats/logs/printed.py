"""Tell the records of a printed log from its settings, model summaries and messages.

The *lead* is the most frequent shape of line that holds a loss or a score. The other shapes are
judged by how they stand to it.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from n3check.core.account import unexplained
from n3check.core.words import listed
from n3check.formats.logs import fields, names
from n3check.formats.logs.fields import Field, Shape
from n3check.formats.logs.records import Records

OTHER_TEXT = "other text"
_RECURRING = 3  # lines


class _Number(NamedTuple):
    """One number of a shape, in all its lines."""

    field: Field
    values: np.ndarray
    whole: bool


class _Lines(NamedTuple):
    """All lines of one shape."""

    prefix: str
    shape: Shape
    rows: np.ndarray
    numbers: list[_Number]

    def named(self, *roles: fields.Role) -> list[str]:
        return [own.field.name for own in self.numbers if own.field.role in roles]

    @property
    def results(self) -> list[str]:
        return list(filter(names.is_result, self.named("value")))


class PrintedLines:
    def __init__(self, records: Records) -> None:
        self._records = records
        #: By prefix and shape: the rows of the lines, and all their numbers.
        self._collected: dict[tuple[str, Shape], tuple[array[int], array[float]]]
        self._collected = defaultdict(lambda: (array("q"), array("d")))

    def add(self, row: int, shape: Shape, numbers: list[str], prefix: str = "") -> None:
        """`prefix` goes before the names of its metrics."""
        rows, values = self._collected[prefix, shape]
        rows.append(row)
        values.extend([float(number.replace(",", "")) for number in numbers])

    def finish(self, first_object: int | None) -> int:
        """Hand all over to the records, and return how many values are of a history.

        `first_object` is the row of the first JSON object, in a file that is mostly of those.
        """
        every = list(self._parsed())
        lead = self._lead(every)
        start = first_object or (lead.rows[0] if lead else np.inf)
        count, others = 0, [np.empty(0, int)]
        for lines in every:
            is_record = lines is lead or self._is_record(lines, start)
            counts = not first_object and lead is not None
            self._hand_over(lines, lead if counts else None, start, is_record=is_record)
            if lead and not is_record and _lacks_its_result(lines, lead):
                what = f"line {listed(lines.rows, 1)}"
                why = f"it begins like a record, but its {lead.results[0]} is no number"
                self._records.account.append(unexplained(what, why))
            if is_record:
                count += len(lines.rows) * len(lines.named("value"))
            elif not lines.named("counter") and any(map(str.isalpha, "".join(lines.shape))):
                others.append(lines.rows)
        self._records.skipped(np.sort(np.concatenate(others)).tolist(), "text, with no metric")
        return count if lead else 0

    def _parsed(self) -> Iterator[_Lines]:
        step = self._records.reading.step and names.canonical(self._records.reading.step)
        for (prefix, shape), (rows, values) in self._collected.items():
            columns = np.frombuffer(values).reshape(len(rows), len(shape) - 1).T
            whole = np.all(np.isfinite(columns) & (columns == np.floor(columns)), axis=1).tolist()
            numbers = map(_Number, fields.of_shape(shape, whole, step), columns, whole)
            yield _Lines(prefix, shape, np.array(rows), list(numbers))

    def _lead(self, every: list[_Lines]) -> _Lines | None:
        """A file of settings has `epochs: 10` and `loss_beta: 0.1` too, but each only once."""
        reading = self._records.reading

        def may_lead(lines: _Lines) -> bool:
            counted, recurs = bool(lines.named("counter", "bare counter")), len(lines.rows) > 1
            if lines.results:
                return recurs or counted or reading.finals
            counted = bool(lines.named("counter")) or (counted and len(lines.rows) > _RECURRING)
            return recurs and self._measures(lines) and bool(counted or reading.metrics)

        def weight(lines: _Lines) -> tuple[bool, bool, int]:
            results = lines.results if len(lines.rows) > 1 else []
            return bool(results), any(map(names.is_loss, results)), len(lines.rows)

        return max(filter(may_lead, every), key=weight, default=None)

    def _measures(self, lines: _Lines) -> bool:
        reading = self._records.reading
        return any(
            role == "value" and (reading.metrics or not whole) and reading.keeps(name, printed=True)
            for (name, role), _, whole in lines.numbers
        )

    def _is_record(self, lines: _Lines, start: float) -> bool:
        """It has a result, or a measured number that comes again, and is not of the preamble."""
        during = int(np.sum(lines.rows >= start))
        if lines.results:
            return bool(during or lines.named("counter")) and np.isfinite(start)
        return during >= _RECURRING and self._measures(lines)

    def _hand_over(
        self, lines: _Lines, lead: _Lines | None, start: float, *, is_record: bool
    ) -> None:
        records, rows = self._records, lines.rows
        words = " ".join("#".join(lines.shape).split())
        suffix = "_again" * bool(lead and is_record and _doubles(lines, lead))

        def add_loose(name: str, values: np.ndarray) -> None:
            name, early = name or f"the numbers in '{words:.60}'", (rows < start) & (start < np.inf)
            records.add_loose(name, values[~early])
            records.add_settings(name, rows[early], values[early])

        for (name, role), values, whole in lines.numbers:
            if role in ("counter", "bare counter"):
                if lead and _counts(Field(name, role), lines, lead, is_record=is_record):
                    records.add_numbers(name, rows, values)
                elif not is_record:
                    add_loose("", values)
            elif name in names.RUNS:
                if lead and (is_record or name not in names.PROCESSES):
                    records.add_numbers(name, rows, values)
            elif name and not records.wants(name, printed=True):
                continue
            elif name and is_record and name not in records.reading.step_names:
                again = suffix if lead and name in lead.named("value") else ""
                records.add_numbers(lines.prefix + name + again, rows, values)
            elif name or not (whole and is_record):
                add_loose(name, values)
        if not is_record and records.reading.keeps(OTHER_TEXT):
            records.add_text(OTHER_TEXT, rows, [words], np.zeros(len(rows), int))


def _lacks_its_result(lines: _Lines, lead: _Lines) -> bool:
    """As in `step 21 loss None`."""
    found = (i for i, own in enumerate(lead.numbers) if own.field.name in lead.results[:1])
    if not (index := next(found, 0)):
        return False
    start, own = (
        "".join("#".join(shape).split()) for shape in (lead.shape[: index + 1], lines.shape)
    )
    return own.startswith(start) and not own.startswith(f"{start}#")


def _doubles(lines: _Lines, lead: _Lines) -> bool:
    """Whether it gives the lead's steps once more, as the summary of an epoch does."""

    def places(of: _Lines) -> set[tuple[float, ...]]:
        counters = {n.field.name: n.values for n in of.numbers if n.field.name in shared}
        return set(zip(*(counters[name].tolist() for name in shared), strict=True))

    roles: tuple[fields.Role, ...] = ("counter", "bare counter")
    shared = sorted(lead.named(*roles))
    if lines is lead or "step" not in shared or not set(shared) <= set(lines.named(*roles)):
        return False
    return bool(set(lines.results) & set(lead.results)) and places(lines) <= places(lead)


def _counts(counter: Field, lines: _Lines, lead: _Lines, *, is_record: bool) -> bool:
    """Whether this counter is the training's. A heading gives only one that the lead lacks."""
    if counter.role == "bare counter":
        return bool(lines.results or lines is lead) and counter.name not in lead.named("counter")
    if is_record:
        return counter.name != "step" or lead.named("counter", "bare counter") != ["epoch"]
    return counter.name not in lead.named("counter", "bare counter") and (
        len(lines.rows) > 1 or "/" in lines.shape or len(lead.rows) == 1
    )
