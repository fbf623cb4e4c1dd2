"""Judge a subject's numbers against the reference's, within the rounding noise measured there.

A difference below the floor passes. Otherwise the close twins run: one-ulp nudges, the same step in
higher precision, and the same step with its gradients added up row by row. The last two are needed
where the terms of a sum cancel for any input, as under a sum rule, since no nudge shows that.

A difference beyond the tolerance is *unchecked* if rounding could still be its cause: the noise
exceeds the cap, the numbers are near overflow, or a wide twin reaches half of it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple, Self

import numpy as np

from n3check.core.quantity import Quantity
from n3check.core.result import Divergence
from n3check.core.rounding import FLOOR, overflow_limit
from n3check.probe.plan import Twin

#: No tolerance exceeds this share of the size of a quantity's family.
CAP = {"float32": 1e-2, "float64": 1e-5}
#: A tolerance is this many times the largest difference among the close twins.
MULTIPLE = 10
CLOSE_TWINS = (*(Twin(seed, 1) for seed in range(8)), Twin(float64=True), Twin(running_sums=True))
#: These find a kink within rounding of the state. Opposite pairs cross it from either side.
WIDE_TWINS = tuple(Twin(seed, sign * 16) for seed in range(8, 16) for sign in (1, -1))
WIDE_MULTIPLE = 2


class Fixed(NamedTuple):
    """Tolerances that a runcard gives in place of the measured ones."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Quantities:
    """Names the parts of a flat vector, in the order in which a fit computes them.

    A part is a number or an array, and is compared in norm. Parts of one family add up to a
    whole, such as a loss, whose size caps their tolerances.
    """

    names: tuple[Quantity, ...]
    ends: np.ndarray
    families: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[tuple[Quantity, int, str]]) -> Self:
        """From each part's name, size and family."""
        names, sizes, families = zip(*parts, strict=True)
        return cls(names, np.cumsum([0, *sizes]), np.unique(families, return_inverse=True)[1])

    def norms(self, vector: np.ndarray) -> np.ndarray:
        return np.hypot.reduceat(abs(vector), self.ends[:-1])

    def family_norms(self, norms: np.ndarray) -> np.ndarray:
        totals = np.zeros(self.families.max() + 1)
        np.hypot.at(totals, self.families, norms)
        return totals[self.families]

    def differences(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return self.norms(gaps(ours, theirs))


def gaps(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Absolute differences. A number that is not finite matches any other such, and no more."""
    finite = np.isfinite(ours), np.isfinite(theirs)
    with np.errstate(all="ignore"):
        plain = abs(np.subtract(ours, theirs, dtype=float))
    return np.where(finite[0] & finite[1], plain, np.where(finite[0] == finite[1], 0, np.inf))


class Mismatch(NamedTuple):
    quantity: Quantity
    subject: float
    reference: float
    difference: float
    tolerance: float
    element: int | None

    def divergence(self, replica: int | None, epoch: int | None, advice: str) -> Divergence:
        return Divergence.of(replica, epoch, advice=advice, **self._asdict())


class Judgement(NamedTuple):
    """`unchecked`: beyond the tolerance, but rounding at this state could have caused that."""

    status: Literal["equal", "unchecked", "different"]
    mismatch: Mismatch | None = None
    margin: float = 0.0  # the largest difference over its tolerance

    @property
    def failure(self) -> Mismatch | None:
        """The mismatch, if rounding cannot explain it."""
        return self.mismatch if self.status == "different" else None


@dataclass(frozen=True)
class Judge:
    quantities: Quantities
    dtype: str
    fixed: Fixed | None = None

    def __call__(
        self,
        subject: np.ndarray,
        reference: np.ndarray,
        twin_values: Callable[[Twin], np.ndarray],
        allowance: np.ndarray | float = 0.0,
        bias: np.ndarray | float = 0.0,
        others: Iterable[np.ndarray] = (),
    ) -> Judgement:
        """Twins are asked for one by one, and only while a difference is unexplained.

        Each part's floor grows by its `allowance`, and by `bias` times the size of its family.
        `others` are further values that rounding could give, which count as wide twins.
        """
        parts = self.quantities
        differences = parts.differences(subject, reference)
        sizes = parts.norms(np.where(np.isfinite(reference), reference, 0))
        if self.fixed:
            tolerances = self.fixed.atol + self.fixed.rtol * sizes + allowance
            return self._conclude(subject, reference, tolerances, differences > tolerances)

        wholes = parts.family_norms(sizes)
        floors = tolerances = FLOOR[self.dtype] * sizes + bias * wholes + allowance
        noise = np.zeros_like(sizes)
        for twin in CLOSE_TWINS:
            if np.all(differences <= tolerances):
                break
            noise = np.maximum(noise, parts.differences(twin_values(twin), reference))
            tolerances = floors + np.minimum(MULTIPLE * noise, CAP[self.dtype] * wholes)
        if np.all(differences <= tolerances):
            return Judgement("equal", None, _margin(differences, tolerances))

        unexplained = differences > floors + MULTIPLE * noise
        if self._near_overflow(subject, reference):
            unexplained &= np.isfinite(differences)
        wide = chain(map(twin_values, WIDE_TWINS), others)
        while unexplained.any() and (values := next(wide, None)) is not None:
            reach = WIDE_MULTIPLE * parts.differences(values, reference)
            unexplained &= differences > tolerances + reach
        return self._conclude(subject, reference, tolerances, unexplained)

    def _near_overflow(self, *vectors: np.ndarray) -> bool:
        limit = overflow_limit(self.dtype)
        return any(np.any(abs(vector[np.isfinite(vector)]) > limit) for vector in vectors)

    def _conclude(
        self, subject: np.ndarray, reference: np.ndarray, tolerances: np.ndarray, wrong: np.ndarray
    ) -> Judgement:
        differences = self.quantities.differences(subject, reference)
        beyond = wrong if wrong.any() else differences > tolerances
        margin = _margin(differences, tolerances)
        if not beyond.any():
            return Judgement("equal", None, margin)
        part = int(beyond.argmax())
        where = slice(*self.quantities.ends[part : part + 2])
        ours, theirs = subject[where], reference[where]
        worst = int(gaps(ours, theirs).argmax())
        mismatch = Mismatch(
            self.quantities.names[part], float(ours[worst]), float(theirs[worst]),
            float(differences[part]), float(tolerances[part]), worst if len(ours) > 1 else None,
        )  # fmt: skip
        return Judgement("different" if wrong.any() else "unchecked", mismatch, margin)


def _margin(differences: np.ndarray, tolerances: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.max(differences / tolerances, where=differences > 0, initial=0))
