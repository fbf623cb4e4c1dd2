"""One limit for each input, well above real use. docs/limits.md lists them."""

from typing import Any, NamedTuple

from n3check.core.errors import BadInput

_KB, _MB, _GB = 1 << 10, 1 << 20, 1 << 30


class Limit(NamedTuple):
    name: str
    most: int
    in_bytes: bool = False

    @property
    def value(self) -> str:
        if not self.in_bytes:
            return f"{self.most:,}"
        units = ((_GB, "GB"), (_MB, "MB"), (_KB, "kB"), (1, "bytes"))
        size, unit = next(pair for pair in units if self.most >= pair[0])
        return f"{self.most / size:g} {unit}"

    def __str__(self) -> str:
        return f"the limit on {self.name}, {self.value}"

    def passed(self, what: str = "") -> BadInput:
        return BadInput(f"{what} is past {self}".lstrip())

    def require(self, amount: int, what: str = "") -> int:
        if amount > self.most:
            raise self.passed(what)
        return amount


RUNCARD_SIZE = Limit("a runcard's size", 256 * _KB, in_bytes=True)
ALIASES = Limit("the text that aliases stand for", 256 * _KB, in_bytes=True)
NESTING = Limit("levels of nesting", 50)
DIGITS = Limit("a whole number's digits", 100)
REPLICAS = Limit("replica numbers", 100_000)
TRACE_REPLICAS = Limit("replicas in one trace", 10_000)  # so that it stays within `ENTRIES`
EPOCHS = Limit("epochs", 10_000_000)
MINIBATCH_EPOCHS = Limit("the minibatch fit's epochs", 10_000)

ENTRIES = Limit("entries in an HDF5 file", 300_000)
ARRAY_SIZE = Limit("one array's size", 16 * _GB, in_bytes=True)
ARRAYS_SIZE = Limit("the size of a file's arrays", 256 * _GB, in_bytes=True)
ABOUT_SIZE = Limit("the size of the JSON in 'about'", 32 * _MB, in_bytes=True)
STATE_SIZE = Limit("numbers in a replica's state", 2_000_000_000)

LOG_SIZE = Limit("a log's size", 4 * _GB, in_bytes=True)
LINE_LENGTH = Limit("a line's length", 16 * _MB, in_bytes=True)
EVENT_SIZE = Limit("one TensorBoard event's size", 1 * _GB, in_bytes=True)
METRICS = Limit("metrics in a log", 100_000)
LOG_FILES = Limit("files in a log's folder", 2_000)
FIT_FILE_SIZE = Limit("the size of a file in a fit's folder", 256 * _MB, in_bytes=True)


def require_shallow(content: Any, what: str) -> None:
    """Of what JSON gave: deep nesting would overflow the stack of whatever walks it later."""
    level = [content]
    for _ in range(NESTING.most + 1):
        level = [
            item
            for node in level
            if isinstance(node, dict | list)
            for item in (node.values() if isinstance(node, dict) else node)
        ]
    if level:
        raise NESTING.passed(what)
