"""One picture: each seed's curve, each seed's result, and the differences."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from n3check.formats.files import replacing
from n3check.report.drawing import drawing, label
from n3check.workflows.spread.setting import Sample
from n3check.workflows.spread.statistics import Interval
from n3check.workflows.spread.study import Study, intervals

_MOST_POINTS = 2000  # of a curve
_NAME_WIDTH = 26


def write_plot(study: Study, path: Path) -> None:
    sample = study.sample
    with drawing():
        figure = Figure((12, max(3.8, 1 + 0.7 * len(sample.settings))), layout="constrained")
        curves, results, differences = figure.subplots(1, 3, width_ratios=(4, 3, 3))
        _draw_curves(curves, sample)
        _draw_results(results, sample)
        differences.sharey(results)
        _draw_differences(differences, study)
        with replacing(path) as partial:
            figure.savefig(partial, format="png", dpi=120)


def _draw_curves(axes: Axes, sample: Sample) -> None:
    """The scale is that of the seeds that did not diverge. The others are dotted."""
    healthy: list[float] = []
    for index, setting in enumerate(sample.settings):
        for seed in setting.seeds:
            every = len(seed.curve.steps) // _MOST_POINTS + 1
            steps, values = seed.curve.at(slice(None, None, every))
            values = np.clip(values, -1e100, 1e100)
            axes.plot(
                steps, values, ":" if seed.diverged else "-", c=f"C{index}", lw=0.8, alpha=0.6
            )
            healthy += [] if seed.diverged else values[abs(values) < 1e100].tolist()
    if healthy and (low := min(healthy)) < (high := max(healthy)):
        if 0 < 10 * low < high:
            axes.set(yscale="log", ylim=(low / 1.5, high * 3))
        else:
            axes.set(ylim=(low - (high - low) / 20, high + (high - low) / 4))
    dotted = any(setting.divergences[0] for setting in sample.settings)
    title = "Each seed" + " (dotted: diverged)" * dotted
    axes.set(xlabel=sample.axes[0], ylabel=label(sample.axes[1]), title=title)


def _draw_results(axes: Axes, sample: Sample) -> None:
    labels = []
    for index, setting in enumerate(sample.settings):
        heights = index - 0.18 + np.linspace(-0.08, 0.08, len(setting.values))
        axes.plot(setting.values, heights, ".", c=f"C{index}", alpha=0.6)
        _draw_interval(axes, intervals(setting)["mean"], index + 0.08, index)
        diverged = "{} of {} diverged".format(*setting.divergences)
        labels.append(f"{label(setting.name, _NAME_WIDTH)}\n{diverged}")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=label(sample.metric))
    axes.set_title("Mean, with 95% interval")
    axes.locator_params("x", nbins=5)


def _draw_differences(axes: Axes, study: Study) -> None:
    baseline = study.sample.settings[0]
    name = f"against {baseline.name}"
    axes.axvline(0, c="grey", lw=0.8)
    if study.effect and study.differences:
        size = study.effect.absolute(baseline.values.mean())
        axes.axvspan(-size, size, color="0.92", zorder=0)
        name += f" (grey: within {study.effect})"
    for index, setting in enumerate(study.sample.settings):
        if found := study.differences.get(setting.name):
            _draw_interval(axes, found.interval, index, index)
    axes.set(xlabel=label(name, 40), title="Difference, with 95% interval")
    axes.tick_params(labelleft=False)
    axes.locator_params("x", nbins=5)


def _draw_interval(axes: Axes, interval: Interval | None, height: float, colour: int) -> None:
    if interval:
        half = interval.high - interval.estimate
        axes.errorbar(interval.estimate, height, xerr=half, fmt="o", c=f"C{colour}", capsize=4)
