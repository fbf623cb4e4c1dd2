"""What a worker with n3check and Keras adds to the probe."""

from n3check.core.crash import crash_of
from n3check.core.errors import BadInput, CouldNotRun, Crashed, N3CheckError, NoGpu
from n3check.core.job import Job
from n3check.launch.settings import configure
from n3check.probe.names import RECORDS, places
from n3check.probe.server import Host
from n3check.probe.wire import Vocabulary

#: Other commits know these names, so they stay when a class moves or is renamed.
_MODULES = {
    "core.accumulation": "Habits=Mistakes",
    "core.fit": "Imitation",
    "core.folds": "Fold",
    "core.job": "Job Abilities Interpreter",
    "fits.faults": "Fault",
    "fits.keras.fit": "Describer PlainFit",
    "fits.keras.minibatch": "MinibatchFit=described",
    "fits.keras.models_fit": "ModelsFit",
    "fits.keras.problem": "ModelsProblem",
    "fits.keras.reference": "KerasReference",
    "fits.loops.fit": "LoopsFit",
    "fits.loops.parts": "Part",
    "fits.loops.problem": "LoopsProblem",
    "fits.loops.reference": "LoopReference",
    "fits.loops.survey": "Surveyor",
    "fits.n3fit.fits": "ParallelN3fit SequentialN3fit",
    "fits.n3fit.problem": "N3fitProblem",
    "fits.pdf.covariance": "Group",
    "fits.pdf.problem": "PdfProblem Penalty PdfProblemOf=PdfProblem.of",
    "fits.sequential.fit": "SequentialFit",
    "fits.stacked.fit": "StackedFit",
    "fits.users": "Shipped",
    "formats.bundle": "Bundle Dataset Observable Table Setup PreparedGroup",
    "formats.checkpoint": "Checkpoint",
    "formats.runcard.options": "Options Tolerances",
    "formats.runcard.reader": "LoadedRuncard",
    "formats.runcard.parameters": "Optimizer Multiplier PositivityMultiplier SharedParameters "
    "Parameters Trial TrialSpecs",
    "formats.runcard.schema": "Runcard DatasetInput DataCuts Theory Flavour Fitting PenaltySet "
    "Positivity Integrability",
}
VOCABULARY = Vocabulary(RECORDS.places | places("n3check", _MODULES))
#: By their names on the wire, the most particular first.
ERRORS = {kind.__name__: kind for kind in (Crashed, NoGpu, CouldNotRun, BadInput, N3CheckError)}


class KerasHost(Host):
    vocabulary = VOCABULARY

    def prepare(self, job: Job) -> None:
        configure(job)

    def explain(self, error: BaseException) -> tuple[str, str, list[str]]:
        own = error if isinstance(error, N3CheckError) else crash_of(error)
        name = next(name for name, kind in ERRORS.items() if isinstance(own, kind))
        return name, str(own), getattr(own, "__notes__", [])
