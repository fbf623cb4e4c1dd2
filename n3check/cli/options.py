"""The options that choose a fit and its checks, and the case that they stand for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from n3check.cli.common import PATH, set_option
from n3check.core.job import Backend, Device

if TYPE_CHECKING:
    from n3check.subjects.case import Case

Command = Callable[..., int]


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


fault_option = click.option("--fault", metavar="NAME", help="Plant one of `n3check faults`.")
wait_option = click.option(
    "--wait-limit",
    metavar="SECONDS",
    help="Give up a worker, or a cluster, that shows no sign of life for this long.",
)
fit_options = together(
    click.option("--replicas", metavar="LIST", help="Such as 1-8 or 1,4-6."),
    set_option,
    click.option("--device", type=click.Choice(get_args(Device)), help="Of the stacked fit."),
    click.option("--backend", type=click.Choice(get_args(Backend)), help="Keras's backend."),
    wait_option,
)
check_options = together(
    fit_options,
    click.option(
        "--checks",
        metavar="LIST",
        help="Of inputs, losses, stopping, nan, trajectory, ensemble, repeat, resume, accumulate "
        "and baseline.",
    ),
    click.option(
        "--subject",
        metavar="NAME",
        help="The fit under test: stacked, n3fit, or the module:name of a Models or a KerasFit.",
    ),
    click.option(
        "--conditions",
        metavar="LIST",
        help="For repeat: all, or of threads, onednn, xla, determinism, tf32, device and backend.",
    ),
    click.option("--xfail", multiple=True, metavar="CAUSE", help="Accept this cause. Repeatable."),
    click.option(
        "--reference", metavar="NAME", help="For n3fit: n3fit (its sequential mode) or independent."
    ),
    click.option(
        "--n3fit-python", metavar="PATH", help="n3fit's Python, or its environment's folder."
    ),
    click.option(
        "--baseline",
        type=PATH,
        help="Also check against this file, or the runcard's in this folder.",
    ),
)
run_options = together(
    fault_option,
    click.option("--n3fit-checkout", metavar="DIR", help="Import n3fit from this git checkout."),
    click.option("--checkout", metavar="DIR", help="Take any subject's code from this checkout."),
    click.option("--regenerate", is_flag=True, help="Record the baseline instead."),
)
farm_options = together(
    click.option("--jobs", metavar="N", help="Processes, or Slurm jobs, for the sequential fits."),
    click.option("--cluster", metavar="ADDRESS", help="Run them on a dask scheduler, or on slurm."),
)


def case_of(runcard: str | Path | None, out: Path | None, **options: Any) -> "Case":
    from n3check.runcard.reader import parse_overrides
    from n3check.subjects.choice import Choices, choose_case

    options["xfail"] = options["xfail"] or None
    choices = Choices(*map(options.pop, Choices._fields))
    overrides = choices.over(parse_overrides(options.pop("assignments")))
    return choose_case(runcard, options.pop("subject") or "stacked", overrides, out=out, **options)
