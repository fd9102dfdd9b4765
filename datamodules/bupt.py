"""BUPT-Balancedface and Globalface (Wang et al.), as folders or as RecordIO."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.files import one_path
from datamodules.folder import read_folder
from datamodules.landmarks import LandmarkFiles
from datamodules.listing import list_folder
from datamodules.recordio import find_records, read_recordio


def read_bupt(
    root: str | Path,
    group_codes: Sequence[str],
    list_path: str | Path | None = None,
    attribute: str = "group",
    landmarks_path: LandmarkFiles = None,
    aligned: bool | None = None,
    numbered_per_group: bool | None = None,
) -> Faces:
    """RecordIO if `root` is or holds a `.rec` file, or else `<race>/<identity>/<image>`.

    `group_codes` names the races that must be there, in the order of their codes in the race list.
    """
    if one_path(root).suffix.lower() != ".rec" and not list_folder(root).find("*.rec"):
        return read_folder(
            root, attribute, group_codes, landmarks_path, aligned, numbered_per_group
        )
    records = find_records(root)
    if landmarks_path is not None:
        raise InputError(
            f"landmarks_path is for folders, but root leads to {records}. Set root to the folder "
            "of the races, or drop landmarks_path."
        )
    if list_path is None:
        listing = list_folder(root if Path(root).is_dir() else records.parent)
        # Beside the race list there may be insightface's own `train.lst`, which has no races.
        pattern = "train_*.lst" if listing.find("train_*.lst") else "*.lst"
        list_path = listing.find_one(pattern, "list_path")
    return read_recordio(records, list_path, group_codes, attribute, aligned, numbered_per_group)
