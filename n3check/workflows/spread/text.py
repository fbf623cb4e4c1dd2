"""The table of settings, for a terminal."""

from n3check.core.result import CheckResult
from n3check.core.words import aligned
from n3check.report.text import printable
from n3check.workflows.spread.setting import Sample, Setting
from n3check.workflows.spread.statistics import MOST_SEEDS, POWER
from n3check.workflows.spread.study import intervals


def table_lines(sample: Sample) -> list[str]:
    rows = [("setting", "mean", "seed noise", "diverged"), *map(_row, sample.settings)]
    title = f"{printable(sample.metric)}, with 95% intervals{'; seeds are paired' * sample.paired}"
    return [title, *aligned(rows), ""]


def _row(setting: Setting) -> tuple[str, str, str, str]:
    mean, noise, rate = intervals(setting).values()
    assert rate
    diverged = "{} of {}".format(*setting.divergences) + f" ({rate.low:.0%} to {rate.high:.0%})"
    if not (mean and noise):
        return printable(setting.name), "".join(f"{v:.5g}" for v in setting.values), "", diverged
    share = f" = {noise.estimate / abs(mean.estimate):.1%}" if mean.estimate else ""
    return (
        printable(setting.name),
        f"{mean.estimate:.5g} ± {mean.high - mean.estimate:.2g}",
        f"{noise.estimate:.3g}{share} ({noise.low:.2g} to {noise.high:.2g})",
        diverged,
    )


def seeds_line(result: CheckResult) -> str:
    counts = (
        f"{count if count < MOST_SEEDS else 'over a million'} for {effect}"
        for effect, count in result.details["seeds_needed"].items()
    )
    return f"    seeds of each that find an effect with {POWER:.0%} chance: {', '.join(counts)}"
