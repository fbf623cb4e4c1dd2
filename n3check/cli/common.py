"""The output that the subcommands share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import click

from n3check.core.result import CheckResult, Report
from n3check.report.progress import StatusLine
from n3check.report.text import closing_lines, printable, result_lines

_COLOURS = {
    "pass": "green", "agree": "green", "fail": "red", "disagree": "red",
    "skip": "yellow", "error": "yellow", "untested": "yellow",
}  # fmt: skip


def say(text: str, *, err: bool = False) -> None:
    """A reader that has gone, as after `| head`, changes neither the work nor its exit status."""
    try:
        click.echo(text, err=err)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2 if err else 1)


def note(message: str) -> None:
    say(printable(message), err=True)


@contextmanager
def status_line() -> Iterator[StatusLine]:
    status = StatusLine(sys.stderr)
    yield status
    status.clear()


def show(result: CheckResult) -> None:
    status = click.style(f"{result.status:5}", fg=_COLOURS[result.status], bold=True)
    say("\n".join(result_lines(result, status)))


def present(report: Report, *, divergences: bool = True) -> int:
    """Print a whole report. Some summaries already hold the numbers of their divergences."""
    for message in report.about["notes"]:
        note(message)
    for result in report.checks:
        show(result if divergences else replace(result, divergence=None))
    return conclude(report)


def conclude(report: Report) -> int:
    *lines, verdict = closing_lines(report)
    say("\n".join(["", *lines]))
    say(click.style(verdict, fg=_COLOURS[report.verdict], bold=True))
    return report.exit_status
