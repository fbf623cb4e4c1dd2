"""Run checks by name, on two live sides or on two stored traces."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from n3check.checks import (
    accumulate,
    ensemble,
    inputs,
    losses,
    nan,
    repeat,
    resume,
    stopping,
    trajectory,
)
from n3check.checks.sides import Sides
from n3check.core.errors import BadInput, CouldNotRun, log_of
from n3check.core.result import CheckResult
from n3check.core.trace import Trace

_CHECKS = {
    module.NAME: module
    for module in (inputs, losses, stopping, nan, trajectory, ensemble, repeat, resume, accumulate)
}
#: The ability that a check needs, and why it is skipped without it.
_NEEDS = {
    "repeat": ("repeats", "this KerasFit has no `train`"),
    "resume": ("resumes", "this fit has no checkpoints; a KerasFit's `train` brings its own"),
    "accumulate": ("accumulates", "this fit does not accumulate; a KerasFit with `build` does"),
}
_NEEDS_A_STACK = ("stacks", "this fit has one model, and no stack")


def run_check(name: str, sides: Sides) -> CheckResult:
    ability, reason = _NEEDS.get(name, _NEEDS_A_STACK)
    if not getattr(sides.problem.abilities, ability):
        return CheckResult(name, "skip", reason)
    return attempt(name, partial(_CHECKS[name].run, sides))


def check_traces(subject: Trace, reference: Trace) -> list[CheckResult]:
    """The checks that two traces of the same replicas allow. The others are skipped."""

    def of_traces(name: str) -> CheckResult:
        return attempt(name, partial(_CHECKS[name].of_traces, subject, reference))

    results = [of_traces(name) for name in ("inputs", "losses", "stopping", "nan")]
    return results + [
        of_traces(name)
        if results[0].status == "pass"
        else CheckResult(name, "skip", "the fits do not start alike")
        for name in ("trajectory", "ensemble")
    ]


def could_not_run(name: str, error: CouldNotRun) -> CheckResult:
    return CheckResult(name, "error", str(error), details={"log": log_of(error)})


def attempt(name: str, check: Callable[[], CheckResult]) -> CheckResult:
    """Whatever goes wrong, other than bad input, is neither a pass nor a failure."""
    began = time.perf_counter()
    try:
        result = check()
    except BadInput:
        raise
    except CouldNotRun as error:
        result = could_not_run(name, error)
    except Exception as error:
        summary = f"a bug in n3check: {type(error).__name__}: {error}"
        result = CheckResult(name, "error", summary, details={"log": traceback.format_exc()})
    seconds = round(time.perf_counter() - began, 2)
    return replace(result, details=result.details | {"seconds": seconds})
