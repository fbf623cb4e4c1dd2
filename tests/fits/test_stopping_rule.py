"""The reference's rule, on outcomes worked out by hand, and the choice of audited epochs."""

from dataclasses import replace

import pytest
from support import problem_of

from n3check.checks.audit import choose_epochs
from n3check.checks.scripts import RULE, nan_scripts, stopping_scripts
from n3check.fits.sequential.stopping import replay

SCRIPTS = stopping_scripts("float32") | nan_scripts("float32")
# The rule has 24 epochs and a patience of 3. Each outcome is a status, a stop and a best epoch.
OUTCOMES = {
    "an early best": ("good", 5, 1),
    "a steady descent": ("good", 23, 23),
    "a tie with the best": ("good", 5, 1),
    "an improvement as patience ends": ("good", 8, 4),
    "an improvement after the stop": ("good", 4, 0),
    "a score that never passes": ("vetoed", 23, 23),
    "a score at the threshold": ("good", 7, 3),
    "a score that passes late": ("good", 13, 9),
    "a score that rises again": ("good", 23, 23),
    "a penalty at the threshold": ("good", 5, 1),
    "a penalty that never passes": ("vetoed", 23, 23),
    "a loss at the initial best": ("vetoed", 23, 23),
    "an improvement in the last epoch": ("good", 23, 23),
    "a training loss of nan at the first epoch": ("nan", 0, None),
    "a validation loss of -inf during a descent": ("nan", 7, 6),
    "a weight that is not finite at the last epoch": ("nan", 23, 22),
    "a validation loss of nan before any improvement": ("nan", 5, None),
    "a validation loss of nan after the stop": ("good", 4, 0),
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_the_rule(name):
    assert replay(RULE, SCRIPTS[name]) == OUTCOMES[name]


def test_an_improvement_must_exceed_delta():
    script = SCRIPTS["improvements of exactly delta"]  # 9, 8.5, 8.25, 8, 7.25, 7, 7, ...
    assert replay(replace(RULE, delta=0.5, patience=0), script) == ("good", 1, 0)
    assert replay(replace(RULE, delta=0.5), script) == ("good", 8, 4)


def test_a_small_fit_is_checked_at_every_epoch():
    audit = choose_epochs(problem_of(), [4, 9], 900, 1000)
    assert audit == {4: set(range(450)), 9: set(range(450))}


def test_an_audit_keeps_its_budget_and_covers_every_edge():
    audit = choose_epochs(problem_of("production.yml"), range(1, 101), 12_000, 1000)
    assert all(len(epochs) == 120 and set(range(10)) <= epochs for epochs in audit.values())
    for edge in (*range(100, 17_000, 100), *range(64, 17_000, 64)):
        assert any({edge - 1, edge} <= epochs for epochs in audit.values())
