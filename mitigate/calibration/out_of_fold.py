"""Every pair scored by a fit that did not see it, grouped as an audit groups them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from datamodules.errors import InputError
from datamodules.labels import Indices
from mitigate.calibration.data import (
    Data,
    check_cosine,
    labels_of,
    models_of,
    people_of,
    select_listed,
)
from mitigate.calibration.fitted import Fitted
from mitigate.calibration.folds import folds_of_faces, folds_of_named_pairs, folds_of_pairs
from mitigate.fairness.attributes import choose_groups
from mitigate.fairness.audit import audit_scores, group_scores, number_people
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.grouped import GroupedPairs, PairList
from mitigate.fairness.settings import MIN_DRAWS, AuditSettings
from mitigate.fairness.streams import Block, PairStream
from mitigate.scoring.audit import group_embeddings, make_scores, sample_note
from mitigate.scoring.embedded import EmbeddedFaces

# None stands for the raw scores.
Fit = Callable[[Data], Fitted] | None


class NamedFaces:
    """Folds of people. Only pairs within a fold are scored, by one fit."""

    def __init__(
        self, faces: EmbeddedFaces, settings: AuditSettings, count: int, sample: int | None
    ) -> None:
        assert faces.identity is not None
        self.faces, self.identity, self.settings = faces, faces.identity, settings
        self.sample = sample and max(sample // count, 1)
        self.groups, self.notes = choose_groups(faces.attributes, settings)
        finest = max(self.groups.values(), key=lambda labels: len(labels.names))
        self.folds = folds_of_faces(faces.identity, finest, count, settings.seed)
        if sample:
            self.notes.append(f"{sample_note(sample)} One of the methods is too slow for all.")
        if faces.pairs is not None:
            self.notes.append("The benchmark's pair list and folds were not used.")

    def grouped(self, fit: Fit) -> dict[str, GroupedPairs]:
        parts: dict[str, list[GroupedPairs]] = {name: [] for name in self.groups}
        for known, rows in self.folds:
            # People keep their numbers, which pair the draws.
            faces = replace(self.faces.select(rows), identity=self.identity.select(rows))
            scores = make_scores(faces, fit and fit(self.faces.select(known)).scorer)
            for name, labels in self.groups.items():
                parts[name].append(
                    group_embeddings(faces, labels.select(rows), scores, self.settings, self.sample)
                )
        return {name: _pooled(folds) for name, folds in parts.items()}


class ListedPairs:
    """Folds of a score file's pairs, or of a pair list that names nobody."""

    def __init__(self, data: Data, settings: AuditSettings, count: int) -> None:
        self.data, self.settings = data, settings
        if isinstance(data, EmbeddedFaces):
            self.pairs = _listed_scores(data)
        else:
            models = models_of(data)
            # The order of a file's rows changes nothing.
            order = np.lexsort([*models[0].label_columns(), *(one.score for one in models)])
            self.data = [one.select(order) for one in models]
            self.pairs = self.data[0]
            for one in models:
                # It refuses scores that run the wrong way.
                audit_scores(one, replace(settings, draws=MIN_DRAWS))
        self.notes = choose_groups(labels_of(self.pairs), settings)[1]
        genuine, fold, seed = self.pairs.genuine, self.pairs.fold, settings.seed
        if (identities := people_of(self.pairs)) is None:
            self.folds = folds_of_pairs(genuine, fold, count, seed)
            self.notes.append("Intervals resample pairs: too narrow where pairs share people.")
        else:
            people, groups = number_people(identities, len(genuine)), labels_of(self.pairs)
            self.folds = folds_of_named_pairs(
                people, next(iter(groups.values())), fold, count, seed
            )

    def grouped(self, fit: Fit) -> dict[str, GroupedPairs]:
        score = np.array(self.pairs.score, dtype=np.float64)
        for known, rows in self.folds if fit else ():
            assert fit is not None
            fitted, part = fit(self._select(known)), self._select(rows)
            if isinstance(part, EmbeddedFaces):
                score[rows] = _listed_scores(part, fitted).score
            else:
                score[rows] = fitted.rescore(part).score
        return group_scores(replace(self.pairs, score=score), self.settings)[0]

    def _select(self, rows: Indices) -> Data:
        if isinstance(self.data, EmbeddedFaces):
            return select_listed(self.data, rows)
        assert not isinstance(self.data, ScoredPairs)
        return [one.select(rows) for one in self.data]


def plan_folds(
    data: Data, settings: AuditSettings, count: int, sample: int | None = None
) -> NamedFaces | ListedPairs:
    if type(count) is not int or not 2 <= count <= 20:
        raise InputError(f"folds={count} must be a whole number from 2 to 20.")
    if isinstance(data, EmbeddedFaces):
        check_cosine(data.scorer)
        make_scores(data)
        if people_of(data) is not None:
            return NamedFaces(data, settings, count, sample)
    return ListedPairs(data, settings, count)


def _listed_scores(faces: EmbeddedFaces, fitted: Fitted | None = None) -> ScoredPairs:
    pairs = faces.pairs
    assert pairs is not None
    score = make_scores(faces, fitted.scorer if fitted else None).pairs(pairs.first, pairs.second)
    sides = {
        name: (labels.select(pairs.first), labels.select(pairs.second))
        for name, labels in faces.attributes.items()
    }
    return ScoredPairs(score, pairs.genuine, sides, fold=pairs.fold)


def _pooled(folds: Sequence[GroupedPairs]) -> GroupedPairs:
    """Of folds that share no person."""
    groups, lists = range(len(folds[0].names)), [fold.listed for fold in folds]
    starts = np.cumsum([0, *(len(one.score) for one in lists)])
    people = [fold.genuine_per_person or [] for fold in folds]
    return GroupedPairs(
        folds[0].names,
        [_chained([fold.genuine[group] for fold in folds]) for group in groups],
        [_chained([fold.impostor[group] for fold in folds]) for group in groups],
        {},
        PairList(
            np.concatenate([one.score for one in lists]),
            np.concatenate([one.genuine for one in lists]),
            np.hstack([one.people for one in lists]),
        ),
        [
            np.concatenate([fold.listed_rows[group] + starts[i] for i, fold in enumerate(folds)])
            for group in groups
        ],
        [np.concatenate([counts[group] for counts in people]) for group in groups],
    )


def _chained(streams: Sequence[PairStream]) -> PairStream:
    """Each stream's faces are numbered on from the last one's."""
    starts = np.cumsum([0, *(len(stream.person) for stream in streams)])

    def shifted(block: Block, start: int, positions: Indices) -> tuple[Indices, Indices]:
        first, second = block.faces(positions)
        return first + start, second + start

    def blocks() -> Iterator[Block]:
        for stream, start in zip(streams, starts, strict=False):
            for block in stream.blocks():
                yield Block(block.score, partial(shifted, block, start))

    def siblings(first: Indices, second: Indices) -> Indices:
        counts = np.empty(len(first), dtype=np.int64)
        for stream, start, end in zip(streams, starts, starts[1:], strict=False):
            own = (start <= first) & (first < end)
            counts[own] = stream.siblings(first[own] - start, second[own] - start)
        return counts

    return PairStream(
        sum(stream.size for stream in streams),
        blocks,
        np.concatenate([stream.person for stream in streams]),
        siblings,
        lambda: sum(stream.couples() for stream in streams),
    )
