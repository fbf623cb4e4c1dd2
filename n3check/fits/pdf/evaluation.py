"""Evaluate fitted replicas at any x, with the reference's model. It runs in a worker."""

import numpy as np

from n3check.core.fit import implements, no_progress
from n3check.fits.pdf.evaluator import Evaluator
from n3check.fits.pdf.problem import PdfProblem
from n3check.fits.pdf.single_model import SinglePdfModel
from n3check.fits.sequential.twins import TwinData
from n3check.probe.plan import Progress


@implements(Evaluator)
class SingleModelEvaluator:
    def __init__(self, problem: PdfProblem, progress: Progress = no_progress) -> None:
        self._problem, self._progress = problem, progress

    def pdfs(
        self, x: np.ndarray, weights: dict[int, dict[str, np.ndarray]]
    ) -> dict[int, np.ndarray]:
        dtype = self._problem.training.dtype
        model = SinglePdfModel(self._problem, dtype)
        model.table_x = x  # the model gives its PDF at these nodes; no table is contracted here
        data, pdfs = TwinData(model, dtype), dict[int, np.ndarray]()
        for replica, own in weights.items():
            self._progress("evaluating the PDFs", len(pdfs), len(weights))
            for name, variable in model.weights.items():
                variable.assign(own[name])
            pdfs[replica] = np.array(model.pdf(data.of(replica)))
        return pdfs
