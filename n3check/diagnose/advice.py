"""What to do about a step that has a place and no known cause."""

from n3check.core.quantity import Phase
from n3check.core.result import Trait
from n3check.diagnose.finding import Finding

_PHASES: dict[Phase | None, str] = {
    "data": "The step gives the model another input than it was given. Look at what it does to x.",
    "forward": "The same weights give another result at {}. Look at how the stack computes it.",
    "loss": "The loss is not the one of the replicas alone. Look at its terms, at what they are "
    "computed on, and at how they are reduced.",
    "backward": "The gradient of {} differs. Look at what is differentiated, and at the backward "
    "pass from there to this weight.",
    "clipping": "The gradient of {} is clipped otherwise than for this replica alone.",
    "optimizer": "From the same gradient, the optimizer changes {} otherwise. Look at its settings "
    "and its rule.",
    "constraint": "The optimizer moves {} rightly, and its constraint then acts otherwise.",
    "update": "Look at all that changes {} in a step.",
    "callback": "A callback gives {} a value that it does not have in the replica alone.",
    "validation": "Training agrees, and validation does not. Look at what it is computed on.",
}
_TRAITS: dict[Trait, str] = {
    "neighbours": "It depends on the other replicas, so look for a sum, a norm, a count or an "
    "index that spans them.",
    "slot": "It depends on the replica's position, so look at what is indexed by that.",
    "earlier fit": "It needs an earlier fit, so look at what that leaves behind in the process.",
    "precision": "Digits are lost, so look for a cast or a dtype.",
    "constant factor": "Look for where that factor enters.",
    "lag": "It is one epoch off, so look at what counts the epochs or the updates.",
}


def advise(finding: Finding) -> None:
    if not (finding.cause or finding.advice) and finding.phase in _PHASES:
        opening = _PHASES[finding.phase].format(finding.place)
        finding.advice = " ".join([opening, *(_TRAITS[trait] for trait in finding.traits)])
