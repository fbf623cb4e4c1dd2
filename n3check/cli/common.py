"""The options and the output that the subcommands share."""

import os
from pathlib import Path

import click

from n3check.core.result import CheckResult, Report
from n3check.report.text import closing_lines, printable, result_lines

_COLOURS = {
    "pass": "green", "agree": "green", "fail": "red", "disagree": "red",
    "skip": "yellow", "error": "yellow", "untested": "yellow",
}  # fmt: skip
PATH = click.Path(path_type=Path, readable=False)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a runcard key, as in parameters.epochs=50. The value is YAML. Repeatable.",
)
report_option = click.option(
    "--out", type=PATH, metavar="DIR", help="Write report.json and report.html here."
)


def say(text: str, *, err: bool = False) -> None:
    """A reader that has gone, as after `| head`, changes neither the work nor its exit status."""
    try:
        click.echo(text, err=err)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)


def note(message: str) -> None:
    say(printable(message), err=True)


def show(result: CheckResult) -> None:
    status = click.style(f"{result.status:5}", fg=_COLOURS[result.status], bold=True)
    say("\n".join(result_lines(result, status)))


def conclude(report: Report) -> int:
    *lines, verdict = closing_lines(report)
    say("\n".join(["", *lines]))
    say(click.style(verdict, fg=_COLOURS[report.verdict], bold=True))
    return report.exit_status
