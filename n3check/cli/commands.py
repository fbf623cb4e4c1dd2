"""The subcommands. Each returns its exit status, and imports what it needs when it runs."""

import json
from pathlib import Path
from typing import Any, get_args

import click

from n3check.cli.common import conclude, note, present, say, show, status_line
from n3check.cli.options import (
    FOR_FITS,
    FOR_RUNS,
    PATH,
    log_options,
    reading_of,
    request_options,
    rtol_option,
)
from n3check.core.result import CheckResult, Report
from n3check.driver.request import Request
from n3check.fits.faults import FAULTS
from n3check.probe.training import Mode
from n3check.report.text import platform, printable, without_repeats


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="n3check")
def commands() -> None:
    """Check that replicas trained together are those that would have been trained alone.

    Exit status: 0 agree, 1 disagree, 2 bad input, 125 untested.
    """


@commands.command()
@click.argument("runcard", required=False)
@request_options(*FOR_RUNS, "out")
@click.option("--dry-run", is_flag=True, help="Read the runcard alone, and say what would run.")
def run(dry_run: bool, **options: Any) -> int:
    """Check the stacked fit of RUNCARD against the sequential one.

    Your own models and loops need no RUNCARD.
    """
    request = Request.from_flags(**options)
    if dry_run:
        from n3check.driver.dry_run import planned

        say(printable("\n".join(planned(request))))
        return 0
    return conclude(run_checks(request))


def run_checks(request: Request) -> Report:
    from n3check.driver.run import run

    def show_at_once(result: CheckResult) -> None:
        status.clear()
        show(without_repeats(result, shown))
        shown.append(result)

    shown: list[CheckResult] = []
    with status_line() as status:
        return run(request, status, note, show_at_once)


@commands.command()
@click.argument("runcard")
@request_options(*FOR_FITS, "fault", "jobs", "cluster")
@click.option("--mode", type=click.Choice(get_args(Mode)), required=True, help="Stacked, or not.")
@click.option("--out", type=PATH, required=True, metavar="TRACE", help="The file to write.")
@click.option("--checkpoint", type=PATH, metavar="FILE", help="Save here, and resume from here.")
@click.option("--folder", type=PATH, metavar="DIR", help="Also write a new fit folder, as n3fit's.")
@click.option("--theory-card", type=PATH, metavar="FILE", help="For --folder, without NNPDF.")
def fit(
    mode: Mode,
    out: Path,
    checkpoint: Path | None,
    folder: Path | None,
    theory_card: Path | None,
    **options: Any,
) -> int:
    """Train the replicas of RUNCARD in one mode, and store the trace."""
    from n3check.workflows.fit import fit

    with status_line() as status:
        request = Request.from_flags(**options)
        trace = fit(request, mode, out, checkpoint, status, note, folder, theory_card)
    for number, replica in trace.replicas.items():
        state, stop, best = replica.outcome
        results = ", ".join(f"{name} {value:.4g}" for name, value in replica.results.items())
        best_epoch = "no best epoch" if best is None else f"best epoch {best}"
        say(f"replica {number}: {state}, stop epoch {stop}, {best_epoch}, {results}")
    say(printable(f"wrote {out}: a {mode} fit by {platform(trace.environment)}"))
    if folder:
        say(printable(f"wrote {folder}: a fit folder in n3fit's format"))
    return 0


@commands.command()
@click.argument("first", type=PATH, metavar="A")
@click.argument("second", type=PATH, metavar="B")
@log_options
@rtol_option
@click.option("--until", type=int, metavar="STEP", help="Compare logs only up to this step.")
@request_options("out")
def compare(first: Path, second: Path, out: Path | None, **options: Any) -> int:
    """Compare A and B: two logs of any program, two traces, two of PyTorch's checkpoints, or two
    output folders of n3fit."""
    from n3check.checks.logs.comparable import Demands
    from n3check.workflows.compare import compare

    reading = reading_of(options)
    return present(compare(first, second, out, reading, Demands(**options)))


@commands.command()
@click.argument("log", type=PATH)
@log_options
@request_options("out")
def inspect(log: Path, out: Path | None, **options: Any) -> int:
    """Find NaN, infinities, spikes, collapses and broken steps in a LOG of any program."""
    from n3check.checks.logs.inspection import inspect_log
    from n3check.formats.logs.reader import read_log
    from n3check.report.store import require_storable, stored

    content = read_log(log, reading_of(options))
    require_storable(out, [log])
    return present(stored(inspect_log(content), out), divergences=False)


@commands.command()
@click.argument("runcard")
@request_options("assignments")
@click.option("--out", type=PATH, required=True, metavar="BUNDLE", help="The file to write.")
def bundle(runcard: str, assignments: tuple[str, ...], out: Path) -> int:
    """Store the data of RUNCARD, for a machine without NNPDF."""
    from n3check.fits.pdf.source import input_files, load_data
    from n3check.formats.bundle_file import write_bundle
    from n3check.formats.files import require_writable
    from n3check.formats.runcard.reader import load_runcard, parse_overrides

    loaded = load_runcard(runcard, parse_overrides(assignments))
    require_writable(out, input_files(loaded))
    data = load_data(loaded, note)
    write_bundle(data, out)
    points = sum(len(dataset.central) for dataset in data.datasets)
    say(printable(f"wrote {out}: {points} data points; name it in n3check.data"))
    return 0


@commands.command()
@click.option("--json", "as_json", is_flag=True, help="For programs.")
def faults(as_json: bool) -> int:
    """List the faults that --fault can plant."""
    if as_json:
        keys = ("name", "cause", "runcard", "description")
        say(json.dumps([{k: getattr(fault, k) for k in keys} for fault in FAULTS], indent=2))
        return 0
    width = max(len(fault.name) for fault in FAULTS)
    for fault in FAULTS:
        say(f"{fault.name:{width}}  {fault.description} ({fault.runcard})")
    return 0
