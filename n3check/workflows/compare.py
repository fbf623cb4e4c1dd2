"""Compare two stored results: logs, traces, PyTorch's checkpoints, or folders of n3fit."""

import os
from dataclasses import replace
from pathlib import Path

from n3check.checks.folders.comparison import compare_folders
from n3check.checks.logs.comparable import Demands
from n3check.checks.logs.comparison import compare_logs
from n3check.checks.sides import outcomes
from n3check.checks.suite import check_traces, in_common
from n3check.core.errors import BadInput
from n3check.core.plot_data import PlotData
from n3check.core.result import Report
from n3check.formats.folders.folder import is_fit_folder
from n3check.formats.logs.log import Reading
from n3check.formats.logs.reader import is_hdf5, may_be_a_log, read_log
from n3check.formats.trace import read_trace
from n3check.report.store import require_storable, stored
from n3check.workflows.commands.checkpoints import is_checkpoint


def compare(
    first: Path, second: Path, out: Path | None, reading: Reading, demands: Demands
) -> Report:
    """Check two logs, two traces or two of n3fit's folders. A sequential one is the reference."""
    require_storable(out, filter(os.path.exists, (first, second)))
    if all(map(is_checkpoint, (first, second))):
        if (reading, demands) != (Reading(ignore=reading.ignore), Demands(rtol=demands.rtol)):
            raise BadInput(f"{first} and {second}: checkpoints take only --ignore and --rtol")
        return stored(_compare_checkpoints(first, second, reading, demands.rtol), out)
    asked_for_logs = (reading, demands) != (Reading(), Demands())
    if any(is_fit_folder(path) or is_hdf5(path) for path in (first, second)):
        if asked_for_logs:
            raise BadInput(f"{first} and {second}: are not two logs, but an option for logs is set")
    elif asked_for_logs or any(map(may_be_a_log, (first, second))):
        logs = read_log(first, reading), read_log(second, reading)
        return stored(compare_logs(*logs, demands), out)
    if any(map(os.path.isdir, (first, second))):
        return stored(compare_folders(first, second), out)
    return stored(_compare_traces(first, second), out)


def _compare_checkpoints(first: Path, second: Path, reading: Reading, rtol: float | None) -> Report:
    from n3check.workflows.commands.outputs import Outputs
    from n3check.workflows.commands.saved import check_arrays
    from n3check.workflows.commands.workspace import RerunRequest

    ours, theirs = (Outputs(str(path), arrays={second: path}) for path in (first, second))
    result = check_arrays(ours, theirs, RerunRequest((), reading, rtol), restarted=False)
    if found := result.divergence:
        result = replace(
            result, divergence=replace(found, advice="report.json lists all that differ.")
        )
    meanings = {"disagree": "the checkpoints hold other tensors"}
    return Report((result,), {"notes": [], "meanings": meanings})


def _compare_traces(first: Path, second: Path) -> Report:
    sides = [(path, read_trace(path)) for path in (first, second)]
    sides.sort(key=lambda side: side[1].mode == "sequential")
    subject, reference = in_common(sides[0][1], sides[1][1])
    if not subject.replicas:
        raise BadInput(f"{first} and {second}: 'replicas' have no number in common")
    notes = [
        f"{path}: replica {', '.join(alone)} is not in the other trace, and is not compared"
        for path, trace in sides
        if (alone := [str(number) for number in trace.replicas if number not in subject.replicas])
    ]
    if sides[1][1].mode != "sequential":
        notes.append("neither trace is sequential, so a fault that both hold goes unseen")
    about = {
        "notes": notes,
        "subject": subject.environment | {"trace": str(sides[0][0])},
        "reference": reference.environment | {"trace": str(sides[1][0])},
        "replicas": outcomes(subject),
    }
    shown = PlotData()
    shown.add("subject", subject)
    shown.add("reference", reference)
    return Report(tuple(check_traces(sides[0][1], sides[1][1])), about, shown)
