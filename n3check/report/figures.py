"""The page's pictures: which there are, and those that are not curves over time."""

import base64
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import MaxNLocator

from n3check.core.plot_data import PlotData
from n3check.core.result import Divergence, Report
from n3check.report import curves
from n3check.report.drawing import (
    COLOURS,
    DOUBT,
    FAILURE,
    Picture,
    add_legend,
    drawing,
    grid,
    label,
    name_axis,
    picture,
    plain_logarithm,
)

_MOST_FUNCTIONS, _MOST_BARS = 12, 24
_RINGS: dict[str, dict[str, Any]] = {
    "subject": {"marker": "o", "ms": 6.5, "mfc": "none"},
    "rule": {"marker": "o", "ms": 2.5},
    "reference": {"marker": "^", "ms": 4},
}
_MAP_COLUMNS, _MAP_ROWS, _MAP_FLOOR = 300, 200, 1e-4


def draw_all(report: Report, shown: PlotData) -> list[Picture]:
    found = {c.name: d for c in report.checks if (d := c.divergence) and d.epoch is not None}
    for check in report.checks:  # a step that restarts in each epoch is drawn counted through
        if check.name in found and "counted_step" in check.details:
            found[check.name] = replace(found[check.name], epoch=check.details["counted_step"])
    # The epochs of `nan` are those of other fits than the one that is drawn.
    of_replica = next((d for name, d in found.items() if d.replica and name != "nan"), None)
    horizons = {n: h for c in report.checks for n, h in c.details.get("horizons", {}).items()}
    with drawing():
        pictures = [
            *curves.replica_losses(shown, horizons, of_replica),
            *curves.metrics(shown, min(found.values(), key=lambda d: d.epoch or 0, default=None)),
            *_margins(shown, found.get("losses")),
            *_stops(shown),
            *_functions(shown),
            *curves.history(shown),
        ]
    if shown.picture:
        pictures.append(Picture("Seeds", "", base64.b64encode(shown.picture.read_bytes()).decode()))
    return pictures


def margin_cells(
    margins: dict[int, dict[int, float]], replicas: list[int], epochs: int
) -> np.ndarray:
    """The worst of the steps that fall in each cell of the map, or NaN if none does."""
    rows, columns = min(len(replicas), _MAP_ROWS), min(epochs, _MAP_COLUMNS)
    cells = np.full((rows, columns), np.nan)
    for slot, number in enumerate(replicas):
        own = margins.get(number, {})
        values = np.nan_to_num(list(own.values()), nan=np.inf).clip(_MAP_FLOOR, 1)
        places = np.array(list(own), int) * columns // epochs
        np.fmax.at(cells[slot * rows // len(replicas)], places, values)
    return cells


def _margins(shown: PlotData, failure: Divergence | None) -> Iterator[Picture]:
    if not shown.margins:
        return
    replicas: list[Any] = list(shown.losses.get("subject") or shown.margins)
    epochs = max(max(epoch for own in shown.margins.values() for epoch in own) + 1, 10)
    cells = margin_cells(shown.margins, replicas, epochs)
    beyond = [
        (epoch, slot)
        for slot, number in enumerate(replicas)
        for epoch, margin in shown.margins.get(number, {}).items()
        if not margin <= 1
    ]
    figure, (axes,) = grid(1, 1, min(1.7 + 0.03 * len(cells), 5), legend=bool(beyond))
    image = axes.imshow(
        cells,
        ListedColormap(colormaps["GnBu"](np.linspace(0.22, 0.8, 64))),
        LogNorm(_MAP_FLOOR, 1),
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, epochs - 0.5, len(replicas) - 0.5, -0.5),
    )
    first = failure and (failure.epoch, failure.replica)
    failed = [(epoch, slot) for epoch, slot in beyond if (epoch, replicas[slot]) == first]
    marks = (
        ([place for place in beyond if place not in failed], "D", DOUBT, 6, "beyond its tolerance"),
        (failed, "X", FAILURE, 14, "first failure"),
    )
    for places, marker, colour, size, name in marks:
        if places:
            look: dict[str, Any] = {"c": colour, "mec": "white", "ms": size, "clip_on": False}
            axes.plot(*np.transpose(places), marker, label=name, zorder=3, **look)
    if beyond:
        add_legend(figure)
    name_axis(axes.xaxis, "epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    _name_replicas(axes.yaxis, replicas)
    plain_logarithm(figure.colorbar(image, fraction=0.05, pad=0.02).ax.yaxis)
    caption = (
        "The worst quantity of the worst step in each cell; white was not compared. Values up to 1 "
        "are normal, since noise is measured only until it explains the difference."
    )
    yield picture("Difference over tolerance", caption, figure)


def _name_replicas(axis: Axis, replicas: list[Any]) -> None:
    slots = range(0, len(replicas), -(-len(replicas) // 10))
    axis.set_ticks(slots, [str(replicas[slot]) for slot in slots])
    name_axis(axis, "replica")


def _stops(shown: PlotData) -> Iterator[Picture]:
    if not (replicas := list(shown.outcomes.get("subject", ()))):
        return
    bars = len(replicas) <= _MOST_BARS
    figure, (axes,) = grid(1, 1, 2.7 if bars else 3.6, legend=True)
    width = min(0.8 / len(shown.outcomes), 0.04 * len(replicas))
    thickness = 700 * width / (len(replicas) + 0.2)  # in points
    for index, (side, outcomes) in enumerate(shown.outcomes.items()):
        slots = np.array([slot for slot, number in enumerate(replicas) if number in outcomes])
        own = [outcomes[replicas[slot]] for slot in slots]
        stop, best = np.array([outcome[1:] for outcome in own], float).reshape(-1, 2).T
        places = slots + bars * width * (index - (len(shown.outcomes) - 1) / 2)
        name = "reference's rule on the subject's losses" if side == "rule" else side
        if bars:
            axes.vlines(places, 0, stop, COLOURS[side], lw=thickness)
            axes.plot([], [], "s", c=COLOURS[side], label=name)
            axes.plot(places, best, "_", c="black", ms=thickness)
        else:
            axes.vlines(places, best, stop, COLOURS[side], lw=0.7, alpha=0.6)
            axes.plot(places, stop, ls="", c=COLOURS[side], label=name, **_RINGS[side])
        if (by_nan := np.array([outcome.status == "nan" for outcome in own], bool)).any():
            axes.plot(places[by_nan], stop[by_nan], "x", c=FAILURE, clip_on=False, label="NaN")
    add_legend(figure)
    axes.set(xlim=(-0.6, len(replicas) - 0.4), ylim=(0, None))
    axes.locator_params("y", integer=True, nbins=5)
    name_axis(axes.yaxis, "epoch")
    _name_replicas(axes.xaxis, replicas)
    caption = "A bar ends at the stop; black marks the best epoch."
    if not bars:
        caption = "A line runs from the best epoch up to the stop."
        caption += " Each ring should hold a dot." * ("rule" in shown.outcomes)
    if "reference" in shown.outcomes:
        caption += " Past the horizon, the free reference may rightly stop elsewhere."
    yield picture("Stopping epochs", caption, figure)


def _functions(shown: PlotData) -> Iterator[Picture]:
    sides = {side: [own for own in every if own] for side, every in shown.functions.items()}
    if not (sides := {side: replicas for side, replicas in sides.items() if replicas}):
        return
    first = next(iter(sides.values()))[0]
    names = [name for name in first if name != "x"][:_MOST_FUNCTIONS]
    of_pdfs = bool(np.all((first["x"] > 0) & (first["x"] <= 1)))
    figure, panels = grid(len(names), 4, 2.2, legend=True)
    for axes, name in zip(panels, names, strict=True):
        for side, replicas in sides.items():
            values = np.array([own[name] for own in replicas], float)
            values[~np.isfinite(values)] = np.nan
            x, colour = replicas[0]["x"], COLOURS[side]
            low, middle, high = np.nanpercentile(values, [16, 50, 84], axis=0)
            axes.fill_between(x, low, high, color=colour, alpha=0.25, lw=0)
            axes.plot(x, middle, "-" if side == "subject" else "--", c=colour, lw=1.3, label=side)
        if of_pdfs:
            axes.set_xscale("log")
            plain_logarithm(axes.xaxis, ticks=4)
        axes.locator_params("y", nbins=4)
        axes.set_title(label(name, 24, lines=1))
    add_legend(figure)
    what = "x·f(x) against x" if of_pdfs else "The output at each point"
    caption = f"{what}, at the returned weights: the median and the central 68% of the replicas."
    if "reference" not in sides:
        caption += " The check ensemble adds the reference's."
    yield picture("PDFs" if of_pdfs else "Fitted functions", caption, figure)
