"""Run checks by name, on two live sides or on two stored traces.

A check is the module of its name in this package, and `CHECKS` lists the names. It has a function
`run(sides)`. It may have `of_traces(subject, reference)`, and `NEEDS`: the ability without which
it is skipped, and the reason to give.
"""

import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType

from n3check.checks.sides import Sides
from n3check.core.account import Entry, left_out, unexplained
from n3check.core.check_names import CHECKS
from n3check.core.errors import BadInput, CouldNotRun, log_of
from n3check.core.result import CheckResult
from n3check.core.words import ranges
from n3check.formats.runcard.other_keys import IgnoredKey
from n3check.probe.trace import IGNORED_KEYS, Trace

_NEEDS_A_STACK = ("stacks", "this fit has one model, and no stack")


def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


def run_check(name: str, sides: Sides) -> CheckResult:
    ability, reason = getattr(_module(name), "NEEDS", _NEEDS_A_STACK)
    if not getattr(sides.problem.abilities, ability):
        return CheckResult(name, "skip", reason)
    return attempt(name, partial(_module(name).run, sides))


def in_common(subject: Trace, reference: Trace) -> list[Trace]:
    """Both, with only the replicas that the other has too."""
    common = [number for number in subject.replicas if number in reference.replicas]
    return [replace(t, replicas={n: t.replicas[n] for n in common}) for t in (subject, reference)]


def check_traces(subject: Trace, reference: Trace) -> list[CheckResult]:
    """The checks that two traces allow. Those of one side read its unpaired replicas too."""
    paired = in_common(subject, reference)

    def of_traces(name: str, *traces: Trace) -> CheckResult:
        return attempt(name, partial(_module(name).of_traces, *traces))

    inputs, of_one_side = of_traces("inputs", *paired), ("losses", "stopping", "nan")
    others = [name for name in CHECKS if name not in ("inputs", *of_one_side)]
    return [
        inputs.given([*_unpaired(subject, reference), *_ignored_keys(subject, reference)]),
        *(of_traces(name, subject, reference) for name in of_one_side),
        *(
            of_traces(name, *paired)
            if inputs.status == "pass"
            else CheckResult(name, "skip", "the fits do not start alike")
            for name in others
            if hasattr(_module(name), "of_traces")
        ),
    ]


def _unpaired(subject: Trace, reference: Trace) -> Iterator[Entry]:
    """A trace holds every replica that its fit was asked for, so no fault has removed one."""
    if spare := reference.replicas.keys() - subject.replicas.keys():
        why = "the subject was not asked to train it"
        yield left_out(f"replica {ranges(spare)} of the reference", why)
    if alone := subject.replicas.keys() - reference.replicas.keys():
        what = f"replica {ranges(alone)} of the subject"
        if 2 * len(alone) < len(subject.replicas):
            why = "the reference was not asked to train it, and holds most of the same stack"
            yield left_out(what, f"{why}; only its stop and sum rules are checked")
        else:
            yield unexplained(what, "the reference lacks half of the stack or more")


def _ignored_keys(*traces: Trace) -> Iterator[Entry]:
    for trace in traces:
        for path, kind in trace.environment.get(IGNORED_KEYS, {}).items():
            yield IgnoredKey(path, kind).on_both_sides()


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
