"""The NNPDF fit as a `Problem`: a runcard joined to its data. Nothing here imports Keras."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from n3check.core.errors import BadInput
from n3check.core.job import UNREACHED_NORM, Abilities
from n3check.fits.pdf.covariance import Group, build_groups
from n3check.fits.pdf.replica import Sample, draw_sample, replica_seed
from n3check.fits.pdf.saved_weights import Weights, saved_weights
from n3check.fits.pdf.scaling import pooled_nodes, scaled
from n3check.fits.pdf.trials import with_trials
from n3check.formats.bundle import MATRICES, Bundle, Observable
from n3check.formats.runcard.parameters import GROWTH_PERIOD, Multiplier, Optimizer, Parameters
from n3check.formats.runcard.reader import LoadedRuncard, blaming
from n3check.formats.runcard.schema import SEEDS, PenaltySet, Runcard
from n3check.probe.training import Mode, Training


@dataclass(frozen=True, eq=False)
class Penalty:
    """A positivity or integrability set. At epoch e, λ = initial × growth^⌊e / 100⌋."""

    name: str
    observable: Observable
    initial: float
    growth: float


@dataclass(frozen=True, eq=False)
class PdfProblem:
    card: Runcard
    origin: dict[str, Any]
    groups: tuple[Group, ...]
    positivity: tuple[Penalty, ...]
    integrability: tuple[Penalty, ...]
    #: Weights to start from, by replica; under None, those of every replica.
    saved: dict[int | None, Weights] = field(default_factory=dict)
    #: Only to imitate a fault: all replicas get this one's dropout masks.
    masks_of: int | None = None
    setup_digest: str = ""  # of the matrices that validphys prepared, if any

    @classmethod
    def of(cls, runcard: LoadedRuncard, bundle: Bundle) -> Self:
        card = with_trials(runcard).card
        with blaming(runcard.path):
            problem = cls(
                card,
                bundle.origin,
                build_groups(card, bundle.datasets, bundle.setup),
                *_penalties(card, card.networks[0], bundle.penalties),
                saved_weights(card),
                setup_digest=_setup_digest(bundle),
            )
            if card.scales_x and problem._pooled_nodes().max() <= integration_grid()[0][0]:
                raise BadInput("parameters.feature_scaling_points: the tables have no x to rank")
            samples = problem.samples(card.n3check.replicas[0])  # which may be impossible
            if not any(sample.training.any() for sample in samples):
                keys = "diagonal_frac, threshold" if card.diagonal_basis else "dataset_inputs.frac"
                raise BadInput(f"{keys}: the split leaves no point to train on")
        return problem

    @property
    def models(self) -> dict[Mode, str]:
        return {
            "parallel": "n3check.fits.pdf.stacked_model:StackedPdfModel",
            "sequential": "n3check.fits.pdf.single_model:SinglePdfModel",
        }

    @property
    def parameters(self) -> Parameters:
        """With trials, only `of_replica` has them."""
        assert isinstance(self.card.parameters, Parameters)
        return self.card.parameters

    @property
    def examples(self) -> range:
        return range(1, len(self.card.networks) + 1)

    def of_replica(self, replica: int) -> "PdfProblem":
        return self._of_trials[replica % len(self._of_trials)] if self.card.trial_specs else self

    @cached_property
    def _of_trials(self) -> list["PdfProblem"]:
        sets = {own.name: own.observable for own in (*self.positivity, *self.integrability)}
        asked, problems = self.card.parameters_of(self.card.n3check.replicas[0]), []
        for own in self.card.kept_trials:
            keys = {"parameters": own, "trial_specs": None, "kept_trials": ()}
            positivity, integrability = _penalties(self.card, own, sets)
            # A replica that a check sets up unasked may have a trial that `load` does not fit.
            fits = own.nodes_per_layer == asked.nodes_per_layer
            problems.append(
                replace(
                    self,
                    card=self.card.model_copy(update=keys),
                    positivity=positivity,
                    integrability=integrability,
                    saved={n: weights for n, weights in self.saved.items() if n or fits},
                )
            )
        return problems

    @property
    def training(self) -> Training:
        return self.training_of(1)

    def training_of(self, replica: int) -> Training:
        return self.card.parameters_of(replica).training(self.card.double_precision)

    @property
    def abilities(self) -> Abilities:
        return Abilities(resumes=True, period=len(self.card.networks))

    @property
    def settings(self) -> dict[str, Any]:
        keys = self.card.model_dump(mode="json", exclude={"n3check", "trial_specs"})
        if self.card.trial_specs:  # where the scan lies does not matter
            keys["trials"] = [own.model_dump(mode="json") for own in self.card.kept_trials]
        else:
            keys["parameters"]["optimizer"]["learning_rate"] = self.parameters.optimizer.rate
        settings = dict(_flatten(keys | self.card.data_keys))
        settings["theory.theoryid"] = str(self.origin.get("theoryid"))
        settings["datacuts.t0pdfset"] = self.origin.get("t0pdfset")
        # Stored files know these keys only where they are used. A file's place does not matter.
        for key in ("load", "load_weights_from_fit"):
            if settings.pop(key):
                settings[key] = _digest(a for own in self.saved.values() for a in own.values())
        settings = {
            key: value
            for key, value in settings.items()
            if not key.endswith(".largex" if self.card.scales_x else ".feature_scaling_points")
        }
        if self.card.diagonal_basis:
            return {key: value for key, value in settings.items() if not key.endswith(".frac")}
        return {k: v for k, v in settings.items() if k not in ("diagonal_frac", "threshold")}

    @property
    def data_digest(self) -> str:
        """Of the tables, measurements and prepared covariances: stored, so any machine agrees."""
        data = [dataset for group in self.groups for dataset in group.datasets]
        arrays = [table.values for own in self.observables.values() for table in own.tables]
        arrays += [array for d in data for array in (d.central, d.stat, d.systematics)]
        return _digest(arrays) + self.setup_digest

    @property
    def term_names(self) -> tuple[str, ...]:
        return (
            *(f"chi2 {group.name}" for group in self.groups),
            *(f"positivity {penalty.name}" for penalty in self.positivity),
            *(f"integrability {penalty.name}" for penalty in self.integrability),
        )

    @property
    def observables(self) -> dict[str, Observable]:
        """Everything that is predicted, by a name of its own: data first, then penalties."""
        data = [dataset for group in self.groups for dataset in group.datasets]
        return (
            {f"data {d.name}": d.observable for d in data if d.observable.points}
            | {f"positivity {p.name}": p.observable for p in self.positivity}
            | {f"integrability {p.name}": p.observable for p in self.integrability}
        )

    def unclipped(self) -> Self:
        return self._with_optimizers(lambda _: {"clipnorm": UNREACHED_NORM})

    def in_float64(self) -> Self:
        return replace(self, card=self.card.model_copy(update={"double_precision": True}))

    def lasting(self, epochs: int) -> Self:
        return self._with_parameters(lambda _: {"epochs": epochs, "stopping_patience": 1.0})

    def reseeded(self) -> Self | None:
        seeds = {key: 1 for key in SEEDS if getattr(self.card, key) == 0}
        return replace(self, card=self.card.model_copy(update=seeds)) if seeds else None

    def in_one_batch(self) -> Self:
        return self

    def imitations(self, stage: str) -> Iterator[tuple[str, Self]]:
        if stage == "inputs" and not self.card.diagonal_basis:
            groups = tuple(map(_training_on_lone_points, self.groups))
            yield "one-point-set-always-trained", replace(self, groups=groups)
        if stage == "prediction":
            yield "swapped-x-axes", replace(self, groups=tuple(map(_transposed, self.groups)))
        replicas = self.card.n3check.replicas
        if stage == "loss term":
            firsts = {id(self.of_replica(n)): n for n in reversed(replicas)}  # of each stack
            for first in sorted(firsts.values()):
                if self.card.parameters_of(first).dropout_after is not None:
                    yield "shared-dropout-mask", replace(self, masks_of=first)
        if stage == "update" and self.card.double_precision:
            for key, name in (("learning_rate", "rate"), ("clipnorm", "clipnorm")):
                yield "float32-leak", self._with_optimizers(partial(_in_single, key, name))

    def _with_optimizers(self, changes: Callable[[Optimizer], dict[str, float]]) -> Self:
        return self._with_parameters(
            lambda own: {"optimizer": own.optimizer.model_copy(update=changes(own.optimizer))}
        )

    def _with_parameters(self, changes: Callable[[Parameters], dict[str, Any]]) -> Self:
        """Those of each trial, if there are any."""
        changed = tuple(own.model_copy(update=changes(own)) for own in self.card.networks)
        keys = {"kept_trials": changed} if self.card.trial_specs else {"parameters": changed[0]}
        return replace(self, card=self.card.model_copy(update=keys))

    def network_seed(self, replica: int) -> int:
        return replica_seed(self.card.nnseed, replica)

    def loaded_weights(self, replica: int) -> Weights | None:
        """A replica that was not asked for, but that a check sets up, may have none saved."""
        return self.saved.get(replica, self.saved.get(None))

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """The network's input under feature scaling. All replicas share the map."""
        points = self.card.parameters.feature_scaling_points
        assert points
        return scaled(x, self._pooled_nodes(), points)

    def _pooled_nodes(self) -> np.ndarray:
        terms = [[dataset.observable for dataset in group.datasets] for group in self.groups]
        terms += [[penalty.observable] for penalty in (*self.positivity, *self.integrability)]
        return pooled_nodes(terms)

    def samples(self, replica: int) -> list[Sample]:
        """One for each group."""
        return [draw_sample(self.card, group, replica) for group in self.groups]


def integration_grid() -> tuple[np.ndarray, np.ndarray]:
    """The nodes and trapezoid weights of the sum rules."""
    x = np.concatenate([np.logspace(-9, -1, 1001)[:-1], np.linspace(0.1, 1, 1000)])
    gaps = np.diff(x, prepend=x[0], append=x[-1])
    return x, (gaps[:-1] + gaps[1:]) / 2


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _setup_digest(bundle: Bundle) -> str:
    if not bundle.setup:
        return ""
    matrices = (getattr(group, key) for group in bundle.setup.groups for key in MATRICES)
    return _digest(own for own in matrices if own is not None)


def _training_on_lone_points(group: Group) -> Group:
    almost_one = np.nextafter(1, 0)  # it draws its random number like any other fraction
    pairs = zip(group.datasets, group.fractions, strict=True)
    fractions = tuple(max(frac, almost_one) if d.central.size == 1 else frac for d, frac in pairs)
    return replace(group, fractions=fractions)


def _transposed(group: Group) -> Group:
    """With the two x axes of each hadronic table exchanged."""
    datasets = []
    for dataset in group.datasets:
        tables = tuple(
            replace(table, values=table.values.swapaxes(2, 3)) if table.hadronic else table
            for table in dataset.observable.tables
        )
        datasets.append(replace(dataset, observable=replace(dataset.observable, tables=tables)))
    return replace(group, datasets=tuple(datasets))


def _in_single(key: str, name: str, optimizer: Optimizer) -> dict[str, float]:
    return {key: float(np.float32(getattr(optimizer, name)))}


def _penalties(
    card: Runcard, parameters: Parameters, sets: dict[str, Observable]
) -> tuple[tuple[Penalty, ...], tuple[Penalty, ...]]:
    """Those of positivity and of integrability, less the sets that the cuts have emptied."""

    def scheduled(entries: list[PenaltySet], given: Multiplier) -> tuple[Penalty, ...]:
        return tuple(
            Penalty(entry.dataset, observable, *_schedule(entry, given, parameters.epochs))
            for entry in entries
            if (observable := sets.get(entry.dataset)) and observable.points
        )

    return (
        scheduled(card.positivity.posdatasets, parameters.positivity),
        scheduled(card.integrability.integdatasets, parameters.integrability),
    )


def _schedule(entry: PenaltySet, given: Multiplier, epochs: int) -> tuple[float, float]:
    """Derive whichever of λ's first value and growth is missing, so that it reaches `maxlambda`."""
    steps = epochs // GROWTH_PERIOD
    with np.errstate(over="ignore", divide="ignore"):
        if given.multiplier is None:
            initial = given.initial or 1.0
            growth = (entry.maxlambda / initial) ** (1 / max(steps, 1))
        else:
            growth = given.multiplier
            initial = given.initial or float(entry.maxlambda / np.float64(growth) ** steps)
        # n3fit on TensorFlow rounds the first value to single precision, in a float64 fit too.
        return float(np.float32(initial)), growth


def _flatten(content: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(content, dict):
        for name, value in content.items():
            yield from _flatten(value, f"{key}.{name}" if key else name)
    elif isinstance(content, list) and content and isinstance(content[0], dict):
        for index, value in enumerate(content):
            yield from _flatten(value, f"{key}[{index}]")
    else:
        yield key, content
