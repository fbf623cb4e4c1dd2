"""Run a command of n3check in the test's own process, which saves its start-up."""

from typing import NamedTuple

from click.testing import CliRunner

from n3check.cli import commands
from n3check.core.errors import BadInput


class Ended(NamedTuple):
    status: int
    text: str  # of both streams, or the message about bad input


def n3check(*arguments):
    result = CliRunner().invoke(commands, list(map(str, arguments)), standalone_mode=False)
    if isinstance(result.exception, BadInput):
        return Ended(2, str(result.exception))
    if result.exception:
        raise result.exception
    return Ended(result.return_value, result.output)
