"""Write numbers, names and tables briefly."""

from collections.abc import Iterable, Sequence
from itertools import groupby


def ranges(numbers: Iterable[int]) -> str:
    """Such as `1-3, 7`."""
    runs = groupby(enumerate(sorted(numbers)), lambda item: item[1] - item[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Such as `a, b and 3 more`."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more or "none"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table. The last cell of a row may run on into the columns after it."""
    count = max(map(len, rows))
    widths = [max((len(row[i]) for row in rows if row[i + 1 :]), default=0) for i in range(count)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
