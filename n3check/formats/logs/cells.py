"""Read numbers as programs and spreadsheets write them."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from statistics import median

from n3check.core.errors import BadInput

_ABSENT = {"", "na", "n/a", "#n/a", "none", "null", "-", "--"}
#: How Python prints a number that is still a tensor, or is alone in a list.
_WRAPPED = re.compile(r"(?:[\w.]+\(\[?|\[)([^\s,()\[\]]+)\]?(?:, \w+=.*)?[)\]]")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s]\d{3})+(,\d*)?"),
}


def is_absent(cell: str) -> bool:
    return cell.strip().casefold() in _ABSENT


def number(cell: str, mark: str = ".") -> float | None:
    """None for a cell that holds no value. `mark` is the decimal mark.

    Raises:
        ValueError: It holds something else.
    """
    text = cell.strip().replace("\N{MINUS SIGN}", "-").replace("∞", "inf")
    if is_absent(text):
        return None
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1]
    percent, text = text.endswith("%"), text.removesuffix("%").rstrip()
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-+\d{mark}]", "", text)
    if mark == "," and "." in text:
        raise ValueError(cell)
    text = text.replace(mark, ".")
    try:
        return float(Decimal(text).scaleb(-2) if percent else text)
    except (InvalidOperation, ArithmeticError):
        raise ValueError(cell) from None


def is_number(cell: str, marks: str = ".,") -> bool:
    for mark in marks:
        try:
            return number(cell, mark) is not None
        except ValueError:
            continue
    return False


def decimal_marks(
    lines: Sequence[int], columns: Mapping[str, Sequence[str]], delimiter: str
) -> dict[str, str]:
    """Each column's own mark. One that shows none, such as 1,234, has that of the others."""
    signs = {name: _signs(lines, column) for name, column in columns.items()}
    seen = {sign for found in signs.values() for sign in found}
    shown = seen & {".", ","} or ({","} if ",?" in seen and delimiter == ";" else set())
    marks = {}
    for name, found in signs.items():
        if "." in found and "," in found:
            raise BadInput(
                f"the decimal mark is ambiguous: a point in {found['.']}, but a comma in "
                f"{found[',']}; write all numbers one way"
            )
        own = found.keys() & {".", ","} or shown
        doubt = found.get(",?") or (found.get(".?") if own else None)
        if doubt and len(own) != 1:
            raise BadInput(
                f"{doubt} is ambiguous: it may have decimals or thousands; "
                "save the numbers with a decimal point and no separator"
            )
        marks[name] = "," if own == {","} else "."
    return marks


def _signs(lines: Sequence[int], column: Sequence[str]) -> dict[str, str]:
    """The first cell that needs each mark. One that reads either way goes under `.?` or `,?`."""
    found: dict[str, str] = {}
    for line, cell in zip(lines, column, strict=True):
        if "," in cell or ("." in cell and "." not in found):
            marks = [mark for mark in ".," if is_number(cell, mark)]
            doubt = ",?" if "," in cell else ".?"
            if marks:
                sign = doubt if marks[1:] else marks[0]
                found.setdefault(sign, f"'{cell.strip()}' in line {line}")
    return found


def looks_cut(cell: str, earlier: Sequence[str]) -> bool:
    """Whether a cell at the very end of a file is only the start of one like those above it."""
    cell = cell.strip()
    lengths = [len(other.strip().lstrip("-")) for other in earlier]
    if not cell:
        return all(lengths)
    if not is_number(cell):
        return any(map(is_number, earlier))
    if not any(map(str.isdigit, cell)) or not any(lengths):
        return False
    lengths = [length for length in lengths if length]
    short = len(cell.lstrip("-")) < max(min(lengths), median(lengths) - 2)
    return short or bool(re.search(r"[eE][-+]0$", cell))
