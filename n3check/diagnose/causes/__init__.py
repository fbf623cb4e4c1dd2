"""The known causes. Each module in `_NAMES` holds some, with the experiments that confirm them.

It has `MEANINGS`, which says what each cause is and how it is fixed. It may also have:

- `DIAGNOSES`: by check, a function that tests causes of that check's failure;
- `STEP_EXPERIMENTS`: by stage, functions that each test a cause on the step that `losses` failed;
- `COUPLING`: those of its causes that cannot show in a stack of one replica.
"""

from collections.abc import Callable
from importlib import import_module

from n3check.checks.sides import Sides
from n3check.core.result import Divergence
from n3check.diagnose.failing_step import FailingStep
from n3check.diagnose.finding import Finding

#: Their experiments are made in this order, until one confirms a cause.
_NAMES = (
    "gradients",
    "starts",
    "terms",
    "borrowed",
    "precision",
    "nans",
    "stops",
    "repeats",
    "resumes",
    "windows",
    "folds",
)
_MODULES = [vars(import_module(f"{__name__}.{name}")) for name in _NAMES]

MEANINGS: dict[str, str] = {c: text for m in _MODULES for c, text in m["MEANINGS"].items()}
COUPLING: list[str] = [cause for m in _MODULES for cause in m.get("COUPLING", ())]


def diagnoses(check: str) -> list[Callable[[Sides, Divergence, Finding], None]]:
    return [m["DIAGNOSES"][check] for m in _MODULES if check in m.get("DIAGNOSES", {})]


def step_experiments(stage: str) -> list[Callable[[FailingStep, Finding], bool]]:
    return [test for m in _MODULES for test in m.get("STEP_EXPERIMENTS", {}).get(stage, ())]
