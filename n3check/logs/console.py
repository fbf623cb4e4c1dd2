"""Read what a program printed: n3fit's output, or any text by the user's patterns."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from n3check.logs import names
from n3check.logs.cells import looks_cut
from n3check.logs.log import Log, Reading, Series, Stop
from n3check.logs.records import Records

N3FIT = "n3fit's console output"
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBER = r"-?(?:\d+\.\d+|nan|inf)"
_N3FIT_LINE = re.compile(
    r"Starting replica fit\D*(?P<replicas>\d+(?:,? +\d+)*)"
    rf"|Epoch (?P<epoch>\d{{1,15}})/(?P<planned>\d+): loss: (?P<loss>{_NUMBER})"
    rf"|Validation loss after training step: (?P<val_loss>{_NUMBER})"
    r"|(?P<nan>NaN found, stopping activated)"
    r"|Stopped at epoch=(?P<stop>-?\d{1,15})"
)


def _plain(line: str) -> str:
    return _COLOUR.sub("", line).replace("\N{NO-BREAK SPACE}", " ")


def read_by_patterns(lines: Iterable[str], reading: Reading, records: Records) -> Log | None:
    """None if no line matches. Without a group for the step, the matches are counted from 0."""
    patterns = [re.compile(pattern) for pattern in reading.patterns]
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    for line, raw in enumerate(lines, 1):
        text = _plain(raw).rstrip("\n")
        cells, cut = {}, False
        for match in filter(None, (pattern.search(text) for pattern in patterns)):
            for group, cell in match.groupdict().items():
                if cell is not None:
                    cells[name := names.canonical(group)] = cell.rstrip(",;.")
                    if match.end(group) == len(text) and not raw.endswith("\n"):
                        cut |= looks_cut(cells[name], list(columns[name].values())[-20:])
        if cut:
            records.cut_off(line)
        for name, cell in {} if cut else cells.items():
            columns[name][line] = cell
    if not any(columns.values()):
        return None
    for name, column in columns.items():
        records.add(name, np.array(list(column), int), list(column.values()))
    if not reading.step and not columns.keys() & set(reading.step_names):
        matched = np.array(list(next(filter(None, columns.values()))))
        records.add_numbers("step", matched, np.arange(len(matched), dtype=float))
        records.notes.append("no pattern has a group 'step', so the matches are counted from 0")
    return records.log("text")


@dataclass
class _Fit:
    values: dict[str, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))
    epoch: int = 0
    planned: int | None = None
    nan: bool = False
    stop: int | None = None


def read_n3fit(lines: Iterable[str], path: Path, reading: Reading) -> Log | None:
    """None if this is not n3fit's. Replicas that were fitted in turn each get their own metrics."""
    fits: dict[str, _Fit] = defaultdict(_Fit)
    replicas, cut_off = "", False
    for line in lines:
        if not (match := _N3FIT_LINE.search(_plain(line))):
            continue
        if match["replicas"]:
            replicas = ",".join(re.findall(r"\d+", match["replicas"]))
            continue
        fit = fits[replicas]
        if (loss := match["loss"] or match["val_loss"]) and not line.endswith("\n"):
            cut_off = 0 < len(loss.partition(".")[2]) < 7  # n3fit writes seven decimals
        if cut_off:
            break
        if match["epoch"]:
            fit.epoch, fit.planned = int(match["epoch"]), int(match["planned"])
        if loss:
            fit.values["loss" if match["loss"] else "val_loss"].append((fit.epoch, float(loss)))
        fit.nan |= bool(match["nan"])
        fit.stop = max(int(match["stop"]), 0) if match["stop"] else fit.stop
    if not any(fit.values or fit.nan or fit.stop for fit in fits.values()):
        return None

    series, stops = {}, {}
    for replicas, fit in fits.items():
        label = f"replica_{replicas}" if len(fits) > 1 else ""
        for metric, pairs in fit.values.items():
            if reading.keeps(name := f"{label}/{metric}".lstrip("/")):
                series[name] = Series(*map(np.array, zip(*pairs, strict=True)))
        if fit.nan or fit.stop is not None:
            stops[label] = Stop(fit.epoch if fit.stop is None else fit.stop, fit.nan, fit.planned)
    notes = ("warning: the last line is cut off, and is left out",) * cut_off
    return Log(path, N3FIT, "epoch", series, notes, cut_off=cut_off, stops=stops)
