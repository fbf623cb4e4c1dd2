"""Find the first bad commit or release."""

from dataclasses import replace
from typing import Any, Protocol

from n3check.core.errors import CouldNotRun, log_of
from n3check.core.result import CheckResult, Report
from n3check.launch.source import HERE
from n3check.workflows.history.trials import Status, Trial, TrialRunner, Version


class Search(Protocol):
    kind: str
    good: str
    bad: str

    def title(self, name: str) -> str: ...

    def version(self, name: str) -> Version:
        """Check it out, or install it."""

    def next(self) -> str | None:
        """None once no trial can tell more."""

    def mark(self, name: str, status: Status) -> None: ...

    def suspects(self) -> list[str]:
        """Those that may be the first bad one, starting next to the good end."""

    def doubtful_parents(self, name: str) -> list[str]:
        """Those just before it that are only assumed to be good."""


def bisect(search: Search, runner: TrialRunner) -> Report:
    """The report is that of the first bad version. Without one, `first_bad` is None."""
    about: dict[str, Any] = {"first_bad": None, "suspects": [], "trials": runner.rows}
    try:
        report = _search(search, runner, about)
    except CouldNotRun as error:
        return blameless(search.kind, error, about)
    return replace(report, about=report.about | about)


def blameless(kind: str, error: CouldNotRun, about: dict[str, Any]) -> Report:
    result = CheckResult("bisect", "error", str(error), details={"log": log_of(error)})
    nothing: dict[str, Any] = {"first_bad": None, "suspects": [], "trials": []}
    return Report((result,), nothing | about | {"conclusion": f"no {kind} is blamed: {error}"})


def _search(search: Search, runner: TrialRunner, about: dict[str, Any]) -> Report:
    def judge(name: str, check: str | None = None, **options: bool) -> Trial:
        try:
            version = search.version(name)
        except CouldNotRun as error:
            return runner.noted(Version(name, search.title(name), HERE), Trial.impossible(error))
        return runner.judge(version, check, **options)

    bad = judge(search.bad)
    # Between the ends only this check runs, so that another, passing fault is not blamed.
    check = bad.decisive.name if bad.decisive and bad.status == "bad" else None
    good = judge(search.good, check)
    _require_ends(good, bad)
    if search.good == search.bad:
        raise CouldNotRun(f"{search.title(search.bad)} failed once, but not again")
    while name := search.next():
        search.mark(name, judge(name, check, only=True).status)

    about["suspects"] = first, *others = search.suspects()
    # A branch may start before GOOD, and carry a failure that was mended by then.
    for parent in [] if others else search.doubtful_parents(first):
        status = judge(parent, check, only=True).status
        if status != "good":
            about["suspects"] = []
            doubt = "fails too" if status == "bad" else "cannot be judged"
            raise CouldNotRun(
                f"{search.title(first)} fails, but its parent, {search.title(parent)}, {doubt}. "
                "The failure may be an older one; bisect again with ends on one branch"
            )
    if others:
        titles = "".join(f"\n    {search.title(name)}" for name in about["suspects"])
        raise CouldNotRun(f"some could not run, and the first bad one is among these:{titles}")
    runner.notify(f"diagnosing {search.title(first)}")
    again = judge(first, check, only=True, why=True)
    if again.status != "bad":
        raise CouldNotRun(f"{search.title(first)} failed once, but not again")
    about["first_bad"] = first
    about["conclusion"] = f"the first bad {search.kind} is {search.title(first)}"
    return again.report


def _require_ends(good: Trial, bad: Trial) -> None:
    wrong = {
        ("GOOD", "bad"): "GOOD fails",
        ("GOOD", "skip"): "GOOD cannot be judged",
        ("BAD", "good"): "BAD passes",
        ("BAD", "skip"): "BAD cannot be judged",
    }
    ends = {("GOOD", good.status): good, ("BAD", bad.status): bad}
    if found := {wrong[key]: trial for key, trial in ends.items() if key in wrong}:
        words = [f"{what} ({t.words})" if t.words else what for what, t in found.items()]
        error = CouldNotRun(", and ".join(words))
        for trial in found.values():
            error.add_note(trial.decisive.details.get("log", "") if trial.decisive else "")
        raise error
