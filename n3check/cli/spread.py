"""`n3check spread`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from n3check.cli.common import conclude, note, say, show, status_line
from n3check.cli.options import FOR_FITS, PATH, pattern_option, request_options, step_option
from n3check.core.errors import BadInput, N3CheckError
from n3check.driver.request import Request, flag_of

if TYPE_CHECKING:
    from n3check.workflows.spread.setting import Sample

_FOR_RUNCARDS = {name: flag_of(name) for name in ("vary", "assignments", "wait_limit", *FOR_FITS)}
_FOR_LOGS = {"patterns": "pattern"} | {name: name for name in ("step", "by", "take", "paired")}


@click.command()
@click.argument("settings", nargs=-1, required=True, metavar="[NAME=]SETTING...")
@click.option("--metric", metavar="NAME", help="By default the validation loss or chi2.")
@click.option("--effect", metavar="SIZE", help="The smallest that matters, such as 0.01 or 2%.")
@click.option("--vary", metavar="KEY=A,B", help="Make a setting of each value of a runcard key.")
@click.option("--replicas", metavar="LIST", help="The seeds of a runcard; by default 1-20.")
@request_options("assignments", "device", "backend", "wait_limit")
@click.option(
    "--take", type=click.Choice(("last", "min", "max")), help="Of each log; by default the last."
)
@click.option("--paired", is_flag=True, help="The settings have the same seeds.")
@click.option("--by", multiple=True, metavar="COLUMN", help="Of a table: it tells the setting.")
@pattern_option
@step_option
@click.option("--out", type=PATH, metavar="DIR", help="Write the report and spread.png here.")
def spread(settings: tuple[str, ...], effect: str | None, out: Path | None, **options: Any) -> int:
    """Measure the noise over seeds, and whether settings differ by more.

    A SETTING is a folder with a log for each seed, a wildcard in quotes, a table with a row for
    each seed, one run's log, or a runcard, whose replicas are then trained.
    The first is the baseline.
    """
    from n3check.formats.files import require_writable
    from n3check.report.store import report_path, stored
    from n3check.workflows.spread.study import Effect, Study
    from n3check.workflows.spread.text import seeds_line, table_lines

    smallest = None if effect is None else Effect.parse(effect)
    for path in (report_path(out), out / "spread.png") if out else ():
        require_writable(path)
    study = Study.of(_sample(_named(settings), options), smallest)
    report = study.report
    if out:
        from n3check.core.plot_data import PlotData
        from n3check.workflows.spread.plot import write_plot

        try:
            write_plot(study, out / "spread.png")
            report = replace(report, _plot_data=PlotData(picture=out / "spread.png"))
        except N3CheckError as error:
            report = replace(report, about=report.about | {"unwritten": str(error)})
    report = stored(report, out)

    for message in report.about["notes"]:
        note(message)
    say("\n".join(table_lines(study.sample)))
    for result in report.checks:
        show(replace(result, divergence=None))  # the summary holds its numbers
        if "seeds_needed" in result.details:
            say(seeds_line(result))
    return conclude(report)


def _named(settings: tuple[str, ...]) -> dict[str, str]:
    """A path such as `lr=0.1/` is no name with a path."""
    named = {}
    for setting in settings:
        name, _, source = setting.partition("=")
        if not (name and source) or "/" in name or os.path.lexists(setting.partition("/")[0]):
            name = source = setting
        if name in named:
            raise BadInput(f"{name}: two settings have this name; name them as in a=PATH b=PATH")
        named[name] = source
    return named


def _sample(sources: dict[str, str], options: dict[str, Any]) -> "Sample":
    kinds = {source.lower().endswith((".yml", ".yaml")) for source in sources.values()}
    if len(kinds) > 1:
        raise BadInput("the settings must be all runcards or all logs")
    runcards = kinds.pop()
    for key, flag in (_FOR_LOGS if runcards else _FOR_RUNCARDS).items():
        if options[key]:
            raise BadInput(f"--{flag}: applies only to {'logs' if runcards else 'runcards'}")
    if not runcards:
        from n3check.formats.logs.log import Reading
        from n3check.workflows.spread.from_logs import read_sample

        reading = Reading(options["patterns"], options["step"], by=options["by"])
        take = options["take"] or "last"
        return read_sample(sources, reading, options["metric"], take, options["paired"])

    from n3check.launch.waiting import WaitLimit
    from n3check.workflows.spread.from_fits import cases_of, train_sample

    request = Request.from_flags(**{name: options[name] for name in FOR_FITS})
    cases, limit = cases_of(sources, options["vary"], request), WaitLimit.of(request.wait_limit)
    with status_line() as status:
        return train_sample(cases, options["metric"], status, note, limit)
