"""Which columns of one score file hold what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.labels import Labels
from datamodules.spelling import column_key
from datamodules.tables import Table, read_table
from mitigate.fairness.comparisons import Sides

GROUP = "group"
BFW_MATCHERS = ("vgg16", "resnet50", "senet50", "sphereface")
# BFW's table calls identity1 and identity2 id1 and id2, and so on.
BFW_NAMES = {"identity": "id", GROUP: "att", "gender": "g", "ethnicity": "e"}


@dataclass(frozen=True)
class ScoreFile:
    path: Path
    values: dict[str, NDArray[np.float64]]
    genuine: NDArray[np.bool_]
    attributes: dict[str, Sides]
    identities: Sides | None
    fold: Labels | None

    @property
    def columns(self) -> list[str]:
        return [*self.values, *["identity1"] * bool(self.identities), *["fold"] * bool(self.fold)]


def read_score_file(
    path: Path, attributes: Sequence[str], columns: Mapping[str, str], own_group: str | None
) -> ScoreFile:
    sided = ["identity", *attributes]
    sided += [BFW_NAMES[name] for name in sided if name in BFW_NAMES]
    optional = ["score", "distance", "fold", *attributes, *BFW_MATCHERS]
    optional += [f"{name}{side}" for name in sided for side in "12"]
    table = read_table(path, ["label"], optional, columns)
    header = {column_key(title) for title in table.layout.header}
    is_bfw = header >= {"p1", "p2", "id1", "id2", "att1", "att2"}

    def sides(name: str) -> tuple[str, ...]:
        return _side_columns(table, name, columns) or (
            _side_columns(table, BFW_NAMES[name], {}) if is_bfw and name in BFW_NAMES else ()
        )

    values = {name: table.numbers(name) for name in _value_columns(table, columns, is_bfw)}
    genuine = table.genuine("label")
    people = _identities(table, sides("identity"), genuine)
    groups = {}
    for name in attributes:
        if found := sides(name):
            labels = table.groups(*found)
        elif name == GROUP and own_group is not None:
            labels = (Labels(np.zeros(len(table), np.int32), (own_group,)),)
            # Each group's file may number its people from 1.
            people = people and (_within(own_group, people[0]), _within(own_group, people[1]))
        else:
            raise _no_column(
                table,
                f"'{name}', or '{name}1' and '{name}2'",
                "Name the columns of groups with attributes=[COLUMN], or give one file per group",
            )
        groups[name] = (labels[0], labels[-1])
    fold = table.identities("fold")[0] if "fold" in table else None
    return ScoreFile(path, values, genuine, groups, people, fold)


def _value_columns(table: Table, columns: Mapping[str, str], is_bfw: bool) -> list[str]:
    found = [name for name in ("score", "distance") if name in table]
    found = [name for name in found if name in columns] or found
    if len(found) > 1:
        raise InputError(
            f"{table.layout.path} has both scores and distances. Choose with either "
            "columns.score=COLUMN or columns.distance=COLUMN."
        )
    if found := found or [name for name in BFW_MATCHERS if is_bfw and name in table]:
        return found
    raise _no_column(
        table,
        "'score' or 'distance'",
        "Add columns.score=COLUMN if higher is more alike, or else columns.distance=COLUMN",
    )


def _side_columns(table: Table, name: str, columns: Mapping[str, str]) -> tuple[str, ...]:
    """The columns that label the two faces, or one that labels both, or none."""
    both = (f"{name}1", f"{name}2")
    present = [column for column in both if column in table]
    if name in table and (name in columns or len(present) < 2):
        return (name,)
    if len(present) == 1:
        (missing,) = set(both) - set(present)
        raise _no_column(table, f"'{missing}'", f"'{present[0]}' needs it, for the other face")
    return tuple(present)


def _identities(table: Table, names: tuple[str, ...], genuine: NDArray[np.bool_]) -> Sides | None:
    if not names:
        return None
    first, second = table.identities(*names)
    if len(wrong := np.flatnonzero((first.codes == second.codes) != genuine)):
        row = int(wrong[0])
        one, other = (table.cell(name, row).strip() for name in names)
        raise table.error(
            row,
            f"the label says {'one person' if genuine[row] else 'two people'}, but the identities "
            f"are {one!r} and {other!r} (rows like this: {len(wrong):,} of {len(table):,}). "
            "The label is 1 for one person, and the identity columns name people, not images.",
        )
    return first, second


def _within(group: str, people: Labels) -> Labels:
    return Labels(people.codes, tuple(f"{group}/{name}" for name in people.names))


def _no_column(table: Table, wanted: str, remedy: str) -> InputError:
    layout = table.layout
    where = layout.locate(layout.first_row - 1) if layout.first_row else layout.path
    return InputError(
        f"{where}: no column is named {wanted}. The header is {list(layout.header[:30])}. {remedy}."
    )
