"""Train each setting's seeds together, as the replicas of one stacked fit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from n3check.core.errors import BadInput, suggest
from n3check.core.fit import Fit
from n3check.driver.request import Request
from n3check.driver.subjects.case import Case, Notify
from n3check.driver.subjects.choice import choose_case
from n3check.formats.logs import names
from n3check.formats.logs.log import Series
from n3check.formats.runcard.reader import parse_overrides
from n3check.launch.pool import Pool
from n3check.launch.waiting import WaitLimit
from n3check.probe.plan import Plan, Progress
from n3check.probe.trace import ReplicaTrace, Trace
from n3check.workflows.spread.setting import Sample, Seed, Setting, diverges

DEFAULT_REPLICAS = "1-20"
_DEFAULT_METRIC, _LOSS = "validation chi2", "validation loss"


def cases_of(runcards: Mapping[str, str], vary: str | None, request: Request) -> dict[str, Case]:
    """One for each runcard and each value of `vary`, which reads `KEY=A,B`."""
    request, cases = replace(request, replicas=request.replicas or DEFAULT_REPLICAS), {}
    for name, runcard in runcards.items():
        for label, change in _variations(vary).items():
            title = label if label and len(runcards) == 1 else f"{name} {label}".strip()
            cases[title] = choose_case(replace(request, runcard=runcard, overrides=change))
            if cases[title].options.fit != "pdf":
                raise BadInput(f"{runcard}: n3check.fit: a spread needs a stacked fit, or logs")
    if len(next(iter(cases.values())).options.replicas) < 2:
        raise BadInput("--replicas: a spread needs two or more")
    return cases


def _variations(vary: str | None) -> dict[str, dict[str, Any]]:
    if vary is None:
        return {"": {}}
    key, _, listed = map(str.strip, vary.partition("="))
    try:
        values = parse_overrides([f"{key}=[{listed}]"])[key]
    except BadInput:
        values = []
    variations = {f"{key.rpartition('.')[2]}={value}": {key: value} for value in values}
    if len(variations) < max(len(values), 2):
        raise BadInput(
            f"--vary {vary}: expected a key and two or more different values, "
            "such as parameters.epochs=50,100"
        )
    return variations


def train_sample(
    cases: Mapping[str, Case],
    metric: str | None,
    progress: Progress,
    notify: Notify,
    limit: WaitLimit,
) -> Sample:
    """A replica has the same seeds in every setting, so the settings are paired."""
    settings: list[Setting] = []
    notes = []
    with Pool(progress, limit) as pool:
        jobs = {name: case.jobs(case.problem(pool, notify)).subject for name, case in cases.items()}
        for name, job in jobs.items():
            replicas = tuple(cases[name].options.replicas)
            progress(f"starting {name}", 0, 0)
            with pool.fit(job, Fit) as fit:
                if metric and not settings:  # one epoch shows whether the name is right
                    metric = _metric(fit.run(Plan(replicas, until=1)), metric)
                trace = fit.run(Plan(replicas))
            metric = _metric(trace, metric)
            seeds = (_seed(number, replica, metric) for number, replica in trace.replicas.items())
            settings.append(Setting(name, tuple(seeds)))
            if vetoed := sum(r.outcome.status == "vetoed" for r in trace.replicas.values()):
                notes.append(f"{name}: {vetoed} of {len(replicas)} are vetoed, and still count")
    return Sample(str(metric), tuple(settings), True, ("epoch", _LOSS), tuple(notes))


def _returned(replica: ReplicaTrace) -> int:
    """The epoch whose weights are the fit's result."""
    best = replica.outcome.best_epoch
    return replica.history.epochs - 1 if best is None else best


def _results(replica: ReplicaTrace) -> dict[str, float]:
    loss, last = float(replica.history.validation[_returned(replica)]), replica.history.epochs - 1
    return {_LOSS: loss, "best epoch": _returned(replica), "stop epoch": last} | replica.results


def _metric(trace: Trace, chosen: str | None) -> str:
    known = {names.canonical(name): name for name in _results(next(iter(trace.replicas.values())))}
    if chosen is None:
        return _DEFAULT_METRIC if _DEFAULT_METRIC in known.values() else _LOSS
    if names.canonical(chosen) not in known:
        raise BadInput(f"--metric: the fit has no '{chosen}'; {suggest(chosen, known.values())}")
    return known[names.canonical(chosen)]


def _seed(number: int, replica: ReplicaTrace, metric: str) -> Seed:
    value, loss = float(_results(replica)[metric]), replica.history.validation
    nan = replica.outcome.status == "nan" or not math.isfinite(value)
    diverged = nan or diverges(loss[: _returned(replica) + 1])
    label = f"replica {number}"
    return Seed(label, value, diverged, Series(np.arange(len(loss)), loss), label)
