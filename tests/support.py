"""Ways to run n3check that several test files share."""

import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import cloudpickle
import pytest
from hypothesis import HealthCheck, settings

from n3check.checks.sides import Sides
from n3check.checks.suite import run_check
from n3check.diagnose.runner import CheckRunner
from n3check.fits.keras.problem import UNDESCRIBED, ModelsProblem
from n3check.fits.pdf.problem import PdfProblem
from n3check.fits.pdf.source import load_data
from n3check.formats.runcard.reader import SHIPPED, load_runcard

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
BASIC = (SHIPPED / "basic.yml").read_text()
COMMAND = [sys.executable, "-m", "n3check"]


def command(*arguments, **options):
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def refusal(*arguments, **options):
    """The one message of a command that was given bad input."""
    result = command(*arguments, **options)
    assert result.returncode == 2, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    assert not result.stdout
    return result.stderr


def read_report(folder):
    report = json.loads((folder / "report.json").read_text())
    return report | {"checks": {check["name"]: check for check in report["checks"]}}


def statuses(folder):
    return {name: check["status"] for name, check in read_report(folder)["checks"].items()}


def problem_of(runcard="basic.yml", overrides=None):
    loaded = load_runcard(runcard, overrides)
    return PdfProblem.of(loaded, load_data(loaded, print))


def sides_of(problem, reference=None, subject=None, **options):
    """Both sides in this process, where a test can reach into the subject."""
    from n3check.fits.sequential.fit import SequentialFit
    from n3check.fits.stacked.fit import StackedFit

    reference, subject = reference or SequentialFit(problem), subject or StackedFit(problem)
    return Sides(
        subject=subject,
        reference=reference,
        stock=reference,
        fresh_subject=lambda: nullcontext(subject),
        vary=lambda other: nullcontext(sides_of(other)),
        problem=problem,
        replicas=tuple(problem.card.n3check.replicas),
        **{"audit_steps": 10_000} | options,
    )


def diagnosed_here(fit, check, accepted=()):
    """A check of a `KerasFit`, whose fresh processes are all this one."""
    from n3check.fits.keras.fit import Describer, PlainFit

    source = cloudpickle.dumps((fit, {}))
    problem = Describer(ModelsProblem(source, UNDESCRIBED), print).describe()
    own = PlainFit(problem, print)
    sides = Sides(own, own, own, lambda: nullcontext(own), None, problem, (1,), 1)
    return CheckRunner(sides, accepted).diagnosed(check)


def causes_of(result):
    """Of all its failures, or else its status."""
    found = result.divergence
    return [own.cause for own in (found, *found.others)] if found else result.status


def assert_agreement(problem):
    sides = sides_of(problem)
    for name in ("inputs", "losses"):
        result = run_check(name, sides)
        assert result.status == "pass", result
    return sides


class Altered:
    """A right subject, whose runs go through `run(right_run, plan)`."""

    def __init__(self, right, run):
        self._right, self.run = right, lambda plan: run(right.run, plan)

    def __getattr__(self, name):
        return getattr(self._right, name)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
