"""A generator's state is all that its next numbers depend on."""

import json
import random

import numpy as np
import pytest

from n3check.probe.script.generators import has_state, set_state, state_of


@pytest.mark.parametrize(
    "generator",
    [random, random.Random(1), np.random, np.random.RandomState(1), np.random.default_rng(1)],
    ids=["random", "Random", "numpy.random", "RandomState", "Generator"],
)
def test_a_state_comes_back_from_json(generator):
    assert has_state(generator)
    saved = json.dumps(state_of(generator), default=np.ndarray.tolist)
    first = generator.random()
    set_state(generator, json.loads(saved))
    assert generator.random() == first != generator.random()


def test_the_systems_generator_has_none():
    assert not has_state(random.SystemRandom())
