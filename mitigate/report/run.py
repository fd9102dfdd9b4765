"""A training run's page, its curves and its lines in the terminal."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mitigate.explain.explanation import Explanation
from mitigate.fairness.schema import Audit
from mitigate.report import audit_text
from mitigate.report.audit_terminal import print_audit
from mitigate.report.damv import damv_section
from mitigate.report.figures import INK, MUTED, GroupStyle, group_styles, new_figure, png_bytes
from mitigate.report.page import image, render, write_page
from mitigate.training.folder import TRUE_GROUPS, VAL, Row, RunFolder, flatten


def audit_heading(name: str, calibrator: str = "") -> str:
    people = "Held-out people (val)" if name == VAL else f"Benchmark {name}"
    if calibrator == TRUE_GROUPS:
        return f"{people}, with true groups"
    return f"{people}, after {calibrator}" if calibrator else people


def epoch_line(row: Row, epochs: int, sets: Sequence[str]) -> str:
    parts = [f"epoch {row['epoch']}/{epochs} ({row['stage']})", f"loss {row['train/loss']:.3f}"]
    for name in sets:
        accuracies = _by_group([row], f"{name}/accuracy/")
        groups = ", ".join(f"{group} {values[0]:.1%}" for group, values in accuracies.items())
        parts.append(f"{name} accuracy: {groups.replace('nan%', 'undefined')}")
    return " | ".join(parts)


def print_outcome(folder: RunFolder) -> None:
    """The benchmarks' tables, or those of the held-out people where there is no benchmark."""
    outcome = folder.outcome()
    if outcome is None:
        return
    tested = [(name, calibrator) for name, calibrator in outcome["audits"] if name != VAL]
    for name, calibrator in tested or outcome["audits"]:
        print_audit(folder.audit(name, calibrator), audit_heading(name, calibrator))
    print(f"\nReport: {folder.report}")


def write_run_report(
    folder: RunFolder,
    history: list[Row],
    audits: Mapping[tuple[str, str], Audit],
    drawn: Mapping[tuple[str, str], Markup],
    maps: Mapping[str, dict[int, Explanation]],
    notes: list[str],
) -> None:
    """`drawn` has each audit's section. The curves are those that the last epoch saved."""
    record = folder.record()
    assert record is not None
    identity = record["identity"]
    sections = [
        render(
            "run.html",
            findings={
                audit_heading(*key): audit_text.finding(audit) for key, audit in audits.items()
            },
            notes=notes,
            strategies=list(identity["strategy"]),
            backbone=identity["backbone"]["name"],
            head=identity["head"]["class"],
            seed=identity["seed"],
            epochs=len(history),
            curves=image(png_bytes(training_figure(history)), "Losses and the probe by epoch"),
            settings=flatten(identity),
        )
    ]
    for (name, calibrator), section in drawn.items():
        if not calibrator:
            curves = image(folder.curves(name).read_bytes(), "Fairness by epoch")
            sections.append(render("run_curves.html", heading=audit_heading(name), curves=curves))
        sections.append(section)
    for name in dict.fromkeys(name for name, _ in audits if name in maps):
        sections.append(damv_section(maps[name], f"{audit_heading(name)}: D-AM-V"))
    write_page(folder.report, "Training report", sections)


def training_figure(history: list[Row]) -> Figure:
    figure, (losses, probe) = new_figure(1, 2, inches=(11, 3.2))
    terms = _by_group(history, "train/")
    del terms["learning_rate"]
    _draw_lines(losses, history, terms, "Training losses")
    losses.legend(frameon=False)
    accuracy = {"probe": _column(history, f"{VAL}/probe_accuracy")}
    _draw_lines(probe, history, accuracy, "Group read by a fresh probe (dashes: chance)")
    probe.plot(
        _column(history, "epoch"), _column(history, f"{VAL}/probe_chance"), "--", color=MUTED
    )
    probe.set_ylim(0, 1.02)
    probe.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def fairness_figure(history: list[Row], name: str) -> Figure:
    """At the loosest FMR target, whose rates rest on the most errors."""
    targets = _by_group(history, f"{name}/threshold@")
    target = max(targets, key=float)
    figure, axes = new_figure(2, 3, inches=(11, 6))
    damv = _by_group(history, f"{name}/damv/")
    styles = group_styles(_by_group(history, f"{name}/accuracy/") | damv)
    panels = {
        "accuracy": "Ten-fold accuracy",
        f"fmr@{target}": f"FMR at a shared threshold (target {float(target):g})",
        f"fnmr@{target}": "FNMR at that threshold",
    }
    for panel, (key, title) in zip(axes[0], panels.items(), strict=True):
        _draw_lines(panel, history, _by_group(history, f"{name}/{key}/"), title, styles)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    axes[0, 0].legend(frameon=False)
    pairs = (
        (
            {"FDR (1 is fair)": f"fdr@{target}", "GARBE (0 is fair)": f"garbe@{target}"},
            "FDR, GARBE",
        ),
        ({"IR": f"ir@{target}", "SER": "ser"}, "IR, SER (1 is fair)"),
    )
    for panel, (keys, title) in zip(axes[1], pairs, strict=False):
        for (label, key), line in zip(keys.items(), ("-", "--"), strict=True):
            values = _column(history, f"{name}/{key}")
            panel.plot(_column(history, "epoch"), values, line, marker=".", color=INK, label=label)
        _draw_lines(panel, history, {}, title)
        panel.legend(frameon=False)
    _draw_lines(axes[1, 2], history, damv, "Mean D-AM-V (shaded: noise floor)", styles)
    axes[1, 2].set_visible(bool(damv))
    for group in damv:
        floor = _column(history, f"{name}/damv_floor/{group}")
        axes[1, 2].fill_between(
            _column(history, "epoch"), floor, color=styles[group].color, alpha=0.1, linewidth=0
        )
    return figure


def _draw_lines(
    axes: Axes,
    history: list[Row],
    lines: dict[str, list[float]],
    title: str,
    styles: dict[str, GroupStyle] | None = None,
) -> None:
    styles = styles or group_styles(lines)
    for label, values in lines.items():
        axes.plot(_column(history, "epoch"), values, label=label, ms=3, **styles[label]._asdict())
    for before, row in pairwise(history):
        if row["stage"] != before["stage"]:
            axes.axvline(row["epoch"] - 0.5, color=MUTED, linewidth=0.8)
    axes.set(title=title, xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _column(history: list[Row], key: str) -> list[float]:
    return [row.get(key, math.nan) for row in history]


def _by_group(history: list[Row], prefix: str) -> dict[str, list[float]]:
    keys = dict.fromkeys(key for row in history for key in row if key.startswith(prefix))
    return {key.removeprefix(prefix): _column(history, key) for key in keys}
