"""Evaluate fitted replicas at any x, with the reference's model. It runs in a worker."""

import math
from functools import cache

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

        @cache
        def model_of(problem: PdfProblem) -> SinglePdfModel:
            model = SinglePdfModel(problem, dtype)
            model.table_x = x  # it gives its PDF at these nodes; no table is contracted here
            return model

        data = TwinData(lambda n: model_of(self._problem.of_replica(n)).data(n), dtype)
        pdfs = dict[int, np.ndarray]()
        for replica, own in weights.items():
            self._progress("evaluating the PDFs", len(pdfs), len(weights))
            model = model_of(self._problem.of_replica(replica))
            for name, variable in model.weights.items():  # its numbers come first in the layout's
                variable.assign(
                    own[name].ravel()[: math.prod(variable.shape)].reshape(variable.shape)
                )
            pdfs[replica] = np.array(model.pdf(data.of(replica)))
        return pdfs
