"""Faults that can be planted in the subject, to see the checks catch them.

Each swaps one part of a fit while the subject's worker runs it. The fit has no flag
for any of them, and no check or diagnosis is told which is planted.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from n3check.core.errors import BadInput, suggest


@dataclass(frozen=True)
class Fault:
    name: str
    runcard: str  # a shipped runcard that shows it under any seed
    description: str
    module: str  # of this package, with a function of the fault's name that returns the swap

    @property
    def cause(self) -> str:
        """What a diagnosis should name. No two faults have the same fix, so each has its own."""
        return self.name

    def planted(self) -> AbstractContextManager[Any]:
        return resolve_name(f"{__name__}.{self.module}:{self.name.replace('-', '_')}")()


_CATALOGUE = {
    "inputs": (
        ("one-seed-for-stack", "quick.yml", "a stacked kernel is drawn from the first seed"),
        ("replica-axis-in-fan", "quick.yml", "Glorot's fan counts the replica axis"),
        ("shared-mask", "quick.yml", "every replica gets the first one's split"),
        ("shared-pseudodata", "quick.yml", "every replica gets the first one's data"),
        ("one-point-set-always-trained", "many.yml", "a one-point dataset never validates"),
        ("loaded-into-first-slot", "quick.yml", "weights that are set go to the first replica"),
        ("constant-from-global-stream", "quick.yml", "exponents ignore their replica's seed"),
        ("first-replica-settings", "nnpdf41.yml", "all train by the first replica's trial"),
    ),
    "steps": (
        ("shared-clip-norm", "quick.yml", "one clipping norm serves a whole stacked variable"),
        ("global-clip-norm", "quick.yml", "one clipping norm serves all of a replica's variables"),
        ("mean-over-replicas", "quick.yml", "the replicas' losses are averaged, not summed"),
        ("first-replica-point-count", "many.yml", "chi2 per point uses the first replica's count"),
        ("swapped-x-axes", "quick.yml", "a hadronic table's x axes are exchanged"),
        ("running-mean-losses", "schedule.yml", "losses are rebuilt from float32 running means"),
        ("late-multiplier", "schedule.yml", "the positivity multiplier grows one epoch late"),
        ("tf32", "quick.yml", "matrix products round their inputs to 10 mantissa bits"),
        ("float32-leak", "schedule.yml", "a float64 fit's learning rate passes through float32"),
        ("first-replica-subtraction", "nnpdf41.yml", "all subtract the first network at x = 1"),
        ("first-replica-sum-rule", "nnpdf41.yml", "V is normalised with the first replica's V15"),
        ("shared-dropout-mask", "nnpdf41.yml", "every replica gets the first one's dropout mask"),
    ),
    "stops": (
        ("nan-stops-all", "quick.yml", "one replica's NaN stops every replica"),
        ("nan-hidden", "quick.yml", "a NaN counts as zero, so a dead replica looks best"),
        ("nan-spreads", "quick.yml", "a NaN reaches other replicas through a shared sum"),
        ("nan-at-first-epoch", "quick.yml", "the stop epoch is read from an empty history"),
        ("stopped-replica-revives", "quick.yml", "a stopped replica can still improve its best"),
        ("threshold-on-ensemble", "quick.yml", "thresholds are tested on all replicas together"),
        ("best-weights-not-copied", "quick.yml", "the best weights follow the live ones"),
        ("ensemble-stop-epoch", "quick.yml", "all replicas report the last one's stop epoch"),
        ("patience-off-by-one", "quick.yml", "replicas stop one epoch early"),
        ("epochs-rounded-down", "schedule.yml", "the epochs are rounded down to whole hundreds"),
    ),
    "runs": (
        ("unordered-sum", "resume.yml", "a gradient is summed in an order that varies"),
        ("optimizer-not-restored", "resume.yml", "a resumed fit has a new optimizer"),
        ("epoch-not-restored", "resume.yml", "a resumed fit counts its epochs from 0"),
        ("patience-not-restored", "resume.yml", "a resumed fit forgets its best and its patience"),
    ),
    "minibatch": (
        ("seed-zero-ignored", "minibatch.yml", "dropout takes the seed 0 for no seed"),
        ("unseeded-data-order", "minibatch.yml", "the rows are shuffled without the seed"),
        ("random-state-not-restored", "minibatch.yml", "dropout's generator restarts on loading"),
        ("shuffle-not-restored", "minibatch.yml", "the shuffler is seeded anew on loading"),
        ("partial-validation-after-resume", "minibatch.yml", "the first validation sees one batch"),
        ("mean-of-means", "minibatch.yml", "each micro-batch is normalised by its own count"),
        ("per-micro-batch-update-rule", "minibatch.yml", "each micro-batch is clipped by itself"),
    ),
}
FAULTS = tuple(Fault(*entry, module) for module, own in _CATALOGUE.items() for entry in own)


def find_fault(name: str, minibatch: bool | None = None) -> Fault:
    """`minibatch`: whether it is for that fit. A fault of the other one is refused."""
    known = {fault.name: fault for fault in FAULTS}
    if name not in known:
        raise BadInput(f"--fault: there is no fault '{name}'; {suggest(name, known)}")
    fault = known[name]
    if minibatch not in (None, fault.module == "minibatch"):
        raise BadInput(f"--fault: this fit has no part for '{name}'; use {fault.runcard}")
    return fault
