"""Validate a request, and turn it into all that a run needs before its first check."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from n3check.checks.baseline_file import NAME as BASELINE
from n3check.checks.baseline_file import BaselineFile
from n3check.core.check_names import CHECKS, RUN_CHECKS
from n3check.core.errors import BadInput, CouldNotRun, suggest
from n3check.core.git import is_bisecting
from n3check.core.job import Problem
from n3check.core.result import CheckResult
from n3check.diagnose.causes import MEANINGS
from n3check.driver.request import Request
from n3check.driver.subjects.case import Case, Notify
from n3check.driver.subjects.choice import choose_case
from n3check.formats.runcard.reader import labels
from n3check.launch.pool import Pool
from n3check.launch.sharing import LOCAL, Sharing


@dataclass(frozen=True)
class Setup:
    case: Case
    baseline: BaselineFile | None = None
    sharing: Sharing = LOCAL
    out: Path | None = None
    writes_reproducer: bool = True
    checkout: Path | None = None  # that the user has named for the subject

    @classmethod
    def of(cls, request: Request) -> Self:
        sharing = Sharing.of(request.jobs, request.cluster, request.wait_limit)
        case = choose_case(request)
        baseline = BaselineFile.of(request.baseline, request.regenerate, case.path)
        if BASELINE in case.options.checks and not baseline:
            raise BadInput("the check `baseline` needs a file; name it with --baseline")
        for cause in case.options.xfail:
            require_cause("--xfail", cause, case)
        if baseline and request.hyperopt is not None:
            raise BadInput("--baseline: holds one fit, and --hyperopt trains several")
        places = request.out, request.checkout or request.n3fit_checkout
        out, checkout = (None if place is None else Path(place) for place in places)
        return cls(case, baseline, sharing, out, checkout=checkout)

    def problem(self, pool: Pool, notify: Notify) -> Problem:
        """Read the data or build the models. A user's models only then tell their checks."""
        problem = self.case.problem(pool, notify)
        self.sharing.require_portable(self.case.jobs(problem).reference)
        self.require_repeat()
        return problem

    def require_repeat(self) -> None:
        if self.case.options.conditions and "repeat" not in self.case.options.checks:
            raise BadInput("--conditions: applies only to the check `repeat`; add --checks repeat")

    @contextmanager
    def skippable(self) -> Iterator[None]:
        """While the subject's checkout is being bisected, git would take status 2 for bad."""
        try:
            yield
        except BadInput as error:
            if self.checkout and is_bisecting(self.checkout):
                raise CouldNotRun(f"{error}; `git bisect` is to skip this commit") from None
            raise

    @property
    def checks(self) -> list[str]:
        """The names of all that are to run, in their order."""
        added = (BASELINE, *self.baseline.prerequisites) if self.baseline else ()
        return [name for name in CHECKS if name in (*self.case.options.checks, *added)]

    def about(self, results: tuple[CheckResult, ...]) -> dict[str, Any]:
        """For the report: what was checked, what a failure means, and which causes were met."""
        path, fault = self.case.path, self.case.fault
        about: dict[str, Any] = {"runcard": path and str(path), "notes": list(self.case.notes)}
        about["fault"] = fault and fault.name
        failed = {result.name for result in results if result.status == "fail"}
        if failed == {BASELINE}:
            about["meanings"] = {"disagree": "the fit is not the one that the baseline recorded"}
        elif failed <= set(RUN_CHECKS):
            about["meanings"] = {"disagree": "runs that should be the same are not"}
        if self.case.options.xfail:
            found = {own["cause"] for r in results for own in r.details.get("accepted", ())}
            about["xfail"] = {cause: cause in found for cause in self.case.options.xfail}
        return about


def require_cause(flag: str, cause: str, case: Case) -> None:
    if cause not in MEANINGS:
        raise BadInput(f"{flag}: there is no cause '{cause}'; {suggest(cause, MEANINGS)}")
    if not case.options.diagnose:
        raise BadInput(f"{flag}: no cause is found while n3check.diagnose is false")


def labelled_runcards(paths: Iterable[Path], baseline: str | Path | None) -> dict[str, Path]:
    """Each runcard of a set once, under a name that no other has."""
    unique = list({path.resolve(): path for path in paths}.values())
    BaselineFile.require_one_each(baseline, unique)
    return dict(zip(labels(unique), unique, strict=True))
