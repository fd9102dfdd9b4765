"""Which figures of an audit go in which table."""

from collections.abc import Mapping
from dataclasses import replace

from mitigate.fairness import accuracy, distribution, outcome
from mitigate.fairness.schema import (
    AttributeAudit,
    Comparison,
    Gap,
    Group,
    Method,
    OperatingPoint,
    Rates,
    Recentred,
    Schuckers,
    SearchPoint,
    Summary,
)
from mitigate.report.audit_text import (
    UNDEFINED,
    Cell,
    Table,
    cell,
    count,
    in_file_units,
    number,
    percent,
    point_name,
    precise,
    precise_percent,
    span,
)

POOLED = "All groups"
IMPRECISE = "*"


def groups_table(groups: dict[str, Group]) -> Table:
    columns = {
        "People": ("people", count),
        "Effective people": ("effective_people", number),
        "Largest share %": ("largest_person_share", percent),
        "Genuine pairs": ("genuine", count),
        "Impostor pairs": ("impostor", count),
    }
    rows = [(name, [cell(g, *c) for c in columns.values()]) for name, g in groups.items()]
    note = (
        "Effective people: how many, with equal shares of the genuine pairs, would carry as much "
        "information. Largest share: the genuine pairs that one person supplies."
    )
    has_people = any(group["people"] is not None for group in groups.values())
    return Table(["Group", *columns], rows, note if has_people else "").without_empty_columns()


def performance_table(groups: dict[str, Group]) -> Table:
    columns = {
        "Accuracy %": ("accuracy", precise_percent),
        "EER %": ("eer", percent),
        "AUC": ("auc", precise),
        "d′": ("d_prime", number),
    }
    rows = [(name, [cell(g, *c) for c in columns.values()]) for name, g in groups.items()]
    note = "Ten-fold accuracy gives each group its own thresholds, which hides a gap in FMR."
    return Table(["Group", *columns], rows, note).without_empty_columns()


def performance_details_table(groups: dict[str, Group], method: Method) -> Table:
    columns = {
        "Accuracy at shared thresholds %": ("accuracy_shared_threshold", precise_percent),
        "STD of accuracy over folds %": ("accuracy_fold_std", percent),
        "EER threshold": ("eer_threshold", lambda x: precise(in_file_units(x, method))),
        "Binning error of EER %, at most": ("eer_error_bound", percent),
        "Binning error of AUC, at most": ("auc_error_bound", number),
    }
    rows = [(name, [cell(g, *c) for c in columns.values()]) for name, g in groups.items()]
    return Table(["Group", *columns], rows).without_empty_columns()


def rates_table(point: OperatingPoint, groups: dict[str, Group]) -> Table:
    """FNMR by person stands beside FNMR, since a few people may supply most genuine pairs."""
    everyone = _with_pooled(point)
    pairs = [(groups[name]["impostor"], groups[name]["genuine"]) for name in point["groups"]]
    pairs.append((sum(n for n, _ in pairs), sum(n for _, n in pairs)))
    rows = [
        (
            name,
            [
                _rate(rates, "fmr", rates["false_matches"], impostor),
                _rate(rates, "fnmr", rates["false_non_matches"], genuine),
                cell(rates, "fnmr_by_person", percent),
            ],
        )
        for (name, rates), (impostor, genuine) in zip(everyone, pairs, strict=True)
    ]
    imprecise = any(c.text.endswith(IMPRECISE) for _, cells in rows for c in cells)
    note = f"{IMPRECISE} Rests on fewer than 30 errors." if imprecise else ""
    headers = ["Group", "FMR %", "FNMR %", "FNMR by person %"]
    return Table(headers, rows, note).without_empty_columns()


def further_rates_table(point: OperatingPoint, method: Method) -> Table:
    columns = {
        "TMR %": ("tmr", precise_percent),
        "FMR by person %": ("fmr_by_person", percent),
        "Own threshold": ("own_threshold", lambda x: precise(in_file_units(x, method))),
        "Own FNMR %": ("own_fnmr", percent),
    }
    rows = [(name, [cell(r, *c) for c in columns.values()]) for name, r in _with_pooled(point)]
    note = "Own: at the threshold that gives this group alone the target FMR."
    return Table(
        ["Group", *columns], rows, note if point["target_fmr"] else ""
    ).without_empty_columns()


def comparisons_table(gap: Gap, rate: str) -> Table:
    def row(pair: Comparison) -> tuple[str, list[Cell]]:
        verdict = Cell(pair["verdict"], strong=pair["verdict"] == "shown")
        cells = [cell(pair, "ratio"), cell(pair, "difference", percent), verdict]
        return f"{pair['worse']} against {pair['better']}", cells

    headers = [f"{rate}: higher against lower", "Ratio", "Difference, points", "Verdict"]
    return Table(headers, [row(pair) for pair in gap["comparisons"]])


def fairness_table(points: list[OperatingPoint]) -> Table:
    summaries: dict[str, Summary] = {
        point_name(point): {
            "values": point["fairness"],
            "intervals": point["fairness_intervals"],
            "undefined": {k.removeprefix("fairness/"): v for k, v in point["undefined"].items()},
        }
        for point in points
    }
    titles = {
        key: f"{title} · fair at {outcome.FAIR[key]:g}" if key in outcome.FAIR else title
        for key, title in outcome.METRICS.items()
    }
    return _metrics_table(summaries, titles)


def accuracy_table(attribute: AttributeAudit) -> Table:
    return _metrics_table({"Value": attribute["accuracy"]}, accuracy.METRICS)


def distribution_table(summary: Summary) -> Table:
    return _metrics_table({"Value": summary}, distribution.METRICS)


def schuckers_table(test: Schuckers) -> Table:
    outside = ", ".join(test["outside_margin"]) or "none"
    cells = [cell(test, "statistic"), cell(test, "p_value"), cell(test, "margin", percent)]
    cells.append(Cell(UNDEFINED if test["margin"] is None else outside))
    headers = ["Schuckers' test", "F", "p", "Margin, points", "Groups outside it"]
    return Table(headers, [("All groups have one FNMR", cells)])


def recentred_table(figures: dict[str, Recentred]) -> Table:
    def row(key: str, figure: Recentred) -> tuple[str, list[Cell]]:
        title = "FNMR" if key == "fnmr" else outcome.METRICS[key]
        value = cell({**figure, "value_interval": figure["interval"]}, "value")
        return title, [value, cell(figure, "normalised_uncertainty")]

    headers = ["Conti and Clémençon's recentred bootstrap", "Value", "Normalised uncertainty"]
    note = "Rates are by person. Images are resampled, so this holds for these people only."
    return Table(headers, [row(*entry) for entry in figures.items()], note)


def search_table(point: SearchPoint) -> Table:
    rows = [
        (
            name,
            [
                cell(r, "fpir", percent, _share(r["false_positives"], r["non_mated_probes"])),
                cell(r, "fnir", percent, _share(r["false_negatives"], r["mated_probes"])),
            ],
        )
        for name, r in point["groups"].items()
    ]
    return Table(["Group of the probe", "FPIR %", "FNIR at rank 1 %"], rows)


def calibration_table(groups: dict[str, Group]) -> Table:
    rows = [
        (name, [Cell(number(x)) for x in (errors["ece"], errors["brier"], errors["ks"])])
        for name, group in groups.items()
        if (errors := group["calibration"])
    ]
    note = "Calibration holds only at this ratio of genuine to impostor pairs."
    return Table(["Group", "ECE", "Brier score", "Calibration KS"], rows, note)


def _metrics_table(summaries: dict[str, Summary], metrics: Mapping[str, str]) -> Table:
    def value(summary: Summary, key: str) -> Cell:
        if (found := summary["values"].get(key)) is None:
            return Cell(UNDEFINED, reason=summary["undefined"].get(key, ""))
        return Cell(precise(found), span(summary["intervals"].get(key), precise))

    rows = [
        (title, [value(summary, key) for summary in summaries.values()])
        for key, title in metrics.items()
    ]
    return Table(["Metric", *summaries], rows)


def _with_pooled(point: OperatingPoint) -> list[tuple[str, Rates]]:
    return [*point["groups"].items(), (POOLED, point["pooled"])]


def _rate(rates: Rates, key: str, errors: int | None, pairs: int) -> Cell:
    shown = cell(rates, key, percent, _share(errors or 0, pairs))
    if shown.text == UNDEFINED and (bounds := rates["fmr_interval"]) and key == "fmr":
        return replace(shown, counts=f"{_share(0, pairs)} {span(bounds, percent)}")
    return replace(shown, text=shown.text + IMPRECISE) if key in rates["imprecise"] else shown


def _share(errors: int, trials: int) -> str:
    return f"{errors:,} of {trials:,}"
