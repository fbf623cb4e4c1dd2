"""What the fronts share: from a runcard to a report, a trace or a bundle."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, get_args

from n3check.checks.sides import Sides, outcomes
from n3check.checks.suite import check_traces, run_check
from n3check.compare.horizon import TWINS
from n3check.compare.tolerance import Fixed
from n3check.core.errors import BadInput, CouldNotRun, suggest
from n3check.core.files import require_writable
from n3check.core.fit import Plan, Progress, Subject, no_progress
from n3check.core.job import Backend, Device, Job, Mode
from n3check.core.result import CheckResult, Report
from n3check.core.trace import Trace
from n3check.core.trace_file import read_trace, write_trace
from n3check.faults import find_fault
from n3check.pdf.problem import PdfProblem
from n3check.pdf.source import load_data
from n3check.report.json_file import report_path, write_report
from n3check.run.remote import Worker
from n3check.run.settings import available_cores, default_backend
from n3check.runcard.reader import LoadedRuncard, load_runcard
from n3check.runcard.schema import parse_checks, parse_replicas

Notify = Callable[[str], None]


def _quiet(message: str) -> None:
    """Say nothing."""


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
        out: A folder in which to write `report.json`.

    Arguments that are left out come from the runcard's `n3check` section.

    Raises:
        BadInput: The runcard, its data or an argument is wrong. A check that fails or cannot
            run raises nothing: see the report's `verdict`.
    """
    loaded = load(runcard, overrides, replicas, checks, device, backend)
    with Comparison(loaded, fault, out) as comparison:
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


class Comparison:
    """The checks of one runcard. Its workers start with the first check, and serve them all."""

    def __init__(
        self,
        runcard: LoadedRuncard,
        fault: str | None = None,
        out: str | Path | None = None,
        progress: Progress = no_progress,
        notify: Notify = _quiet,
    ) -> None:
        self.runcard, self._progress = runcard, progress
        self._fault = None if fault is None else find_fault(fault).name
        self._out = None if out is None else Path(out)
        if self._out:
            require_writable(report_path(self._out))
        self.results: dict[str, CheckResult] = {}
        self._workers, self._about = ExitStack(), dict[str, Any]()
        self._sides: Sides | None = None
        self._problem: PdfProblem | CouldNotRun
        try:
            self._problem = _problem(runcard, notify)
        except CouldNotRun as error:
            self._problem = error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._workers.close()
        self._sides = None

    def run(self, name: str) -> CheckResult:
        if isinstance(self._problem, CouldNotRun):
            self.results[name] = CheckResult(name, "error", str(self._problem))
        else:
            self._sides = self._sides or self._start(self._problem)
            self.results[name] = run_check(name, self._sides)
        return self.results[name]

    def _start(self, problem: PdfProblem) -> Sides:
        options = self.runcard.card.n3check
        job = _job(problem, "parallel", self._fault)
        reference_job = Job(problem, "sequential", default_backend())
        worker = self._workers.enter_context(Worker(job, self._progress))
        reference = self._workers.enter_context(Worker(reference_job, self._progress))

        @contextmanager
        def fresh_subject() -> Iterator[Subject]:
            with Worker(job, self._progress) as fresh:
                yield fresh.fit(job)

        return Sides(
            subject=worker.fit(job),
            reference=reference.fit(reference_job),
            stock=worker.fit(replace(job, mode="sequential", fault=None)),
            fresh_subject=fresh_subject,
            training=problem.training,
            replicas=tuple(options.replicas),
            audit_steps=options.audit_steps,
            fixed=Fixed(**options.tolerances.model_dump()) if options.tolerances else None,
            progress=self._progress,
            about=self._about,
        )

    def finish(self) -> Report:
        """End the workers, and write the report. A check that was not run is listed as skipped."""
        self.close()
        results = tuple(
            self.results.get(name) or CheckResult(name, "skip", "was not run")
            for name in self.runcard.card.n3check.checks
        )
        about = {"runcard": str(self.runcard.path), "notes": list(self.runcard.notes)}
        report = Report(results, about | {"fault": self._fault} | self._about)
        if self._out:
            write_report(report, self._out)
        return report


def _problem(runcard: LoadedRuncard, notify: Notify) -> PdfProblem:
    for note in runcard.notes:
        notify(f"{runcard.path}: {note}")
    return PdfProblem.of(runcard, load_data(runcard, notify))


def _job(problem: PdfProblem, mode: Mode, fault: str | None) -> Job:
    options = problem.card.n3check
    backend = options.backend or default_backend()
    if mode == "sequential":
        return Job(problem, mode, backend)
    return Job(problem, mode, backend, options.device, fault, available_cores())


def fit(
    runcard: LoadedRuncard,
    mode: Mode,
    out: Path,
    fault: str | None = None,
    progress: Progress = no_progress,
    notify: Notify = _quiet,
) -> Trace:
    """Train in one mode, and store the trace. A sequential one holds its twins' noise."""
    if fault is not None:
        find_fault(fault)
    require_writable(out)
    job = _job(_problem(runcard, notify), mode, fault)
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
    report = Report(tuple(check_traces(subject, reference)), about)
    if out:
        write_report(report, out)
    return report
