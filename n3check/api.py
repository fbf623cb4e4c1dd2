"""What the fronts share: from a runcard to a report, a trace or a bundle.

What needs SciPy is imported on use, so that `compare` starts quickly.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from n3check.checks.baseline_file import BaselineFile
from n3check.checks.sides import outcomes
from n3check.checks.suite import check_traces
from n3check.compare.horizon import TWINS
from n3check.core.checkpoint import Checkpoint
from n3check.core.errors import BadInput
from n3check.core.files import require_writable
from n3check.core.fit import Plan, Progress, no_progress
from n3check.core.job import Backend, Device, Mode
from n3check.core.limits import TRACE_REPLICAS
from n3check.core.plot_data import PlotData
from n3check.core.result import Report
from n3check.core.trace import IGNORED_KEYS, Trace
from n3check.core.trace_file import read_trace, write_trace
from n3check.faults import find_fault
from n3check.folders.comparison import compare_folders
from n3check.folders.folder import is_fit_folder
from n3check.logs.comparison import compare_logs
from n3check.logs.demands import Demands
from n3check.logs.log import Reading
from n3check.logs.reader import is_hdf5, may_be_a_log, read_log
from n3check.models.description import Models
from n3check.models.keras_fit import KerasFit
from n3check.report.earlier import without_earlier_results
from n3check.report.json_file import report_path
from n3check.report.store import stored
from n3check.report.text import closing_lines, result_lines
from n3check.run.farm import LOCAL, Farm
from n3check.run.pool import Pool
from n3check.run.shelf import Shelf
from n3check.runcard.options import bounded
from n3check.runcard.reader import LoadedRuncard, load_runcard
from n3check.subjects.case import Notify, quiet


def check(
    runcard: str | Path | Models | KerasFit | None = None,
    *,
    subject: str | Models | KerasFit = "stacked",
    replicas: str | int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    checks: str | Iterable[str] | None = None,
    fault: str | None = None,
    device: Device | None = None,
    backend: Backend | None = None,
    out: str | Path | None = None,
    xfail: str | Iterable[str] | None = None,
    conditions: str | Iterable[str] | None = None,
    reference: str | None = None,
    n3fit_python: str | Path | None = None,
    n3fit_checkout: str | Path | None = None,
    baseline: str | Path | None = None,
    regenerate: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    wait_limit: float | None = None,
) -> Report:
    """Check replicas that are trained together against those trained one at a time.

    Args:
        runcard: A path, or the bare name of a runcard here, in `runcards/` or shipped. A
            `Models` or a `KerasFit` may stand in its place.
        subject: `"stacked"`, `"n3fit"`, a `Models`, a `KerasFit`, or the `"module:name"` of one.
            These need no runcard, and read only the `n3check` section of one.
        replicas: Such as `"1-8"` or `[4, 5]`.
        overrides: Values by dotted key, such as `{"parameters.epochs": 50}`.
        checks: Such as `["losses", "nan"]`.
        fault: The name of a fault to plant in the subject.
        device, backend: The subject's.
        out: A folder in which to write the report, and after a failure `reproducer.yml`.
        xfail: Causes to accept, such as `["ensemble-stop-epoch"]`.
        conditions: Settings that `repeat` changes one at a time, such as `"threads,xla"`.
        reference: For n3fit: `"n3fit"`, its sequential mode, or `"independent"`, n3check's own.
        n3fit_python, n3fit_checkout: For n3fit: its Python, and a git checkout to import it from.
        baseline, regenerate: A file to check the fit against, and whether to record it instead.
        jobs, cluster: For the sequential fits: a number of processes; a dask address or `"slurm"`.
        wait_limit: Seconds without a sign of life, after which a worker or a cluster is given up.

    Arguments that are left out come from the runcard's `n3check` section.

    Raises:
        BadInput: The runcard, its data or an argument is wrong. A check that fails or cannot
            run raises nothing: see the report's `verdict`.
    """
    from n3check.driver import Comparison
    from n3check.subjects.choice import Choices, choose_case

    options = Choices(bounded(replicas), checks, device, backend, xfail, conditions)
    case = choose_case(
        runcard,
        subject,
        options.over(overrides),
        fault,
        reference,
        n3fit_python,
        n3fit_checkout,
        out,
    )
    keeper, farm = (
        BaselineFile.of(baseline, regenerate, case.path),
        Farm.of(jobs, cluster, wait_limit),
    )
    with (
        without_earlier_results([out], [case.path]),
        Comparison(case, out, baseline=keeper, farm=farm) as comparison,
    ):
        for name in comparison.names:
            comparison.run(name)
        return comparison.finish()


def assert_agrees(*arguments: Any, **options: Any) -> Report:
    """`check`, for a test: unless the verdict is `agree`, fail with the command's output."""
    __tracebackhide__ = True
    report = check(*arguments, **options)
    if report.exit_status:
        lines = [line for result in report.checks for line in result_lines(result)]
        *closing, verdict = closing_lines(report)
        raise AssertionError("\n".join([verdict, *lines, *closing]))
    return report


def load(
    runcard: str | Path, overrides: Mapping[str, Any] | None = None, **options: Any
) -> LoadedRuncard:
    """Read a runcard for n3check's own fit, and let the options that were given replace its own."""
    from n3check.subjects.choice import Choices

    choices = Choices(**options | {"replicas": bounded(options.get("replicas"))})
    return load_runcard(runcard, choices.over(overrides))


def fit(
    runcard: LoadedRuncard,
    mode: Mode,
    out: Path,
    fault: str | None = None,
    progress: Progress = no_progress,
    notify: Notify = quiet,
    checkpoint: Path | None = None,
    farm: Farm = LOCAL,
) -> Trace:
    """Train in one mode, and store the trace. A sequential one holds its twins' noise."""
    from n3check.pdf.footprint import require_memory
    from n3check.pdf.problem import PdfProblem
    from n3check.pdf.source import input_files
    from n3check.subjects.stacked import job_of, read_data

    planted = None if fault is None else find_fault(fault, minibatch=False)
    count = len(runcard.card.n3check.replicas)
    TRACE_REPLICAS.require(count, f"a fit of {count:,} replicas")
    require_writable(out, input_files(runcard))
    bundle = read_data(runcard, notify)
    if mode == "parallel":
        require_memory(runcard, bundle)
    problem, options = PdfProblem.of(runcard, bundle), runcard.card.n3check
    job, plan = job_of(problem, options, mode, planted), Plan(tuple(options.replicas), twins=TWINS)
    if checkpoint:
        if checkpoint.resolve() == out.resolve():
            raise BadInput(f"{checkpoint}: --checkpoint and --out must be two files")
        require_writable(checkpoint, input_files(runcard))
        run = {"mode": mode, "replicas": options.replicas, "backend": job.backend, "fault": fault}
        saved = Checkpoint(checkpoint, problem.settings | run | {"data": problem.data_digest})
        if saved.exists():
            notify(f"resuming from {checkpoint}")
        plan = replace(plan, checkpoint=saved)
    shelves: list[Shelf] = []
    with Pool(progress, farm.limit) as pool, pool.fit_on_demand(job) as remote:
        progress("starting", 0, 0)
        trace = farm.around(remote, job, progress, shelves.append).run(plan)
    if reused := trace.environment.get("reused_replicas"):
        notify(f"{len(reused)} finished replicas were kept from an interrupted run")
    if ignored := dict(runcard.ignored):
        trace = replace(trace, environment=trace.environment | {IGNORED_KEYS: ignored})
    write_trace(trace, out)
    for shelf in shelves:  # only now, so that a full disk costs no finished replica
        shelf.clear()
    return trace


def compare(
    first: Path,
    second: Path,
    out: Path | None = None,
    reading: Reading = Reading(),  # noqa: B008 (it is frozen)
    demands: Demands = Demands(),  # noqa: B008
) -> Report:
    """Check two logs, two traces or two of n3fit's folders. A sequential one is the reference."""
    if out:
        require_writable(report_path(out), filter(os.path.exists, (first, second)))
    asked_for_logs = (reading, demands) != (Reading(), Demands())
    if any(is_fit_folder(path) or is_hdf5(path) for path in (first, second)):
        if asked_for_logs:
            raise BadInput(f"{first} and {second}: are not two logs, but an option for logs is set")
    elif asked_for_logs or any(map(may_be_a_log, (first, second))):
        logs = read_log(first, reading), read_log(second, reading)
        return stored(compare_logs(*logs, demands), out)
    if any(map(os.path.isdir, (first, second))):
        return stored(compare_folders(first, second), out)
    sides = [(path, read_trace(path)) for path in (first, second)]
    sides.sort(key=lambda side: side[1].mode == "sequential")
    common = [number for number in sides[0][1].replicas if number in sides[1][1].replicas]
    if not common:
        raise BadInput(f"{first} and {second}: 'replicas' have no number in common")
    notes = [
        f"{path}: replica {', '.join(alone)} is not in the other trace, and is not compared"
        for path, trace in sides
        if (alone := [str(number) for number in trace.replicas if number not in common])
    ]
    if sides[1][1].mode != "sequential":
        notes.append("neither trace is sequential, so a fault that both hold goes unseen")
    subject, reference = (
        replace(trace, replicas={number: trace.replicas[number] for number in common})
        for _, trace in sides
    )
    about = {
        "notes": notes,
        "subject": subject.environment | {"trace": str(sides[0][0])},
        "reference": reference.environment | {"trace": str(sides[1][0])},
        "replicas": outcomes(subject),
    }
    shown = PlotData()
    shown.add("subject", subject)
    shown.add("reference", reference)
    return stored(Report(tuple(check_traces(sides[0][1], sides[1][1])), about, shown), out)
