"""The audit of scored pairs."""

import math
from dataclasses import replace

import numpy as np

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Indices, Labels
from datamodules.spelling import concatenate
from mitigate.fairness.assemble import assemble, audit_attribute
from mitigate.fairness.attributes import choose_groups
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.grouped import GroupedPairs, PairList, group_listed
from mitigate.fairness.resampling import person_weights
from mitigate.fairness.schema import Audit
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.values import Floats

# Squares of scores must stay finite, in float32 too.
MAX_SCORE = 1e18
# Scores run the wrong way if their AUC is below this, and this many standard errors below a half.
BACKWARD_AUC, BACKWARD_ERRORS = 0.45, 3
DIRECTION_PAIRS = 20_000


def audit_scores(pairs: ScoredPairs, settings: AuditSettings) -> Audit:
    _check_columns(pairs, settings)
    pairs = pairs.shuffled(settings.seed)
    grouped, notes = group_scores(pairs, settings)
    if settings.full:
        _check_sense(pairs, grouped)
    if pairs.negated_distances and settings.threshold is not None:
        settings = replace(settings, threshold=-settings.threshold)
    weights = person_weights(settings.draws, settings.seed) if settings.full else None
    cosines = settings.score_scale == "similarity" and not pairs.negated_distances
    attributes = {
        name: audit_attribute(name, one, settings, weights, cosines)
        for name, one in grouped.items()
    }
    named = pairs.identities is not None
    return assemble(
        attributes, settings, notes, named=named, negated_distances=pairs.negated_distances
    )


def group_scores(
    pairs: ScoredPairs, settings: AuditSettings
) -> tuple[dict[str, GroupedPairs], list[str]]:
    """The pairs of each audited attribute, and notes on the attributes that were passed over."""
    _check_columns(pairs, settings)
    score = np.asarray(pairs.score, dtype=np.float64)
    identities = concatenate(pairs.identities) if pairs.identities else None
    people = _renumbered(number_people(identities, len(pairs)), settings.seed)
    listed = PairList(score, np.asarray(pairs.genuine, dtype=bool), people, pairs.fold)
    available = {name: concatenate(both) for name, both in pairs.attributes.items()}
    chosen, notes = choose_groups(available, settings)
    named = identities is not None
    return {name: group_listed(listed, labels, named) for name, labels in chosen.items()}, notes


def number_people(identities: Labels | None, pairs: int) -> Indices:
    """(2, pairs), from the first faces' identities and then the second's.

    The unnamed faces of one pair count as one new person.
    """
    own = np.tile(np.arange(pairs), (2, 1))
    if identities is None:
        return own
    codes = identities.codes.reshape(2, pairs)
    return np.where(codes == UNKNOWN, own + len(identities.names), codes)


def check_scores(score: Floats, scale: str, source: str) -> None:
    if len(bad := np.flatnonzero(~(np.abs(score) <= MAX_SCORE))):
        raise InputError(
            f"{source}: {len(bad):,} of the scores are NaN, infinite or beyond {MAX_SCORE:g}, "
            f"first at pair {bad[0] + 1}. Give a failed comparison the lowest score, or remove it."
        )
    if scale == "probability" and len(score) and not 0 <= score.min() <= score.max() <= 1:
        raise InputError(
            f"{source}: scores from {score.min():g} to {score.max():g} are not probabilities. "
            "Set score_scale to similarity or logit."
        )


def _renumbered(people: Indices, seed: int) -> Indices:
    """Resampling bundles people and breaks ties by number, so numbers must not follow the scores.

    They do in a sorted file, and in one whose people were numbered after sorting.
    """
    return np.random.default_rng([seed, 5]).permutation(people.max() + 1)[people]


def _check_columns(pairs: ScoredPairs, settings: AuditSettings) -> None:
    if not len(pairs) or any(len(column) != len(pairs) for column in pairs.label_columns()):
        raise InputError(
            f"{pairs.source}: give at least one pair, and every column for every pair."
        )
    check_scores(np.asarray(pairs.score, dtype=np.float64), settings.score_scale, pairs.source)


def _check_sense(pairs: ScoredPairs, grouped: dict[str, GroupedPairs]) -> None:
    listed = next(iter(grouped.values())).listed
    if listed.genuine.all() or not listed.genuine.any():
        raise InputError(
            f"{pairs.source}: every pair is {'genuine' if listed.genuine[0] else 'an impostor'}, "
            "and an audit needs both kinds. Check the label column."
        )
    # One file per group can hold distances for just one of them. More groups are more chances of
    # a false alarm, so they get a stricter test.
    parts: list[tuple[str, Indices, int]] = [("", np.arange(len(pairs)), BACKWARD_ERRORS)]
    for one in grouped.values():
        for name, rows in zip(one.names, one.listed_rows, strict=True):
            parts.append((f" in {name}", rows, BACKWARD_ERRORS + 1))
    for where, rows, errors in parts:
        genuine, impostor = (
            np.sort(listed.score[kind[:: len(kind) // DIRECTION_PAIRS + 1]])
            for kind in (rows[listed.genuine[rows]], rows[~listed.genuine[rows]])
        )
        if not (couples := len(genuine) * len(impostor)):
            continue
        beaten = (np.searchsorted(impostor, genuine, side).sum() for side in ("left", "right"))
        auc = sum(beaten) / (2 * couples)
        error = math.sqrt((len(genuine) + len(impostor) + 1) / (12 * couples))
        if auc < min(BACKWARD_AUC, 0.5 - errors * error):
            given, other = (
                ("distance", "score") if pairs.negated_distances else ("score", "distance")
            )
            raise InputError(
                f"{pairs.source}: the {given}s run the wrong way{where}: impostors look more alike "
                f"than genuine pairs (AUC {auc:.2f}). If they are {other}s, name the column "
                f"`{other}`; if not, check that label 1 means genuine."
            )
