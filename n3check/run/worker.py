"""What a worker with n3check and Keras adds to the probe."""

from n3check.core.crash import crash_of
from n3check.core.errors import BadInput, CouldNotRun, Crashed, N3CheckError
from n3check.core.job import Job
from n3check.probe.names import RECORDS, places
from n3check.probe.server import Host
from n3check.probe.wire import Vocabulary
from n3check.run.settings import configure

#: Other commits know these names, so they stay when a class moves or is renamed.
_MODULES = {
    "core.accumulation": "Habits",
    "core.checkpoint": "Checkpoint",
    "core.fit": "Imitation",
    "core.job": "Job Abilities Interpreter",
    "faults": "Fault",
    "minibatch.fit": "MinibatchFit=described",
    "models.fit": "Describer ModelsFit",
    "models.plain": "PlainFit",
    "models.problem": "ModelsProblem Shipped",
    "n3fit.fits": "ParallelN3fit SequentialN3fit",
    "n3fit.problem": "N3fitProblem",
    "pdf.bundle": "Bundle Dataset Observable Table",
    "pdf.covariance": "Group",
    "pdf.problem": "PdfProblem Penalty PdfProblemOf=PdfProblem.of",
    "runcard.options": "Options Tolerances",
    "runcard.reader": "LoadedRuncard",
    "runcard.schema": "Runcard DatasetInput DataCuts Theory Optimizer Multiplier Parameters "
    "PositivityMultiplier Flavour Fitting PenaltySet Positivity Integrability",
    "sequential.fit": "SequentialFit",
    "stacked.fit": "StackedFit",
}
VOCABULARY = Vocabulary(RECORDS.places | places("n3check", _MODULES))
#: By their names on the wire, the most particular first.
ERRORS = {kind.__name__: kind for kind in (Crashed, CouldNotRun, BadInput, N3CheckError)}


class KerasHost(Host):
    vocabulary = VOCABULARY

    def prepare(self, job: Job) -> None:
        configure(job)

    def explain(self, error: BaseException) -> tuple[str, str, list[str]]:
        own = error if isinstance(error, N3CheckError) else crash_of(error)
        name = next(name for name, kind in ERRORS.items() if isinstance(own, kind))
        return name, str(own), getattr(own, "__notes__", [])
