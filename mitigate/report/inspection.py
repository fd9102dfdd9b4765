"""The findings of `mitigate inspect`, for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from datamodules.inspection import AttributeCounts, Counts, Inspection
from mitigate.report.terminal import literal

MAX_GROUPS_SHOWN = 16
MAX_PROBLEMS_SHOWN = 20


def print_inspection(name: str, found: Inspection, is_benchmark: bool) -> None:
    console = Console()
    console.rule(literal(name + " (synthetic)" * found.synthetic, "bold"), align="left")
    people = "unnamed people" if found.people is None else f"{found.people:,} people"
    landmarks = "with" if found.has_landmarks else "without"
    console.print(literal(f"{found.images:,} images of {people}, {landmarks} landmarks."))
    for attribute, counts in found.attributes.items():
        console.print()
        console.print(_table(attribute, counts, is_benchmark))
        for note in _notes(attribute, counts):
            console.print(literal(note, "dim"))
    if is_benchmark:
        compared = "the listed pairs" if found.people is None else "all pairs within a group"
        note = f"Lowest FMR is one false match among {compared}; a steady rate needs 30."
        console.print(literal(note, "dim"))
    verdict = f"{len(found.unusable):,} cannot be used" if found.unusable else "all are readable"
    console.print(literal(f"\nChecked {found.images_checked:,} images: {verdict}.\n"))


def print_overlap(shared: dict[str, int | None]) -> None:
    for name, count in shared.items():
        known = "unknown, as the two do not name people alike" if count is None else f"{count:,}"
        line = f"People in both the training data and {name}: {known}."
        Console().print(literal(line, "bold yellow" if count else ""))


def print_problems(problems: list[str]) -> None:
    lines = [f"Problem: {problem}" for problem in problems[:MAX_PROBLEMS_SHOWN]]
    if len(problems) > MAX_PROBLEMS_SHOWN:
        lines.append(f"… and {len(problems) - MAX_PROBLEMS_SHOWN:,} more. out=DIR saves them all.")
    for line in lines:
        # Unwrapped, so that a path can be copied.
        Console().print(literal(line), soft_wrap=True)


def _table(attribute: str, counts: AttributeCounts, is_benchmark: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(literal(attribute), overflow="fold")
    headers = ["people", "images", "listed pairs", "genuine", "impostor", "lowest FMR"]
    headers = headers if is_benchmark else headers[:2]
    for header in headers:
        table.add_column(header, justify="right", overflow="fold")
    for name, group in list(counts.groups.items())[:MAX_GROUPS_SHOWN]:
        table.add_row(literal(name), *_cells(group)[: len(headers)])
    table.add_row("pooled", *_cells(counts.pooled)[: len(headers)], style="bold")
    return table


def _cells(counts: Counts) -> list[str]:
    numbers = (counts.people, counts.images, counts.listed_pairs, counts.genuine, counts.impostor)
    lowest = "none" if counts.lowest_fmr is None else f"{counts.lowest_fmr:.1e}"
    return [*("-" if number is None else f"{number:,}" for number in numbers), lowest]


def _notes(attribute: str, counts: AttributeCounts) -> list[str]:
    notes = {
        "Groups not shown": max(len(counts.groups) - MAX_GROUPS_SHOWN, 0),
        f"Images with no {attribute}": counts.images_without_value,
        "People in more than one of these groups": counts.people_in_several_groups,
    }
    return [f"{subject}: {count:,}." for subject, count in notes.items() if count]
