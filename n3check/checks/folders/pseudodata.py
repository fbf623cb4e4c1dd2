"""Compare the pseudodata and the splits of two folders.

In the diagonal basis, two machines may choose different eigenvectors. Pseudodata then pass if one
change of basis takes all replicas of one fit to those of the other. Where eigenvalues are equal,
the two splits are equivalent but not identical.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from n3check.checks.inputs import array_divergences
from n3check.core.quantity import Kind, Quantity
from n3check.core.result import Divergence
from n3check.formats.folders.tables import ALL, FILES, Table, Tables

#: Two machines round a factorised covariance differently. Another draw moves a point by percents.
RTOL = 1e-6
#: Of a product of two replicas' data, in which the points' rounding errors average out.
_PRODUCT_RTOL = 1e-7
_ADVICE = (
    "The two fits of this replica saw different data. Check that both used the same data files "
    "and t0 set, and that a replica's seeds come from its number, not from its slot."
)


def compare_tables(
    pairs: Mapping[int, tuple[Tables, Tables]],
) -> tuple[Divergence | None, bool]:
    """The first difference, and whether the data agree only after a change of eigenbasis."""
    if found := next(_point_divergences(pairs), None):
        return found, False
    found = next(_value_divergences(pairs), None)
    if found is None or not _is_rotated(pairs):
        return found, False
    found = next(_product_divergences(pairs), None)
    return found, found is None


def _common(pairs: Mapping[int, tuple[Tables, Tables]]) -> Iterator[tuple[int, str, Table, Table]]:
    for replica, (ours, theirs) in pairs.items():
        for name in FILES:
            if name in ours and name in theirs:
                yield replica, name, ours[name], theirs[name]


def _point_divergences(pairs: Mapping[int, tuple[Tables, Tables]]) -> Iterator[Divergence]:
    for replica, name, ours, theirs in _common(pairs):
        if ours.points == theirs.points:
            continue
        held = set(ours.points), set(theirs.points)
        for point in sorted(held[0] ^ held[1])[:1]:
            where = "the data" if name == ALL else f"the {name.split()[0]} set"
            a, b = (f"{point} is {'in' if point in side else 'not in'} {where}" for side in held)
            quantity = "choice of data points" if name == ALL else "training/validation split"
            yield Divergence(replica, None, quantity, a, b, _ADVICE)


def _value_divergences(pairs: Mapping[int, tuple[Tables, Tables]]) -> Iterator[Divergence]:
    for replica, name, ours, theirs in _common(pairs):
        by_point = dict(zip(ours.points, ours.values, strict=True))
        values = np.array([by_point[point] for point in theirs.points])
        if not values.size:  # a fit without validation
            continue
        data = Quantity(Kind.INPUT, name)
        for found in array_divergences(replica, data, values, theirs.values, _ADVICE, RTOL):
            quantity = f"{name} at {theirs.points[found.element or 0]}"
            yield replace(found, epoch=None, quantity=quantity, element=None)


def _is_rotated(pairs: Mapping[int, tuple[Tables, Tables]]) -> bool:
    tables = (table for _, _, _, table in _common(pairs))
    return all(point.startswith("eigenmode") for table in tables for point in table.points[:1])


def _product_divergences(pairs: Mapping[int, tuple[Tables, Tables]]) -> Iterator[Divergence]:
    """Eigenvectors are fixed only up to signs, and to rotations among equal eigenvalues.

    One change of basis takes all our replicas' data to theirs if, and only if, the scalar
    products of any two replicas' data are the same on both sides.
    """
    numbers = list(pairs)
    ours, theirs = (_products([pairs[n][side] for n in numbers]) for side in (0, 1))
    lengths = np.sqrt(np.diag(theirs))
    tolerances = _PRODUCT_RTOL * np.outer(lengths, lengths)
    apart = ~(abs(ours - theirs) <= tolerances)
    if apart.any():
        row = int(apart.sum(axis=1).argmax())
        column = row if apart[row, row] else int(apart[row].argmax())
        a, b = float(ours[row, column]), float(theirs[row, column])
        quantity = f"pseudodata, in any eigenbasis (its product with replica {numbers[column]}'s)"
        yield Divergence(
            numbers[row], None, quantity, a, b, _ADVICE, abs(a - b), float(tolerances[row, column])
        )


def _products(replicas: list[Tables]) -> np.ndarray:
    merged = [
        {p: v for table in tables.values() for p, v in zip(*table, strict=True)}
        for tables in replicas
    ]
    points = sorted(set().union(*merged))
    data = np.array([[values.get(point, 0.0) for point in points] for values in merged])
    return data @ data.T
