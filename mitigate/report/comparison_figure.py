"""Accuracy against disparity, with the Pareto front."""

import math
import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from mitigate.comparison.measures import MEAN_ACCURACY, Measure
from mitigate.comparison.results import Row, Section
from mitigate.report import comparison_text as text
from mitigate.report.figures import COLOURS, INK, MUTED, new_figure

FRONT, LEVELLING = COLOURS[:2]
LEGEND_COLUMNS, LABEL_WIDTH = 3, 50
# Bars may reach this many times the means' range beyond it, so that the points stay apart.
BAR_ROOM = 1.0
# More methods' bars would hide the points. Then only the baseline and the front have them.
MOST_WITH_BARS = 12


def pareto_figure(section: Section) -> Figure | None:
    """None if no method has both figures. Points carry their rows' numbers."""
    measures = section.disparity, MEAN_ACCURACY
    rows = {
        place: row
        for place, row in enumerate(section.rows, 1)
        if all(measure in row.means for measure in measures)
    }
    if not rows:
        return None
    x, y = (np.array([_with_ends(row, measure) for row in rows.values()]) for measure in measures)
    few = len(rows) <= MOST_WITH_BARS
    barred = np.array([few or row.on_front or row is section.baseline for row in rows.values()])
    for values in (x, y):
        values[~barred, 1:] = values[~barred, :1]
    labels = [
        textwrap.fill(_label(place, row, section), LABEL_WIDTH, subsequent_indent="    ")
        for place, row in rows.items()
    ]
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / LEGEND_COLUMNS)
    figure, axes = new_figure(inches=(11, (5.2 if few else 7) + 0.2 * lines))
    if section.disparity.is_ratio:
        axes.set(xscale="log", xlim=np.exp(_limits(np.log(x))))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.2, 1.5, 2, 3, 5, 7)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set(xlim=_limits(x))
    axes.set(ylim=_limits(y))
    axes.hlines(y[:, 0], *x[:, 1:].clip(*axes.get_xlim()).T, color=MUTED, lw=0.8, alpha=0.45)
    axes.vlines(x[:, 0], *y[:, 1:].clip(*axes.get_ylim()).T, color=MUTED, lw=0.8, alpha=0.45)
    front = sorted((x[i, 0], y[i, 0]) for i, row in enumerate(rows.values()) if row.on_front)
    steps = "steps-pre" if section.disparity.higher_is_better else "steps-post"
    handles: list[Line2D] = []
    for index, (place, row) in enumerate(rows.items()):
        point = x[index, 0], y[index, 0]
        colour = LEVELLING if row.levelling else FRONT if row.on_front else MUTED
        marker = "s" if row is section.baseline else "D" if row.calibrated else "o"
        face = colour if row.on_front else "white"
        layer = 3 + index + len(rows) * barred[index]
        handles += axes.plot(*point, marker, ms=13, mec=colour, mfc=face, mew=1.2, zorder=layer)
        ink = "white" if row.on_front else INK
        axes.text(*point, place, color=ink, size=8, ha="center", va="center", zorder=layer + 0.5)
    handles += axes.plot(*zip(*front, strict=True), color=FRONT, drawstyle=steps, lw=1.4)
    key = [f"Bars: 95% intervals{'' if few else ' of the baseline and the front'}."]
    key += ["† One seed."] * any(len(row.runs) == 1 for row in rows.values())
    key += ["Orange: levels down, or may."] * any(row.levelling for row in rows.values())
    figure.legend(
        handles,
        [*labels, "Pareto front of the means (filled)"],
        title="  ".join(key),
        loc="outside lower center",
        ncols=LEGEND_COLUMNS,
        frameon=False,
        fontsize=8.5,
        title_fontsize=9,
        markerscale=0.6,
    )
    fairer = "higher" if section.disparity.higher_is_better else "lower"
    axes.set_xlabel(f"{text.header(section.disparity)} ({fairer} is more even)")
    axes.set_ylabel("Mean ten-fold accuracy, %")
    axes.set_title(textwrap.fill(text.heading(section), 100), loc="left")
    return figure


def _label(place: int, row: Row, section: Section) -> str:
    baseline = " (baseline)" * (row is section.baseline)
    return f"{place}. {row.label}{baseline}{text.DAGGER * (len(row.runs) == 1)}"


def _with_ends(row: Row, measure: Measure) -> np.ndarray:
    mean = row.means[measure]
    low, high = mean.interval or (mean.value, mean.value)
    return text.scale(measure) * np.array([mean.value, low, np.inf if high is None else high])


def _limits(values: np.ndarray) -> tuple[float, float]:
    """From (methods, 3): the mean and both ends."""
    means = values[:, 0]
    arms = np.abs(values[:, 1:] - means[:, None])
    room = max(BAR_ROOM * np.ptp(means), np.median(arms[np.isfinite(arms)]), 1e-3)
    low, high = max(values.min(), means.min() - room), min(values.max(), means.max() + room)
    pad = 0.05 * (high - low) or room
    return low - pad, high + pad
