"""How a process without Keras asks a worker for fitted PDFs."""

from typing import Protocol

import numpy as np

#: The `fit` of a job that gives an `Evaluator`.
EVALUATOR = "n3check.fits.pdf.evaluation:SingleModelEvaluator"


class Evaluator(Protocol):
    def pdfs(
        self, x: np.ndarray, weights: dict[int, dict[str, np.ndarray]]
    ) -> dict[int, np.ndarray]:
        """Each replica's x f(x), (FLAVOURS, x), from its weights by name. `x` ascends."""
