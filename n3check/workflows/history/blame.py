"""Commit or environment? Run the old and the new commit in the old and the new environment."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from n3check.core.environment import NUMERICAL_PACKAGES
from n3check.core.errors import BadInput, OtherKindOfFile
from n3check.core.result import CheckResult, Report
from n3check.formats.baseline import read_baseline
from n3check.formats.logs.reader import is_hdf5
from n3check.formats.trace import read_trace
from n3check.formats.upgrades import upgraded_json
from n3check.launch.pythons import find_python
from n3check.workflows.history.commits import Checkout
from n3check.workflows.history.environments import Environments, package_name, require_recent
from n3check.workflows.history.trials import Trial, TrialRunner

CURRENT = "current"
#: By the statuses of the new commit in the old environment, and the old commit in the new one.
_CONCLUSIONS = {
    ("bad", "good"): ("commit", "the commit is to blame: it fails in both environments"),
    ("good", "bad"): ("environment", "the environment is to blame: both commits fail in it"),
    ("bad", "bad"): ("both", "the commit and the environment are both to blame: each alone fails"),
    ("good", "good"): ("together", "neither alone is to blame: the two fail only together"),
}
Environment = tuple[str | None, dict[str, str]]  # its Python, and the releases that it must hold


def environment_of(given: str, environments: Environments) -> Environment:
    """From `current`, a Python, releases as in `keras==3.3.3,numpy==2.1.0`, or a stored file."""
    if given == CURRENT:
        return None, {}
    if Path(given).suffix not in (".json", ".h5") and (python := find_python(given)):
        require_recent(python)
        return python, {}
    if re.fullmatch(r"[\w.-]+==[\w.+!]+(, ?[\w.-]+==[\w.+!]+)*", given):
        pairs = (pin.strip().split("==") for pin in given.split(","))
        pins = {package_name(name): number for name, number in pairs}
        return environments.with_releases(pins), pins
    if not Path(given).is_file():
        raise BadInput(
            f"{given}: is no Python, environment's folder, list such as keras==3.3.3, baseline, "
            "trace or report"
        )
    held = _recorded(Path(given))
    packages = held.get("packages") or held.get("versions") or {}
    known = packages if isinstance(packages, dict) else {}
    if not (pins := {name: str(known[name]) for name in NUMERICAL_PACKAGES if known.get(name)}):
        raise BadInput(f"{given}: records no versions of packages")
    return environments.with_releases(pins), pins


def _recorded(path: Path) -> dict[str, Any]:
    if not is_hdf5(path):
        with suppress(OSError):
            subject = upgraded_json(path.read_bytes(), "report", path).get("subject")
            if isinstance(subject, dict):
                return subject
        raise BadInput(f"{path}: is no report of a fit")
    try:
        return read_baseline(path).environment
    except OtherKindOfFile:
        return read_trace(path).environment


def blame(
    checkout: Checkout, commits: list[str], environments: list[Environment], runner: TrialRunner
) -> Report:
    """Each list holds the old, then the new. The report is that of the new in the new."""
    trials: dict[tuple[str, str], Trial] = {}
    done: dict[tuple[str, str | None], Trial] = {}  # the commits may be equal, or the environments
    check = None
    ages = list(zip(("old", "new"), commits, environments, strict=True))[::-1]
    for (commit_age, commit, _), (age, _, (python, pins)) in product(ages, ages):
        own = checkout.version(commit)
        title = f"{commit_age} commit, {age} environment ({own.title})"
        version = own._replace(title=title, source=own.source._replace(python=python), pins=pins)
        if (commit, python) in done:
            trial = runner.noted(version, done[commit, python])
        else:
            trial = runner.judge(version, check, only=commit_age != age, why=not trials)
        trials[commit_age, age] = done[commit, python] = trial
        if len(trials) == 1 and trial.status == "bad" and trial.decisive:
            check = trial.decisive.name

    status = {ages: trial.status for ages, trial in trials.items()}
    culprit, words = _CONCLUSIONS.get(
        (status["new", "old"], status["old", "new"]), (None, "a mixed combination cannot be judged")
    )
    if status["new", "new"] != "bad":
        culprit, words = None, "the new commit is not seen to fail in the new environment"
    elif status["old", "old"] != "good":
        culprit, words = None, "the old commit is not seen to pass in the old environment"
    about = {"blame": culprit, "trials": runner.rows}
    if not culprit:
        about["conclusion"] = f"nothing is blamed: {words}"
        return Report((CheckResult("blame", "error", words),), about)
    report = trials["new", "new"].report
    return replace(report, about=report.about | about | {"conclusion": words})
