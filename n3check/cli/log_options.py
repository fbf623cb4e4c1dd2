"""The options that every command has which reads logs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from n3check.cli.options import together

if TYPE_CHECKING:
    from n3check.logs.log import Reading

pattern_option = click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="REGEX",
    help=r"Read any text, as with 'step (?P<step>\d+) loss (?P<loss>\S+)'. Repeatable.",
)
step_option = click.option("--step", metavar="COLUMN", help="The column that counts the steps.")


def _tolerance(context: click.Context, option: click.Parameter, value: float | None) -> Any:
    if value is not None and not 0 <= value < 1:
        raise click.BadParameter("must be at least 0 and below 1")
    return value


rtol_option = click.option(
    "--rtol",
    type=float,
    callback=_tolerance,
    help="Accept relative differences up to this, and fail on any larger one.",
)


def log_options(command: Callable[..., int]) -> Callable[..., int]:
    options = together(
        pattern_option,
        step_option,
        click.option(
            "--metric", "metrics", multiple=True, metavar="NAME", help="Only this. Repeatable."
        ),
        click.option(
            "--ignore", multiple=True, metavar="NAME", help="Not this, as in 'gpu*'. Repeatable."
        ),
    )
    return options(command)


def reading_of(options: dict[str, Any]) -> "Reading":
    """Take those of `log_options` out of a command's options."""
    from n3check.logs.log import Reading

    return Reading(*map(options.pop, ("patterns", "step", "metrics", "ignore")))
