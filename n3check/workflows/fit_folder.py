"""The part of `n3check fit` that makes a fit folder: prepared before training, written after."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from n3check.core.errors import BadInput
from n3check.core.job import Job
from n3check.fits.pdf.evaluator import EVALUATOR, Evaluator
from n3check.fits.pdf.fitting_scale import fitting_scale
from n3check.fits.pdf.source import bundle_path
from n3check.formats.bundle import Bundle
from n3check.formats.folders.exportgrid import FittingScale, needed_x
from n3check.formats.folders.writer import FinishedFit, write_folder
from n3check.formats.runcard.reader import LoadedRuncard, overridden
from n3check.launch.pool import Pool
from n3check.probe.trace import Trace


def require_followed(runcard: LoadedRuncard) -> None:
    """A folder must not pass for the fit of a runcard that was not followed."""
    for key in runcard.ignored:
        if key.kind == "unfollowed":
            raise BadInput(f"{runcard.path}: {key.note}; remove it to write a fit folder")


@dataclass(frozen=True)
class PlannedFolder:
    path: Path
    runcard: LoadedRuncard
    content: dict[str, Any]  # of filter.yml
    scale: FittingScale

    @classmethod
    def of(
        cls,
        path: Path,
        runcard: LoadedRuncard,
        content: dict[str, Any],
        bundle: Bundle,
        theory_card: Path | None,
    ) -> Self:
        """`content` is the runcard's, with its overrides. A bundle adds what that leaves to it."""
        theory = bundle.origin.get("theoryid")
        if theory is None:
            raise BadInput("--folder: the bundle names no theory, so its Q0 is not known")
        keys = {"theory.theoryid": theory, "datacuts.t0pdfset": bundle.origin.get("t0pdfset")}
        if file := bundle_path(runcard):
            keys["n3check.data"] = str(file.absolute())
        scale = fitting_scale(str(theory), theory_card)
        return cls(path, runcard, overridden(content, keys), scale)

    def write(self, pool: Pool, job: Job, trace: Trace) -> None:
        """Of the fit that this job has trained. Its worker serves again if it is on the CPU."""
        alone = Job(job.problem, "sequential", job.backend)
        host, x = job if trace.environment["device"] == "cpu" else alone, needed_x()
        weights = {n: trace.layout.unpack(replica.weights) for n, replica in trace.replicas.items()}
        with pool.fit(replace(alone, fit=EVALUATOR), Evaluator, beside=host) as evaluator:
            pdfs = evaluator.pdfs(x, weights)
        card, fault = self.runcard.card, job.fault.name if job.fault else None
        write_folder(FinishedFit(self.content, card, self.scale, trace, x, pdfs, fault), self.path)
