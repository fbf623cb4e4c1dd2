"""What all pictures share."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np

from n3check.core.exhibits import Curve
from n3check.report.text import printable

_STYLE = {"text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # about letters that the font lacks
        yield


def label(text: str, width: int = 52) -> str:
    """A dollar in the user's text starts no formula."""
    lines = textwrap.wrap(printable(text), width, max_lines=3, placeholder="…")
    return "\n".join(lines).replace("$", r"\$")


def thinned(curve: Curve, bins: int, *, logarithmic: bool = False) -> Curve:
    """The lowest and the highest point of each bin, so that no spike is lost."""
    steps, values = curve
    values = np.where(abs(values.astype(float)) < 1e100, values, np.nan)
    if len(steps) <= 2 * bins:
        return Curve(steps, values)
    spacing = np.geomspace if logarithmic else np.linspace
    starts = np.unique(spacing(1, len(steps), bins).astype(int)) - 1
    extremes = [extreme.reduceat(values, starts) for extreme in (np.fmin, np.fmax)]
    return Curve(np.repeat(steps[starts], 2), np.stack(extremes, axis=1).ravel())
