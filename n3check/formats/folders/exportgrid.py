"""A replica's PDF in the terms of a fit folder: the exported grid, and the figures for postfit."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.integrate import simpson
from scipy.special import lambertw

from n3check.formats.bundle import FLAVOURS

LABELS = (
    "TBAR", "BBAR", "CBAR", "SBAR", "UBAR", "DBAR", "GLUON", "D", "U", "S", "C", "B", "T", "PHT",
)  # fmt: skip
_QUARKS = "UDSCBT"  # in the order in which the evolution basis takes them in
_NODES, _SMALLEST_X, _STRETCH = 196, 1e-9, 30

_ARC_FLAVOURS = ("sng", "g", "v", "v3", "v8")
_ARC_RANGES, _ARC_POINTS = ((1e-6, 1e-4), (1e-4, 1e-2), (1e-2, 1.0)), 199
_INTEGRABLE = ("v", "t3", "v3", "t8", "v8")
_INTEGRABILITY_X = (1e-9, 1e-8, 1e-7)


class FittingScale(NamedTuple):
    q0: float  # GeV
    quarks: int  # how many flavours have a PDF there


class Export(NamedTuple):
    grid: np.ndarray  # x f(x): (nodes, LABELS)
    arc_lengths: list[float]
    integrability: list[float]

    @property
    def finite(self) -> bool:
        """The last node is x = 1, where a sound PDF may diverge."""
        numbers = [*self.grid[:-1].ravel(), *self.arc_lengths, *self.integrability]
        return bool(np.isfinite(numbers).all())


def export_nodes() -> np.ndarray:
    """From 10⁻⁹ to 1, evenly spaced in y = ln x + 30 x. Lambert's function inverts that."""
    y = np.linspace(np.log(_SMALLEST_X) + _STRETCH * _SMALLEST_X, _STRETCH, _NODES)
    inner = lambertw(_STRETCH * np.exp(y[1:-1])).real / _STRETCH
    return np.array([_SMALLEST_X, *inner, 1.0])


def _arc_nodes() -> np.ndarray:
    """(ranges, points). Each range lacks its upper end."""
    return np.array([np.linspace(*ends, _ARC_POINTS, endpoint=False) for ends in _ARC_RANGES])


def needed_x() -> np.ndarray:
    """Every x at which `export_of` reads the PDF, in ascending order."""
    return np.unique(np.hstack([export_nodes(), *_arc_nodes(), _INTEGRABILITY_X]))


def export_of(x: np.ndarray, xf: np.ndarray, quarks: int) -> Export:
    """`x` is `needed_x()`, and `xf` is x f(x) there: (FLAVOURS, x)."""

    def at(names: Iterable[str], nodes: np.ndarray) -> np.ndarray:
        rows = xf[[FLAVOURS.index(name) for name in names]].astype(float)
        return rows[:, np.searchsorted(x, nodes)]

    with np.errstate(all="ignore"):  # a dead replica is written too
        grid = _partons(dict(zip(FLAVOURS, at(FLAVOURS, export_nodes()), strict=True)), quarks)
        arcs = np.sum([_arc_length(own, at(_ARC_FLAVOURS, own)) for own in _arc_nodes()], axis=0)
        small_x = abs(at(_INTEGRABLE, np.array(_INTEGRABILITY_X))).sum(axis=1)
    return Export(grid, arcs.tolist(), small_x.tolist())


def _arc_length(nodes: np.ndarray, xf: np.ndarray) -> np.ndarray:
    """Of x² f(x), as validphys has it: each slope counts at the upper end of its interval."""
    slopes = np.diff(nodes * xf) / np.diff(nodes)
    return np.asarray(simpson(np.hypot(1, slopes), x=nodes[1:]))


def _partons(xf: dict[str, np.ndarray], quarks: int) -> np.ndarray:
    """From the evolution basis to (nodes, LABELS). Quarks that are not active are exactly zero."""
    columns = dict.fromkeys(LABELS, np.zeros_like(xf["g"]))
    columns |= {"GLUON": xf["g"], "PHT": xf["photon"]}
    for rank, name in enumerate(_QUARKS[:quarks], 1):
        plus, minus = _quark(xf, "sng", "t", rank), _quark(xf, "v", "v", rank)
        columns[name], columns[f"{name}BAR"] = (plus + minus) / 2, (plus - minus) / 2
    return np.stack([columns[label] for label in LABELS], axis=1)


def _quark(xf: dict[str, np.ndarray], total: str, family: str, rank: int) -> np.ndarray:
    """q ± q̄ of the quark of this rank, from the sum over all six and the family T or V.

    Member n² − 1 of a family is the sum of the first n − 1 quarks, less n − 1 times the n-th.
    These combinations are orthogonal, with squared norms n (n − 1).
    """
    value = xf[total] / len(_QUARKS)
    for n in range(max(rank, 2), len(_QUARKS) + 1):
        coefficient = 1 - n if n == rank else 1
        value = value + xf[f"{family}{n * n - 1}"] * coefficient / (n * (n - 1))
    return value


def exportgrid_text(replica: int, scale: FittingScale, grid: np.ndarray) -> str:
    """YAML. evolven3fit refuses any key beyond these."""
    lines = [
        f"replica: {replica}",
        f"q20: {_number(scale.q0**2)}",
        f"xgrid: {_numbers(export_nodes())}",
        f"labels: [{', '.join(LABELS)}]",
        "pdfgrid:",
        *(f"- {_numbers(row)}" for row in grid),
    ]
    return "\n".join(lines) + "\n"


def _numbers(values: np.ndarray) -> str:
    return f"[{', '.join(map(_number, values.tolist()))}]"


def _number(value: float) -> str:
    """With every bit, and with the point without which YAML 1.1 reads 1e-09 as a word."""
    text = repr(value).replace("nan", ".nan").replace("inf", ".inf")
    return text if "." in text else text.replace("e", ".0e")
