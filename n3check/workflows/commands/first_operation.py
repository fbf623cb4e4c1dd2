"""Run a command twice more under the probe, and name the first operation that differs."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from n3check.core.errors import BadInput
from n3check.core.result import CheckResult, Divergence
from n3check.probe.plan import Progress
from n3check.workflows.commands.outputs import Outputs
from n3check.workflows.commands.probing import probed
from n3check.workflows.commands.process import execute
from n3check.workflows.commands.workspace import RunFiles, Workspace

_EAGER = {"TORCHDYNAMO_DISABLE": "1"}  # compiled code shows no operations
_AS_WRITTEN = {"aten.lift_fresh": "torch.tensor or torch.from_numpy"}
#: By the kind of an origin: what the operation does, and what to do about it.
_KINDS = {
    "result": (
        "gives another result from equal inputs",
        "Call torch.use_deterministic_algorithms(True), or replace that operation.",
    ),
    "draw": (
        "draws from a generator that is in another state",
        "Seed the generator that this line draws from.",
    ),
    "memory": (
        "reads memory that was allocated and never written",
        "Fill the tensor that comes from torch.empty before it is read.",
    ),
    "data": (
        "is given other data from outside of PyTorch",
        "Seed whatever makes those numbers, such as a `default_rng()` or a `Random()`, which no "
        "global seed reaches. Keep clocks and sets out of them too.",
    ),
    "tensors": (
        "is given other tensors, though all earlier results were equal",
        "The tensors of this line come in another order, or from another process, thread or "
        "file. Look at where they are chosen.",
    ),
    "path": (
        "runs here in only one of the two runs",
        "Look at the condition or the loop that leads to this line. torch.manual_seed seeds "
        "neither NumPy nor `random`, and the order of a set changes from run to run.",
    ),
}
_IN_WORKERS = (
    " If they come from a DataLoader's workers, which n3check cannot see into, set num_workers=0 "
    "and run this again."
)


def explained(space: Workspace, failure: CheckResult, progress: Progress) -> Divergence:
    """The failure's divergence, with its operation if the command uses PyTorch."""
    divergence, folder = failure.divergence, space.private("operations")
    assert divergence
    done = (folder / "done").exists
    with space.run("recorded") as run:
        passed = _passing(space, run, failure.details.get("file"), divergence.epoch)
        variables = probed("operations", folder=folder, compare=False) | _EAGER
        execute(space, run, progress, lambda: done() or passed(), variables=variables)
    (folder / "done").unlink(missing_ok=True)
    if not any(folder.iterdir()):
        return divergence
    with space.run("compared") as run:
        variables = probed("operations", folder=folder, compare=True) | _EAGER
        execute(space, run, progress, done, variables=variables)
    if not (folder / "origin.json").exists():
        note = "in two more runs up to that step, no operation of PyTorch's differs"
        return replace(divergence, experiments=(note,))
    return _at(divergence, json.loads((folder / "origin.json").read_text()))


def _passing(
    space: Workspace, run: RunFiles, file: str | None, step: int | None
) -> Callable[[], bool]:
    """Tells whether the run has logged the step that differed."""

    def passed() -> bool:
        with suppress(OSError, BadInput):  # the command is still writing
            outputs = Outputs.of(run, space.request.reading, finished=False)
            own = (p.get(Path(file or "")) for p in outputs.parts.values())
            log = next(filter(None, own), None) or outputs.logs.get(file or "")
            return bool(log and len(log.steps) and log.steps[-1] >= step)
        return False

    return bool if file is None or step is None else passed


def _at(divergence: Divergence, origin: dict[str, Any]) -> Divergence:
    kind, node, (what, advice) = origin["kind"], origin["node"], _KINDS[origin["kind"]]
    where = f" in the module {origin['module']}" * bool(origin["module"])
    where += f" in its backward pass ({node})" * bool(node)
    operation = _AS_WRITTEN.get(origin["operation"], origin["operation"])
    experiments = [
        f"the first operation to differ is {operation} at {origin['line']}{where}: it {what}"
    ]
    if origin["generators"] and kind != "result":
        names = " and ".join(origin["generators"])
        experiments.append(f"before that, the script draws from {names}, with other numbers")
        advice = f"Seed {names}."
    elif kind == "tensors" and origin["has_workers"]:
        advice += _IN_WORKERS
    return replace(
        divergence,
        place=origin["line"] or origin["operation"],
        phase="data" if kind == "data" else "backward" if node else "forward",
        stage=origin["operation"],
        experiments=tuple(experiments),
        advice=advice,
    )
