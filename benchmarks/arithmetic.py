"""The arithmetic limit: the matrix products that an epoch needs, over the machine's best rate."""

import time
from itertools import pairwise

import numpy as np

from n3check.core.job import Problem
from n3check.fits.pdf.problem import PdfProblem, integration_grid
from n3check.probe.plan import Progress


def operations(problem: PdfProblem) -> int:
    """Of one replica and epoch, in one forward and one backward pass. No activation is counted."""
    tables = [table for own in problem.observables.values() for table in own.tables]
    points = len(integration_grid()[0]) + len({x for table in tables for x in table.x})
    kernels = [a * b for a, b in pairwise([2, *problem.parameters.nodes_per_layer])]
    network = points * (3 * sum(kernels) - kernels[0])  # the input needs no gradient
    entries = sum(int(np.count_nonzero(table.values)) for table in tables)
    whitening = sum(int(np.count_nonzero(sample.whitening)) for sample in problem.samples(1))
    return 2 * (network + 2 * (entries + whitening))


class Products:
    """In a worker, on the subject's backend, device, precision and cores."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self._dtype = problem.training.dtype

    def rate(self) -> float:
        """Operations a second: the best over large square matrices."""
        from keras import ops

        best, size, seconds = 0.0, 512, 0.0
        while seconds < 0.1 and size <= 8192:
            matrix = ops.convert_to_tensor(np.full((size, size), 0.5, self._dtype), self._dtype)
            for _ in range(8):
                began = time.perf_counter()
                float(ops.matmul(matrix, matrix)[0, 0])
                seconds = time.perf_counter() - began
                best = max(best, 2 * size**3 / seconds)
            size *= 2
        return best
