"""What a comparison finds. Rates and accuracies are fractions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mitigate.comparison.measures import Measure
from mitigate.comparison.noise import Change, Mean


@dataclass(frozen=True)
class Levelling:
    """`loss` is the own FNMR of the group that the baseline serves best."""

    mark: Literal["levels down", "may level down"]
    loss: Measure


@dataclass(frozen=True)
class Row:
    """One method. A figure that one of its seeds lacks is absent from `means` and `changes`.

    runs: the folders, by seed.
    paired_seeds: those that `changes` rest on; empty where seeds do not match and all count.
    training_seconds: the mean of its runs.
    """

    label: str
    calibrated: bool
    runs: dict[int, Path]
    paired_seeds: list[int]
    training_seconds: float
    means: dict[Measure, Mean]
    changes: dict[Measure, Change]
    levelling: Levelling | None
    on_front: bool


@dataclass(frozen=True)
class Section:
    """One set, attribute and target FMR. `tested` methods share the risk of a false verdict."""

    set: str
    attribute: str
    target: float | None
    groups: tuple[str, ...]
    disparity: Measure
    baseline: Row | None
    rows: list[Row]
    tested: int
    synthetic: bool


@dataclass(frozen=True)
class Comparison:
    sections: list[Section]
    unfinished: list[Path]
    notes: list[str]
