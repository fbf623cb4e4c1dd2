"""The notes of one diagnosis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from n3check.core import words
from n3check.core.quantity import Phase
from n3check.core.result import Divergence, Trait

IMITATED = "when the reference imitates it, the difference vanishes"
#: A diagnosis names few variables.
listed = partial(words.listed, most=4)


@dataclass
class Finding:
    stage: str = "unknown"
    source: str = ""  # the layer or dataset of that stage, if it has several
    cause: str | None = None
    experiments: list[str] = field(default_factory=list)
    ruled_out: list[str] = field(default_factory=list)
    # Without these, those of the divergence stand.
    place: str | None = None
    phase: Phase | None = None
    advice: str = ""
    traits: list[Trait] = field(default_factory=list)
    surveys: bool = True  # whether to make the slow experiments that no cause needs
    #: Further failures of the same check, which do not follow from this one.
    others: list[tuple[Divergence, "Finding"]] = field(default_factory=list)

    def confirms(self, cause: str, holds: bool, evidence: str) -> bool:
        """Record a test of a cause. `evidence` says what the experiment shows if it holds."""
        if holds:
            self.cause = cause
            self.experiments.append(evidence)
            self.ruled_out = [other for other in self.ruled_out if other != cause]
        elif cause not in self.ruled_out:
            self.ruled_out.append(cause)
        return holds

    def decides(self, rivals: Mapping[str, tuple[bool, str]]) -> bool:
        """Record the tests of causes that explain the same thing. Of two that hold, neither does.

        Returns whether any holds.
        """
        holding = [cause for cause, (holds, _) in rivals.items() if holds]
        if len(holding) > 1:
            self.experiments.append(f"{' and '.join(holding)} explain it equally well")
        for cause, (holds, evidence) in rivals.items():
            if not holds or len(holding) == 1:
                self.confirms(cause, holds, evidence)
        return bool(holding)

    def shows(self, trait: Trait, holds: bool, evidence: str) -> bool:
        """Record an experiment on the kind of a difference. `evidence` is what it showed."""
        self.experiments += [evidence] * bool(evidence)
        if holds and trait not in self.traits:
            self.traits.append(trait)
        return holds
