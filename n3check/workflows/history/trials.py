"""Check one subject in many versions, always with the running checks and reference."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Self

from n3check.core.errors import BadInput
from n3check.core.quantity import Kind
from n3check.core.result import CheckResult, Divergence, Report
from n3check.driver.run import Run
from n3check.driver.setup import Setup
from n3check.driver.subjects.case import Notify
from n3check.launch.pool import Pool
from n3check.launch.source import Source
from n3check.probe.plan import Progress
from n3check.workflows.history.environments import same

Status = Literal["good", "bad", "skip"]


class Version(NamedTuple):
    name: str  # a commit's hash, or a release's number
    title: str  # for people
    source: Source
    pins: Mapping[str, str] = {}  # the releases that its subject must really import
    runcard: Path | None = None  # in place of the usual one


class Trial(NamedTuple):
    status: Status
    report: Report

    @classmethod
    def impossible(cls, reason: object) -> Self:
        return cls("skip", Report((CheckResult("run", "error", str(reason)),)))

    @property
    def decisive(self) -> CheckResult | None:
        """The check that failed, or else the first that could not run."""
        checks = self.report.checks
        return next((c for status in ("fail", "error") for c in checks if c.status == status), None)

    @property
    def words(self) -> str:
        check = self.decisive
        if self.status == "good" and not (check and check.status == "fail"):
            return ""
        cause = check and check.divergence and check.divergence.cause
        other = ", for another reason" * (
            self.status != "bad" and self.report.verdict == "disagree"
        )
        named = f" ({cause})" if cause else ""
        return f"{check.name}: {check.summary}{other}{named}" if check else "no check passed"


class TrialRunner(AbstractContextManager["TrialRunner"]):
    """`rows` lists each trial so far. With a `cause`, only a failure that has it is bad."""

    def __init__(
        self,
        setup: Setup,
        progress: Progress,
        notify: Notify,
        cause: str | None = None,
        others: Mapping[Path, Setup] | None = None,
    ) -> None:
        """`others` are for the versions that have a runcard of their own."""
        self.setup, self.notify, self._notify_once = setup, notify, cache(notify)
        self.cause, self._usual, self._others = cause, setup, others or {}
        self._shown: Divergence | None = None  # where the cause was first seen
        self._pool = Pool(progress, setup.sharing.limit)
        self.rows: list[dict[str, str]] = []

    def __exit__(self, *exception: object) -> None:
        self._pool.close()

    def judge(
        self, version: Version, check: str | None = None, *, only: bool = False, why: bool = False
    ) -> Trial:
        """Run the checks up to the first failure, or `only` this one; `why` diagnoses it.

        Without a failure, a version is good if that `check` passes, whatever could not run beside
        it. Bad input is the user's at the first trial. Later it is the version's, and skips it.
        """
        self.setup = self._others[version.runcard] if version.runcard else self._usual
        try:
            report = self._run(version.source, check if only else None, why or bool(self.cause))
        except BadInput as error:
            if not self.rows:
                raise
            return self.noted(version, Trial.impossible(error))
        finally:
            self._pool.close_foreign()
        found = (report.about.get("subject") or {}).get("packages") or version.pins
        if wrong := [name for name, own in version.pins.items() if not same(found.get(name), own)]:
            reason = f"the subject imported {wrong[0]} {found.get(wrong[0])} instead"
            return self.noted(version, Trial.impossible(reason))
        passed = [own.name for own in report.checks if own.status == "pass"]
        good = check in passed if check else report.verdict == "agree"
        status: Status = "bad" if report.verdict == "disagree" else "good" if good else "skip"
        trial = Trial(status, report)
        return self.noted(
            version, self._of_cause(trial) if self.cause and status == "bad" else trial
        )

    def _of_cause(self, trial: Trial) -> Trial:
        """Another fault may hide the cause, unless the experiments got as far as to exclude it."""
        failures = [own for own in trial.report.checks if own.status == "fail"]
        for own in failures:
            if own.divergence and own.divergence.cause == self.cause:
                self._shown = self._shown or own.divergence
                return Trial("bad", replace(trial.report, checks=(own,)))
        found = failures[0].divergence
        later = found and found.cause and self._shown and _order(found) >= _order(self._shown)
        excluded = later or (found and self.cause in found.ruled_out)
        return Trial("good" if excluded or not self._shown else "skip", trial.report)

    def noted(self, version: Version, trial: Trial) -> Trial:
        row = {"name": version.name, "title": version.title, "status": trial.status}
        self.rows.append(row | {"summary": trial.words})
        self.notify(f"{trial.status:4}  {version.title}" + f"\n      {trial.words}".rstrip())
        return trial

    def _run(self, source: Source, only: str | None, diagnose: bool) -> Report:
        setup = replace(self.setup, case=self.setup.case.at(source), writes_reproducer=False)
        with Run(setup, notify=self._notify_once, pool=self._pool) as run:
            run.wanted = [only] if only else setup.checks
            for name in run.wanted:
                result = run.check(name, diagnose=diagnose, decisive=True)
                cause = result.divergence and result.divergence.cause
                if result.status == "fail" and self.cause in (None, cause):
                    break
            return replace(run.finish(), checks=tuple(run.results.values()))


def _order(divergence: Divergence) -> tuple[int, int]:
    """The kinds of quantity are listed as a step computes them."""
    return divergence.epoch or 0, list(Kind).index(divergence.typed.kind)
