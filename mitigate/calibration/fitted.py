"""Fit any calibrator on any data that meets its needs, and apply it to new data."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from mitigate.calibration.data import (
    Data,
    Scores,
    check_cosine,
    check_needs,
    comparisons,
    labels_of,
    models_of,
    people_of,
    select_listed,
)
from mitigate.calibration.grouping import Grouping, choose_grouping, visible_labels
from mitigate.calibration.origin import COSINES, REMEDY, Scale, Space, check_signature, signature
from mitigate.calibration.people import Digests, digests, privacy_notice
from mitigate.calibrators.base import GROUP, Calibrator, ScoreCalibrator, Shape
from mitigate.fairness.attributes import find_group
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.scoring.array_scores import full_precision
from mitigate.scoring.embed import EmbedSettings
from mitigate.scoring.embedded import EmbeddedFaces, PairScorer


@dataclass(frozen=True)
class Fitted:
    """A fitted `method`, with what it must remember of its data.

    scales: one for each model.
    seen: digests of the data, by which an audit knows it again.
    signature: the model's, where the model itself was at hand.
    check_model: whether to refuse what seems to come from another model.
    """

    name: str
    method: Calibrator
    shape: Shape
    grouping: Grouping
    scales: tuple[Scale, ...]
    space: Space | None
    notes: tuple[str, ...]
    seen: Digests
    signature: Tensor | None = None
    check_model: bool = True

    @property
    def attributes(self) -> tuple[str, ...]:
        """Those that new data must have."""
        needs = self.method.needs
        return (*(self.grouping.attributes if needs.groups_at_inference else ()), *needs.numbers)

    def scorer(self, faces: EmbeddedFaces) -> PairScorer:
        """Scores the rows of `faces` against each other."""
        self.check(faces)
        labels = self.labels(faces.attributes)
        shown = EmbeddedFaces(faces.embeddings.float(), None, labels, synthetic=faces.synthetic)
        device = faces.embeddings.device
        with full_precision(device):
            return self.method.to(device).scorer(shown)

    def rescore(self, scores: Scores) -> ScoredPairs:
        """The same pairs with their calibrated scores."""
        self.check(scores)
        assert isinstance(self.method, ScoreCalibrator)
        models = models_of(scores)[: self.shape.models]
        with torch.no_grad():
            score = self.method.cpu().rescore(comparisons(models, self.labels(labels_of(scores))))
        return replace(models[0], score=score.numpy(), negated_distances=False)

    def check(self, data: Data) -> None:
        """Refuse what it cannot score, and what it can tell comes from another model."""
        embedded = isinstance(data, EmbeddedFaces)
        if isinstance(data, EmbeddedFaces):
            check_cosine(data.scorer)
            scales, size = [COSINES], data.embeddings.shape[1]
            if self.shape.embedding_size not in (0, size):
                raise InputError(
                    f"{self.name} was fitted on embeddings of {self.shape.embedding_size} values, "
                    f"and these have {size}: they come from another model. {REMEDY}"
                )
            if self.space is not None and self.check_model:
                self.space.check(data)
        else:
            scales = [Scale.of(one) for one in models_of(data)]
        if not (embedded or isinstance(self.method, ScoreCalibrator)):
            raise InputError(f"{self.name} needs embeddings, and these are scores.")
        if self.shape.models not in (1, len(scales)):
            raise InputError(
                f"{self.name} fuses the scores of {self.shape.models} models, not {len(scales)}. "
                "Give scores=[FILE,FILE] in the order of the fit."
            )
        for mine, theirs in zip(self.scales, scales, strict=False):
            if self.check_model or mine.negated_distances != theirs.negated_distances:
                mine.check(theirs)

    def unseen_groups(self, data: Data) -> list[str]:
        """A note, if the method reads groups and the data has some that the fit did not."""
        if not self.method.needs.groups_at_inference:
            return []
        names = self.grouping.read(self.grouping.find(labels_of(data))).names
        unseen = [name for name in names if find_group(name, self.grouping.names) is None]
        note = f"{self.name} was not fitted on {', '.join(unseen)}, which get its pooled form."
        return [note] * bool(unseen)

    def checked_against(self, encoder: nn.Module, settings: EmbedSettings) -> Fitted:
        """Once the model is known to be the same, its embeddings need no check."""
        if self.signature is None or not self.check_model:
            return self
        check_signature(self.signature, signature(encoder, settings))
        return replace(self, check_model=False)

    def labels(self, labels: Mapping[str, Labels]) -> dict[str, Labels]:
        """Those that the method sees at inference."""
        needs = self.method.needs
        grouping = self.grouping if needs.groups_at_inference else None
        return visible_labels(labels, grouping, needs.numbers)


def fit(
    method: Calibrator,
    data: Data,
    *,
    name: str | None = None,
    group_by: Sequence[str] = (),
    bins: Mapping[str, Sequence[float]] | None = None,
    seed: int = 0,
) -> Fitted:
    """Fit a copy of `method`. Of several models' scores, only a fusion reads more than the first.

    group_by: the attributes whose crossing makes the groups; by default the data's first.
    """
    name, method, needs = name or type(method).__name__, copy.deepcopy(method), method.needs
    models = [] if isinstance(data, EmbeddedFaces) else models_of(data)
    labels, named = labels_of(data), people_of(data) is not None
    check_needs(name, method, labels, embeddings=not models, named=named, models=len(models))
    grouping = choose_grouping(method, labels, group_by, bins)
    declared = needs.groups_at_fit or needs.groups_for_pairs or needs.groups_at_inference
    labels = visible_labels(labels, grouping if declared and labels else None, needs.numbers)
    # Only a GPU that holds the data is woken for its generator.
    device = data.embeddings.device if isinstance(data, EmbeddedFaces) else torch.device("cpu")
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        full_precision(device),
        torch.enable_grad(),
    ):
        torch.manual_seed(seed)
        if isinstance(data, EmbeddedFaces):
            faces = _usable(name, replace(data, attributes=labels), needs.groups_at_fit)
            shape = Shape(faces.embeddings.shape[1], len(grouping.names), 1)
            method.build(shape)
            scales, space = [COSINES], Space.of(faces)
            notes = [*method.to(device).fit(faces), *privacy_notice(name, method, faces)]
        else:
            assert isinstance(method, ScoreCalibrator)
            models = models if needs.several_models else models[:1]
            _check_kinds(name, models[0].genuine)
            shape = Shape(0, len(grouping.names), len(models))
            method.build(shape)
            scales, space = [Scale.of(one) for one in models], None
            genuine = torch.tensor(models[0].genuine, dtype=torch.bool)
            notes = method.fit_scores(replace(comparisons(models, labels), genuine=genuine))
    method.eval().requires_grad_(False)
    seen = np.unique(np.concatenate(list(digests(data).values())))
    return Fitted(name, method, shape, grouping, tuple(scales), space, tuple(notes), seen)


def _usable(name: str, faces: EmbeddedFaces, needs_group: bool) -> EmbeddedFaces:
    """With people or else pairs, and without the faces that lack a label that the fit needs."""
    check_cosine(faces.scorer)
    faces = replace(faces, embeddings=faces.embeddings.detach().float(), identity=people_of(faces))
    known = np.ones(len(faces.embeddings), dtype=bool)
    if needs_group:
        known &= faces.attributes[GROUP].codes != UNKNOWN
    if faces.identity is None:
        if faces.pairs is None:
            raise InputError("the faces have neither identities nor a pair list. Add one of them.")
        rows = np.flatnonzero(known[faces.pairs.first] & known[faces.pairs.second])
        _check_kinds(name, faces.pairs.genuine[rows])
        return faces if len(rows) == len(faces.pairs) else select_listed(faces, rows)
    rows = np.flatnonzero(known & (faces.identity.codes != UNKNOWN))
    photos = faces.identity.select(rows).compact().counts()
    if len(photos) < 2 or photos.max() < 2:
        raise InputError(f"{name} needs two or more people, one of them with two images.")
    return faces.select(rows)


def _check_kinds(name: str, genuine: np.ndarray) -> None:
    if np.all(genuine) or not np.any(genuine):
        raise InputError(f"{name} needs both genuine and impostor pairs to fit on.")
