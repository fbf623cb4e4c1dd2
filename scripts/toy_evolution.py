"""Leading-order evolution with four flavours, as linear maps from x·f(x) at the fitting scale.

A *weight* is an array of shape (len(FLAVOURS), len(GRID)). Summed against x·f(x) at Q0, it gives
one number, such as x·u(x, Q²) or a structure function.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import eko
import numpy as np
from eko.basis_rotation import flavor_basis_pids
from eko.io.runcards import OperatorCard, TheoryCard

from n3check.formats.bundle import FLAVOURS

Q0 = 1.65  # GeV
Q_MAX = 180.0
Z_MASS = 91.1876
ALPHA_S_AT_Z = 0.125
BETA0 = 25 / 3

#: Logarithmic below 0.1 and linear above, where it holds the positivity sets' points.
GRID = np.concatenate(
    [
        np.geomspace(4e-7, 2e-4, 7)[:-1],
        np.geomspace(2e-4, 0.04, 10),
        [0.066],
        np.linspace(0.1, 0.98, 23),
        [1.0],
    ]
)

GLUON = 21
DOWN, UP, STRANGE, CHARM = QUARKS = (1, 2, 3, 4)
PARTONS = (GLUON, *QUARKS, *(-quark for quark in QUARKS))

_SCALES = 7  # how many operators eko computes; the others are interpolated


def alpha_s(q2: float) -> float:
    return float(1 / (1 / ALPHA_S_AT_Z + BETA0 / (4 * np.pi) * np.log(q2 / Z_MASS**2)))


def interpolation(nodes: np.ndarray, x: float) -> np.ndarray:
    """Return the (nodes,) coefficients that give a function's value at x: a cubic in ln x."""
    first = np.clip(np.searchsorted(nodes, x) - 2, 0, len(nodes) - 4)
    coefficients = np.zeros(len(nodes))
    coefficients[first : first + 4] = _lagrange(np.log(nodes[first : first + 4]), np.log(x))
    return coefficients


@dataclass(frozen=True)
class Evolution:
    """Operators at a few scales. They are smooth in ln αs, so a polynomial joins them."""

    times: np.ndarray  # (scales,), ln(αs(Q0) / αs(Q))
    operators: np.ndarray  # (scales, PARTONS, GRID, FLAVOURS, GRID)

    def on_grid(self, q2: float) -> np.ndarray:
        """Return the weights of x·f(x, Q²), with shape (PARTONS, GRID, FLAVOURS, GRID)."""
        if not Q0**2 <= q2 <= Q_MAX**2:
            raise ValueError(f"Q² = {q2} GeV² is outside the evolved range")
        return np.tensordot(_lagrange(self.times, _time(q2)), self.operators, 1)

    def partons(self, x: float, q2: float) -> dict[int, np.ndarray]:
        """Return the weight of x·f(x, Q²) for each parton, by its PDG code."""
        weights = np.einsum("i,piaj->paj", interpolation(GRID, x), self.on_grid(q2))
        return dict(zip(PARTONS, weights, strict=True))


def evolve() -> Evolution:
    """Run eko, at scales that are Chebyshev nodes in ln αs."""
    times = _time(Q_MAX**2) * (1 - np.cos(np.linspace(0, np.pi, _SCALES))) / 2
    scales = Q0 * np.exp(2 * np.pi / BETA0 * np.expm1(times[1:]) / alpha_s(Q0**2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "operators.tar"
        eko.solve(_theory_card(), _operator_card(scales), path)
        with eko.EKO.read(path) as solved:
            by_scale = {q2: block.operator for (q2, _), block in solved.items()}

    # eko evolves f(x), for 14 partons.
    kept = [flavor_basis_pids.index(parton) for parton in PARTONS]
    blocks = [by_scale[q2][kept][:, :, kept] for q2 in sorted(by_scale)]
    identity = np.eye(len(PARTONS) * len(GRID)).reshape(blocks[0].shape)
    operators = np.einsum(
        "i,spiqj,j,qa->spiaj", GRID, [identity, *blocks], 1 / GRID, _partons_from_flavours()
    )
    return Evolution(times, operators)


def _lagrange(nodes: np.ndarray, point: float) -> np.ndarray:
    """Return the value at a point of each node's Lagrange polynomial."""
    values = np.empty(len(nodes))
    for index, node in enumerate(nodes):
        others = np.delete(nodes, index)
        values[index] = np.prod((point - others) / (node - others))
    return values


def _time(q2: float) -> float:
    return float(np.log(alpha_s(Q0**2) / alpha_s(q2)))


def _partons_from_flavours() -> np.ndarray:
    """Return the (PARTONS, FLAVOURS) rotation, for a proton with no bottom or top."""
    combinations = [[1, 1, 1, 1], [-1, 1, 0, 0], [1, 1, -2, 0], [1, 1, 1, -3]]  # of d, u, s, c
    inverse = np.linalg.inv(combinations)
    unit = dict(zip(FLAVOURS, np.eye(len(FLAVOURS)), strict=True))
    plus = inverse @ [unit[name] for name in ("sng", "t3", "t8", "t15")]
    minus = inverse @ [unit[name] for name in ("v", "v3", "v8", "v15")]
    return np.vstack([unit["g"], (plus + minus) / 2, (plus - minus) / 2])


def _theory_card() -> TheoryCard:
    out_of_reach = 100 * Q_MAX  # no threshold is crossed
    return TheoryCard.from_dict(
        {
            "order": [1, 0],
            "matching_order": [0, 0],
            "couplings": {"alphas": ALPHA_S_AT_Z, "alphaem": 1 / 137.036, "ref": (Z_MASS, 4)},
            "heavy": {
                "masses": [[mass, np.nan] for mass in (1.51, out_of_reach, 2 * out_of_reach)],
                "masses_scheme": "POLE",
                "matching_ratios": [1.0, 1.0, 1.0],
            },
            "xif": 1.0,
            "n3lo_ad_variation": (0,) * 7,
            "use_fhmruvv": True,
        }
    )


def _operator_card(scales: np.ndarray) -> OperatorCard:
    return OperatorCard.from_dict(
        {
            "init": (Q0, 4),
            "mugrid": [(float(scale), 4) for scale in scales],
            "xgrid": GRID.tolist(),
            "configs": {
                "evolution_method": "iterate-exact",
                "ev_op_max_order": [10, 0],
                "ev_op_iterations": 1,
                "interpolation_polynomial_degree": 3,
                "interpolation_is_log": True,
                "scvar_method": None,
                "inversion_method": None,
                "n_integration_cores": 1,
                "polarized": False,
                "time_like": False,
            },
            "debug": {"skip_singlet": False, "skip_non_singlet": False},
        }
    )
