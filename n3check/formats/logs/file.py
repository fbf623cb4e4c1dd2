"""Tell from its content what kind of log a file is, and read it."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from n3check.core import limits
from n3check.core.errors import BadInput
from n3check.formats.logs.events import is_event_file, read_events
from n3check.formats.logs.json_values import begins_document, read_document
from n3check.formats.logs.lines import read_lines
from n3check.formats.logs.log import PRINTED, Log, NotALog, Reading
from n3check.formats.logs.patterns import read_by_patterns
from n3check.formats.logs.records import Records
from n3check.formats.logs.table import find_header, read_table

_HEAD_LINES, _HEAD_SIZE = 200, 1 << 20
_BLOCK = 1 << 16


def first_bytes(path: Path) -> bytes:
    with blaming(path), path.open("rb") as file:
        return file.read(1024)


def read_file(path: Path, reading: Reading, folder: str = "") -> Log:
    """`folder` is as `read_events` takes it.

    Raises:
        NotALog: The file is of no known format.
        BadInput: It is a log, but damaged or ambiguous.
    """
    start = first_bytes(path)
    with blaming(path):
        if not start:
            raise NotALog("is empty")
        if is_event_file(start):
            limits.LOG_SIZE.require(path.stat().st_size)
            return read_events(path, reading, folder)
        utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if b"\0" in start[:64] and not utf16:
            raise NotALog(
                "not a log: it is neither a TensorBoard event file nor text "
                "(UTF-8, or UTF-16 with a byte-order mark)"
            )
        encoding = "utf-16" if utf16 else "utf-8-sig"
        with path.open(encoding=encoding, errors="replace", newline="") as text:
            if refusal := _past_limit(path):
                # A large file that is no log must not spoil the folder or the run that holds it.
                raise refusal if _begins_as_log(text, path, reading) else NotALog(str(refusal))
            return _read_text(text, path, reading)


def _past_limit(path: Path) -> BadInput | None:
    if (size := path.stat().st_size) > limits.LOG_SIZE.most:
        return limits.LOG_SIZE.passed()
    line = 0  # where one starts
    with path.open("rb") as file:
        while (end := line + limits.LINE_LENGTH.most + 1) <= size:
            if (last := _last_line_end(file, line, end)) is None:
                return limits.LINE_LENGTH.passed(f"the line at byte {line:,}")
            line = last + 1
    return None


def _last_line_end(file: BinaryIO, start: int, end: int) -> int | None:
    """Looking backwards, little of a sound log is read. A carriage return ends a line too."""
    for stop in range(end, start, -_BLOCK):
        block = file.read(stop - file.seek(max(stop - _BLOCK, start)))
        if (found := max(block.rfind(b"\n"), block.rfind(b"\r"))) >= 0:
            return file.tell() - len(block) + found
    return None


def _begins_as_log(text: TextIO, path: Path, reading: Reading) -> bool:
    whole_lines = text.read(4 * _BLOCK).rpartition("\n")[0]
    try:
        _read_text(io.StringIO(f"{whole_lines}\n", newline=""), path, reading)
    except (BadInput, csv.Error) as error:
        return not isinstance(error, NotALog)
    return True


def _read_text(text: TextIO, path: Path, reading: Reading) -> Log:
    def lines() -> TextIO:
        text.seek(0)
        return text

    head = _head(text)
    if not "".join(head).strip() and not any(map(str.strip, text)):
        raise NotALog("is empty")
    if reading.patterns and (log := read_by_patterns(lines(), Records(path, reading))):
        return log
    if begins_document("".join(head)) and (
        log := read_document(lines().read(), Records(path, reading))
    ):
        return log
    if header := find_header(head, reading, path.stem):
        return read_table(lines(), header, Records(path, reading))
    log = None
    with suppress(NotALog) if reading.patterns else nullcontext():
        log = read_lines(lines(), Records(path, reading))
    # A pattern is meant for printed lines, so one that matches none is a mistake.
    if log is None or (reading.patterns and log.format == PRINTED and not reading.finals):
        raise NotALog(f"no line matches --pattern; the first is: {head[0].strip():.100}")
    return log


def _head(text: TextIO) -> list[str]:
    """Whole lines, but few of them if they are long."""
    head, size = list[str](), 0
    while len(head) < _HEAD_LINES and (size < _HEAD_SIZE or len(head) < 5):
        if not (line := text.readline()):
            break
        head.append(line)
        size += len(line)
    return head


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise type(error)(f"{path}: {error}") from None
    except csv.Error as error:
        raise BadInput(f"{path}: not a readable table: {error}") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
