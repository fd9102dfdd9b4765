"""Any data set described by a table: path, identity, attributes and, optionally, landmarks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import AlignmentError, InputError
from datamodules.faces import Benchmark, Faces
from datamodules.files import one_path
from datamodules.labels import UNKNOWN, Labels, Pairs
from datamodules.landmarks import require_alignment
from datamodules.listed_paths import listed_images, listed_paths
from datamodules.pairs import ten_folds
from datamodules.spelling import column_key, plain_number, tidy_groups
from datamodules.tables import Table, read_header, read_table

REQUIRED = ("path", "identity")
LANDMARKS = tuple(f"{axis}{point}" for point in range(1, 6) for axis in "xy")
# The row numbers that pandas and R write.
INDEX_COLUMN = re.compile(r"(unnamed:\d+|index)?")

Columns = Mapping[str, str | None] | None


def read_manifest(
    path: str | Path,
    root: str | Path | None = None,
    attributes: Sequence[str] | None = None,
    columns: Columns = None,
    aligned: bool | None = None,
) -> Faces:
    """A training set. Its first attribute is the group, which every face must have."""
    faces, table = _read_faces(one_path(path), root, attributes, columns, aligned)
    name = next(iter(faces.attributes))
    if attributes is None and len(faces.attributes) > 1 and name != "group":
        raise InputError(
            f"{path} has the attributes {', '.join(faces.attributes)}. Choose the one that "
            f"training groups faces by, as in data.attributes=[{name}]."
        )
    if len(unknown := np.flatnonzero(faces.group.codes == UNKNOWN)):
        raise table.error(
            unknown[0],
            f"training groups faces by '{name}', and {len(unknown):,} rows have no value for it. "
            "Fill them in or remove them, or put another column first in attributes=[...].",
        )
    return faces


def read_manifest_benchmark(
    path: str | Path,
    root: str | Path | None = None,
    attributes: Sequence[str] | None = None,
    columns: Columns = None,
    aligned: bool | None = None,
    pairs_path: str | Path | None = None,
    pair_columns: Columns = None,
) -> Benchmark:
    """Paths start from `root`, or from the manifest's folder.

    `attributes` are all the other columns unless given. `columns` maps our names to the file's.
    The pair list has `path1` and `path2` as the manifest writes them, and optionally `label` and
    `fold`.
    """
    faces, table = _read_faces(one_path(path), root, attributes, columns, aligned)
    if pairs_path is None:
        return Benchmark(faces)
    pair_table = read_table(pairs_path, ["path1", "path2"], ["label", "fold"], pair_columns)
    return Benchmark(faces, _pairs(pair_table, listed_paths(table, "path"), faces))


def _read_faces(
    path: Path,
    root: str | Path | None,
    attributes: Sequence[str] | None,
    columns: Columns,
    aligned: bool | None,
) -> tuple[Faces, Table]:
    if attributes is None:
        names = _other_columns(path, columns)
        table = read_table(path, REQUIRED, [*LANDMARKS, *names], columns)
    else:
        names = [attributes] if isinstance(attributes, str) else list(map(str, attributes))
        table = read_table(path, [*REQUIRED, *names], LANDMARKS, columns)
    labels = {name: _attribute(table, name) for name in names}
    if attributes is None:
        labels = {name: column for name, column in labels.items() if column.names}
    if not labels:
        raise InputError(f"{path} has no attribute. Add a column such as 'group' or 'gender'.")
    for name, column in labels.items():
        if not column.names:
            raise InputError(f"{path}: the column '{name}' has no values. Fill it in.")
    (identity,) = table.identities("identity")
    images = listed_images(table, path.parent if root is None else one_path(root))
    faces = Faces(images, np.arange(len(table)), identity, labels)
    if not aligned:
        faces = replace(faces, landmarks=_landmarks(table))
    return require_alignment(faces, aligned), table


def _other_columns(path: Path, columns: Columns) -> list[str]:
    ours = {column_key(theirs): name for name, theirs in (columns or {}).items() if theirs}
    taken = {*REQUIRED, *LANDMARKS}
    names = []
    for title in read_header(path, REQUIRED, columns):
        name = ours.get(column_key(title), "_".join(title.casefold().split()))
        if column_key(name) not in taken and not INDEX_COLUMN.fullmatch(column_key(name)):
            names.append(name)
    return sorted(dict.fromkeys(names), key=lambda name: name != "group")


def _attribute(table: Table, name: str) -> Labels:
    """Numbers such as ages stay text, in one spelling, for the audit to bin."""
    texts = table.texts(name)
    return tidy_groups(Labels(texts.codes, tuple(map(plain_number, texts.names))))


def _landmarks(table: Table) -> NDArray[np.float32] | None:
    absent = [name for name in LANDMARKS if name not in table]
    if len(absent) == len(LANDMARKS):
        return None
    if absent:
        raise AlignmentError(
            f"{table.layout.path} has some landmark columns, but not {', '.join(absent)}. "
            "Give all ten, or set aligned=true if the images are aligned crops."
        )
    try:
        points = np.stack([table.numbers(name).astype(np.float32) for name in LANDMARKS], axis=1)
    except InputError as error:
        raise AlignmentError(f"missing landmarks: {error}") from error
    return points.reshape(-1, 5, 2)


def _pairs(table: Table, paths: Labels, faces: Faces) -> Pairs:
    row_of = {paths.names[code]: row for row, code in enumerate(paths.codes.tolist())}
    sides = []
    for column in ("path1", "path2"):
        named = listed_paths(table, column)
        rows = np.array([row_of.get(name, UNKNOWN) for name in named.names])[named.codes]
        if len(absent := np.flatnonzero(rows == UNKNOWN)):
            raise table.error(
                absent[0],
                f"{table.cell(column, absent[0])!r} is not in the manifest. "
                "Write the path as the manifest does.",
            )
        sides.append(rows)
    first, second = sides
    assert faces.identity is not None
    genuine = faces.identity.codes[first] == faces.identity.codes[second]
    if "label" in table and len(wrong := np.flatnonzero(table.genuine("label") != genuine)):
        shown = "one person" if genuine[wrong[0]] else "two people"
        raise table.error(
            wrong[0], f"the label contradicts the manifest, which has {shown}. Correct one of them."
        )
    folds = table.identities("fold")[0].codes if "fold" in table else ten_folds(genuine)
    return Pairs(first, second, genuine, folds)
