"""The subcommands. Each returns its exit status, and imports what it needs when it runs."""

import json
import sys
from pathlib import Path
from typing import Any, get_args

import click

from n3check.cli.common import PATH, conclude, note, report_option, say, set_option, show
from n3check.cli.log_options import log_options, reading_of, rtol_option
from n3check.cli.options import (
    case_of,
    check_options,
    farm_options,
    fault_option,
    fit_options,
    run_options,
)
from n3check.core.errors import BadInput
from n3check.core.job import Mode
from n3check.core.result import Report
from n3check.faults import FAULTS
from n3check.report.progress import StatusLine
from n3check.report.text import platform, printable


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="n3check")
def commands() -> None:
    """Check that replicas trained together are those that would have been trained alone.

    Exit status: 0 agree, 1 disagree, 2 bad input, 125 untested.
    """


@commands.command()
@click.argument("runcard", required=False)
@check_options
@run_options
@farm_options
@report_option
def run(**options: Any) -> int:
    """Check the stacked fit of RUNCARD against the sequential one.

    Your own Keras models need no RUNCARD.
    """
    return conclude(run_checks(**options))


def run_checks(runcard: str | Path | None, out: Path | None, **options: Any) -> Report:
    """Show each result as it comes."""
    from n3check.checks.baseline_file import BaselineFile
    from n3check.driver import Comparison
    from n3check.run.farm import Farm

    farm = Farm.of(options.pop("jobs"), options.pop("cluster"), options.pop("wait_limit"))
    baseline, regenerate = options.pop("baseline"), options.pop("regenerate")
    case, status = case_of(runcard, out, **options), StatusLine(sys.stderr)
    keeper = BaselineFile.of(baseline, regenerate, case.path)
    with Comparison(case, out, status, note, baseline=keeper, farm=farm) as comparison:
        for name in comparison.names:
            result = comparison.run(name)
            status.clear()
            show(result)
        report = comparison.finish()
    status.clear()
    return report


@commands.command()
@click.argument("runcard")
@fit_options
@fault_option
@farm_options
@click.option("--mode", type=click.Choice(get_args(Mode)), required=True, help="Stacked, or not.")
@click.option("--out", type=PATH, required=True, metavar="TRACE", help="The file to write.")
@click.option("--checkpoint", type=PATH, metavar="FILE", help="Save here, and resume from here.")
def fit(
    runcard: str,
    assignments: tuple[str, ...],
    fault: str | None,
    mode: Mode,
    out: Path,
    checkpoint: Path | None,
    **options: Any,
) -> int:
    """Train the replicas of RUNCARD in one mode, and store the trace."""
    from n3check import api
    from n3check.run.farm import Farm
    from n3check.runcard.reader import parse_overrides

    if mode == "sequential" and fault is not None:
        raise BadInput("--fault: faults are planted in the stacked fit; use --mode parallel")
    if mode == "sequential" and options["device"] == "gpu":
        raise BadInput("--device: the sequential fit runs on the CPU; use --mode parallel")
    farm = Farm.of(options.pop("jobs"), options.pop("cluster"), options.pop("wait_limit"))
    if (farm.jobs or farm.cluster) and (mode == "parallel" or checkpoint):
        raise BadInput(
            "--jobs and --cluster: apply only to --mode sequential, without --checkpoint"
        )
    loaded = api.load(runcard, parse_overrides(assignments), **options)
    status = StatusLine(sys.stderr)
    trace = api.fit(loaded, mode, out, fault, status, note, checkpoint, farm)
    status.clear()
    for number, replica in trace.replicas.items():
        state, stop, best = replica.outcome
        results = ", ".join(f"{name} {value:.4g}" for name, value in replica.results.items())
        best_epoch = "no best epoch" if best is None else f"best epoch {best}"
        say(f"replica {number}: {state}, stop epoch {stop}, {best_epoch}, {results}")
    say(printable(f"wrote {out}: a {mode} fit by {platform(trace.environment)}"))
    return 0


@commands.command()
@click.argument("first", type=PATH, metavar="A")
@click.argument("second", type=PATH, metavar="B")
@log_options
@rtol_option
@click.option("--until", type=int, metavar="STEP", help="Compare logs only up to this step.")
@report_option
def compare(first: Path, second: Path, out: Path | None, **options: Any) -> int:
    """Compare A and B: two logs of any program, two traces, or two output folders of n3fit."""
    from n3check import api
    from n3check.logs.demands import Demands

    reading = reading_of(options)
    report = api.compare(first, second, out, reading, Demands(**options))
    for message in report.about["notes"]:
        note(message)
    for result in report.checks:
        show(result)
    return conclude(report)


@commands.command()
@click.argument("runcard")
@set_option
@click.option("--out", type=PATH, required=True, metavar="BUNDLE", help="The file to write.")
def bundle(runcard: str, assignments: tuple[str, ...], out: Path) -> int:
    """Store the data of RUNCARD, for a machine without NNPDF."""
    from n3check.core.files import require_writable
    from n3check.pdf.bundle_file import write_bundle
    from n3check.pdf.source import input_files, load_data
    from n3check.runcard.reader import load_runcard, parse_overrides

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
