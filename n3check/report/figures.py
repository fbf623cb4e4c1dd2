"""The page's pictures. They are PNGs, whose size does not grow with replicas or epochs."""

import base64
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from n3check.core.exhibits import Curve, Exhibits
from n3check.core.result import Divergence, Report
from n3check.report.drawing import drawing, label, thinned

_WIDTH, _DPI = 11.0, 130
_COLOURS = {"subject": "#1f66b3", "reference": "#e07b00", "rule": "#e07b00"}
_FAILURE = "#b3261e"
_PANELS, _MOST_OVERLAID, _MOST_FUNCTIONS = 4, 200, 12
_MAP_COLUMNS, _MAP_ROWS = 300, 200


class Picture(NamedTuple):
    title: str
    caption: str
    base64: str


def draw_all(report: Report, shown: Exhibits) -> list[Picture]:
    found = [check.divergence for check in report.checks if check.divergence]
    failure = next((own for own in found if own.epoch is not None), None)
    horizons = {n: h for c in report.checks for n, h in c.details.get("horizons", {}).items()}
    with drawing():
        pictures = [
            *_losses(shown, horizons, failure),
            *_margins(shown),
            *_stops(shown),
            *_functions(shown),
            *_history(shown),
        ]
    if shown.picture:
        pictures.append(Picture("Seeds", "", base64.b64encode(shown.picture.read_bytes()).decode()))
    return pictures


def _grid(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """With fixed margins, since finding the tightest takes longer than drawing."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((_WIDTH, total := rows * height + 0.3))
    spacing = {"hspace": 0.5, "wspace": 0.07 * columns, "left": 0.075, "right": 0.985}
    grid = figure.add_gridspec(rows, columns, top=1 - 0.35 / total, bottom=0.52 / total, **spacing)
    return figure, [figure.add_subplot(grid[divmod(index, columns)]) for index in range(count)]


def _picture(title: str, caption: str, figure: Figure) -> Picture:
    figure.savefig(file := io.BytesIO(), format="png", dpi=_DPI)
    return Picture(title, caption, base64.b64encode(file.getvalue()).decode())


def _plain_logarithm(axis: Any) -> None:
    """Formulas as labels and minor ticks are slow to lay out."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _scale(axes: Axes, curves: list[Curve]) -> None:
    values = np.concatenate([curve.values[np.isfinite(curve.values)] for curve in curves])
    if values.size and 0 < 30 * values.min() < values.max():
        axes.set_yscale("log")
        _plain_logarithm(axes.yaxis)


def _losses(
    shown: Exhibits, horizons: dict[int, int], failure: Divergence | None
) -> Iterator[Picture]:
    if not (keys := list(shown.losses.get("subject", ()))):
        return
    of_replicas = isinstance(keys[0], int)
    culprit = failure and (failure.replica if of_replicas else failure.quantity)
    chosen = sorted(keys, key=lambda key: key != culprit)[:_PANELS]
    groups = [[key] for key in chosen]
    if of_replicas and len(keys) > _PANELS:
        groups[-1] = keys[:_MOST_OVERLAID]
    figure, panels = _grid(len(groups), 2, 2.9)
    for axes, group in zip(panels, groups, strict=True):
        _draw_losses(axes, shown, group, horizons)
        if failure and failure.epoch is not None and group == [culprit]:
            axes.axvline(failure.epoch, c=_FAILURE, lw=1.2, label="first finding")
    panels[0].legend(frameon=False, fontsize=8.5, loc="upper right")
    if not of_replicas:
        rest = f"{len(chosen)} of {len(keys)} metrics, the losses first. " * (len(keys) > _PANELS)
        yield _picture("Curves", f"{rest}A cross marks a value that is not finite.", figure)
        return
    caption = "Past the horizon, rounding alone parts two right fits. " * bool(horizons)
    caption += "Dots are single steps of the reference from the subject's state." * bool(
        shown.stepped
    )
    yield _picture("Validation loss", caption, figure)


def _draw_losses(axes: Axes, shown: Exhibits, keys: list[Any], horizons: dict[int, int]) -> None:
    alone, of_replicas, drawn = len(keys) == 1, isinstance(keys[0], int), []
    for side, style in (("subject", "-"), ("reference", "--")):
        for whole in (own[k] for k in keys if k in (own := shown.losses.get(side, {}))):
            drawn.append(curve := thinned(whole, 700 if alone else 150, logarithmic=of_replicas))
            look = {"c": _COLOURS[side], "lw": 1.3 if alone else 0.5, "alpha": 1 if alone else 0.35}
            axes.plot(*curve, style + "." * (len(curve.steps) < 3), label=side, **look)  # type: ignore[arg-type]
            if (broken := whole.steps[~np.isfinite(whole.values)]).size:
                broken = broken[:: len(broken) // 100 + 1]
                top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
                axes.plot(broken, np.ones(len(broken)), "x", c=_FAILURE, ms=5, **top)  # type: ignore[arg-type]
    if alone and (stepped := shown.stepped.get(keys[0])):
        dots = list(stepped), list(stepped.values())
        axes.plot(*dots, ".", c=_COLOURS["reference"], ms=3, label="reference, one step")
    if marks := [horizons[key] for key in keys if key in horizons]:
        axes.axvline(float(np.median(marks)), c="0.35", ls=":", label="horizon")
        axes.axvspan(min(marks), max(marks), color="0.92", lw=0, zorder=0)
    if of_replicas:
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xlim(left=-0.2)
        _plain_logarithm(axes.xaxis)
    _scale(axes, drawn)
    name = f"replica {keys[0]}" if of_replicas else label(keys[0], 50)
    axes.set_title(name if alone else f"{len(keys)} replicas", fontsize=10)
    axes.set_xlabel(shown.unit, labelpad=1)


def _margins(shown: Exhibits) -> Iterator[Picture]:
    if not shown.margins:
        return
    replicas: list[Any] = list(shown.losses.get("subject") or shown.margins)
    epochs = max(max(epoch for own in shown.margins.values() for epoch in own) + 1, 10)
    rows, columns = min(len(replicas), _MAP_ROWS), min(epochs, _MAP_COLUMNS)
    cells = np.full((rows, columns), np.nan)
    for slot, number in enumerate(replicas):
        for epoch, margin in shown.margins.get(number, {}).items():
            cell = slot * rows // len(replicas), epoch * columns // epochs
            cells[cell] = np.fmax(cells[cell], max(margin, 1e-3))
    figure, (axes,) = _grid(1, 1, min(1.7 + 0.03 * rows, 5))
    extent = (-0.5, epochs - 0.5, len(replicas) - 0.5, -0.5)
    look = {"cmap": "viridis_r", "norm": LogNorm(1e-3, 1), "interpolation": "nearest"}
    image = axes.imshow(np.minimum(cells, 1), aspect="auto", extent=extent, **look)  # type: ignore[arg-type]
    beyond = [(e, replicas.index(n)) for n, o in shown.margins.items() for e in o if o[e] > 1]
    if beyond:
        axes.plot(*zip(*beyond, strict=True), "X", c=_FAILURE, mec="white", ms=11, clip_on=False)
    axes.set(xlabel="epoch", ylabel="replica", facecolor="0.94")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _name_replicas(axes.yaxis, replicas)
    _plain_logarithm(figure.colorbar(image, fraction=0.05, pad=0.015).ax.yaxis)
    caption = (
        "The worst quantity of the worst step in each cell. A cross is beyond its tolerance: a "
        "failure, or a step that is unchecked. Grey was not compared; the check ends at a failure."
    )
    yield _picture("Difference over tolerance", caption, figure)


def _name_replicas(axis: Any, replicas: list[Any]) -> None:
    slots = range(0, len(replicas), -(-len(replicas) // 10))
    axis.set_ticks(slots, [str(replicas[slot]) for slot in slots])


def _stops(shown: Exhibits) -> Iterator[Picture]:
    if not (replicas := list(shown.outcomes.get("subject", ()))):
        return
    figure, (axes,) = _grid(1, 1, 2.9)
    width = 0.8 / len(shown.outcomes)
    for index, (side, outcomes) in enumerate(shown.outcomes.items()):
        slots = np.array([slot for slot, number in enumerate(replicas) if number in outcomes])
        stop, best = np.array([outcomes[replicas[slot]][1:] for slot in slots], float).T
        places = slots - 0.4 + width * (index + 0.5)
        name = {"rule": "reference's rule on the subject's losses"}.get(side, side)
        colour = "#6b4a9e" if side == "reference" and "rule" in shown.outcomes else _COLOURS[side]
        thickness = min(700 * width / len(replicas), 26)
        axes.vlines(places, 0, stop, colour, lw=thickness, label=name)
        axes.plot(places, best, "_", c="black", ms=thickness)
    legend = axes.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 0.98))
    for line in legend.get_lines():
        line.set_linewidth(5)
    axes.set(xlabel="replica", ylabel="epoch", xlim=(-0.6, len(replicas) - 0.4), ylim=(0, None))
    _name_replicas(axes.xaxis, replicas)
    yield _picture("Stopping epochs", "A bar ends at the stop; black marks the best epoch.", figure)


def _functions(shown: Exhibits) -> Iterator[Picture]:
    sides = {side: own for side, own in shown.functions.items() if own}
    if not sides:
        return
    names = [name for name in next(iter(sides.values()))[0] if name != "x"][:_MOST_FUNCTIONS]
    x = next(iter(sides.values()))[0]["x"]
    of_pdfs = bool(np.all((x > 0) & (x <= 1)))
    figure, panels = _grid(len(names), 4, 2.2)
    for axes, name in zip(panels, names, strict=True):
        for side, replicas in sides.items():
            values = np.array([own[name] for own in replicas], float)
            values[~np.isfinite(values)] = np.nan
            low, middle, high = np.nanpercentile(values, [16, 50, 84], axis=0)
            axes.fill_between(replicas[0]["x"], low, high, color=_COLOURS[side], alpha=0.25, lw=0)
            axes.plot(replicas[0]["x"], middle, c=_COLOURS[side], lw=1.2, label=side)
        if of_pdfs:
            axes.set_xscale("log")
            _plain_logarithm(axes.xaxis)
            axes.locator_params("x", numticks=4)
        axes.set_title(label(name, 24), fontsize=10)
        axes.tick_params(labelsize=8)
    panels[0].legend(frameon=False, fontsize=8.5)
    what = "x·f(x) against x" if of_pdfs else "The output at each point"
    caption = f"{what}, at the returned weights: the median and the central 68% of the replicas."
    if "reference" not in sides:
        caption += " The check `ensemble` adds the reference's."
    yield _picture("PDFs" if of_pdfs else "Fitted functions", caption, figure)


def _history(shown: Exhibits) -> Iterator[Picture]:
    if not shown.history:
        return
    figure, panels = _grid(len(shown.history), 2, 3.2)
    for axes, (quantity, curves) in zip(panels, shown.history.items(), strict=True):
        for runcard, curve in curves.items():
            axes.plot(*curve, ".-", label=" " + label(runcard, 40))
        axes.set(title=quantity, ylim=(0, None))
        axes.tick_params("x", labelsize=7, rotation=20)
    panels[0].legend(frameon=False, fontsize=8.5)
    yield _picture("History", "Each nightly job so far. Speed includes compiling.", figure)
