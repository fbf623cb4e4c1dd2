"""Every fault of the catalogue is caught and named. All of them share one set of workers."""

from dataclasses import dataclass, replace

import pytest

from n3check.diagnose.causes import MEANINGS
from n3check.diagnose.diagnoser import Diagnoser
from n3check.driver.open_sides import open_sides
from n3check.driver.reproducer import MOST_TRIALS, shrink
from n3check.driver.request import Request
from n3check.driver.subjects.choice import choose_case
from n3check.fits.faults import FAULTS, find_fault
from n3check.launch.pool import Pool

#: The check that each module's faults fail first.
FIRST = {"inputs": "inputs", "steps": "losses", "stops": "stopping"}


def first_check(fault):
    if fault.module in FIRST:
        return "nan" if fault.name.startswith("nan-") else FIRST[fault.module]
    if "restored" in fault.name or "resume" in fault.name:
        return "resume"
    return "repeat" if fault.name.startswith(("seed", "un")) else "accumulate"


@pytest.fixture(scope="module")
def diagnose():
    with Pool() as pool:

        def run(fault, check, runcard="quick.yml", **overrides):
            case = replace(choose_case(Request(runcard, overrides=overrides)), fault=fault)
            with open_sides(pool, case, case.problem(pool, print)) as sides:
                result = Diagnoser(sides, survey=check != "resume").diagnosed(check)
            assert result.status == "fail", result
            return result.divergence

        yield run


@pytest.mark.keras
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_is_caught_and_named(diagnose, fault):
    divergence = diagnose(fault, first_check(fault), fault.runcard)
    assert divergence.cause == fault.cause, divergence
    assert divergence.meaning == MEANINGS[fault.cause]
    assert divergence.experiments
    assert divergence.place
    assert divergence.phase
    assert not divergence.others


@pytest.mark.keras
@pytest.mark.parametrize(
    ("name", "check"),
    [("shared-clip-norm", "nan"), ("shared-mask", "trajectory"), ("patience-off-by-one", "nan")],
)
def test_a_later_check_alone_names_the_root_cause(diagnose, name, check):
    assert diagnose(find_fault(name), check).cause == name


@pytest.mark.keras
def test_a_count_from_the_first_replica_of_a_later_block_is_named(diagnose):
    fault = find_fault("first-replica-point-count")
    divergence = diagnose(fault, "losses", fault.runcard, trvlseed=1001)
    assert divergence.replica > 5
    assert divergence.cause == fault.cause


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shared-clip-norm", "shared-mask", "first-replica-subtraction"])
def test_a_fault_within_the_stack_of_one_trial_is_named(diagnose, name):
    fault, keys = find_fault(name), {"n3check.replicas": "1-4", "trial_specs.override.epochs": 3}
    assert diagnose(fault, first_check(fault), "nnpdf41.yml", **keys).cause == name


@pytest.mark.slow
def test_on_one_core_a_keras_fit_gets_no_worker_that_was_tuned_for_the_stack(monkeypatch):
    monkeypatch.setattr("n3check.driver.subjects.case.available_cores", lambda: 1)
    with Pool() as pool:
        for runcard, check in (("quick.yml", "inputs"), ("minibatch.yml", "resume")):
            case = choose_case(Request(runcard))
            with open_sides(pool, case, case.problem(pool, print)) as sides:
                assert (result := Diagnoser(sides).result(check)).status == "pass", result


@pytest.mark.slow
def test_a_clipping_fault_of_no_known_kind_gets_a_stage_and_no_cause(diagnose):
    divergence = diagnose(LooseClipping(), "losses")
    assert (divergence.stage, divergence.cause) == ("clipping", None)
    assert {"shared-clip-norm", "global-clip-norm"} <= set(divergence.ruled_out)
    assert (divergence.phase, divergence.place) == ("clipping", divergence.typed.name)
    assert set(divergence.experiments) >= {
        "with other weights in its neighbours, the step does not change",
        "with it alone, the difference stays",
        "as the first step of a fresh process, the difference stays",
        "with the replicas permuted, the difference stays",
        "without clipping, the difference vanishes",
        "in float64, the difference stays",
    }


@dataclass(frozen=True)
class LooseClipping:
    name: str = "loose-clipping"

    def planted(self):
        from n3check.fits.faults.swap import swap
        from n3check.fits.stacked import optimizer

        return swap(optimizer, "clip", lambda right, gradients, norm: right(gradients, 2 * norm))


CUTS = [[{"replicas": 1}, {"replicas": 2}], [{"datasets": 1}, {"datasets": 2}], [], [{"epochs": 1}]]


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ({}, {"replicas": 1, "datasets": 1, "epochs": 1}),
        ({"replicas": 2}, {"replicas": 2, "datasets": 1, "epochs": 1}),
        ({"datasets": 2, "epochs": 5}, {"replicas": 1, "datasets": 2}),
        ({"replicas": 3, "datasets": 3, "epochs": 3}, {}),
    ],
)
def test_shrinking_keeps_only_cuts_that_still_fail(needs, expected):
    trials = []

    def fails(changes):
        trials.append(changes)
        return all(changes.get(key, least) >= least for key, least in needs.items())

    assert shrink(CUTS, fails) == expected
    assert len(trials) <= MOST_TRIALS
