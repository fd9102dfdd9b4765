"""The data that a calibrator takes, and the view of it that a method is given."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from datamodules.errors import InputError
from datamodules.holdout import some_rows_of
from datamodules.labels import UNKNOWN, Indices, Labels, Pairs
from datamodules.spelling import concatenate
from mitigate.calibrators.base import GROUP, Calibrator, Comparisons, ScoreCalibrator, as_numbers
from mitigate.fairness.audit import check_scores
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.scoring.embedded import Cosine, EmbeddedFaces, MakeScorer

# A sequence holds several models' scores of the same pairs.
Scores = ScoredPairs | Sequence[ScoredPairs]
Data = EmbeddedFaces | Scores


def models_of(scores: Scores) -> list[ScoredPairs]:
    models = [scores] if isinstance(scores, ScoredPairs) else list(scores)
    for one in models:
        check_scores(np.asarray(one.score, dtype=np.float64), "similarity", one.source)
        mine, theirs = one.label_columns(), models[0].label_columns()
        if len(mine) != len(theirs) or not all(map(np.array_equal, mine, theirs, strict=True)):
            raise InputError(
                f"{models[0].source} and {one.source} do not list the same pairs in the same "
                "order, with the same labels, so their scores cannot be fused."
            )
    return models


def labels_of(data: Data) -> dict[str, Labels]:
    """By face; of scored pairs, all first faces and then all second faces."""
    if isinstance(data, EmbeddedFaces):
        return data.attributes
    pairs = data if isinstance(data, ScoredPairs) else data[0]
    return {name: concatenate(sides) for name, sides in pairs.attributes.items()}


def people_of(data: Data) -> Labels | None:
    """In the order of `labels_of`. None if nobody is named."""
    if isinstance(data, EmbeddedFaces):
        people = data.identity
    else:
        sides = (data if isinstance(data, ScoredPairs) else data[0]).identities
        people = sides and concatenate(sides)
    return None if people is None or (people.codes == UNKNOWN).all() else people


def check_needs(
    name: str,
    method: Calibrator,
    attributes: Collection[str],
    *,
    embeddings: bool,
    named: bool = True,
    models: int = 1,
) -> None:
    """Refuse data that the method cannot be fitted on."""
    needs = method.needs
    absent = [number for number in needs.numbers if number not in attributes]
    faults = {
        "needs embeddings, and these are scores: give embeddings=FILE or model=MODEL": not (
            embeddings or isinstance(method, ScoreCalibrator)
        ),
        "needs every face's identity, and the data names nobody": needs.identities and not named,
        "needs group labels, and the data has none": not attributes
        and (needs.groups_at_fit or needs.groups_at_inference),
        f"needs each face's {', '.join(absent)}, which the data lacks": bool(absent),
        "needs several models' scores of the same pairs: give mitigate calibrate "
        "scores=[FILE,FILE]": needs.several_models and models < 2,
    }
    for fault, applies in faults.items():
        if applies:
            raise InputError(f"{name} {fault}.")


def check_cosine(scorer: MakeScorer) -> None:
    if scorer is not Cosine:
        raise InputError("a calibrator needs a model that compares faces by their cosine.")


def comparisons(models: Sequence[ScoredPairs], labels: Mapping[str, Labels]) -> Comparisons:
    """From `visible_labels`."""
    scores = torch.tensor(np.array([one.score for one in models], dtype=np.float64))
    codes = labels[GROUP].codes if GROUP in labels else np.full(2 * len(models[0]), UNKNOWN)
    numbers = {name: as_numbers(one).view(2, -1) for name, one in labels.items() if name != GROUP}
    return Comparisons(scores, torch.tensor(codes).long().view(2, -1), numbers)


def capped(data: Data, limit: int) -> EmbeddedFaces:
    """Up to `limit` faces of each person, the same ones every time."""
    if type(limit) is not int or limit < 2:
        raise InputError(f"max_images_per_person={limit} must be a whole number, 2 or more.")
    if not isinstance(data, EmbeddedFaces) or (people := people_of(data)) is None:
        raise InputError("max_images_per_person needs the embeddings of named people.")
    return data.select(some_rows_of(people, np.arange(len(people.names)), limit))


def select_listed(faces: EmbeddedFaces, rows: Indices) -> EmbeddedFaces:
    """Some of the listed pairs, with only the faces that they show."""
    pairs = faces.pairs
    assert pairs is not None
    shown, sides = np.unique([pairs.first[rows], pairs.second[rows]], return_inverse=True)
    first, second = sides.reshape(2, -1)
    fold = None if pairs.fold is None else pairs.fold[rows]
    return replace(faces.select(shown), pairs=Pairs(first, second, pairs.genuine[rows], fold))
