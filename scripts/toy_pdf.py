"""The toy proton that gives the built-in bundle's t0 predictions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import beta

from n3check.formats.bundle import FLAVOURS, Observable, Table


@dataclass(frozen=True)
class Shape:
    """x·f(x) = norm · xᵃ (1 − x)ᵇ (1 + cx)."""

    a: float
    b: float
    c: float = 0.0
    norm: float = 1.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.norm * x**self.a * (1 - x) ** self.b * (1 + self.c * x)

    def moment(self, n: int) -> float:
        """∫ xⁿ f(x) dx: the number of partons for n = 0, their momentum for n = 1."""
        power = self.a + n
        return float(self.norm * (beta(power, self.b + 1) + self.c * beta(power + 1, self.b + 1)))


# The sum rules normalise the first three.
UP_VALENCE = Shape(0.5, 3.25, 4.3)
DOWN_VALENCE = Shape(0.63, 4.7, 3.6)
GLUON = Shape(-0.14, 9.0, 2.3)
ANTI_UP = Shape(-0.275, 11.0, 20.0, norm=0.05)
ANTI_DOWN = Shape(-0.275, 10.4, 27.0, norm=0.05)
# The three light antiquarks agree as x → 0, so that T3 and T8 are integrable.
STRANGE = Shape(-0.275, 8.0, norm=0.05)  # s = s̄
CHARM = Shape(0.0, 7.0, norm=0.005)  # c = c̄


def toy_pdf(x: np.ndarray) -> np.ndarray:
    """Return x·f(x) at the fitting scale, with shape (FLAVOURS, x)."""
    up_norm, down_norm = 2 / UP_VALENCE.moment(0), 1 / DOWN_VALENCE.moment(0)
    quark_momentum = (
        up_norm * UP_VALENCE.moment(1)
        + down_norm * DOWN_VALENCE.moment(1)
        + 2 * sum(sea.moment(1) for sea in (ANTI_UP, ANTI_DOWN, STRANGE, CHARM))
    )
    up_valence, down_valence = up_norm * UP_VALENCE(x), down_norm * DOWN_VALENCE(x)
    # Quark plus antiquark.
    up, down = up_valence + 2 * ANTI_UP(x), down_valence + 2 * ANTI_DOWN(x)
    strange, charm = 2 * STRANGE(x), 2 * CHARM(x)
    xf = {
        "photon": np.zeros_like(x),
        "g": (1 - quark_momentum) / GLUON.moment(1) * GLUON(x),
        "v3": up_valence - down_valence,
        "t3": up - down,
        "t8": up + down - 2 * strange,
        "t15": up + down + strange - 3 * charm,
        **dict.fromkeys(("sng", "t24", "t35"), up + down + strange + charm),
        **dict.fromkeys(("v", "v8", "v15", "v24", "v35"), up_valence + down_valence),
    }
    return np.array([xf[flavour] for flavour in FLAVOURS])


def predict(observable: Observable) -> np.ndarray:
    """Return the toy PDF's prediction for one table, or for the ratio of two."""
    operands = [_contract(table) for table in observable.tables]
    return operands[0] / operands[1] if observable.operation == "RATIO" else operands[0]


def _contract(table: Table) -> np.ndarray:
    xf = toy_pdf(table.x)[table.channels]
    if table.hadronic:
        return np.einsum("ncij,ci,cj->n", table.values, xf[:, 0], xf[:, 1])
    return np.einsum("nci,ci->n", table.values, xf[:, 0])
