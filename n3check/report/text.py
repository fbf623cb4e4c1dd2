"""Put results into words, for a terminal or for pytest."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from n3check.core.result import CheckResult, Divergence, Report

_SIZES = ("replicas", "datasets", "epochs")
_LOG_LINES, _WHY_WIDTH, _ACCOUNT_LINES = 16, 160, 12
_LOST_OUTPUT = (
    "warning: parallel n3fit failed after its training, and left no fit; the verdict is of the "
    "training alone"
)
_MEANING = {
    "agree": "no check found a difference",
    "disagree": "the subject is not the fit that the reference trains",
    "untested": "n3check could not tell",
}
_TRAITS = {
    "neighbours": "depends on the other replicas",
    "slot": "depends on the position in the stack",
    "earlier fit": "depends on an earlier fit in the process",
    "precision": "depends on the precision",
    "constant factor": "a constant factor",
    "lag": "a lag",
}


def printable(text: str) -> str:
    """Keep a name from a user's file from steering the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def result_lines(result: CheckResult, status: str | None = None) -> list[str]:
    """A result in full. `status` is its status as shown, if that has colour."""
    heading = f"{result.name:10}  {status or result.status.ljust(5)}  {printable(result.summary)}"
    return [heading, *(f"    {line}" for line in explain(result))]


def without_repeats(result: CheckResult, earlier: Iterable[CheckResult]) -> CheckResult:
    """A diagnosis that an earlier check has shown in full is only named."""
    found = result.divergence
    if not (found and found.cause):
        return result
    for check in earlier:
        known = check.divergence
        if known and (known.cause, known.experiments) == (found.cause, found.experiments):
            meaning = f"see `{check.name}` above."
            advice = meaning if found.advice in (known.advice, found.meaning) else found.advice
            brief = replace(found, meaning=meaning, advice=advice, experiments=())
            return replace(result, divergence=brief)
    return result


def explain(result: CheckResult) -> list[str]:
    """The lines under a result's summary: a failure's values and advice, or a crash's log."""
    table = [printable(line) for line in result.details.get("table", ())]
    if result.divergence:
        return [*map(printable, _divergence_lines(result.divergence)), *table]
    return table or printable(result.details.get("log", "")).strip().splitlines()[-_LOG_LINES:]


def _divergence_lines(divergence: Divergence) -> Iterator[str]:
    element = "" if divergence.element is None else f"  (element {divergence.element})"
    digits = 9 if _number(divergence.subject, 9) != _number(divergence.reference, 9) else 17
    yield f"subject     {_number(divergence.subject, digits)}{element}"
    yield f"reference   {_number(divergence.reference, digits)}"
    if divergence.difference is not None:
        yield f"difference  {divergence.difference:.3g}"
    if divergence.tolerance is not None:
        yield f"tolerance   {divergence.tolerance:.3g}{'' if divergence.tolerance else ' (exact)'}"
    if divergence.place and divergence.phase:
        phase = "" if divergence.phase == divergence.place else f" ({divergence.phase})"
        yield f"place       {divergence.place}{phase}"
    if divergence.stage:
        yield f"stage       {divergence.stage}"
    if divergence.traits:
        yield f"kind        {', '.join(_TRAITS[trait] for trait in divergence.traits)}"
    if divergence.cause:
        yield from _paragraph("cause", f"{divergence.cause}: {divergence.meaning}")
    for experiment in divergence.experiments:
        yield from _paragraph("experiment", experiment)
    if divergence.ruled_out and not divergence.cause:
        yield from _paragraph("ruled out", ", ".join(divergence.ruled_out))
    if divergence.advice != divergence.meaning:
        yield from _paragraph("next", divergence.advice)
    for other in divergence.others:
        yield f"and independently of that, {other.headline}"
        yield from _divergence_lines(other)


def _paragraph(label: str, text: str) -> list[str]:
    indents = {"initial_indent": f"{label:12}", "subsequent_indent": " " * 12}
    return textwrap.wrap(text, 86, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _number(value: float | str | None, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "none" if value is None else str(value)


def platform(environment: dict[str, Any]) -> str:
    if path := environment.get("folder") or environment.get("log"):
        return printable(path)
    device = str(environment.get("device")).upper()
    card = f" ({environment.get('device_name')})" if device == "GPU" else ""
    if unused := environment.get("unused_gpu"):
        card = f", since it cannot use the {unused} (--device gpu says why)"
    program = f"{environment['program']} with " if "program" in environment else ""
    return printable(f"{program}{environment.get('backend')} on the {device}{card}")


def account_lines(report: Report) -> list[str]:
    """What the checks did not compare, with the doubts first. Their summaries say the rest."""
    entries = dict.fromkeys(e for check in report.checks for e in check.account)
    shown = [
        e for fate in ("unexplained", "assumed", "left out") for e in entries if e.fate == fate
    ]
    lines = [printable(f"{entry.fate:11}  {entry}") for entry in shown[:_ACCOUNT_LINES]]
    if more := len(shown) - len(lines):
        lines.append(f"and {more} more entries, which report.json lists")
    return lines


def closing_lines(report: Report) -> list[str]:
    """What was not compared, where each side ran, and then the verdict."""
    return [*account_lines(report), *context_lines(report), verdict_line(report)]


def context_lines(report: Report, *, reproducer: bool = True) -> list[str]:
    sides = [side for side in ("subject", "reference") if side in report.about]
    lines = ["; ".join(f"{s}: {platform(report.about[s])}" for s in sides)] if sides else []
    if fault := report.about.get("fault"):
        lines.append(f"planted fault: {fault}")
    if reproducer and (case := report.about.get("reproducer")):
        size = ", ".join(f"{key} {case[key]}" for key in _SIZES if key in case)
        lines.append(printable(f"smallest case that still fails ({size}):\n    {case['command']}"))
    for found, label in ((True, "accepted"), (False, "accepted, but not found")):
        causes = [c for c, seen in report.about.get("xfail", {}).items() if seen == found]
        if causes and (found or report.verdict != "untested"):
            lines.append(f"{label}: {', '.join(causes)}")
    if "lost_output" in report.about.get("subject", {}):
        lines.append(_LOST_OUTPUT)
    if problem := report.about.get("unwritten"):
        lines.append(printable(problem))
    return lines


def verdict_line(report: Report) -> str:
    skipped = [check.name for check in report.checks if check.status == "skip"]
    note = f" (skipped: {', '.join(skipped)})" if skipped else ""
    return f"verdict: {report.verdict}: {meaning(report)}{note}"


def leading(report: Report) -> CheckResult | None:
    """The check that best explains the verdict: one with a cause, a failure, or an error."""
    wrong = [c for status in ("fail", "error") for c in report.checks if c.status == status]
    return next((c for c in wrong if c.divergence and c.divergence.cause), next(iter(wrong), None))


def overview(report: Report) -> dict[str, Any]:
    """One line of a table of runcards."""
    why = None
    if lead := leading(report):
        why = (lead.divergence and lead.divergence.cause) or lead.summary.partition("\n")[0]
        why = why[:_WHY_WIDTH] + "…" * (len(why) > _WHY_WIDTH)
    margins = (c.details["margins"]["median"] for c in report.checks if "margins" in c.details)
    return {
        "verdict": report.verdict,
        "why": why,
        "subject": platform(report.about["subject"]) if "subject" in report.about else None,
        "median_margin": next(margins, None),
        "milliseconds_per_epoch": report.about.get("milliseconds_per_epoch"),
    }


def meaning(report: Report) -> str:
    words = (_MEANING | report.about.get("meanings", {}))[report.verdict]
    accepts = report.verdict == "agree" and any(report.about.get("xfail", {}).values())
    return printable(words) + " but those accepted" * accepts
