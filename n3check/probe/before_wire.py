"""The host for a checkout of n3check from before the wire, such as release 0.1.0.

The probe runs as a folder beside that checkout, and builds its classes from today's messages.
"""

from __future__ import annotations

from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from .names import places
from .server import Host
from .wire import Vocabulary

_MODULES = {
    "core.accumulation": "Habits",
    "core.checkpoint": "Checkpoint",
    "core.fit": "Plan Poison Twin Imitation",
    "core.job": "Job StoppingRule Training Abilities Interpreter",
    "core.leg": "Segment=Leg Kill",
    "core.record": "Record Moment Fingerprint",
    "core.trace": "Trace ReplicaTrace Layout Losses Outcome Step Start Invariant",
    "faults": "Fault",
    "minibatch.fit": "MinibatchFit=described",
    "models.fit": "Describer ModelsFit",
    "models.plain": "PlainFit",
    "models.problem": "ModelsProblem Shipped",
    "pdf.bundle": "Bundle Dataset Observable Table",
    "pdf.problem": "PdfProblemOf=PdfProblem.of",
    "runcard.options": "Options Tolerances",
    "runcard.schema": "Runcard DatasetInput DataCuts Theory Optimizer Multiplier Parameters "
    "PositivityMultiplier Flavour Fitting PenaltySet Positivity Integrability",
    "sequential.fit": "SequentialFit",
    "stacked.fit": "StackedFit",
}


class OlderHost(Host):
    vocabulary = Vocabulary(places("n3check", _MODULES))

    def prepare(self, job: Any) -> None:
        resolve_name("n3check.run.settings:configure")(job)

        def leave(segment: Any, record: Any) -> None:
            with segment.testament.open("wb") as file:
                self.vocabulary.encode(record).write(file)

        with suppress(ImportError):  # the first commits could not be killed and resumed
            resolve_name(self.vocabulary.places["Segment"]).leave = leave

    def explain(self, error: BaseException) -> tuple[str, str, list[str]]:
        if type(error).__module__ != "n3check.core.errors":
            try:
                error = resolve_name("n3check.core.crash:crash_of")(error)
            except ImportError:  # the first commits had none
                return super().explain(error)
        return type(error).__name__, str(error), getattr(error, "__notes__", [])
