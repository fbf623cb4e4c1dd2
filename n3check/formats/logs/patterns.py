"""Read any text by the user's regular expressions."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from n3check.core.account import assumed, left_out, unexplained
from n3check.core.words import listed
from n3check.formats.logs import fields, names
from n3check.formats.logs.cells import looks_cut
from n3check.formats.logs.log import Log
from n3check.formats.logs.records import Records

_SAMPLE = 100  # matches of each pattern, from which its lines are known
_DIGITS = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?|\s+")
_GOES_ON = re.compile(r"\d|\.\d|[eE][-+]?\d")


def read_by_patterns(lines: Iterable[str], records: Records) -> Log | None:
    """None if no line matches. Without a group for the step, the matches are counted from 0."""
    patterns = [re.compile(pattern) for pattern in records.reading.patterns]
    titles = [{group: names.canonical(group) for group in p.groupindex} for p in patterns]
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    leads: list[list[str]] = [[] for _ in patterns]
    unmatched: dict[tuple[int, str], list[int]] = defaultdict(list)
    halved, others = [], 0
    for row, line in enumerate(lines, 1):
        text, cells, cut = fields.plain(line), {}, False
        may_be_cut = line[-1] not in "\r\n" and not records.reading.finished
        for index, pattern in enumerate(patterns):
            if not (match := pattern.search(text)):
                continue
            if len(leads[index]) < _SAMPLE:
                last = max(map(match.start, pattern.groupindex))
                leads[index].append(_outline(text[match.start() : last]))
            for group, name in titles[index].items():
                if (cell := match[group]) is None:
                    continue
                cells[name] = cell.rstrip(",;.")
                if (end := match.end(group)) == len(text):
                    cut |= may_be_cut and looks_cut(cell, list(columns[name].values())[-20:])
                elif cell[-1:].isdigit() and _GOES_ON.match(text, end):
                    halved.append(row)
        if cut:
            records.cut_off(row, cells)
        elif not cells and text.strip():
            others += 1
            unmatched[may_be_cut, _outline(text)].append(row)
        for name, cell in {} if cut else cells.items():
            columns[name][row] = cell
    if not any(columns.values()):
        return None
    for name, column in columns.items():
        records.add(name, np.array(list(column), int), list(column.values()))

    known = {lead for own in leads for lead in own if any(map(str.isalpha, lead))}
    near = sorted(
        row
        for (is_last, outline), rows in unmatched.items()
        if not is_last and any(lead in outline for lead in known)
        for row in rows
    )
    if others > len(near):
        records.account.append(left_out(f"{others - len(near)} lines", "no --pattern matches them"))
    if near:
        why = "it begins like a match, but --pattern does not match its value"
        records.account.append(unexplained(f"line {listed(near, 1)}", why))
    if halved:
        what, why = f"line {listed(halved, 1)}", "--pattern takes only the start of a number"
        records.account += [unexplained(what, why), assumed(what, why)]
    return records.log("text, by --pattern")


def _outline(text: str) -> str:
    return _DIGITS.sub(lambda found: "" if found[0].isspace() else "#", text)
