"""Run a check and its diagnosis: on the first epochs, on the whole fit, or past a cause."""

from collections.abc import Collection
from dataclasses import asdict, replace

from n3check.checks.audit import first_epochs
from n3check.checks.sides import Sides
from n3check.checks.step_auditor import StepAuditor
from n3check.core.account import left_out
from n3check.core.result import CheckResult, Divergence
from n3check.diagnose.allowances import allowing, sees_past
from n3check.diagnose.diagnoser import Diagnoser

#: A longer fit first gets a look at its first epochs, where most faults already show.
_LONG_FIT = 2000


class CheckRunner:
    """`accepted` causes fail no check. Where it can, the check is repeated allowing for them."""

    def __init__(self, sides: Sides, accepted: Collection[str], *, survey: bool = True) -> None:
        self._accepted, self._survey = accepted, survey
        self._diagnosers = {frozenset[str](): Diagnoser(sides, survey=survey)}
        self._until = max(first_epochs(sides.audit_steps // len(sides.replicas)), 2)
        self._first_look = Diagnoser(replace(sides, until=self._until), survey=False)
        self._long = sides.epochs > _LONG_FIT
        self._last = self.plain

    @property
    def plain(self) -> Diagnoser:
        return self._diagnosers[frozenset()]

    def in_short(self, name: str) -> CheckResult:
        """Without a diagnosis. A fit that is audited while it runs ends at its first wrong step."""
        if name == "losses" and self.plain.sides.can_follow:
            StepAuditor.of(self.plain.sides).breaks_off_before = self.plain.sides.epochs
        return self.plain.result(name)

    def diagnosed(self, name: str) -> CheckResult:
        if not (self._long and name in ("losses", "nan")):
            return self._on_whole_fit(name)
        # If the fit can be audited while it runs, that audit serves as the first look.
        if name == "losses" and self.plain.sides.can_follow:
            auditor = StepAuditor.of(self.plain.sides)
            auditor.breaks_off_before = self._until
            self.plain.result(name)
            if not auditor.broken_off_by:
                return self._on_whole_fit(name)
            del self.plain.results[name]  # it says nothing of the whole fit, which may yet be run
        early = self._first_look.diagnosed(name)
        cause = early.divergence and early.divergence.cause
        if not cause or cause in self._accepted:
            whole = self._on_whole_fit(name)
            explained = cause or whole.divergence or "accepted" in whole.details
            if explained or not early.divergence:  # otherwise the audit left that step out
                return whole
        self._last = self._first_look
        return early

    def _on_whole_fit(self, name: str) -> CheckResult:
        found: dict[str, Divergence] = {}
        while True:
            causes = frozenset(found)
            if causes not in self._diagnosers:
                self._diagnosers[causes] = Diagnoser(
                    allowing(self.plain.sides, causes), survey=self._survey
                )
            self._last = self._diagnosers[causes]
            result = self._last.diagnosed(name)
            divergence = result.divergence
            if divergence and divergence.others and self._accepted:
                each = [replace(divergence, others=()), *divergence.others]
                found |= {own.cause: own for own in each if own.cause and self._accepts(own)}
                if new := [own for own in each if not self._accepts(own)]:
                    rest = replace(new[0], others=tuple(new[1:]))
                    failed = replace(result, summary=rest.headline, divergence=rest)
                    return _with_accepted(failed, found)
            if not (divergence and divergence.cause and self._accepts(divergence)):
                return _with_accepted(result, found)
            goes_on = divergence.cause not in found and sees_past(name, divergence.cause)
            found.setdefault(divergence.cause, divergence)
            if not goes_on:
                summary = f"{result.summary}, and this check cannot see past that"
                return _with_accepted(CheckResult(name, "skip", summary), found)

    def _accepts(self, divergence: Divergence) -> bool:
        return divergence.cause in self._accepted

    def root(self, name: str) -> CheckResult:
        """The failure in which that of the check just run is rooted."""
        return self._last.diagnosed(self._last.root(name))


def _with_accepted(result: CheckResult, found: dict[str, Divergence]) -> CheckResult:
    if not found:
        return result
    hides = "; this check sees nothing behind it" if result.status == "skip" else ""
    entries = (left_out(f"{cause} in {result.name}", f"you accept it{hides}") for cause in found)
    return replace(
        result.given(entries),
        summary=f"{result.summary} (accepted: {', '.join(found)})",
        details=result.details | {"accepted": [asdict(accepted) for accepted in found.values()]},
    )
