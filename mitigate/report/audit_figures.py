"""The charts of one attribute's audit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from mitigate.fairness.schema import AttributeAudit, Curves, Method, OperatingPoint
from mitigate.report.audit_text import in_file_units, point_name, score_name
from mitigate.report.figures import COLOURS, INK, MUTED, GroupStyle, group_styles, new_figure

MOST_GROUPS_DRAWN = 16
WIDTH_INCHES = 10
LONGEST_LABEL = 44
THRESHOLD_LINE: dict[str, Any] = {"color": INK, "linewidth": 0.9, "linestyle": ":"}


class AttributeFigures:
    """Draws the groups with the most pairs, since more curves than that cannot be told apart."""

    def __init__(self, attribute: AttributeAudit, method: Method) -> None:
        groups = attribute["groups"]
        largest = sorted(groups, key=lambda g: -groups[g]["genuine"] - groups[g]["impostor"])
        self.groups = [name for name in groups if name in largest[:MOST_GROUPS_DRAWN]]
        self.styles: dict[str, GroupStyle] = group_styles(self.groups)
        self.points = [p for p in attribute["operating_points"] if p["threshold"] is not None]
        self.method = method

    def rates(self, point: OperatingPoint) -> Figure:
        """Each group's FMR and FNMR with its interval."""
        height = 0.75 + 0.3 * len(self.groups)
        figure, panels = new_figure(1, 2, (WIDTH_INCHES, height), sharey=True)
        for row, name in enumerate(self.groups):
            rates, style = point["groups"][name], self.styles[name]
            estimates = (rates["fmr"], rates["fnmr"])
            intervals = (rates["fmr_interval"], rates["fnmr_interval"])
            for axes, rate, interval in zip(panels, estimates, intervals, strict=True):
                axes.plot(_percents([rate]), row, style.marker, color=style.color, clip_on=False)
                if interval is not None:
                    axes.plot(_percents(interval), [row, row], color=style.color, linewidth=2)
        pooled = (point["pooled"]["fmr"], point["pooled"]["fnmr"])
        for axes, rate, label in zip(panels, pooled, ("FMR %", "FNMR %"), strict=True):
            if rate is not None:
                axes.axvline(100 * rate, **THRESHOLD_LINE)
            axes.set(xlabel=label, xlim=(0, None), ylim=(len(self.groups) - 0.5, -0.5))
            axes.set_yticks(range(len(self.groups)), map(_label, self.groups))
            axes.tick_params(axis="y", labelcolor=INK, labelsize=10, length=0, pad=9)
        return figure

    def det(self, curves: Curves) -> Figure:
        figure, axes = new_figure(inches=(WIDTH_INCHES, 5))
        drawn = [name for name in self.groups if name in curves["det"]]
        for name in drawn:
            curve, style = curves["det"][name], self.styles[name]
            fmr, fnmr = _positive(curve["fmr"]), _positive(curve["fnmr"])
            axes.plot(fmr, fnmr, color=style.color, linestyle=style.linestyle)
            reached = [point["groups"][name] for point in self.points]
            fmr, fnmr = (
                _positive([r["fmr"] for r in reached]),
                _positive([r["fnmr"] for r in reached]),
            )
            axes.plot(fmr, fnmr, style.marker, color=style.color, markersize=8, mec="white")
        _logarithmic(axes, "x", "FMR %")
        _logarithmic(axes, "y", "FNMR %")
        self._legend(figure, drawn)
        return figure

    def distributions(self, curves: Curves) -> Figure:
        histograms = curves["histograms"]
        edges = self._in_file_units(histograms["edges"])
        columns = 2 if len(self.groups) in (1, 2, 4) else 3
        rows = math.ceil(len(self.groups) / columns)
        figure, panels = new_figure(
            rows, columns, (WIDTH_INCHES, 0.7 + 1.9 * rows), sharex=True, squeeze=False
        )
        for axes, name in zip(panels.flat, self.groups, strict=False):
            impostor, genuine = histograms["impostor"][name], histograms["genuine"][name]
            axes.stairs(_percents(impostor), edges, fill=True, color="#b8c2cc", label="Impostor")
            axes.stairs(_percents(genuine), edges, color=COLOURS[0], lw=1.6, label="Genuine")
            self._mark_thresholds(axes)
            axes.set_title(_label(name), loc="left")
            axes.tick_params(labelbottom=True)
        for axes in panels.flat[len(self.groups) :]:
            axes.remove()
        figure.supxlabel(score_name(self.method).capitalize(), fontsize=10, color=INK)
        figure.supylabel("% of pairs of that kind", fontsize=10, color=INK)
        handles, labels = panels.flat[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside upper right", ncols=2, frameon=False)
        return figure

    def sweep(self, curves: Curves) -> Figure:
        sweep = curves["sweep"]
        thresholds = self._in_file_units(sweep["threshold"])
        figure, panels = new_figure(2, 2, (WIDTH_INCHES, 6.4), sharex=True)
        marker_step = len(thresholds) // 6 + 1
        (fmr, fnmr), (bounded, ratio) = panels
        for axes, rates, pooled in (
            (fmr, sweep["fmr"], sweep["pooled_fmr"]),
            (fnmr, sweep["fnmr"], sweep["pooled_fnmr"]),
        ):
            axes.plot(thresholds, _positive(pooled), color="#d3d9df", linewidth=5)
            for name in self.groups:
                style = self.styles[name]._asdict()
                axes.plot(thresholds, _positive(rates[name]), markevery=marker_step, ms=4, **style)
        _logarithmic(fmr, "y", "FMR %")
        _logarithmic(fnmr, "y", "FNMR %")
        fairness = {key: np.array(values, float) for key, values in sweep["fairness"].items()}
        bounded.plot(thresholds, fairness["fdr"], color=INK, label="FDR (1 is fair)")
        bounded.plot(thresholds, fairness["garbe"], "--", color=MUTED, label="GARBE (0 is fair)")
        bounded.set(ylim=(0, 1.03), ylabel="FDR and GARBE")
        bounded.legend(frameon=False)
        ratio.plot(thresholds, fairness["ir"], color=INK)
        ratio.set(ylim=(1, None), ylabel="IR (1 is fair)")
        for axes in panels.flat:
            self._mark_thresholds(axes)
        for axes in (bounded, ratio):
            axes.set_xlabel(f"Threshold ({score_name(self.method)})")
        self._legend(figure, self.groups)
        return figure

    @property
    def threshold_names(self) -> str:
        """From left to right, as the dotted lines stand."""
        order = self._in_file_units([point["threshold"] or 0 for point in self.points]).argsort()
        return ", ".join(point_name(self.points[i]) for i in order)

    def _mark_thresholds(self, axes: Axes) -> None:
        for point in self.points:
            axes.axvline(in_file_units(point["threshold"] or 0, self.method), **THRESHOLD_LINE)

    def _in_file_units(self, scores: Sequence[float]) -> np.ndarray:
        return np.array([in_file_units(score, self.method) for score in scores])

    def _legend(self, figure: Figure, groups: list[str]) -> None:
        handles = [Line2D([], [], **self.styles[name]._asdict()) for name in groups]
        labels = [_label(name) for name in groups]
        figure.legend(handles, labels, loc="outside right upper", frameon=False, handlelength=3)


def _label(name: str) -> str:
    # A control character would make the SVG invalid.
    name = "".join(letter if letter.isprintable() else "\ufffd" for letter in name)
    half = LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[-half:]}"


def _percents(rates: Sequence[float | None]) -> np.ndarray:
    return 100 * np.array(rates, dtype=float)


def _positive(rates: Sequence[float | None]) -> np.ndarray:
    """A logarithmic axis has no place for zero."""
    percents = _percents(rates)
    return np.where(percents > 0, percents, np.nan)


def _logarithmic(axes: Axes, which: str, label: str) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    values = [line.get_data()[which == "y"] for line in axes.lines]
    lowest = np.nanmin(np.concatenate([[10], *values]))
    limits = (lowest / 1.2, 110)
    axes.set(**{f"{which}lim": limits, f"{which}scale": "log", f"{which}label": label})
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if lowest > 0.3 else (1,), numticks=20))
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:.9f}".rstrip("0").rstrip(".")))
    axis.set_minor_locator(NullLocator())
