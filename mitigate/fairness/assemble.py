"""Grouped pairs to a whole audit. Audits of scores and of embeddings both end here."""

from collections.abc import Mapping, Sequence

import numpy as np

from mitigate.fairness.accuracy import measure_accuracy, summarise_accuracy
from mitigate.fairness.attributes import find_group
from mitigate.fairness.curves import trace_curves
from mitigate.fairness.distribution import summarise_distributions
from mitigate.fairness.findings import attribute_finding, describe_gap, group_notes, overall_finding
from mitigate.fairness.grouped import GroupedPairs
from mitigate.fairness.groups import add_calibration, add_separation, describe_group
from mitigate.fairness.points import (
    ByPerson,
    add_by_person,
    add_fairness_intervals,
    add_rate_intervals,
    describe_point,
    fmr_matrices,
)
from mitigate.fairness.recentred import ImageBootstrap
from mitigate.fairness.replicates import AttributeDraws, Bootstrap, PointDraws
from mitigate.fairness.schema import FORMAT, AttributeAudit, Audit, Gaps, Method
from mitigate.fairness.schuckers import schuckers_test
from mitigate.fairness.separation import separate
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.thresholds import Point, fit_points
from mitigate.fairness.values import CONFIDENCE, Floats
from mitigate.fairness.verdicts import Contest, compare, critical_value

NEEDS_FACES = "it needs embeddings of named people"


def audit_attribute(
    name: str,
    pairs: GroupedPairs,
    settings: AuditSettings,
    weights: Floats | None,
    cosines: bool,
    kept: dict[str, AttributeDraws] | None = None,
) -> AttributeAudit:
    """Without the people's `weights`, only what needs no resampling. `kept` gets the draws."""
    points = fit_points(pairs, settings)
    accuracies = measure_accuracy(pairs, cosines, weights, settings.seed)
    result: AttributeAudit = {
        "finding": "",
        "notes": list(pairs.notes),
        "groups": {
            group: describe_group(pairs, index, accuracies)
            for index, group in enumerate(pairs.names)
        },
        "operating_points": [describe_point(pairs, one, settings.fmr_weight) for one in points],
        "accuracy": summarise_accuracy(accuracies),
        "distribution": None,
        "curves": None,
        "identification": None,
        "undefined": {"identification": NEEDS_FACES},
    }
    if weights is None:
        skipped = ("distribution", "curves", "identification")
        result["undefined"] = dict.fromkeys(skipped, "only a full audit measures it")
    else:
        bootstrap = Bootstrap(pairs, points, settings, weights)
        _add_distributions(result, pairs, bootstrap, settings)
        replicates = [(point, bootstrap.draw(point)) for point in points]
        _add_uncertainty(result, pairs, replicates, bootstrap, settings)
        if kept is not None:
            kept[name] = AttributeDraws(pairs.names, accuracies, replicates)
    if (reference := settings.reference_group) and find_group(reference, pairs.names) is None:
        result["notes"].append(f"{reference} is not a group here, so the threshold is yoked.")
    result["notes"] += group_notes(result["groups"], result["operating_points"])
    result["finding"] = attribute_finding(name, result)
    return result


def assemble(
    attributes: Mapping[str, AttributeAudit],
    settings: AuditSettings,
    notes: Sequence[str],
    *,
    named: bool,
    all_pairs: bool = False,
    drawn_pairs: bool = False,
    negated_distances: bool = False,
    synthetic: bool = False,
) -> Audit:
    """`named` says whether the data names its people."""
    method: Method = {
        "pairs": "all" if all_pairs else "listed",
        "accuracy_pairs": "drawn" if drawn_pairs else "listed",
        "resampled": None if not settings.full else "people" if named else "pairs",
        "draws": settings.draws if settings.full else 0,
        "seed": settings.seed,
        "confidence": CONFIDENCE,
        "negated_distances": negated_distances,
    }
    remarks = {
        "The faces are synthetic: these figures say nothing about real people.": synthetic,
        "The data names no people, so intervals and verdicts resample pairs. Where pairs share "
        "people, the intervals are too narrow: add the identities.": method["resampled"] == "pairs",
        "The data has no pair list, so ten-fold accuracy uses a seeded, balanced draw of "
        "pairs.": drawn_pairs,
        "Scores and thresholds are minus the distances.": negated_distances,
        "Thresholds for target FMRs are fitted on the audited pairs.": bool(settings.fmr),
        "The verdicts of one attribute hold together; each attribute takes its own 5% "
        "risk.": settings.full and len(attributes) > 1,
    }
    return {
        "format": FORMAT,
        "synthetic": synthetic,
        "finding": overall_finding(attributes),
        "notes": [*(remark for remark, applies in remarks.items() if applies), *notes],
        "method": method,
        "attributes": dict(attributes),
    }


def _add_distributions(
    result: AttributeAudit, pairs: GroupedPairs, bootstrap: Bootstrap, settings: AuditSettings
) -> None:
    separations = {}
    for index, group in enumerate(result["groups"].values()):
        if found := separate(bootstrap, index):
            separations[index] = found
        scores = (side.distributions[index] for side in (bootstrap.genuine, bootstrap.impostor))
        add_separation(group, found, *scores)
        add_calibration(group, pairs, index, settings.score_scale)
    result["distribution"] = summarise_distributions(bootstrap, separations, settings.fmr_weight)
    result["curves"] = trace_curves(bootstrap, pairs.names, settings.fmr_weight)
    if result["curves"] is None:
        result["undefined"]["curves"] = "no pair has both faces in one group"


def _add_uncertainty(
    result: AttributeAudit,
    pairs: GroupedPairs,
    replicates: list[tuple[Point, PointDraws | None]],
    bootstrap: Bootstrap,
    settings: AuditSettings,
) -> None:
    points = [point for point, _ in replicates]
    for point, entry in zip(points, result["operating_points"], strict=True):
        if point.reason:
            keys = ("gaps", "fmr_matrix", "schuckers", "recentred")
            entry["undefined"] |= dict.fromkeys(keys, point.reason)
            for rates in (entry["pooled"], *entry["groups"].values()):
                rates["undefined"] |= dict.fromkeys(
                    ("fmr_by_person", "fnmr_by_person"), point.reason
                )
    drawn = {index: draws for index, (_, draws) in enumerate(replicates) if draws}
    if not drawn:
        return
    contests = {
        index: (
            Contest(points[index].fmr, draws.fmr, draws.fmr_by_person),
            Contest(points[index].fnmr, draws.fnmr, draws.fnmr_by_person),
        )
        for index, draws in drawn.items()
    }
    critical = critical_value([contest for both in contests.values() for contest in both])
    matrices = fmr_matrices(pairs, points)
    named, images = pairs.genuine_per_person is not None, None
    if pairs.all_pairs:
        lowest = min(points[index].threshold for index in drawn)
        images = ImageBootstrap(bootstrap, pairs.genuine[0].person, lowest, settings.seed)
    samples = [one.sample for one in bootstrap.genuine.surveys]

    for index, draws in drawn.items():
        point, entry = points[index], result["operating_points"][index]
        fmr, fnmr = (compare(contest, pairs.names, critical) for contest in contests[index])
        gaps: Gaps = {
            "fmr": describe_gap(fmr, "fmr", entry, named),
            "fnmr": describe_gap(fnmr, "fnmr", entry, named),
        }
        entry["gaps"], entry["fmr_matrix"] = gaps, matrices[index]
        add_rate_intervals(entry, point, draws)
        add_fairness_intervals(entry, point, draws, gaps, settings.fmr_weight)
        by_person = _by_person(pairs, bootstrap, point, index)
        add_by_person(entry, by_person, draws)
        weights = bootstrap.genuine.weights
        entry["schuckers"] = schuckers_test(samples, pairs.names, point.threshold, weights)
        if images and by_person:
            entry["recentred"] = images.figures(point, by_person.fmr, by_person.fnmr)
        else:
            entry["undefined"]["recentred"] = NEEDS_FACES


def _by_person(
    pairs: GroupedPairs, bootstrap: Bootstrap, point: Point, index: int
) -> ByPerson | None:
    if pairs.genuine_per_person is None:
        return None
    fmr, fnmr = (
        np.array([one.rate_by_person[index] for one in side.surveys])
        for side in (bootstrap.impostor, bootstrap.genuine)
    )
    couples = (
        np.array([one.couples() for one in kind]) for kind in (pairs.impostor, pairs.genuine)
    )
    return ByPerson(np.where(np.isnan(point.fmr), np.nan, fmr), fnmr, *couples)
