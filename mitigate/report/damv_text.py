"""An explanation in words and as a table, for the report and the terminal alike."""

import math

from rich import box
from rich.console import Console
from rich.table import Table

from mitigate.explain.explanation import Explanation
from mitigate.report.terminal import literal

GOOD_FIDELITY = 0.9
COLUMNS = ("Faces", "People", "Flat maps", "Mean D-AM-V", "Noise floor", "p", "Area that differs")


def finding(explanation: Explanation) -> str:
    reference, comparisons = explanation.reference, explanation.comparisons.values()
    if not comparisons:
        return f"These faces have one group, {reference}, so there is nothing to compare."
    if differing := explanation.differing_groups():
        return (
            f"The model's attention varies differently for {', '.join(differing)} than for "
            f"{reference}, beyond sampling noise."
        )
    if all(comparison.reason for comparison in comparisons):
        return f"No group could be tested against {reference}: the maps may be sampling noise."
    allowance = ", allowing for the number of groups" if len(comparisons) > 1 else ""
    return f"No mean D-AM-V against {reference} rises above sampling noise{allowance}."


def warnings(explanation: Explanation) -> list[str]:
    found = [
        f"{name} has no noise floor: {comparison.reason}."
        for name, comparison in explanation.comparisons.items()
        if comparison.reason
    ]
    if explanation.synthetic:
        found.append("These faces are synthetic: the maps say nothing about people.")
    if explanation.fidelity.high < GOOD_FIDELITY:
        found.append(
            f"The estimate is poor here: it agrees with the exact D-AM-V at about r = "
            f"{explanation.fidelity.high:.2f} at best. Raise probes, or use method=exact."
        )
    return found


def method_sentence(explanation: Explanation) -> str:
    fidelity, subject = explanation.fidelity, f"Score-CAM of layer '{explanation.settings.layer}'"
    if explanation.settings.method == "exact":
        return f"{subject} is exact."
    if fidelity.reason:
        return f"{subject} is estimated, and its fidelity is unknown: {fidelity.reason}."
    return (
        f"{subject} is estimated. On {fidelity.faces} faces outside the fit, its D-AM-V agrees "
        f"with the exact one at r = {fidelity.correlation:.2f} "
        f"(with equal weights: {_number(fidelity.equal_weights_correlation, '.2f')}). "
        f"For the map of all the faces, that puts r roughly between {fidelity.low:.2f} and "
        f"{fidelity.high:.2f}; more fidelity_faces narrow the range."
    )


def table_rows(explanation: Explanation) -> list[list[str]]:
    """Each group's name, then its `COLUMNS`."""
    rows = []
    for name, group in explanation.groups.items():
        people = "unknown" if group.people is None else f"{group.people:,}"
        cells = ["reference", "", "", ""]
        if comparison := explanation.comparisons.get(name):
            area = math.nan if comparison.reason else comparison.regions.mean()
            values = (comparison.mean, comparison.floor, comparison.p_value, area)
            cells = list(map(_number, values, (".4f", ".4f", ".3g", ".1%"), strict=True))
        rows.append([name, f"{group.faces:,}", people, f"{group.flat_maps:,}", *cells])
    return rows


def print_explanation(explanation: Explanation, heading: str) -> None:
    console, table = Console(), Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(literal(str(explanation.settings.attribute)), overflow="fold")
    for column in COLUMNS:
        table.add_column(column.replace(" ", "\n", 1), justify="right", overflow="fold")
    for row in table_rows(explanation):
        table.add_row(*map(literal, row))
    console.rule(literal(heading, "bold"), align="left")
    console.print(table, literal(method_sentence(explanation), "dim"))
    for warning in warnings(explanation):
        console.print(literal(warning, "yellow"))
    console.print(literal(f"\n{finding(explanation)}", "bold"))


def _number(value: float, pattern: str) -> str:
    return "undefined" if math.isnan(value) else format(value, pattern)
