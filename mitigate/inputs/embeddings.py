"""An `.npz` file to embedded faces."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from datamodules.spelling import column_key, tidy_groups, tidy_identities
from datamodules.tables import require_file
from mitigate.scoring.embedded import EmbeddedFaces

MAX_UNPACKED_BYTES = 8 * 2**30
HOW_TO_SAVE = "numpy.savez(FILE, embeddings=..., identity=..., gender=...)"


def read_embeddings(
    path: str | Path, attributes: Sequence[str] = (), columns: Mapping[str, str] | None = None
) -> EmbeddedFaces:
    """
    attributes: by default, every other array with one value a face that groups people.
    columns: the file's own name for an array, as in `{"identity": "subject"}`.
    """
    path = require_file(path)
    try:
        with zipfile.ZipFile(path) as packed:
            if sum(member.file_size for member in packed.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Use a part."
                )
        with np.load(path, allow_pickle=False) as stored:
            return _Archive(path, stored, columns or {}).faces(attributes)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} is damaged, or no .npz file. Write it with {HOW_TO_SAVE}."
        ) from error


class _Archive:
    def __init__(self, path: Path, stored: NpzFile, columns: Mapping[str, str]) -> None:
        self.path = path
        self.stored = stored
        self.columns = columns

    def faces(self, attributes: Sequence[str]) -> EmbeddedFaces:
        embeddings = self._embeddings()
        identity = tidy_identities(self._labels("identity", len(embeddings)))
        if len(unnamed := np.flatnonzero(identity.codes == UNKNOWN)):
            raise InputError(f"{self.path}: row {unnamed[0]} has no identity. Name or remove it.")
        groups = {
            name: tidy_groups(self._labels(name, len(embeddings)))
            for name in attributes or self._other_labels()
        }
        if not attributes:
            groups = {name: x for name, x in groups.items() if _groups_people(x, identity)}
        if not groups:
            raise InputError(f"{self.path} has no array of groups. Write it with {HOW_TO_SAVE}.")
        return EmbeddedFaces(torch.from_numpy(embeddings), identity, groups)

    def _embeddings(self) -> NDArray[np.floating]:
        values = self._array("embeddings")
        if values.ndim != 2 or values.dtype.kind not in "fiu" or min(values.shape) < 2:
            raise InputError(
                f"{self.path}: the embeddings are {values.dtype} of shape {values.shape}. They "
                "must be numbers, with one row for each face."
            )
        values = np.ascontiguousarray(values, np.float64 if values.itemsize > 4 else np.float32)
        squared_lengths = np.einsum("ij,ij->i", values, values)
        if len(bad := np.flatnonzero(~np.isfinite(squared_lengths) | (squared_lengths == 0))):
            raise InputError(
                f"{self.path}: the embedding in row {bad[0]}, counting from 0, is all zeros or not "
                f"finite (rows like this: {len(bad):,}). Remove the faces that failed to embed."
            )
        return values

    def _labels(self, name: str, faces: int) -> Labels:
        values = self._array(name)
        if values.shape not in ((faces,), (faces, 1)):
            raise InputError(
                f"{self.path}: '{name}' has shape {values.shape}, but needs one value for each of "
                f"the {faces:,} embeddings."
            )
        if values.dtype.kind == "S":
            values = np.strings.decode(values, "utf-8", "backslashreplace")
        return Labels.from_values(values.reshape(-1))

    def _other_labels(self) -> list[str]:
        taken = {self._stored_name("embeddings"), self._stored_name("identity")}
        others = [name for name in self.stored.files if name not in taken]
        # Scalars and tables are no labels. A list of the wrong length is refused when it is read.
        return [name for name in others if self._array(name).squeeze().ndim == 1]

    def _stored_name(self, name: str) -> str:
        wanted = self.columns.get(name, name)
        for stored in (wanted, *self.stored.files):
            if stored in self.stored and column_key(stored) == column_key(wanted):
                return stored
        raise InputError(
            f"{self.path} has no array named '{wanted}', only {self.stored.files[:30]}. "
            f"Rename one, or add ++columns.{name}=NAME."
        )

    def _array(self, name: str) -> NDArray:
        stored = self._stored_name(name)
        try:
            return np.asarray(self.stored[stored])
        except (ValueError, MemoryError) as error:
            raise InputError(
                f"{self.path}: '{stored}' is damaged or holds Python objects, which are never "
                "loaded. Save text as numpy.asarray(values, dtype=str)."
            ) from error


def _groups_people(labels: Labels, identity: Labels) -> bool:
    """False for paths and names, where each value is one person's and would single them out."""
    couples = np.unique(labels.codes.astype(np.int64) * len(identity.names) + identity.codes)
    return len(couples) > len(np.unique(labels.codes))
