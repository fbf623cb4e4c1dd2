"""What all pictures share. They are PNGs, whose size does not grow with replicas or epochs."""

import base64
import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from n3check.core.plot_data import Curve
from n3check.report.text import printable

COLOURS = {"subject": "#3b82c4", "reference": "#e07b00", "rule": "#8a6bbe"}
FAILURE, DOUBT = "#b3261e", "#e0a100"
_WIDTH, _DPI = 11.0, 120
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.45",
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "font.size": 9,
    "xtick.color": "0.3",
    "ytick.color": "0.3",
}


class Picture(NamedTuple):
    title: str
    caption: str
    base64: str


@contextmanager
def drawing() -> Iterator[None]:
    """The user's own style, such as TeX for all text, does not apply."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about letters that the font lacks
        with np.errstate(all="ignore"):
            yield


def grid(count: int, columns: int, height: float, legend: int = 0) -> tuple[Figure, list[Axes]]:
    """With fixed margins, since finding the tightest takes longer than drawing.

    `height` is a row's, in inches. `legend` is the number of lines to leave free for one.
    """
    columns = min(columns, count)
    rows, top = -(-count // columns), 0.3 + 0.22 * legend
    figure = Figure((_WIDTH, total := rows * height + top - 0.25), _DPI)
    spacing = {"hspace": 0.75 / (height - 0.75), "wspace": 0.075 * columns}
    cells = figure.add_gridspec(
        rows, columns, left=0.07, right=0.985, top=1 - top / total, bottom=0.48 / total, **spacing
    )
    panels = [figure.add_subplot(cells[divmod(index, columns)]) for index in range(count)]
    for axes in panels:  # likewise
        axes.xaxis.set_label_coords(0.5, -0.27 / (height - 0.75))
        axes.yaxis.set_label_coords(-0.055 * columns, 0.5)
    return figure, panels


def name_axis(axis: Axis, name: str) -> None:
    axis.set_label_text(name, color="0.3")


def add_legend(figure: Figure, columns: int = 6) -> None:
    """One for all panels, above them, where it hides no curve."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(name, handle)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0.05, 1), "borderaxespad": 0}
    figure.legend(list(entries.values()), list(entries), ncols=columns, frameon=False, **place)


def picture(title: str, caption: str, figure: Figure) -> Picture:
    FigureCanvasAgg(figure).print_png(file := io.BytesIO(), pil_kwargs={"compress_level": 1})
    return Picture(title, caption, base64.b64encode(file.getvalue()).decode())


def plain_logarithm(axis: Axis, ticks: int = 6) -> None:
    """Formulas as labels and minor ticks are slow to lay out."""
    if axis.get_scale() == "log":
        low, high = sorted(axis.get_view_interval())
        axis.set_major_locator(
            LogLocator(subs=(1, 3) if high < 200 * low else (1,), numticks=ticks)
        )
    axis.set_major_formatter(FuncFormatter(lambda value, _: _short(value)))
    axis.set_minor_locator(NullLocator())


def _short(value: float) -> str:
    digits, _, exponent = format(value, ".0e" if 0 < value < 1e-3 else ".5g").partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


def label(text: str, width: int = 52, lines: int = 3) -> str:
    """A dollar in the user's text starts no formula."""
    text = printable(text).replace("\n", " ")
    if lines == 1:  # names of metrics and files differ at their ends
        text = text if len(text) <= width else f"…{text[1 - width :]}"
    else:
        text = "\n".join(textwrap.wrap(text, width, max_lines=lines, placeholder="…"))
    return text.replace("$", r"\$")


def thinned(curve: Curve, bins: int, *, logarithmic: bool = False) -> Curve:
    """The lowest and the highest point of each bin, so that no spike is lost."""
    steps, values = curve
    values = np.where(abs(values.astype(float)) < 1e100, values, np.nan)
    if len(steps) <= 2 * bins:
        return Curve(steps, values)
    spacing = np.geomspace if logarithmic else np.linspace
    starts = np.unique(spacing(1, len(steps), bins).astype(int)) - 1
    low, high = (extreme.reduceat(values, starts) for extreme in (np.fmin, np.fmax))
    ends = np.append(starts[1:], len(steps)) - 1
    falls = values[starts] > values[ends]  # in the curve's own direction, or it would zigzag
    pairs = np.where(falls, [high, low], [low, high])
    return Curve(np.ravel([steps[starts], steps[ends]], "F"), pairs.ravel("F"))
