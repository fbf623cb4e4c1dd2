"""Search for the smallest runcard that still shows a failure, and write it."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput
from n3check.core.job import Changes
from n3check.core.result import CheckResult, Divergence
from n3check.diagnose.causes import COUPLING
from n3check.driver.subjects.case import Case
from n3check.formats.files import write_text
from n3check.formats.runcard.yaml_text import as_yaml

FILE_NAME = "reproducer.yml"
#: Each trial compiles a fit, which takes seconds.
MOST_TRIALS = 8


def write_reproducer(
    case: Case, failure: CheckResult, run_check: Callable[[Case], CheckResult], path: Path
) -> dict[str, Any]:
    """Returns its command and its size. The case was seen to fail in the same way."""
    divergence = failure.divergence
    assert divergence
    alone = {"n3check.checks": [failure.name]}

    def fails(changes: Changes) -> bool:
        try:
            found = run_check(case.changed({**alone, **changes})).divergence
        except BadInput:  # too small to be a fit
            return False
        return found is not None and _alike(found, divergence)

    cuts = [list(_replicas(case, divergence)), *case.cuts(divergence)]
    smallest = case.changed({**alone, **shrink(cuts, fails)})
    description = f"Fails the check '{failure.name}'."
    content: dict[str, Any] = smallest.content | {"description": description}
    write_text(path, as_yaml({"description": None} | content))
    size = {"replicas": len(smallest.options.replicas)}
    if "dataset_inputs" in content:
        size["datasets"] = len(content["dataset_inputs"])
    limits = (content.get("trial_specs") or {}).get("override") or content.get("parameters", {})
    if epochs := content.get("dataset_inputs") and limits.get("epochs"):
        size["epochs"] = epochs
    command = shlex.join(["n3check", "run", str(path), *(case.flags or [])])
    return {"command": command, "runcard": str(path), **size}


def shrink(cuts: Sequence[Sequence[Changes]], fails: Callable[[Changes], bool]) -> Changes:
    """`cuts` holds, for each way of being smaller, its options from the smallest on.

    The smallest of everything often fails, so that is tried first, with each option of the first
    way. After that, each way keeps its first option that still fails.
    """
    tried: list[Changes] = []

    def attempt(changes: Changes) -> bool:
        if changes in tried or len(tried) == MOST_TRIALS:
            return False
        tried.append(changes)
        return fails(changes)

    cuts = [options for options in cuts if options]
    rest = {key: value for options in cuts[1:] for key, value in options[0].items()}
    for option in cuts[0] if cuts else ():
        if attempt({**option, **rest}):
            return tried[-1]

    kept: Changes = {}
    for options in reversed(cuts):
        kept = next(filter(attempt, ({**kept, **option} for option in options)), kept)
    return kept


def _alike(one: Divergence, other: Divergence) -> bool:
    return one.cause == other.cause and bool(one.cause or one.typed.is_like(other.typed))


def _replicas(case: Case, divergence: Divergence) -> Iterator[Changes]:
    """The replica alone, then with the first of the others, then with the first of its trial."""
    stack, specs = case.options.replicas, (case.content or {}).get("trial_specs") or {}
    failing = divergence.replica if divergence.replica in stack else stack[0]
    neighbours = [number for number in stack if number != failing]
    mates = [n for n in neighbours if (n - failing) % specs.get("number_of_trials", 1) == 0]
    pairs = [[failing, other] for other in dict.fromkeys(neighbours[:1] + mates[:1])]
    for chosen in [[failing], *pairs][divergence.cause in COUPLING :]:
        if len(chosen) < len(stack):
            yield {"n3check.replicas": [number for number in stack if number in chosen]}
