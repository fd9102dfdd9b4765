"""D-AM-V as figures and as a section of a report."""

import math

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from mitigate.explain.explanation import Explanation
from mitigate.report import damv_text
from mitigate.report.damv_panels import (
    MAM_SCALE,
    amv_scale,
    damv_scale,
    draw_damv,
    draw_map,
    draw_scale,
    figures_line,
    shorten,
)
from mitigate.report.figures import MUTED, GroupStyle, group_styles, new_figure, png_bytes
from mitigate.report.page import image, render

MOST_GROUPS_DRAWN = 12
MOST_EPOCHS_DRAWN = 8
PANELS_IN_A_ROW = 4


def damv_figure(explanation: Explanation) -> Figure:
    """Each group's D-AM-V. Laid out by arithmetic, which is what makes it cheap every epoch."""
    groups = _drawn_groups(explanation)
    columns = min(max(len(groups), 1), PANELS_IN_A_ROW)
    rows = max(math.ceil(len(groups) / columns), 1)
    width, height = 2.2 * columns + 1, 2.8 * rows + 0.4
    figure, grid = new_figure(rows, columns, (width, height), squeeze=False)
    figure.set_layout_engine(None)
    left, right, bottom, top = 0.15 / width, 1 - 1 / width, 0.42 / height, 1 - 0.7 / height
    figure.subplots_adjust(left, bottom, right, top, wspace=0.08, hspace=0.35)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, group in zip(grid.flat, groups, strict=False):
        draw_damv(axes, explanation, group)
        line = figures_line(explanation.comparisons[group])
        axes.set_title(f"{_versus(explanation, group)}\n{line}", fontsize=9, y=1)
    if not groups:
        grid[0, 0].text(0.5, 0.5, "one group:\nnothing to compare", ha="center", color=MUTED)
    bar = figure.add_axes((right + 0.12 / width, bottom, 0.12 / width, top - bottom))
    draw_scale(figure, bar, damv_scale(explanation), "D-AM-V")
    figure.text(left, 0.08 / height, _footnote(explanation), fontsize=7, color=MUTED)
    return figure


def damv_paper_figure(explanation: Explanation) -> Figure:
    """Fu and Damer's panels: a row for the reference, then one for each other group."""
    reference = explanation.reference
    names = [reference, *_drawn_groups(explanation)]
    styles = group_styles(explanation.groups)
    figure, grid = new_figure(
        len(names) + 1, 7, (14, 2.1 * len(names) + 0.9), height_ratios=[1] * len(names) + [0.06]
    )
    for row, name in zip(grid, names, strict=False):
        maps = explanation.groups[name]
        draw_map(row[0], maps.mam, MAM_SCALE, maps.mean_face)
        draw_map(row[1], maps.amv, amv_scale(explanation), maps.mean_face)
        label = f"{shorten(name)}\n{maps.faces:,} faces"
        place = {"ha": "right", "va": "center", "transform": row[0].transAxes}
        row[0].text(-0.04, 0.5, label, rotation=90, multialignment="center", **place)
        if name == reference:
            row[2].set_axis_off()
            row[2].text(0.5, 0.5, "reference", ha="center", color=MUTED)
        else:
            draw_damv(row[2], explanation, name)
            row[2].set_title(figures_line(explanation.comparisons[name]), fontsize=8)
        shown = list(dict.fromkeys([reference, name]))
        for each in shown:
            _draw_curves(row[3:], explanation, each, styles[each])
        # Given outright, since a legend skips labels that start with an underscore.
        row[3].legend(row[3].lines, [shorten(each) for each in shown], fontsize=7, frameon=False)
        row[4].set_ylim(len(maps.amv) - 0.5, -0.5)
    titles = ("MAM", "AM-V", "D-AM-V", "Spatial variation x", "Spatial variation y")
    for axes, title in zip(grid[0], (*titles, "MAM values", "AM-V values"), strict=True):
        axes.set_title(title)
    units = ("column", "AM-V summed over a row", "MAM", "AM-V")
    for column, unit in enumerate(units, start=3):
        grid[-2, column].set_xlabel(unit, fontsize=9)
        grid[-1, column].set_axis_off()
        for axes in grid[1:-1, column]:
            axes.sharex(grid[0, column])
            axes.sharey(grid[0, column])
        grid[0, column].autoscale(axis="x")
        grid[0, column].autoscale(column != 4, axis="y")
    scales = (MAM_SCALE, amv_scale(explanation), damv_scale(explanation))
    for axes, scale in zip(grid[-1], scales, strict=False):
        draw_scale(figure, axes, scale, "", lying=True)
    figure.supxlabel(_footnote(explanation), fontsize=9, color=MUTED)
    return figure


def damv_epochs_figure(explanations_by_epoch: dict[int, Explanation]) -> Figure:
    """A row for each group: maps of evenly spaced epochs, then the mean and floor of all."""
    epochs = sorted(explanations_by_epoch)
    last = explanations_by_epoch[epochs[-1]]
    groups = _drawn_groups(last)
    picks = np.linspace(0, len(epochs) - 1, min(len(epochs), MOST_EPOCHS_DRAWN)).round()
    shown = [epochs[int(pick)] for pick in picks]
    figure, grid = new_figure(
        len(groups),
        len(shown) + 2,
        (1.25 * len(shown) + 4, 1.6 * len(groups) + 0.4),
        squeeze=False,
        width_ratios=[1] * len(shown) + [0.08, 2],
    )
    for row, group in zip(grid, groups, strict=True):
        for axes, epoch in zip(row, shown, strict=False):
            draw_damv(axes, explanations_by_epoch[epoch], group)
            axes.set_title(f"epoch {epoch}", fontsize=9)
        place = {"ha": "right", "va": "center", "transform": row[0].transAxes}
        row[0].text(-0.05, 0.5, shorten(group, 16), rotation=90, **place)
        draw_scale(figure, row[-2], damv_scale(last), "")
        series = [explanations_by_epoch[epoch].comparisons[group] for epoch in epochs]
        floors = [comparison.floor for comparison in series]
        row[-1].fill_between(epochs, floors, color=MUTED, alpha=0.25, lw=0, label="noise")
        style = group_styles(last.groups)[group]._asdict()
        row[-1].plot(epochs, [each.mean for each in series], ms=3, label="mean D-AM-V", **style)
        row[-1].set_ylim(bottom=0)
        row[-1].locator_params(axis="x", integer=True)
    grid[0, -1].legend(fontsize=8, frameon=False, ncols=2, loc=(0, 1))
    grid[-1, -1].set_xlabel("epoch", fontsize=9)
    return figure


def damv_section(
    explanations_by_epoch: dict[int, Explanation], heading: str, in_full: bytes | None = None
) -> Markup:
    """The last epoch in full and, where there are several, the maps over the epochs.

    `in_full` is the last epoch's `damv_paper_figure` as a PNG, if it has been drawn already.
    """
    last = explanations_by_epoch[max(explanations_by_epoch)]
    in_full = in_full or png_bytes(damv_paper_figure(last))
    over_epochs = None
    if len(explanations_by_epoch) > 1 and last.comparisons:
        png = png_bytes(damv_epochs_figure(explanations_by_epoch))
        over_epochs = image(png, "D-AM-V of each group over the epochs")
    return render(
        "damv.html",
        heading=heading,
        last=last,
        over_epochs=over_epochs,
        in_full=image(in_full, "MAM, AM-V and D-AM-V of each group"),
        drawn=len(_drawn_groups(last)),
        text=damv_text,
    )


def _draw_curves(row: np.ndarray, explanation: Explanation, name: str, style: GroupStyle) -> None:
    look = {"color": style.color, "linestyle": style.linestyle}
    maps = explanation.groups[name]
    pixels = np.arange(len(maps.amv))
    row[0].plot(pixels, maps.spatial_variation_x, **look)
    row[1].plot(maps.spatial_variation_y, pixels, **look)
    for axes, field in zip(row[2:], ("mam", "amv"), strict=True):
        every = np.stack([getattr(group, field) for group in explanation.groups.values()])
        edges = np.histogram_bin_edges(every[np.isfinite(every)].astype(float), 30)
        axes.stairs(np.histogram(getattr(maps, field), edges)[0], edges, lw=1.5, **look)


def _drawn_groups(explanation: Explanation) -> list[str]:
    by_size = sorted(explanation.comparisons, key=lambda name: -explanation.groups[name].faces)
    return sorted(by_size[:MOST_GROUPS_DRAWN])


def _versus(explanation: Explanation, group: str) -> str:
    return f"{shorten(group, 14)} vs {shorten(explanation.reference, 14)}"


def _footnote(explanation: Explanation) -> str:
    method: str = explanation.settings.method
    fidelity = explanation.fidelity
    if method == "fast" and fidelity.reason:
        method += ", unchecked"
    elif method == "fast":
        span = f"{fidelity.low:.2f} to {fidelity.high:.2f}"
        method += f";\nr with exact about {span}, from {fidelity.faces} faces"
    origin = " Synthetic." if explanation.synthetic else ""
    return f"Outline: beyond noise. Method: {method}.{origin}"
