"""Sort what a run wrote into logs, arrays and other files."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from n3check.core.errors import BadInput
from n3check.logs.events import KERAS_FOLDERS, is_event_file
from n3check.logs.file import first_bytes, read_file
from n3check.logs.log import Log, NotALog, Reading
from n3check.logs.reader import joined, natural, timeless
from n3check.rerun.arrays import holds_arrays
from n3check.rerun.workspace import CONSOLE, Run


@dataclass
class Outputs:
    """Files go by a key, which is their name without any time or version in it."""

    logs: dict[str, Log] = field(default_factory=dict)
    arrays: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    others: dict[str, Path] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)
    log_files: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, run: Run, reading: Reading) -> Self:
        """Arrays are in the order of their writing."""
        outputs, parts = cls(), defaultdict(list)
        written = run.written()
        for name in sorted(written, key=lambda name: (written[name][1], natural(name))):
            path = run.path(name)
            if reading.ignores(name.as_posix()) or reading.ignores(name.name):
                continue
            try:
                if holds_arrays(path):
                    outputs.arrays[timeless(name)].append(path)
                    continue
                folder = name.parent.name if name.parent.name in KERAS_FOLDERS else ""
                log = read_file(path, reading, folder)
                key = key_of(name, events=is_event_file(first_bytes(path)))
                parts[key].append(log)
                outputs.log_files[key].append(name)
            except NotALog:
                if name not in CONSOLE:
                    outputs.others[timeless(name)] = path
            except BadInput as error:
                outputs.unreadable.append(str(error).replace(str(path), str(name)))
        for key, logs in parts.items():
            log = joined(Path(f"{key} of the {run.name} run"), logs)
            if log.metrics or log.stops:
                outputs.logs[key] = replace(log, notes=logs[-1].notes)
        return outputs

    @property
    def histories(self) -> dict[str, Log]:
        """A single record is more likely a configuration or a checkpoint."""
        return {key: log for key, log in self.logs.items() if len(log.steps) > 1}


def key_of(name: Path, *, events: bool) -> str:
    """An event file is named by its host and process, so all of one folder are one log."""
    return timeless(name.with_name("events") if events else name)
