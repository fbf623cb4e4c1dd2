"""Name the numbers of a table that is printed among other text, with its header above each row."""

import re

from n3check.formats.logs import names
from n3check.formats.logs.cells import is_number

_BAR = re.compile(r"(?<=\d):(?= |$)|:? +\d+%\|")
_FEWEST = 3  # columns; fewer are a sentence as often as a header


class Headings:
    def __init__(self) -> None:
        self._by_width: dict[int, list[str]] = {}

    def named(self, text: str) -> str:
        """A row under a header as `name: value` pairs. Any other line is returned as it is."""
        if "  " not in text and "\t" not in text:
            return text
        end = bar.start() if (bar := _BAR.search(text)) else len(text)
        cells = text[:end].replace("|", " ").split()
        if len(cells) < _FEWEST or any(cell[-1] in ":=" for cell in cells):
            return text
        numeric = sum(cell.lstrip("-")[:1].isdigit() or is_number(cell, ".") for cell in cells)
        if not numeric and any(map(names.is_result, cells)):
            self._by_width[len(cells)] = [re.sub(r".*\(|\)", "", cell) or cell for cell in cells]
        elif numeric >= len(cells) - 1 and (header := self._by_width.get(len(cells))):
            return "; ".join(map("{}: {}".format, header, cells)) + text[end:] * ("%|" in text)
        return text
