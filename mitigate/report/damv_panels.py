"""One map on one pair of axes, on colour scales that are the same in every epoch and run."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from mitigate.explain.explanation import Comparison, Explanation, Map
from mitigate.report.figures import MUTED

FACE_SHARE = 0.15
OUTLINE = "#00e5ff"


class Scale(NamedTuple):
    """Colours run from 0 to the last tick, by the value raised to `power`."""

    colours: str
    ticks: tuple[float, ...]
    power: float = 1

    def mappable(self) -> ScalarMappable:
        return ScalarMappable(PowerNorm(self.power, 0, self.ticks[-1]), self.colours)


MAM_SCALE = Scale("viridis", (0, 0.25, 0.5, 0.75, 1))


def amv_scale(explanation: Explanation) -> Scale:
    if explanation.settings.variance:
        return Scale("cividis", (0, 0.01, 0.04, 0.09, 0.16), 0.5)
    return Scale("cividis", (0, 0.1, 0.2, 0.3, 0.4))


def damv_scale(explanation: Explanation) -> Scale:
    """A square root shows both a large model's faint differences and a small one's strong ones."""
    if explanation.settings.variance:
        return Scale("inferno", (0, 0.002, 0.01, 0.02, 0.04), 0.5)
    return Scale("inferno", (0, 0.005, 0.02, 0.05, 0.1), 0.5)


def draw_map(axes: Axes, values: Map, scale: Scale, face: np.ndarray | None) -> None:
    axes.set_axis_off()
    if np.isnan(values).any():
        axes.imshow(np.full((*values.shape, 3), 0.93))
        axes.text(0.5, 0.5, "undefined", ha="center", color=MUTED, transform=axes.transAxes)
        return
    colours = scale.mappable().to_rgba(values)[..., :3]
    if face is not None:
        grey = (face - face.min()) / max(int(np.ptp(face)), 1)
        colours = (1 - FACE_SHARE) * colours + FACE_SHARE * grey[..., None]
    axes.imshow(colours, interpolation="bilinear")


def draw_damv(axes: Axes, explanation: Explanation, group: str) -> None:
    comparison = explanation.comparisons[group]
    draw_map(axes, comparison.damv, damv_scale(explanation), explanation.groups[group].mean_face)
    if comparison.regions.any():
        size = len(comparison.regions)
        # The padding closes outlines that touch the border.
        edges = np.arange(-1, size + 1).clip(-0.5, size - 0.5)
        padded = np.pad(comparison.regions, 1)
        axes.contour(edges, edges, padded, [0.5], colors=OUTLINE, linewidths=1.2)


def draw_scale(figure: Figure, axes: Axes, scale: Scale, label: str, lying: bool = False) -> None:
    bar = figure.colorbar(
        scale.mappable(),
        cax=axes,
        ticks=scale.ticks,
        format="{x:g}",
        extend="neither" if scale == MAM_SCALE else "max",
        orientation="horizontal" if lying else "vertical",
    )
    bar.set_label(label, fontsize=9)
    axes.tick_params(labelsize=8)


def figures_line(comparison: Comparison) -> str:
    if math.isnan(comparison.mean):
        return "too few faces"
    if math.isnan(comparison.floor):
        return f"mean {comparison.mean:.4f}, no noise floor"
    return f"mean {comparison.mean:.4f}, floor {comparison.floor:.4f}\np = {comparison.p_value:.3g}"


def shorten(name: str, most: int = 22) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"
