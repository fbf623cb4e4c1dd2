"""Read a log that has one JSON object in each line."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.logs import names
from n3check.logs.log import Log, NotALog
from n3check.logs.records import Records


def is_json_lines(head: Sequence[str]) -> bool:
    return any(_record(text, line) for line, text in enumerate(head, 1) if text.startswith("{"))


def read_json_lines(lines: Iterable[str], records: Records) -> Log:
    numbers: dict[str, tuple[array[int], array[float]]] = defaultdict(
        lambda: (array("q"), array("d"))
    )
    texts: dict[str, dict[int, str]] = defaultdict(dict)
    broken, skipped = 0, []
    for line, text in enumerate(map(str.strip, lines), 1):
        if text and broken:
            raise BadInput(f"line {broken} is not valid JSON")
        if not text.startswith("{"):
            skipped += [line] if text else []
        elif (record := _record(text, line)) is None:
            broken = line
            if text.count("{") == text.count("}"):  # whole, and so not cut off
                raise BadInput(f"line {line} is not valid JSON")
        else:
            for name, value in _flat(record.items(), line):
                if isinstance(value, str):
                    texts[name][line] = value
                elif numbers[name][0] and numbers[name][0][-1] == line:
                    raise BadInput(f"line {line} is ambiguous: two keys are named '{name}'")
                else:
                    numbers[name][0].append(line)
                    numbers[name][1].append(value)
                if len(numbers) + len(texts) > limits.METRICS.most:
                    kind = BadInput if records.has_step(numbers) else NotALog
                    raise kind(str(limits.METRICS.passed(f"line {line}")))
    if broken:
        records.cut_off(broken)
    records.skipped(skipped, "not a JSON object")
    for name, (where, values) in numbers.items():
        records.add_numbers(name, np.array(where), np.array(values))
    for name, cells in texts.items():
        records.add(name, np.array(list(cells)), list(cells.values()))
    return records.log("JSON lines")


_decode = json.JSONDecoder(parse_int=float).decode
_canonical = lru_cache(limits.METRICS.most)(names.canonical)


def _record(text: str, line: int) -> dict[str, Any] | None:
    try:
        return dict(_decode(text))
    except ValueError:
        return None
    except RecursionError:
        raise limits.NESTING.passed(f"line {line}") from None


def _flat(
    items: Iterable[tuple[str, Any]], line: int, prefix: str = "", level: int = 1
) -> Iterator[tuple[str, float | str]]:
    if level > limits.NESTING.most:
        raise limits.NESTING.passed(f"line {line}")
    for key, value in items:
        name = prefix + _canonical(key)
        if isinstance(value, float | str):
            yield name, value
        elif isinstance(value, dict):
            yield from _flat(value.items(), line, f"{name}/", level + 1)
        elif isinstance(value, list):
            numbered = ((str(index), item) for index, item in enumerate(value))
            yield from _flat(numbered, line, f"{name}/", level + 1)
