"""`n3check inspect`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from n3check.cli.common import PATH, conclude, note, report_option, show
from n3check.cli.log_options import log_options, reading_of


@click.command()
@click.argument("log", type=PATH)
@log_options
@report_option
def inspect(log: Path, out: Path | None, **options: Any) -> int:
    """Find NaN, infinities, spikes, collapses and broken steps in a LOG of any program."""
    from n3check.core.files import require_writable
    from n3check.logs.inspection import inspect_log
    from n3check.logs.reader import read_log
    from n3check.report.json_file import report_path
    from n3check.report.store import stored

    content = read_log(log, reading_of(options))
    if out:
        require_writable(report_path(out), [log])
    report = stored(inspect_log(content), out)
    for message in report.about["notes"]:
        note(message)
    for result in report.checks:
        show(replace(result, divergence=None))  # the summary holds its numbers
    return conclude(report)
