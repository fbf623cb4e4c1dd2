"""Parton-model formulas, and the FK tables that they give.

A *process* maps one data point's kinematics to its row of a table: a weight for DIS, and an array
of shape (FLAVOURS, FLAVOURS, HADRONIC_GRID, HADRONIC_GRID) for a hadronic collision.
"""

from collections.abc import Callable, Sequence

import numpy as np
from toy_evolution import (
    CHARM,
    DOWN,
    GLUON,
    GRID,
    PARTONS,
    QUARKS,
    STRANGE,
    UP,
    Z_MASS,
    Evolution,
    alpha_s,
    interpolation,
)

from n3check.formats.bundle import FLAVOURS, Table

Point = dict[str, float]
Process = Callable[[Evolution, Point], np.ndarray]

#: Coarser than GRID, since a hadronic table grows with the square of its grid.
HADRONIC_GRID = np.array(
    [0.001, 0.003, 0.007, 0.014, 0.025, 0.04, 0.066, 0.1, 0.14, 0.19, 0.25, 0.32, 0.4, 0.5, 0.6,
     0.72, 0.86, 1.0]
)  # fmt: skip

CHARGE = {DOWN: -1 / 3, UP: 2 / 3, STRANGE: -1 / 3, CHARM: 2 / 3}
SIN2_WEINBERG = 0.2313
ALPHA = 1 / 137.036
NANOBARN_GEV2 = 0.3894e6  # (ħc)²
COPPER_PROTON_FRACTION = 29 / 63.5

# Constants that stand in for the higher orders.
DRELL_YAN_K = 2.0
TOP_PAIR_K = 1.7

_MANTISSA_BITS = 16  # the zeros that follow them compress away
_NEGLIGIBLE = 1e-9  # of a row's largest entry: what rounding leaves of an exact cancellation


def proton_f2(evolution: Evolution, point: Point) -> np.ndarray:
    return _f2(evolution.partons(point["x"], point["Q2"]))


def deuteron_f2(evolution: Evolution, point: Point) -> np.ndarray:
    return _f2(_nucleon(evolution.partons(point["x"], point["Q2"]), 1 / 2))


def up_f2(evolution: Evolution, point: Point) -> np.ndarray:
    return _f2(evolution.partons(point["x"], point["Q2"]), [UP])


def gluon(evolution: Evolution, point: Point) -> np.ndarray:
    return evolution.partons(point["x"], point["Q2"])[GLUON]


def positron_neutral_current(evolution: Evolution, point: Point) -> np.ndarray:
    """The reduced cross section of e⁺p → e⁺X, by photon and Z exchange."""
    xf = evolution.partons(point["x"], point["Q2"])
    propagator = point["Q2"] / (point["Q2"] + Z_MASS**2) / (SIN2_WEINBERG * (1 - SIN2_WEINBERG))
    suppression = (1 - point["y"]) ** 2
    row = np.zeros_like(xf[GLUON])
    for quark in QUARKS:
        # Squared amplitudes, indexed by the electron's chirality and the quark's.
        couplings = np.outer(_z_couplings(-1), _z_couplings(CHARGE[quark]))
        squared = (propagator * couplings - CHARGE[quark]) ** 2
        equal, opposite = np.trace(squared), squared[0, 1] + squared[1, 0]
        row += (opposite + suppression * equal) * xf[quark]
        row += (equal + suppression * opposite) * xf[-quark]
    return row / (2 * (1 + suppression))


def positron_charged_current(evolution: Evolution, point: Point) -> np.ndarray:
    """The reduced cross section of e⁺p → ν̄X."""
    xf = evolution.partons(point["x"], point["Q2"])
    return xf[-UP] + xf[-CHARM] + (1 - point["y"]) ** 2 * (xf[DOWN] + xf[STRANGE])


def drell_yan(proton_fraction: float) -> Process:
    """s d²σ/d√τ dy per nucleon, in nb GeV², for a proton beam. The beam is the first axis."""

    def process(evolution: Evolution, point: Point) -> np.ndarray:
        root_tau = np.sqrt(point["M2"]) / point["sqrts"]
        beam, target = (
            {parton: _coarsen(weight) for parton, weight in partons.items()}
            for partons in (
                evolution.partons(root_tau * np.exp(point["y"]), point["M2"]),
                evolution.partons(root_tau * np.exp(-point["y"]), point["M2"]),
            )
        )
        target = _nucleon(target, proton_fraction)
        luminosity = sum(
            CHARGE[abs(parton)] ** 2 * np.einsum("ai,bj->abij", beam[parton], target[-parton])
            for parton in PARTONS
            if parton != GLUON
        )
        return DRELL_YAN_K * NANOBARN_GEV2 * 8 * np.pi * ALPHA**2 / (9 * root_tau**3) * luminosity

    return process


def top_pair(evolution: Evolution, point: Point) -> np.ndarray:
    """The total cross section of pp → tt̄, in pb, with both scales at the top's mass."""
    mass2, s = point["m_t2"], point["sqrts"] ** 2
    edges = np.linspace(np.log(4 * mass2 / s), 0, 601)  # midpoint rule in ln x₁ and ln x₂
    x = np.exp((edges[1:] + edges[:-1]) / 2)
    measure = np.array([interpolation(GRID, value) for value in x]) * (edges[1] - edges[0])

    rho = np.minimum(4 * mass2 / (s * np.outer(x, x)), 1)
    beta = np.sqrt(1 - rho)
    scale = TOP_PAIR_K * 1e3 * NANOBARN_GEV2 * np.pi * alpha_s(mass2) ** 2 * rho / (4 * mass2)
    fusion = ((1 + rho + rho**2 / 16) * 2 * np.arctanh(beta) - beta * (7 / 4 + 31 * rho / 16)) / 3
    annihilation = 8 / 27 * beta * (1 + rho / 2)

    xf = dict(zip(PARTONS, _coarsen(evolution.on_grid(mass2)), strict=True))
    terms = []
    for parton in PARTONS:
        partner, partonic = (GLUON, fusion) if parton == GLUON else (-parton, annihilation)
        kernel = measure.T @ (scale * partonic) @ measure
        terms.append(np.einsum("mai,mn,nbj->abij", xf[parton], kernel, xf[partner], optimize=True))
    return np.sum(terms, axis=0)


def tabulate(process: Process, evolution: Evolution, points: Sequence[Point]) -> Table:
    """Stack a process's rows, and keep only the nodes and channels that contribute."""
    rows = np.array([_shorten(process(evolution, point)) for point in points])
    hadronic = rows.ndim == 5
    grid = HADRONIC_GRID if hadronic else GRID
    # Every PDF vanishes at x = 1.
    nodes = np.flatnonzero(rows.any(axis=tuple(range(rows.ndim - 1))) & (grid < 1))
    if hadronic:
        nodes = np.union1d(nodes, np.flatnonzero(rows.any(axis=(0, 1, 2, 4)) & (grid < 1)))
        rows = rows[..., nodes, :]
    rows = rows[..., nodes]
    used = rows.any(axis=(0, 3, 4) if hadronic else (0, 2))
    return Table(grid[nodes], np.argwhere(used), rows[:, used])


def input_value(flavour: str, x: float) -> Table:
    """The table of one flavour's x·f(x) at the fitting scale itself."""
    return Table(np.array([x]), np.array([[FLAVOURS.index(flavour)]]), np.ones((1, 1, 1)))


def _f2(xf: dict[int, np.ndarray], quarks: Sequence[int] = QUARKS) -> np.ndarray:
    return np.sum([CHARGE[quark] ** 2 * (xf[quark] + xf[-quark]) for quark in quarks], axis=0)


def _nucleon(proton: dict[int, np.ndarray], proton_fraction: float) -> dict[int, np.ndarray]:
    """Average protons and neutrons, which isospin relates."""
    mirror = {UP: DOWN, DOWN: UP, -UP: -DOWN, -DOWN: -UP}
    return {
        parton: proton_fraction * xf + (1 - proton_fraction) * proton[mirror.get(parton, parton)]
        for parton, xf in proton.items()
    }


def _z_couplings(charge: float) -> np.ndarray:
    """Left- and right-handed, for a charged fermion: its isospin has its charge's sign."""
    return np.array([np.sign(charge) / 2, 0]) - charge * SIN2_WEINBERG


def _coarsen(weights: np.ndarray) -> np.ndarray:
    """Move the last axis from GRID to HADRONIC_GRID."""
    return weights @ _FINE_FROM_COARSE


def _shorten(row: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(np.where(abs(row) > _NEGLIGIBLE * abs(row).max(), row, 0))
    rounded = np.ldexp(np.round(np.ldexp(mantissa, _MANTISSA_BITS)), exponent - _MANTISSA_BITS)
    return rounded.astype(np.float32)


_FINE_FROM_COARSE = np.array([interpolation(HADRONIC_GRID, x) for x in GRID])
