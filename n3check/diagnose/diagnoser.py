"""Run checks, and give each failure the diagnosis of the check in which it is rooted."""

from dataclasses import fields, replace

from n3check.checks.inputs import start_divergences, unlike_settings
from n3check.checks.sides import Sides
from n3check.checks.suite import attempt, run_check
from n3check.core.horizon import FOLLOWED
from n3check.core.job import Seeded
from n3check.core.quantity import Kind
from n3check.core.result import CheckResult, Divergence
from n3check.diagnose import stages
from n3check.diagnose.causes import MEANINGS, diagnoses
from n3check.diagnose.finding import Finding
from n3check.probe.training import StoppingRule

#: The settings that no step reads.
_RULE = {field.name for field in fields(StoppingRule)}


class Diagnoser:
    """Runs each check once, including the earlier ones that a diagnosis needs.

    If no cause of a failing step is confirmed, `survey` adds slow experiments that show what the
    difference depends on.
    """

    def __init__(self, sides: Sides, *, survey: bool = True) -> None:
        self.sides, self._survey = sides, survey
        self.results: dict[str, CheckResult] = {}
        self._findings: dict[str, Finding] = {}

    def result(self, name: str) -> CheckResult:
        if name not in self.results:
            result = run_check(name, self.sides)
            if found := result.divergence:
                seeded = self._seeded(found)
                summary = result.summary.replace(found.headline, seeded.headline)
                result = replace(result, summary=summary, divergence=seeded)
            self.results[name] = result
        return self.results[name]

    def diagnosed(self, name: str) -> CheckResult:
        """A diagnosis that cannot finish leaves the failure as it is."""
        result = self.result(name)
        if not (divergence := result.divergence):
            return result

        def diagnose() -> CheckResult:
            self.sides.progress("looking for the cause", 0, 0)
            root = self.root(name)
            finding, origin = self._finding(root), self._divergence(root)
            placed = replace(divergence, place=origin.place, phase=origin.phase)
            return CheckResult.failed(name, self._explained(placed, finding))

        diagnosis = attempt(name, diagnose)
        note = (f"the diagnosis could not finish: {diagnosis.summary}",)
        return replace(
            result,
            divergence=diagnosis.divergence or replace(divergence, experiments=note),
            details=result.details | {f"diagnosis_{k}": v for k, v in diagnosis.details.items()},
        )

    def _explained(self, divergence: Divergence, finding: Finding) -> Divergence:
        meaning = MEANINGS.get(finding.cause or "")
        return replace(
            divergence.about(divergence.typed._replace(source=finding.source)),
            advice=finding.advice or meaning or divergence.advice,
            stage=": ".join(filter(None, (finding.stage, finding.source))),
            cause=finding.cause,
            meaning=meaning,
            experiments=tuple(finding.experiments),
            ruled_out=tuple(finding.ruled_out),
            place=finding.place or divergence.place,
            phase=finding.phase or divergence.phase,
            traits=tuple(finding.traits),
            others=tuple(self._explained(*other) for other in finding.others),
        )

    def _seeded(self, divergence: Divergence) -> Divergence:
        problem, replica = self.sides.problem, divergence.replica
        if replica is None or not isinstance(problem, Seeded):
            return divergence
        return replace(divergence, seed=problem.seed(replica))

    def root(self, name: str) -> str:
        """The earliest failing check that can explain the failure of this one."""
        for earlier in self._suspects(name):
            if self._explains(earlier, name):
                return self.root(earlier)
        return name

    def _suspects(self, name: str) -> tuple[str, ...]:
        """The checks whose failure may explain this one's, and so lends it its cause."""
        quantity = self._divergence(name).typed
        if not self.sides.problem.abilities.stacks:
            return ()
        if name in ("stopping", "nan") and self._has_another_rule(name):
            return ("inputs",)
        if name == "stopping":
            return ("losses",) if quantity.kind in (Kind.RESULT, Kind.BEST_LOSS) else ()
        if name == "nan":
            cause = self._finding(name).cause
            return ("losses",) if cause == "nan-spreads" else () if cause else ("stopping",)
        if name == "trajectory" and quantity in FOLLOWED.values():  # no stopper changes a loss
            return ("inputs", "losses")
        if name in ("trajectory", "ensemble"):
            return ("inputs", "losses", "stopping")
        return ("inputs",) if name in ("losses", "merit") else ()

    def _has_another_rule(self, name: str) -> bool:
        """Whether the replica that differs was never given its own stopping rule."""
        unlike = unlike_settings(self.sides).get(self._divergence(name).replica or 0, {})
        return bool(unlike.keys() & _RULE)

    def _explains(self, earlier: str, name: str) -> bool:
        if not (divergence := self.result(earlier).divergence):
            return False
        if earlier == "inputs":
            # The fit never meets what only a probe shows, and a step starts from given weights.
            quantity = divergence.typed
            probed = quantity.kind is Kind.SET_WEIGHT or quantity.condition == "other stack"
            if probed or (name == "losses" and quantity.kind is Kind.INITIAL):
                return False
            return self._starts_otherwise(name, quantity.kind)
        if (earlier, name) == ("losses", "nan"):  # a shared norm carries a NaN along
            return self._finding(self.root(earlier)).cause == "shared-clip-norm"
        return True

    def _starts_otherwise(self, name: str, kind: Kind) -> bool:
        """What another replica began with does not explain this one's fit."""
        if (replica := self._divergence(name).replica) is None:
            return True
        if kind is Kind.SETTING:
            unlike = unlike_settings(self.sides).get(replica, {}).keys()
            return bool(unlike - _RULE if name in ("losses", "merit") else unlike)
        if self._divergence("inputs").replica in (None, replica):
            return True
        ours, theirs = self.sides.starts[replica], self.sides.expected_starts([replica])[replica]
        return any(start_divergences(replica, ours, theirs, self.sides.reference.layout()))

    def _divergence(self, name: str) -> Divergence:
        divergence = self.result(name).divergence
        assert divergence
        return divergence

    def _finding(self, name: str) -> Finding:
        if name not in self._findings:
            self._findings[name] = self._investigate(name)
        return self._findings[name]

    def _investigate(self, name: str) -> Finding:
        divergence, finding = self._divergence(name), Finding(surveys=self._survey)
        if name == "losses":
            stages.diagnose(self.sides, divergence, finding)
        for diagnose in diagnoses(name):
            if not finding.cause:
                diagnose(self.sides, divergence, finding)
        if finding.stage == "unknown":
            finding.experiments.append("no input, single step or stop was found to differ")
        return finding
