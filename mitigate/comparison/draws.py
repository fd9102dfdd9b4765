"""`draws.npz`: an audit's figures in every draw of people, which is all that a comparison needs.

It holds no embedding and names nobody. Every figure is (1 + draws, groups), the estimate first.
"""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from datamodules.errors import InputError
from datamodules.files import atomic_file
from mitigate.fairness.replicates import AttributeDraws, PointDraws
from mitigate.fairness.thresholds import Point
from mitigate.fairness.values import Floats

FORMAT = 1
FILE = "draws.npz"


@dataclass(frozen=True)
class PointFigures:
    """`fmr` refits the threshold in each draw; `group_fmr` is what a group's interval rests on.

    `freedom` is (2, groups), for FMR and FNMR. It is zero for a group too small to be compared.
    """

    fmr: Floats
    group_fmr: Floats
    fnmr: Floats
    own_fnmr: Floats
    freedom: Floats


@dataclass(frozen=True)
class Figures:
    """One attribute. `points` is by target FMR, where None stands for a given threshold."""

    groups: tuple[str, ...]
    accuracy: Floats
    points: dict[float | None, PointFigures]


def collect(drawn: AttributeDraws) -> Figures:
    assert drawn.accuracies.draws is not None
    accuracy = _stacked(drawn.accuracies.own, drawn.accuracies.draws)
    nothing = np.full_like(accuracy, np.nan)
    unset = PointFigures(nothing, nothing, nothing, nothing, np.zeros((2, len(drawn.groups))))
    found = {
        point.target: _point(point, draws) if draws else unset for point, draws in drawn.points
    }
    return Figures(drawn.groups, accuracy, found)


def save(attributes: Mapping[str, Figures], folder: Path) -> None:
    index = [[name, one.groups, list(one.points)] for name, one in attributes.items()]
    arrays = {"index": np.array(json.dumps({"format": FORMAT, "attributes": index}))}
    for number, one in enumerate(attributes.values()):
        arrays[f"{number}/accuracy"] = one.accuracy
        for place, point in enumerate(one.points.values()):
            arrays |= {f"{number}/{place}/{key}": value for key, value in vars(point).items()}
    with atomic_file(folder / FILE) as file:
        np.savez(file, allow_pickle=False, **arrays)


def load(folder: Path) -> dict[str, Figures]:
    path = folder / FILE
    try:
        with path.open("rb") as file, np.load(file) as stored:
            index = json.loads(str(stored["index"]))
            if index["format"] > FORMAT:
                raise InputError(f"{path} was written by a later release of mitigate: upgrade.")
            return {
                name: _read(stored, number, groups, targets)
                for number, (name, groups, targets) in enumerate(index["attributes"])
            }
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is missing or damaged. Restore it, or delete the run and train it again."
        ) from error


def _read(
    stored: Mapping[str, Floats], number: int, groups: list[str], targets: list[float | None]
) -> Figures:
    keys = [field.name for field in fields(PointFigures)]
    points = {
        target: PointFigures(*(stored[f"{number}/{place}/{key}"] for key in keys))
        for place, target in enumerate(targets)
    }
    return Figures(tuple(groups), stored[f"{number}/accuracy"], points)


def _point(point: Point, draws: PointDraws) -> PointFigures:
    group_fmr = np.transpose([draws.fmr_of(point, group) for group in range(len(point.fmr))])
    return PointFigures(
        _stacked(point.fmr, draws.fmr.rates),
        _stacked(point.fmr, group_fmr),
        _stacked(point.fnmr, draws.fnmr.rates),
        _stacked(point.own_fnmr, draws.own_fnmr),
        np.array([draws.fmr.freedom, draws.fnmr.freedom], dtype=np.float64),
    )


def _stacked(estimate: Floats, draws: Floats) -> Floats:
    return np.where(np.isnan(estimate), np.nan, np.vstack([estimate, draws]))
