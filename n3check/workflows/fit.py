"""Train in one mode, and store the trace and, if it is asked for, a fit folder."""

from dataclasses import replace
from pathlib import Path

from n3check.core.errors import BadInput
from n3check.core.fit import Fit
from n3check.core.horizon import TWINS
from n3check.core.limits import TRACE_REPLICAS
from n3check.driver.request import Request
from n3check.driver.subjects.case import Notify, job_of, read_runcard
from n3check.driver.subjects.choice import runcard_keys
from n3check.driver.subjects.stacked import read_data
from n3check.fits.faults import find_fault
from n3check.fits.pdf.footprint import require_memory
from n3check.fits.pdf.problem import PdfProblem
from n3check.fits.pdf.source import input_files
from n3check.fits.pdf.trials import with_trials
from n3check.formats.checkpoint import Checkpoint
from n3check.formats.files import require_writable
from n3check.formats.folders.destination import require_new_folder
from n3check.formats.runcard.reader import load_runcard, overridden
from n3check.formats.trace import write_trace
from n3check.launch.finished import FinishedFits
from n3check.launch.pool import Pool
from n3check.launch.sharing import Sharing
from n3check.probe.plan import Plan, Progress
from n3check.probe.trace import IGNORED_KEYS, Trace
from n3check.probe.training import Mode
from n3check.workflows.fit_folder import PlannedFolder, require_followed


def fit(
    request: Request,
    mode: Mode,
    out: Path,
    checkpoint: Path | None,
    progress: Progress,
    notify: Notify,
    folder: Path | None = None,
    theory_card: Path | None = None,
) -> Trace:
    """A sequential trace also holds the noise of its twins."""
    fault = request.fault
    if mode == "sequential" and fault is not None:
        raise BadInput("--fault: faults are planted in the stacked fit; use --mode parallel")
    if mode == "sequential" and request.device == "gpu":
        raise BadInput("--device: the sequential fit runs on the CPU; use --mode parallel")
    sharing = Sharing.of(request.jobs, request.cluster, request.wait_limit)
    if (sharing.jobs or sharing.cluster) and (mode == "parallel" or checkpoint):
        raise BadInput(
            "--jobs and --cluster: apply only to --mode sequential, without --checkpoint"
        )
    if theory_card and not folder:
        raise BadInput("--theory-card: applies only with --folder")
    keys, (path, content) = runcard_keys(request), read_runcard(request)
    runcard = load_runcard(path, keys, content)
    planted = None if fault is None else find_fault(fault, minibatch=False)
    count = len(runcard.card.n3check.replicas)
    TRACE_REPLICAS.require(count, f"a fit of {count:,} replicas")
    inputs = input_files(runcard) + ([theory_card] if theory_card and theory_card.exists() else [])
    require_writable(out, inputs)
    if folder:
        require_new_folder(folder, filter(None, [out, checkpoint]))
        require_followed(runcard)
    runcard = with_trials(runcard)
    bundle, planned = read_data(runcard, notify), None
    if folder:
        planned = PlannedFolder.of(folder, runcard, overridden(content, keys), bundle, theory_card)
    if mode == "parallel":
        require_memory(runcard, bundle)
    problem, options = PdfProblem.of(runcard, bundle), runcard.card.n3check
    job, plan = job_of(problem, options, mode, planted), Plan(tuple(options.replicas), twins=TWINS)
    if checkpoint:
        if checkpoint.resolve() == out.resolve():
            raise BadInput(f"{checkpoint}: --checkpoint and --out must be two files")
        require_writable(checkpoint, inputs)
        run = {"mode": mode, "replicas": options.replicas, "backend": job.backend, "fault": fault}
        saved = Checkpoint(checkpoint, problem.settings | run | {"data": problem.data_digest})
        if saved.exists():
            notify(f"resuming from {checkpoint}")
        plan = replace(plan, checkpoint=saved)
    stores: list[FinishedFits] = []
    with Pool(progress, sharing.limit) as pool:
        with pool.fit(job, Fit, lazy=True) as remote:
            progress("starting", 0, 0)
            trace = sharing.around(remote, job, progress, stores.append).run(plan)
        if reused := trace.environment.get("reused_replicas"):
            notify(f"{len(reused)} finished replicas were kept from an interrupted run")
        if ignored := dict(runcard.ignored):
            trace = replace(trace, environment=trace.environment | {IGNORED_KEYS: ignored})
        write_trace(trace, out)
        if planned:
            planned.write(pool, job, trace)
    for store in stores:  # only now, so that a full disk costs no finished replica
        store.clear()
    return trace
