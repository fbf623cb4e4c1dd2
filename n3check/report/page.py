"""Write `report.html`: one page that needs no other file, no script and no network."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from n3check.core.exhibits import Exhibits
from n3check.core.files import write_text
from n3check.core.result import Report
from n3check.report.text import closing_lines, explain, meaning, platform, printable

#: The report's keys that describe a machine, with their headings.
_PLACES = {"subject": "Subject", "reference": "Reference", "environment": "n3check"}
_LONGEST_TEXT = 20_000
_MOST_ROWS = 1000


def write_page(report: Report, folder: Path) -> None:
    about, shown = report.about, report._exhibits or Exhibits()
    lead = next((c for s in ("fail", "error") for c in report.checks if c.status == s), None)
    named = next((c for c in report.checks if c.divergence and c.divergence.cause), None)
    places = {title: about[key] for key, title in _PLACES.items() if about.get(key)}
    try:
        figures, undrawn = _figures(report, shown), ""
    except Exception as error:  # the verdict does not need its pictures
        figures, undrawn = [], f"The pictures could not be drawn: {error!r}"
    page = _template().render(
        report=report,
        about=about,
        meaning=meaning(report),
        lead=named or lead,
        closing=[line for line in closing_lines(report)[:-1] if not line.startswith("smallest")],
        figures=figures,
        undrawn=undrawn,
        coverage=list(_coverage(report)),
        outcomes={k: dict(list(own.items())[:_MOST_ROWS]) for k, own in shown.outcomes.items()},
        places=list(places),
        facts=_side_by_side(list(map(_facts, places.values()))),
        packages=_side_by_side([own.get("packages", {}) for own in places.values()]),
        reproducer=_reproducer(about),
    )
    write_text(folder / "report.html", page)


@cache
def _template() -> jinja2.Template:
    engine = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_as_text)
    engine.globals.update(explain=explain, platform=platform)
    return engine.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def _as_text(value: Any) -> Any:
    """What the template has marked as safe is its own. All else is shortened, and then escaped."""
    if hasattr(value, "__html__"):
        return value
    text = "" if value is None else str(value)
    return printable(text[:_LONGEST_TEXT]) + " …" * (len(text) > _LONGEST_TEXT)


def _figures(report: Report, shown: Exhibits) -> list[Any]:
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
            yield "Horizon of the free fits", f"epoch {min(horizons)} to {max(horizons)}"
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


def _side_by_side(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = {key: [column.get(key) for column in columns] for key in keys}
    return {key: row for key, row in rows.items() if any(v not in (None, "") for v in row)}


def _reproducer(about: dict[str, Any]) -> str:
    try:
        return Path(about["reproducer"]["runcard"]).read_text(encoding="utf-8")
    except (KeyError, OSError):
        return ""
