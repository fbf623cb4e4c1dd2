"""A bundle: measurements, their uncertainties and their FK tables, after cuts.

It holds no replica's seeds or split, so one bundle serves every replica of many runcards.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

#: The flavours that a table's channels index, in the evolution basis.
FLAVOURS = (
    "photon", "sng", "g", "v", "v3", "v8", "v15", "v24", "v35", "t3", "t8", "t15", "t24", "t35",
)  # fmt: skip

#: At the fitting scale, the others are zero or copies of these.
INDEPENDENT = ("sng", "g", "v", "v3", "v8", "t3", "t8", "t15")

#: How many tables each operation combines.
OPERANDS = {
    "NULL": 1, "ADD": 2, "RATIO": 2, "ASY": 2, "SMN": 4, "SMT": 10, "COM": 20,
    "SUBTRACT_ABS": 2, "SUBTRACT_ABSPAIR": 4,
}  # fmt: skip

#: The arrays of a `PreparedGroup`.
MATRICES = ("sampling", "covariance", "rotation", "eigenvalues")


@dataclass(frozen=True, eq=False)
class Table:
    """One FK table, to be contracted with x·f(x); C-factors and normalisations are in it."""

    x: np.ndarray  # (nx,)
    channels: np.ndarray  # indices into FLAVOURS: (channels, 1) for DIS, (channels, 2) if hadronic
    values: np.ndarray  # (points, channels, nx) for DIS, (points, channels, nx, nx) if hadronic

    def __post_init__(self) -> None:
        if self.x.ndim != 1 or not self.x.size or not np.all((self.x > 0) & (self.x <= 1)):
            raise ValueError("'x' must be a list of numbers in (0, 1]")
        if (
            self.channels.ndim != 2
            or self.channels.shape[1] not in (1, 2)
            or self.channels.dtype.kind not in "iu"
            or not np.all((self.channels >= 0) & (self.channels < len(FLAVOURS)))
        ):
            raise ValueError("'channels' must hold one or two flavour indices a row")
        expected = (len(self.channels), *self.x.shape * self.channels.shape[1])
        if self.values.shape[1:] != expected:
            raise ValueError(f"'values' has shape {self.values.shape}, not (points, *{expected})")
        if not np.isfinite(self.values).all():
            raise ValueError("'values' holds numbers that are not finite")

    @property
    def hadronic(self) -> bool:
        return self.channels.shape[1] == 2


@dataclass(frozen=True, eq=False)
class Observable:
    """Tables and the operation that combines them. A table of one point is broadcast."""

    operation: str
    tables: tuple[Table, ...]

    def __post_init__(self) -> None:
        if self.operation not in OPERANDS:
            raise ValueError(f"the operation '{self.operation}' is not supported")
        if len(self.tables) != OPERANDS[self.operation]:
            raise ValueError(f"'{self.operation}' cannot combine {len(self.tables)} tables")
        if any(len(table.values) not in (1, self.points) for table in self.tables):
            raise ValueError("its tables have different numbers of points")

    @property
    def points(self) -> int:
        return len(self.tables[0].values)


@dataclass(frozen=True, eq=False)
class Dataset:
    """One measurement. Arrays run over the points that survive the cuts, which may be none."""

    name: str
    variant: str | None
    cfac: tuple[str, ...]
    seed_name: str  # the name hashed into the pseudodata's seed: its old one, if it has one
    experiment: str
    process_type: str
    observable: Observable
    central: np.ndarray  # (points,)
    t0: np.ndarray  # (points,), predicted by the t0 PDF
    stat: np.ndarray  # (points,), absolute
    systematics: np.ndarray  # (points, sources), absolute, as measured
    multiplicative: np.ndarray  # (sources,), true for MULT and false for ADD
    correlations: tuple[str, ...]  # (sources,): UNCORR, CORR, SKIP, ... or a shared name

    def __post_init__(self) -> None:
        points, sources = self.observable.points, len(self.correlations)
        shapes = {
            "central": (points,),
            "t0": (points,),
            "stat": (points,),
            "systematics": (points, sources),
            "multiplicative": (sources,),
        }
        for key, shape in shapes.items():
            array = getattr(self, key)
            if array.shape != shape:
                raise ValueError(f"'{key}' has shape {array.shape}, not {shape}")
            if not np.isfinite(array).all():
                raise ValueError(f"'{key}' holds numbers that are not finite")


@dataclass(frozen=True, eq=False)
class PreparedGroup:
    """Datasets that n3fit fits together, with the matrices that it uses for them."""

    name: str
    members: tuple[str, ...]  # its points are those of these datasets, one after another
    sampling: np.ndarray  # (points, points): the covariance of the pseudodata
    covariance: np.ndarray | None = None  # (points, points): that of the χ², or else its modes:
    rotation: np.ndarray | None = None  # (points, points): from residuals to the diagonal basis
    eigenvalues: np.ndarray | None = None  # (points,): the variances in that basis

    def require_points(self, points: int) -> None:
        used = ("rotation", "eigenvalues") if self.covariance is None else ("covariance",)
        for key in MATRICES:
            array, shape = getattr(self, key), (points,) * (1 if key == "eigenvalues" else 2)
            label = f"'{key}' of the group {self.name}"
            if (array is not None) != (key in ("sampling", *used)):
                raise ValueError(f"{label} is {'missing' if array is None else 'one too many'}")
            if array is not None and array.shape != shape:
                raise ValueError(f"{label} has shape {array.shape}, not {shape}")
            if array is not None and not np.isfinite(array).all():
                raise ValueError(f"{label} holds numbers that are not finite")


@dataclass(frozen=True, eq=False)
class Setup:
    """What vp-setupfit and n3fit made of a runcard's data keys. It serves no other datasets."""

    keys: dict[str, Any]  # all that it depends on besides the origin, by their paths in a runcard
    groups: tuple[PreparedGroup, ...]


@dataclass(frozen=True, eq=False)
class Bundle:
    """Everything that a fit reads from outside its runcard."""

    #: The runcard keys that shaped all tables and cuts: `theoryid`, `t0pdfset`, `q2min`,
    #: `w2min`, `added_filter_rules` and `drop_internal_rules`.
    origin: dict[str, Any]
    credit: str
    datasets: tuple[Dataset, ...]
    penalties: dict[str, Observable]  # positivity and integrability sets, by name
    setup: Setup | None = None  # without it, n3check builds the groups and their covariances

    def __post_init__(self) -> None:
        if self.setup:
            points = {dataset.name: len(dataset.central) for dataset in self.datasets}
            members = [name for group in self.setup.groups for name in group.members]
            if sorted(members) != sorted(points):
                raise ValueError("the groups must hold each dataset once")
            for group in self.setup.groups:
                group.require_points(sum(points[name] for name in group.members))
