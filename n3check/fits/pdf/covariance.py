"""Gather datasets into groups, and factorise each group's covariance once for all replicas."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from n3check.core.errors import BadInput
from n3check.formats.bundle import Dataset, PreparedGroup, Setup
from n3check.formats.runcard.schema import DatasetInput, Runcard

UNCORRELATED = ("UNCORR", "THEORYUNCORR")
WITHIN_DATASET = ("CORR", "THEORYCORR")


@dataclass(frozen=True, eq=False)
class Group:
    """Datasets that share a covariance. Its points are theirs, one dataset after another."""

    name: str
    datasets: tuple[Dataset, ...]
    fractions: tuple[float, ...]
    #: (points, points), with t0 and the datasets' weights. Empty if only its modes were prepared.
    covariance: np.ndarray
    #: (points, points): turns residuals into independent pulls, whose squares sum to χ².
    #: In the diagonal basis its rows are the eigenmodes.
    whitening: np.ndarray
    eigenvalues: np.ndarray | None  # of the correlation matrix, in the diagonal basis
    sampling: np.ndarray  # (points, points): lower Cholesky factor for the pseudodata

    @property
    def central(self) -> np.ndarray:
        return np.concatenate([dataset.central for dataset in self.datasets])


def group_members(
    card: Runcard, datasets: Sequence[Dataset], setup: Setup | None
) -> dict[str, list[Dataset]]:
    """Unless they were prepared: one group in the diagonal basis, else one for each experiment."""
    if setup:
        named = {dataset.name: dataset for dataset in datasets}
        return {group.name: [named[name] for name in group.members] for group in setup.groups}
    members: dict[str, list[Dataset]] = {}
    for dataset in datasets:
        members.setdefault("ALL" if card.diagonal_basis else dataset.experiment, []).append(dataset)
    return members


def build_groups(
    card: Runcard, datasets: Sequence[Dataset], setup: Setup | None = None
) -> tuple[Group, ...]:
    """Those that have points left."""
    entries = dict(zip(datasets, card.dataset_inputs, strict=True))
    prepared = {group.name: group for group in setup.groups} if setup else {}
    groups = []
    for name, members in group_members(card, datasets, setup).items():
        if any(dataset.central.size for dataset in members):
            pairs = [(dataset, entries[dataset]) for dataset in members]
            try:
                groups.append(
                    _take_group(card, prepared[name], pairs)
                    if setup
                    else _build_group(card, name, pairs)
                )
            except (np.linalg.LinAlgError, FloatingPointError):
                raise BadInput(
                    f"dataset_inputs: the covariance of the group {name} is not positive definite"
                ) from None
    if not groups:
        raise BadInput("dataset_inputs: the cuts leave no data point")
    return tuple(groups)


def _take_group(
    card: Runcard, prepared: PreparedGroup, pairs: list[tuple[Dataset, DatasetInput]]
) -> Group:
    datasets, entries = zip(*pairs, strict=True)
    covariance, eigenvalues, empty = prepared.covariance, prepared.eigenvalues, np.zeros((0, 0))
    if covariance is not None:
        whitening = inverse_factor(covariance)
    else:
        assert prepared.rotation is not None and eigenvalues is not None
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            covariance, whitening = empty, prepared.rotation / np.sqrt(eigenvalues)[:, None]
    factor = np.linalg.cholesky(prepared.sampling) if card.genrep else empty
    fractions = tuple(entry.frac for entry in entries)
    return Group(prepared.name, datasets, fractions, covariance, whitening, eigenvalues, factor)


def _build_group(card: Runcard, name: str, pairs: list[tuple[Dataset, DatasetInput]]) -> Group:
    datasets, entries = zip(*pairs, strict=True)
    root_weights = np.repeat([e.weight**0.5 for e in entries], [len(d.central) for d in datasets])

    def weighted(*, t0: bool, additive_only: bool) -> np.ndarray:
        return _covariance(datasets, t0, additive_only) / np.outer(root_weights, root_weights)

    with np.errstate(divide="raise", invalid="raise", over="raise"):
        covariance = weighted(t0=True, additive_only=False)
        sampled = weighted(t0=card.use_t0_sampling, additive_only=card.separate_multiplicative)
        eigenvalues = None
        if card.diagonal_basis:
            sigma = np.sqrt(np.diag(covariance))
            eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(sigma, sigma))
            whitening = vectors.T / sigma / np.sqrt(eigenvalues)[:, None]
        else:
            whitening = inverse_factor(covariance)
    factor = np.linalg.cholesky(sampled) if card.genrep else np.zeros((0, 0))
    fractions = tuple(entry.frac for entry in entries)
    return Group(name, datasets, fractions, covariance, whitening, eigenvalues, factor)


def inverse_factor(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the lower Cholesky factor."""
    factor = np.linalg.cholesky(covariance)
    return scipy.linalg.solve_triangular(factor, np.eye(len(factor)), lower=True)


def _covariance(datasets: Sequence[Dataset], t0: bool, additive_only: bool) -> np.ndarray:
    blocks, errors = [], []
    for dataset in datasets:
        rescaled = dataset.systematics * per_central(dataset, dataset.t0)
        multiplicative = 0.0 if additive_only else rescaled if t0 else dataset.systematics
        own = np.where(dataset.multiplicative, multiplicative, dataset.systematics)
        loose = own[:, np.isin(dataset.correlations, UNCORRELATED)]
        tied = own[:, np.isin(dataset.correlations, WITHIN_DATASET)]
        blocks.append(np.diag(dataset.stat**2 + (loose**2).sum(axis=1)) + tied @ tied.T)
        errors.append(own)
    shared = shared_sources(datasets, errors)
    return scipy.linalg.block_diag(*blocks) + shared @ shared.T


def per_central(dataset: Dataset, values: np.ndarray) -> np.ndarray:
    """Divide by the measurements, as a column. A zero has no multiplicative error."""
    zeros = np.zeros(len(dataset.central))
    return np.divide(values, dataset.central, out=zeros, where=dataset.central != 0)[:, None]


def shared_sources(
    datasets: Sequence[Dataset], errors: Sequence[np.ndarray], *, multiplicative_only: bool = False
) -> np.ndarray:
    """Align the errors that datasets share by name: (points, names), with the names sorted."""
    columns: dict[tuple[str, int], np.ndarray] = {}
    ends = np.cumsum([len(dataset.central) for dataset in datasets])
    for dataset, own, end in zip(datasets, errors, ends, strict=True):
        seen: Counter[str] = Counter()
        for source, name in enumerate(dataset.correlations):
            if name in (*UNCORRELATED, *WITHIN_DATASET, "SKIP"):
                continue
            if dataset.multiplicative[source] or not multiplicative_only:
                column = columns.setdefault((name, seen[name]), np.zeros(ends[-1]))
                column[end - len(own) : end] = own[:, source]
                seen[name] += 1
    return np.array([columns[key] for key in sorted(columns)]).reshape(-1, ends[-1]).T
