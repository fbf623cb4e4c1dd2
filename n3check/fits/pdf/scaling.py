"""Feature scaling: the network's one input is about the rank of x among the tables' nodes."""

from collections.abc import Sequence

import numpy as np

from n3check.formats.bundle import Observable

_LOWEST_X = 1e-9


def pooled_nodes(terms: Sequence[Sequence[Observable]]) -> np.ndarray:
    """The nodes as n3fit counts them, given the observables of each term of the loss.

    A grid counts once for an observable if all its tables have it, and once for a term if all its
    observables do. Otherwise every copy counts.
    """

    def once_if_alike(grids: list[np.ndarray]) -> list[np.ndarray]:
        return grids[:1] if all(np.array_equal(grids[0], x) for x in grids) else grids

    pool = []
    for observables in terms:
        grids = [x for own in observables for x in once_if_alike([t.x for t in own.tables])]
        pool += once_if_alike(grids)
    return np.concatenate(pool)


def scaled(x: np.ndarray, pool: np.ndarray, points: int) -> np.ndarray:
    """u(x), which rises from -1 to about 1 through some `points` knots among the pooled nodes."""
    from scipy.interpolate import PchipInterpolator  # slow to import, and most fits do without

    nodes, copies = np.unique(pool, return_counts=True)
    padded = nodes[0] > _LOWEST_X
    levels = np.linspace(padded / pool.size, 1, pool.size, endpoint=nodes[-1] == 1)
    ranks = levels[np.cumsum(copies) - copies[0]]
    if padded:
        nodes, ranks = np.append(_LOWEST_X, nodes), np.append(0.0, ranks)
    even = np.rint(np.arange(1, points) * (len(nodes) / (points - 1)) - 1).astype(int)
    knots = np.union1d([0, 1], even.clip(0))
    return np.asarray(2 * PchipInterpolator(np.log(nodes[knots]), ranks[knots])(np.log(x)) - 1)
