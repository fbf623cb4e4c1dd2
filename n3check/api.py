"""What the fronts share: from a runcard to a report, a trace or a bundle."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from n3check.checks.sides import outcomes
from n3check.checks.suite import check_traces
from n3check.compare.horizon import TWINS
from n3check.comparison import Comparison, Notify, job_of, quiet, read_data, stored
from n3check.core.errors import BadInput, suggest
from n3check.core.files import require_writable
from n3check.core.fit import Plan, Progress, no_progress
from n3check.core.job import Backend, Device, Mode
from n3check.core.result import Report
from n3check.core.trace import Trace
from n3check.core.trace_file import read_trace, write_trace
from n3check.faults import find_fault
from n3check.pdf.problem import PdfProblem
from n3check.pdf.source import input_files
from n3check.report.json_file import report_path
from n3check.run.remote import Worker
from n3check.runcard.reader import LoadedRuncard, load_runcard
from n3check.runcard.schema import parse_checks, parse_replicas


def check(
    runcard: str | Path,
    *,
    replicas: str | int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    checks: str | Iterable[str] | None = None,
    fault: str | None = None,
    device: Device | None = None,
    backend: Backend | None = None,
    out: str | Path | None = None,
) -> Report:
    """Check the stacked fit of a runcard against the sequential one.

    Args:
        runcard: A path, or the bare name of a runcard here, in `runcards/` or shipped.
        replicas: Such as `"1-8"` or `[4, 5]`.
        overrides: Values by dotted key, such as `{"parameters.epochs": 50}`.
        checks: Such as `["losses", "nan"]`.
        fault: The name of a fault to plant in the subject.
        device, backend: The subject's.
        out: A folder in which to write `report.json`, and after a failure `reproducer.yml`.

    Arguments that are left out come from the runcard's `n3check` section.

    Raises:
        BadInput: The runcard, its data or an argument is wrong. A check that fails or cannot
            run raises nothing: see the report's `verdict`.
    """
    loaded = load(runcard, overrides, replicas, checks, device, backend)
    with Comparison(loaded, None if fault is None else find_fault(fault), out) as comparison:
        for name in loaded.card.n3check.checks:
            comparison.run(name)
        return comparison.finish()


def load(
    runcard: str | Path,
    overrides: Mapping[str, Any] | None = None,
    replicas: Any = None,
    checks: Any = None,
    device: str | None = None,
    backend: str | None = None,
) -> LoadedRuncard:
    """Read a runcard, and let the options that were given replace its own."""
    options = {
        "replicas": (replicas, parse_replicas),
        "checks": (checks, parse_checks),
        "device": (device, lambda name: _choice(name, get_args(Device))),
        "backend": (backend, lambda name: _choice(name, get_args(Backend))),
    }
    merged = dict(overrides or {})
    for key, (value, parse) in options.items():
        if value is not None:
            many = isinstance(value, Iterable) and not isinstance(value, str)
            try:
                merged[f"n3check.{key}"] = parse(list(value) if many else value)
            except ValueError as error:
                raise BadInput(f"--{key}: {error}") from None
    return load_runcard(runcard, merged)


def _choice(name: Any, known: tuple[str, ...]) -> str:
    if name not in known:
        raise ValueError(f"'{name}' is unknown; {suggest(str(name), known)}")
    return str(name)


def fit(
    runcard: LoadedRuncard,
    mode: Mode,
    out: Path,
    fault: str | None = None,
    progress: Progress = no_progress,
    notify: Notify = quiet,
) -> Trace:
    """Train in one mode, and store the trace. A sequential one holds its twins' noise."""
    planted = None if fault is None else find_fault(fault)
    require_writable(out, input_files(runcard))
    job = job_of(
        PdfProblem.of(runcard, read_data(runcard, notify)), runcard.card.n3check, mode, planted
    )
    with Worker(job, progress) as worker:
        progress("starting", 0, 0)
        trace = worker.fit(job).run(Plan(tuple(runcard.card.n3check.replicas), twins=TWINS))
    write_trace(trace, out)
    return trace


def compare(first: Path, second: Path, out: Path | None = None) -> Report:
    """Check two stored traces. A sequential one is the reference, in either order."""
    if out:
        require_writable(report_path(out))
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
    return stored(Report(tuple(check_traces(subject, reference)), about), out)
