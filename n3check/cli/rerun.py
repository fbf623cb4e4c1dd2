"""`n3check repeat` and `n3check resume`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from n3check.cli.common import present, status_line
from n3check.cli.options import (
    PATH,
    log_options,
    reading_of,
    request_options,
    rtol_option,
    together,
)
from n3check.core.errors import BadInput
from n3check.core.result import Report
from n3check.report.progress import StatusLine

if TYPE_CHECKING:
    from n3check.workflows.commands.workspace import RerunRequest


def _command_options(command: Callable[..., int]) -> click.Command:
    options = together(
        click.argument("words", nargs=-1, required=True, metavar="-- COMMAND..."),
        log_options,
        rtol_option,
        click.option(
            "--link",
            "links",
            type=PATH,
            multiple=True,
            help="Do not copy this, which the command only reads. Repeatable.",
        ),
        click.option("--keep", type=PATH, metavar="DIR", help="Keep the runs in this new folder."),
        click.option(
            "--timeout",
            type=click.FloatRange(0, min_open=True),
            metavar="SECONDS",
            help="Of each start of the command.",
        ),
        click.option(
            "--diagnose/--no-diagnose",
            default=True,
            help="Look inside a PyTorch script, and make further runs to find a cause.",
        ),
        request_options("out"),
    )
    return click.command(context_settings={"allow_interspersed_args": False})(options(command))


@_command_options
def repeat(out: Path | None, **options: Any) -> int:
    """Run a training COMMAND twice, and compare its logs and arrays.

    Each run gets a copy of this folder. If COMMAND holds {out}, it runs here instead, and {out}
    is a fresh folder for what it writes.
    """
    from n3check.workflows.commands.repeat import repeat

    return _check(repeat, out, options)


@_command_options
@click.option(
    "--at",
    "share",
    type=float,
    default=0.5,
    metavar="SHARE",
    help="Kill it when it has done this share of the run. By default 0.5, 0.72, then 0.29.",
)
@click.option("--resume-with", default="", metavar="WORDS", help="Add these at the restart.")
def resume(out: Path | None, share: float, resume_with: str, **options: Any) -> int:
    """Kill and restart a training COMMAND, and compare it with an uninterrupted run.

    Each run gets a copy of this folder. If COMMAND holds {out}, it runs here instead, and {out}
    is a fresh folder for what it writes.
    """
    from n3check.workflows.commands.resume import resume

    if not 0 < share < 1:
        raise BadInput(f"--at {share:g}: must lie between 0 and 1")
    try:
        more = shlex.split(resume_with)
    except ValueError as error:
        raise BadInput(f"--resume-with {resume_with}: {error}") from None
    typed = click.get_current_context().get_parameter_source("share") != ParameterSource.DEFAULT
    asked = share if typed else None
    return _check(lambda request, status: resume(request, asked, more, status), out, options)


def _check(
    check: Callable[["RerunRequest", StatusLine], Report], out: Path | None, options: dict[str, Any]
) -> int:
    from n3check.report.store import require_storable, stored
    from n3check.workflows.commands.workspace import RerunRequest

    require_storable(out)
    reading = reading_of(options)
    with status_line() as status:
        report = stored(check(RerunRequest(reading=reading, **options), status), out)
    return present(report)
