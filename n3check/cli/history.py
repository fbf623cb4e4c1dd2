"""`n3check nightly`, `n3check bisect` and `n3check blame`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from n3check.cli.commands import run_checks
from n3check.cli.common import conclude, note, say, show, status_line
from n3check.cli.options import FOR_CHECKS, FOR_RUNS, PATH, request_options
from n3check.core.errors import BadInput, CouldNotRun
from n3check.core.result import EXIT_STATUS, Report
from n3check.driver.request import Request
from n3check.report.text import printable

if TYPE_CHECKING:
    from n3check.workflows.history.environments import Environments
    from n3check.workflows.history.trials import TrialRunner

repo_option = click.option("--repo", type=PATH, metavar="DIR", help="By default this folder's.")


@click.command()
@click.argument(
    "runcards", nargs=-1, required=True, metavar="RUNCARD...", envvar="N3CHECK_RUNCARDS"
)
@request_options(*FOR_RUNS)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="Write all results here.")
@click.option("--history", type=PATH, metavar="FILE", help="By default DIR/history.jsonl.")
def nightly(runcards: tuple[str, ...], out: Path, history: Path | None, **options: Any) -> int:
    """Check each RUNCARD, or each in a folder, and go on after a failure.

    Writes junit.xml, report.json, report.html and summary.md, and adds to a history. Without a
    RUNCARD, it takes those that the variable N3CHECK_RUNCARDS lists.
    """
    from n3check.driver.setup import labelled_runcards
    from n3check.workflows.history.journal import Journal
    from n3check.workflows.history.nightly import run_nightly

    paths = (path for name in runcards for path in _runcards(name))
    labelled = labelled_runcards(paths, options["baseline"])

    def check(path: Path, folder: Path) -> Report:
        say(printable(f"\n== {path}"))
        try:
            report = run_checks(Request.from_flags(runcard=path, out=folder, **options))
        except Exception as error:
            note(f"n3check: {error}")
            raise
        conclude(report)
        return report

    journal = Journal(history or out / "history.jsonl")
    ending = run_nightly(labelled, check, out, journal)
    say(printable(f"\n== all runcards; see {out / 'report.html'}"))
    conclude(ending.report)
    return ending.exit_status


def _runcards(name: str) -> list[Path]:
    """One that is missing fails in its turn, and stops no other."""
    from n3check.formats.runcard.reader import find_runcard

    with suppress(BadInput):
        return [find_runcard(name)]
    return sorted(Path(name).glob("*.y*ml")) or [Path(name)]


@click.command()
@click.argument("good")
@click.argument("bad")
@click.argument("runcard", required=False)
@repo_option
@click.option("--package", metavar="NAME", help="GOOD and BAD are releases of this package.")
@click.option("--cause", metavar="NAME", help="Follow this cause alone, past other faults.")
@click.option("--fixed", is_flag=True, help="The first end fails: find the commit that cured it.")
@click.option(
    "--since",
    multiple=True,
    metavar="COMMIT=ENV",
    help="From this commit on, use this Python, or this runcard. Repeatable.",
)
@request_options(*FOR_CHECKS, "out")
def bisect(
    good: str,
    bad: str,
    repo: Path | None,
    package: str | None,
    cause: str | None,
    fixed: bool,
    since: tuple[str, ...],
    out: Path | None,
    **options: Any,
) -> int:
    """Find the first commit, or release, from GOOD to BAD at which the check of RUNCARD fails.

    Exit status: 0 if one is found, 125 if none is, 2 for bad input.
    """
    from n3check.workflows.history.bisect import Search, bisect, blameless
    from n3check.workflows.history.commits import Commits, Era, checkout_of
    from n3check.workflows.history.releases import Releases

    if package and (repo or since):
        flag = "--repo" if repo else "--since"
        raise BadInput(f"{flag}: applies to commits, and --package to releases; give one of them")
    with ExitStack() as stack:
        search: Search
        try:
            if package:
                options["subject"] = options["subject"] or ("n3fit" if package == "nnpdf" else None)
                runner = stack.enter_context(_trial_runner(out, options, cause))
                search = Releases(_environments(runner), package, good, bad)
            else:
                repository, commits = _commits(repo, good, bad, options)
                eras = [Era.of(repository, text) for text in since]
                runcards = [era.runcard for era in eras if era.runcard]
                runner = stack.enter_context(_trial_runner(out, options, cause, runcards))
                checkout = checkout_of(repository, _sources(options), eras)
                search = Commits(stack.enter_context(checkout), *commits)
        except CouldNotRun as error:
            report = blameless(
                "release" if package else "commit", error, {"first_fixed": None} if fixed else {}
            )
        else:
            report = bisect(search, runner, fixed=fixed)
    return _conclude(report, out, report.about["first_fixed" if fixed else "first_bad"])


@click.command()
@click.argument("old")
@click.argument("new")
@click.argument("runcard", required=False)
@click.option("--old-env", required=True, metavar="ENV", help="The one in which OLD passed.")
@click.option("--new-env", default="current", metavar="ENV", help="By default the current one.")
@repo_option
@request_options(*FOR_CHECKS, "out")
def blame(
    old: str,
    new: str,
    old_env: str,
    new_env: str,
    repo: Path | None,
    out: Path | None,
    **options: Any,
) -> int:
    """Commit or environment? Check the commits OLD and NEW in the old and the new environment.

    An ENV is a Python or its folder, releases such as keras==3.3.3,numpy==2.1.0, or a baseline,
    trace or report.json, whose recorded releases are then installed.
    """
    from n3check.workflows.history.blame import blame, environment_of
    from n3check.workflows.history.commits import checkout_of

    repository, commits = _commits(repo, old, new, options)
    with (
        _trial_runner(out, options) as runner,
        checkout_of(repository, _sources(options)) as checkout,
    ):
        builder = _environments(runner)
        environments = [environment_of(given, builder) for given in (old_env, new_env)]
        report = blame(checkout, commits, environments, runner)
    return _conclude(report, out, report.about["blame"])


def _commits(
    repo: Path | None, older: str, newer: str, options: dict[str, Any]
) -> tuple[Path, list[str]]:
    """Without --subject, the repository tells which it is."""
    from n3check.workflows.history.commits import find_repository, holds, resolve

    repository = find_repository(repo or Path())
    commits = [resolve(repository, name) for name in (older, newer)]
    homes = {"stacked": "n3check/__init__.py", "n3fit": "n3fit/src/n3fit"}
    held = [subject for subject, path in homes.items() if holds(repository, commits[1], path)]
    options["subject"] = subject = options["subject"] or next(iter(held), "stacked")
    if subject in homes and subject not in held:
        raise BadInput(
            f"{repository} holds no {homes[subject]}; name your own fit with --subject module:name"
        )
    file = Path(subject.rpartition(":")[0]).resolve()
    inside = file.suffix == ".py" and file.is_file() and file.is_relative_to(repository)
    if inside and not holds(repository, commits[1], str(file.relative_to(repository))):
        raise BadInput(
            f"--subject: {newer} does not hold {file.relative_to(repository)}; to use one file "
            "for every commit, move it out of the repository"
        )
    return repository, commits


def _sources(options: dict[str, Any]) -> tuple[str, ...]:
    """Of NNPDF's repository, n3fit imports only a small part."""
    from n3check.driver.subjects.n3fit_installation import SOURCES

    return SOURCES if options["subject"] == "n3fit" else ()


@contextmanager
def _trial_runner(
    out: Path | None,
    options: dict[str, Any],
    cause: str | None = None,
    runcards: Sequence[Path] = (),
) -> Iterator["TrialRunner"]:
    from n3check.driver.setup import Setup, require_cause
    from n3check.report.store import require_storable
    from n3check.workflows.history.trials import TrialRunner

    def notify(message: str) -> None:
        status.clear()
        say(printable(message))

    require_storable(out)
    setup = Setup.of(Request.from_flags(**options))
    others = {
        path: Setup.of(Request.from_flags(**options | {"runcard": path})) for path in runcards
    }
    if cause is not None:
        require_cause("--cause", cause, setup.case)
        if cause in setup.case.options.xfail:
            raise BadInput(f"--cause: {cause} is also accepted with --xfail, so nothing would fail")
    with status_line() as status, TrialRunner(setup, status, notify, cause, others) as runner:
        yield runner


def _environments(runner: "TrialRunner") -> "Environments":
    """Each is built on top of the subject's own environment."""
    from n3check.workflows.history.environments import Environments

    return Environments(runner.setup.case.executable, runner.notify)


def _conclude(report: Report, out: Path | None, culprit: str | None) -> int:
    from n3check.report.store import stored

    report = stored(report, out)
    say("")
    for result in report.checks:
        if culprit or result.details.get("log", "").strip():
            show(result)
    if unwritten := report.about.get("unwritten"):
        note(unwritten)
    say(click.style(printable(report.about["conclusion"]), bold=True))
    return 0 if culprit and not unwritten else EXIT_STATUS["untested"]
