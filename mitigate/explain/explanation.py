"""The result of explaining one model on one set of faces, and its file."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.files import atomic_file
from mitigate.explain.settings import ExplainSettings

FORMAT = 1

Map = NDArray[np.float32]


@dataclass(frozen=True)
class GroupMaps:
    """`mean_face` is grey, and absent where too few people would hide in it."""

    faces: int
    people: int | None
    flat_maps: int
    mam: Map
    amv: Map
    mean_face: NDArray[np.uint8] | None = None

    @property
    def spatial_variation_x(self) -> Map:
        return self.amv.sum(axis=0)

    @property
    def spatial_variation_y(self) -> Map:
        return self.amv.sum(axis=1)


@dataclass(frozen=True)
class Comparison:
    """A group against the reference. `reason` says why any figure is NaN."""

    damv: Map
    regions: NDArray[np.bool_]
    floor: float = math.nan
    p_value: float = math.nan
    reason: str | None = None

    @property
    def mean(self) -> float:
        return float(self.damv.mean(dtype=np.float64))


@dataclass(frozen=True)
class Fidelity:
    """Pearson's r between estimated and exact D-AM-V on `faces` that the fit did not see.

    On few faces it is rough, and as a rule below the r of the map of all the faces. `low` and
    `high` are roughly the range that the sample leaves open for that one.
    """

    correlation: float = math.nan
    equal_weights_correlation: float = math.nan
    faces: int = 0
    low: float = math.nan
    high: float = math.nan
    reason: str | None = None


@dataclass(frozen=True)
class Explanation:
    """`settings` names the attribute, reference and layer that were used."""

    settings: ExplainSettings
    groups: dict[str, GroupMaps]
    comparisons: dict[str, Comparison]
    fidelity: Fidelity
    synthetic: bool = False

    @property
    def reference(self) -> str:
        return str(self.settings.reference)

    def differing_groups(self) -> list[str]:
        """Those whose p passes the level after Holm's correction for the number of groups."""
        tested = {name: each.p_value for name, each in self.comparisons.items() if not each.reason}
        found: list[str] = []
        for name in sorted(tested, key=tested.__getitem__):
            if tested[name] * (len(tested) - len(found)) > self.settings.level:
                break
            found.append(name)
        return sorted(found)

    def scalars(self) -> dict[str, float]:
        """The keys depend on the faces and settings alone, so they are the same every epoch."""
        values = {}
        for group, comparison in self.comparisons.items():
            values[f"damv/{group}"] = comparison.mean
            values[f"damv_floor/{group}"] = comparison.floor
            values[f"damv_p/{group}"] = comparison.p_value
        return values | {
            "damv_fidelity": self.fidelity.correlation,
            "damv_fidelity_low": self.fidelity.low,
            "damv_fidelity_high": self.fidelity.high,
        }

    def save(self, path: Path) -> None:
        """Arrays go under `<field>/<group>`, and the rest into `summary`, as JSON."""
        summary = asdict(self)
        arrays: dict[str, Any] = {
            f"{field}/{group}": fields.pop(field)
            for part in ("groups", "comparisons")
            for group, fields in summary[part].items()
            for field in list(fields)
            if isinstance(fields[field], np.ndarray)
        }
        for group, maps in self.groups.items():
            arrays[f"sx/{group}"] = maps.spatial_variation_x
            arrays[f"sy/{group}"] = maps.spatial_variation_y
        with atomic_file(path) as file:
            np.savez(file, format=FORMAT, summary=json.dumps(summary), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                stored = dict(np.load(file))
            if stored["format"] <= FORMAT:
                return cls._from_arrays(stored)
        except (ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
            raise InputError(f"{path} is damaged, or is not a file of D-AM-V maps.") from error
        raise InputError(f"{path} was written by a later release of mitigate: upgrade to read it.")

    @classmethod
    def _from_arrays(cls, stored: dict[str, Any]) -> Self:
        summary = json.loads(str(stored["summary"]))

        def rebuild(kind: type, part: str) -> dict[str, Any]:
            return {
                group: kind(
                    **fields,
                    **{
                        field: stored[f"{field}/{group}"]
                        for field in kind.__annotations__
                        if field not in fields
                    },
                )
                for group, fields in summary[part].items()
            }

        return cls(
            ExplainSettings(**summary["settings"]),
            rebuild(GroupMaps, "groups"),
            rebuild(Comparison, "comparisons"),
            Fidelity(**summary["fidelity"]),
            summary["synthetic"],
        )
