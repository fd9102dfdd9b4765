"""`mitigate compare`: a folder of runs to tables and a plot."""

from pathlib import Path

from pydantic.dataclasses import dataclass

from mitigate.commands.config import Settings, checked_call
from mitigate.commands.output import default_name
from mitigate.comparison.compare import compare_runs
from mitigate.report.comparison import write_comparison
from mitigate.report.comparison_csv import comparison_csv
from mitigate.report.comparison_terminal import print_comparison


@dataclass(frozen=True, config={"extra": "forbid"})
class Compare:
    runs: list[Path]
    out: Path | None
    baseline: str | None
    set: str | None
    attribute: str | None
    fmr: float | None
    disparity: str


def run(settings: Settings) -> None:
    runs = settings["runs"] if isinstance(settings["runs"], list) else [settings["runs"]]
    given = checked_call(Compare, settings | {"runs": runs})
    comparison = compare_runs(
        given.runs,
        baseline=given.baseline,
        set_name=given.set,
        attribute=given.attribute,
        fmr=given.fmr,
        disparity=given.disparity,
    )
    print_comparison(comparison)
    name = default_name(given.runs[0].resolve().name, [given.disparity, comparison_csv(comparison)])
    folder = given.out or Path("comparisons") / name
    print(f"\nReport: {write_comparison(comparison, folder)}")
