"""A divergence's typed quantity, and the text that users and report.json see."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from n3check import Divergence
from n3check.checks.inputs import start_divergences
from n3check.core.quantity import SCORE, Kind, Quantity
from n3check.probe.trace import Layout, Start

UPDATE = Quantity(Kind.UPDATE, "dense_0/kernel")


@pytest.mark.parametrize(
    ("quantity", "text", "place", "phase"),
    [
        (UPDATE, "update dense_0/kernel", "dense_0/kernel", "update"),
        (SCORE.noting("(median)").noting("again"), "score (median) again", "score", "validation"),
        (
            Quantity(Kind.INPUT, "pseudodata", "after the fit"),
            "pseudodata after the fit",
            "pseudodata",
            "data",
        ),
    ],
)
def test_a_typed_divergence_looks_like_one_that_was_given_text(quantity, text, place, phase):
    typed = Divergence.of(1, 0, quantity, 1.0, 2.0, "")
    plain = Divergence(1, 0, text, 1.0, 2.0, "", place=place, phase=phase)
    assert type(typed.quantity) is str
    assert (typed, asdict(typed), repr(typed)) == (plain, asdict(plain), repr(plain))
    assert (typed.typed, plain.typed) == (quantity, Quantity(Kind.OTHER, text))


def test_the_type_lasts_as_long_as_the_text():
    divergence = Divergence.of(1, 0, UPDATE, 1.0, 2.0, "")
    assert replace(divergence, epoch=3).typed == UPDATE
    assert replace(divergence, quantity="loss").typed == Quantity(Kind.OTHER, "loss")


def test_an_input_is_not_taken_for_what_its_name_begins_with():
    layout = Layout({"w": (1,)}, {}, ("w",), (), ())
    ours, theirs = (Start({"training mask": np.array([b])}, np.zeros(1)) for b in (True, False))
    (found,) = start_divergences(1, ours, theirs, layout, (5, 1))
    assert found.quantity == "training mask in the stack 5, 1"
    assert (found.typed.kind, found.typed.condition) == (Kind.INPUT, "other stack")
    assert not found.typed.is_like(Quantity(Kind.TRAINING, "loss"))
    assert not found.typed.is_like(Quantity(Kind.INPUT, "pseudodata"))
    assert UPDATE.is_like(Quantity(Kind.UPDATE, "dense_1/bias"))
