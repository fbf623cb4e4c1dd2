"""Sort what a run wrote into logs, arrays and other files."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from n3check.core.account import left_out
from n3check.core.errors import BadInput
from n3check.formats.logs.events import is_event_file
from n3check.formats.logs.file import first_bytes, read_file
from n3check.formats.logs.log import Log, NotALog, Reading
from n3check.formats.logs.names import KERAS_FOLDERS
from n3check.formats.logs.reader import joined, natural_order, without_times
from n3check.workflows.commands.arrays import holds_arrays
from n3check.workflows.commands.workspace import CONSOLE, RunFiles


@dataclass
class Outputs:
    """Files are in the order of their writing. A *key* is a name without its time or version."""

    run: str
    parts: dict[str, dict[Path, Log]] = field(default_factory=lambda: defaultdict(dict))  # by key
    arrays: dict[Path, Path] = field(default_factory=dict)
    others: dict[Path, Path] = field(default_factory=dict)
    #: What was printed, where that holds no metric.
    messages: dict[Path, Log] = field(default_factory=dict)
    unreadable: dict[Path, str] = field(default_factory=dict)  # the reasons, for some of `others`
    links: dict[Path, str] = field(default_factory=dict)  # with where they lead
    ignored: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, run: RunFiles, reading: Reading, *, finished: bool = True) -> Self:
        outputs, reading = cls(run.name), replace(reading, finished=finished, finals=True)

        def ignores(name: Path) -> bool:
            return reading.ignores(name.as_posix()) or reading.ignores(name.name)

        written = run.written()
        for name in sorted(written, key=lambda name: (written[name][1], natural_order(name))):
            path = run.path(name)
            if ignores(name):
                outputs.ignored.append(name)
            elif holds_arrays(path):
                outputs.arrays[name] = path
            elif (log := outputs._read(name, path, reading)) and (log.metrics or log.stops):
                outputs.parts[key_of(name, events=is_event_file(first_bytes(path)))][name] = log
            elif log and name in CONSOLE:
                outputs.messages[name] = log
            elif name not in CONSOLE or name in outputs.unreadable:
                outputs.others[name] = path
        outputs.links = {name: to for name, to in run.links().items() if not ignores(name)}
        return outputs

    def _read(self, name: Path, path: Path, reading: Reading) -> Log | None:
        try:
            folder = name.parent.name if name.parent.name in KERAS_FOLDERS else ""
            log = replace(read_file(path, reading, folder), path=name)
        except NotALog:
            return None
        except BadInput as error:
            self.unreadable[name] = str(error).removeprefix(f"{path}: ")
            return None
        return _without_messages(log) if name == CONSOLE[1] else log

    @cached_property
    def logs(self) -> dict[str, Log]:
        """By key, each with all its parts."""
        return {key: joined(Path(key), list(own.values())) for key, own in self.parts.items()}

    def continuing(self, killed: "Outputs") -> Self:
        """With the start of each log that the restart wrote over, taken from the killed run."""
        parts = {key: dict(own) for key, own in self.parts.items()}
        for key, own in killed.parts.items():
            for name, start in own.items():
                rest = parts.get(key, {}).get(name)
                if rest and start.series and rest.series and start.steps[0] < rest.steps[0]:
                    parts[key][name] = joined(name, [start, rest])
        return replace(self, parts=parts)

    @property
    def histories(self) -> dict[str, Log]:
        """A single record is more likely a configuration or a checkpoint."""
        return {key: log for key, log in self.logs.items() if len(log.steps) > 1}


def key_of(name: Path, *, events: bool) -> str:
    """An event file is named by its host and process, so all of one folder are one log."""
    return without_times(name.with_name("events") if events else name)


def _without_messages(log: Log) -> Log:
    """Libraries write their warnings to standard error, with the numbers of threads and devices."""
    figures = {name: values for name, values in log.loose.items() if np.any(values % 1)}
    why = "libraries warn there; metrics and other fractions are compared"
    account = [left_out("words and whole numbers", why)] * bool(log.texts)
    return replace(log, loose=figures, texts={}, account=(*log.account, *account))
