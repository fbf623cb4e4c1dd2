"""Find the first bad commit or release, or the first that is fixed."""

from dataclasses import replace
from typing import Any, Protocol

from n3check.checks.suite import could_not_run
from n3check.core.errors import CouldNotRun
from n3check.core.result import Report
from n3check.launch.source import HERE
from n3check.workflows.history.trials import Status, Trial, TrialRunner, Version

_OPPOSITE: dict[Status, Status] = {"good": "bad", "bad": "good", "skip": "skip"}


class Search(Protocol):
    """It looks for a change from `good` to `bad`. In a search for a fix, `bad` means fixed."""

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

    def before(self, name: str) -> str:
        """One that is just before it."""


def bisect(search: Search, runner: TrialRunner, *, fixed: bool = False) -> Report:
    """The report is that of the first bad version, or of the last before the fix."""
    about: dict[str, Any] = {"first_bad": None, "suspects": [], "trials": runner.rows}
    about |= {"first_fixed": None} if fixed else {}
    try:
        report = _search(search, runner, about, fixed)
    except CouldNotRun as error:
        return blameless(search.kind, error, about)
    return replace(report, about=report.about | about)


def blameless(kind: str, error: CouldNotRun, about: dict[str, Any]) -> Report:
    result = could_not_run("bisect", error)
    nothing: dict[str, Any] = {"first_bad": None, "suspects": [], "trials": []}
    return Report((result,), nothing | about | {"conclusion": f"no {kind} is blamed: {error}"})


def _search(search: Search, runner: TrialRunner, about: dict[str, Any], fixed: bool) -> Report:
    def judge(name: str, check: str | None = None, **options: bool) -> Trial:
        try:
            version = search.version(name)
        except CouldNotRun as error:
            return runner.noted(Version(name, search.title(name), HERE), Trial.impossible(error))
        return runner.judge(version, check, **options)

    def side(name: str) -> Status:
        trials[name] = trial = judge(name, check, only=True)
        return _OPPOSITE[trial.status] if fixed else trial.status

    failing, passing = (search.good, search.bad) if fixed else (search.bad, search.good)
    trials = {failing: (first_trial := judge(failing))}
    # Elsewhere only this check runs, so that another fault, new or old, is not blamed.
    check = (
        first_trial.decisive.name if first_trial.decisive and first_trial.status == "bad" else None
    )
    trials[passing] = judge(passing, check, only=bool(check))
    _require_ends(trials[passing], first_trial, fixed, runner.cause)
    if search.good == search.bad:
        raise CouldNotRun(f"{search.title(search.bad)} failed once, but not again")
    while name := search.next():
        search.mark(name, side(name))

    about["suspects"] = first, *others = search.suspects()
    word, does = ("fixed", "passes") if fixed else ("bad", "fails")
    # A branch may start before the older end, and carry a failure that was mended by then.
    for parent in [] if others else search.doubtful_parents(first):
        if (status := side(parent)) != "good":
            about["suspects"] = []
            doubt = f"{does} too" if status == "bad" else "cannot be judged"
            raise CouldNotRun(
                f"{search.title(first)} {does}, but its parent, {search.title(parent)}, {doubt}. "
                "The change may be an older one; bisect again with ends on one branch"
            )
    if others:
        titles = "".join(f"\n    {search.title(name)}" for name in about["suspects"])
        raise CouldNotRun(f"some could not run, and the first {word} one is among these:{titles}")

    before = search.before(first)
    last = before if fixed else first
    runner.notify(f"diagnosing {search.title(last)}")
    again = judge(last, check, only=True, why=True)
    if again.status != "bad":
        raise CouldNotRun(f"{search.title(last)} failed once, but not again")
    about[f"first_{word}"] = first
    about["conclusion"] = f"the first {word} {search.kind} is {search.title(first)}"
    if (beside := trials.get(first if fixed else before)) and beside.report.verdict == "disagree":
        which = "it" if fixed else "the one before"
        about["conclusion"] += f"; but {which} fails for another reason, which may hide the cause"
    return again.report


def _require_ends(good: Trial, bad: Trial, fixed: bool, cause: str | None) -> None:
    passing, failing = ("NEW", "OLD") if fixed else ("GOOD", "BAD")
    wrong = {
        (passing, "bad"): f"{passing} fails",
        (passing, "skip"): f"{passing} cannot be judged",
        (failing, "good"): f"{failing} does not show {cause}" if cause else f"{failing} passes",
        (failing, "skip"): f"{failing} cannot be judged",
    }
    ends = {(passing, good.status): good, (failing, bad.status): bad}
    if found := {wrong[key]: trial for key, trial in ends.items() if key in wrong}:
        words = [f"{what} ({t.words})" if t.words else what for what, t in found.items()]
        error = CouldNotRun(", and ".join(words))
        for trial in found.values():
            error.add_note(trial.decisive.details.get("log", "") if trial.decisive else "")
        raise error
