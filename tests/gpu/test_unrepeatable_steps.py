"""A GPU that sums in any order changes a step's last bits, whatever its neighbours hold."""

from dataclasses import replace

import numpy as np
import pytest
from support import problem_of, sides_of

from n3check.diagnose.diagnoser import Diagnoser
from n3check.fits.faults import find_fault

pytestmark = pytest.mark.keras


@pytest.mark.parametrize("fault", ["global-clip-norm", "shared-clip-norm"])
def test_noise_in_the_last_bits_is_not_taken_for_coupling(fault):
    sides, random = (
        sides_of(problem_of("quick.yml", {"parameters.epochs": 2})),
        np.random.RandomState(0),
    )
    right = sides.subject.step

    def noisy(epoch, states):
        def moved(values):
            return np.nextafter(values, random.choice([0, np.inf], values.shape).astype("f"))

        steps = right(epoch, states)
        return {n: replace(s, gradient_norms=moved(s.gradient_norms)) for n, s in steps.items()}

    sides.subject.step = noisy
    with find_fault(fault).planted():
        assert Diagnoser(sides, survey=False).diagnosed("losses").divergence.cause == fault
