"""Write `report.html`: one page that needs no other file, no script and no network."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from n3check.core.plot_data import PlotData
from n3check.core.result import CheckResult, Report
from n3check.formats.files import write_text
from n3check.report.text import context_lines, explain, leading, meaning, printable

_LONGEST_TEXT = 20_000
_MOST_ROWS, _MOST_NOTES, _MOST_NIGHTS = 1000, 100, 20


def write_page(report: Report, path: Path) -> None:
    about, shown = report.about, report._plot_data or PlotData()
    try:
        figures, undrawn = _figures(report, shown), ""
    except Exception as error:  # the verdict does not need its pictures
        figures, undrawn = [], f"The pictures could not be drawn: {error!r}"
    closing = context_lines(report, reproducer=False)  # the page has a section for that
    notes = list(about.get("notes") or ())
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES} more notes, in report.json"]
    sides = {side.title(): about[side] for side in ("subject", "reference") if about.get(side)}
    judge = about.get("environment", {})
    # Only what a side's column does not say already.
    own = {
        k: v for k, v in judge.items() if k != "settings" and about.get("subject", {}).get(k) != v
    }
    page = _template().render(
        report=report,
        about=about,
        meaning=meaning(report),
        lead=leading(report),
        context=[Path(about.get("runcard") or "").name, about.get("command"), *closing],
        # A nightly job links to each runcard's page, which holds the checks that passed.
        checks=[c for c in report.checks if c.status != "pass" or "runcards" not in about],
        notes=notes,
        account=[] if "runcards" in about else report.account[:_MOST_ROWS],
        nights={label: nights[-_MOST_NIGHTS:] for label, nights in shown.nights.items()},
        figures=figures,
        undrawn=undrawn,
        coverage=[] if "runcards" in about else list(_coverage(report)),
        outcomes={k: dict(list(own.items())[:_MOST_ROWS]) for k, own in shown.outcomes.items()},
        sides=_side_by_side({title: _facts(side) for title, side in sides.items()}),
        judge=_side_by_side({"n3check itself": _facts(own)}),
        packages=_side_by_side(
            {k: v.get("packages", {}) for k, v in (sides | {"n3check itself": own}).items()}
        ),
        reproducer=_reproducer(about),
    )
    write_text(path, page)


@cache
def _template() -> jinja2.Template:
    engine = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_as_text)
    engine.globals.update(explain=_explain)
    engine.filters.update(link=lambda path: quote(os.fsencode(path)), number=_number)
    return engine.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def _explain(check: CheckResult) -> list[str]:
    """One log, or a spread, has no subject and reference; its summary holds the numbers."""
    return [] if {"findings", "setting"} & check.details.keys() else explain(check)


def _number(value: float | None, digits: int = 3) -> str:
    return "" if value is None else f"{value:.{digits}g}"


def _as_text(value: Any) -> Any:
    """What the template has marked as safe is its own. All else is shortened, and then escaped."""
    if hasattr(value, "__html__"):
        return value
    text = "" if value is None else str(value)
    return printable(text[:_LONGEST_TEXT]) + " …" * (len(text) > _LONGEST_TEXT)


def _figures(report: Report, shown: PlotData) -> list[Any]:
    if not (shown.losses or shown.functions or shown.history or shown.picture):
        return []
    from n3check.report.figures import draw_all  # Matplotlib is slow to import

    return draw_all(report, shown)


def _coverage(report: Report) -> Iterator[tuple[str, str]]:
    for check in report.checks:
        details = check.details
        if "chosen" in details:
            steps, chosen, unchecked = (details[key] for key in ("steps", "chosen", "unchecked"))
            compared = details.get("compared", chosen)
            yield "Steps of the fit", f"{steps:,}"
            yield "Compared with the reference", f"{compared:,} ({compared / steps:.1%})"
            yield "Of those, unchecked", f"{unchecked:,}"
        if margins := details.get("margins"):
            yield "Difference over tolerance", ", ".join(f"{k} {v:.2g}" for k, v in margins.items())
        if horizons := list(details.get("horizons", {}).values()):
            span = " to ".join(map(str, sorted({min(horizons), max(horizons)})))
            yield "Horizon of the free fits", f"epoch {span}"
        if planted := details.get("planted"):
            places = (f"replica {own['replica']} at epoch {own['epoch']}" for own in planted)
            yield "NaNs planted", ", ".join(places)
    for status, label in (("skip", "Checks skipped"), ("error", "Checks that could not tell")):
        if names := [check.name for check in report.checks if check.status == status]:
            yield label, ", ".join(names)


def _facts(place: dict[str, Any]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for key, value in place.items():
        if key != "packages":
            facts |= value if isinstance(value, dict) else {key.replace("_", " "): value}
    return {k: ", ".join(map(str, v)) if isinstance(v, list) else v for k, v in facts.items()}


def _side_by_side(columns: dict[str, dict[str, Any]]) -> tuple[list[str], dict[str, list[Any]]]:
    """The headings and the rows of a table, without those that would be empty."""
    columns = {title: column for title, column in columns.items() if column}
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    rows = {key: [column.get(key) for column in columns.values()] for key in keys}
    return list(columns), {
        k: row for k, row in rows.items() if any(v not in (None, "") for v in row)
    }


def _reproducer(about: dict[str, Any]) -> str:
    try:
        return Path(about["reproducer"]["runcard"]).read_text(encoding="utf-8")
    except (KeyError, OSError, ValueError):
        return ""
