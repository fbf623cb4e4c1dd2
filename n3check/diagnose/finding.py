"""The notes of one diagnosis."""

from dataclasses import dataclass, field

IMITATED = "when the reference imitates it, the difference vanishes"


@dataclass
class Finding:
    stage: str = "unknown"
    source: str = ""  # the layer or dataset of that stage, if it has several
    cause: str | None = None
    experiments: list[str] = field(default_factory=list)
    ruled_out: list[str] = field(default_factory=list)

    def confirms(self, cause: str, holds: bool, evidence: str) -> bool:
        """Record a test of a cause. `evidence` says what the experiment shows if it holds."""
        if holds:
            self.cause = cause
            self.experiments.append(evidence)
            self.ruled_out = [other for other in self.ruled_out if other != cause]
        elif cause not in self.ruled_out:
            self.ruled_out.append(cause)
        return holds
