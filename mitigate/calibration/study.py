"""Cross-validate calibrators: whether each helps, and which most."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np

from datamodules.errors import InputError
from mitigate.calibration import results
from mitigate.calibration.changes import compare_calibration, compare_rates
from mitigate.calibration.data import Data, check_needs, labels_of, models_of, people_of
from mitigate.calibration.draws import Drawn, compared_groups, draw_calibration, draw_rates
from mitigate.calibration.fitted import Fitted, fit
from mitigate.calibration.grouping import choose_grouping, default_groups
from mitigate.calibration.out_of_fold import Fit, NamedFaces, plan_folds
from mitigate.calibration.results import GLOBAL_MAP, RAW, Attribute, Counts, Rates, Study, Verdict
from mitigate.calibrators.base import Calibrator
from mitigate.calibrators.beta import Beta
from mitigate.fairness.assemble import audit_attribute
from mitigate.fairness.grouped import GroupedPairs
from mitigate.fairness.resampling import MIN_PEOPLE, person_weights
from mitigate.fairness.settings import AuditSettings, ScoreScale
from mitigate.fairness.values import Floats
from mitigate.scoring.embedded import EmbeddedFaces

log = logging.getLogger(__name__)

# Verdicts are taken at the lowest target that leaves every group this many false matches.
FEWEST_FALSE_MATCHES = 10


def cross_validate(
    calibrators: Mapping[str, Calibrator],
    data: Data,
    settings: AuditSettings | None = None,
    *,
    folds: int = 5,
    group_by: Sequence[str] = (),
) -> Study:
    """Thresholds are set on the pooled same-group impostors. `calibrators` stay unfitted.

    group_by: the attributes whose crossing gives the methods their groups. By default, the first
        of `settings.attributes`, or of the data's.
    """
    settings = settings or AuditSettings()
    settings = replace(settings, policy="yoked", reference_group=None, threshold=None, full=True)
    models = [] if isinstance(data, EmbeddedFaces) else models_of(data)
    labels, named = labels_of(data), people_of(data) is not None
    group_by = tuple(group_by or settings.attributes[:1])
    group_by = group_by or default_groups(labels, calibrators.values())
    if not calibrators or RAW in calibrators:
        raise InputError("name one or more methods, as in calibrator=[faircal,group_thresholds].")
    for name, method in calibrators.items():
        check_needs(name, method, labels, embeddings=not models, named=named, models=len(models))
        title = choose_grouping(method, labels, group_by, settings.bins).title
    samples = [one.needs.sampled_pairs for one in calibrators.values() if one.needs.sampled_pairs]
    plan = plan_folds(data, settings, folds, min(samples, default=None))
    weights = person_weights(settings.draws, settings.seed)
    raw = plan.grouped(None)
    rates: dict[str, dict[str, Drawn]] = {attribute: {} for attribute in raw}
    errors: dict[str, dict[str, dict[str, Floats]]] = {attribute: {} for attribute in raw}
    notes: dict[str, list[str]] = {name: [] for name in (GLOBAL_MAP, *calibrators)}

    def fitter(name: str, method: Calibrator) -> Fit:
        def fit_fold(part: Data) -> Fitted:
            bins, seed = settings.bins, settings.seed
            fitted = fit(method, part, name=name, group_by=group_by, bins=bins, seed=seed)
            notes[name] = notes[name] or list(fitted.notes)
            return replace(fitted, check_model=False)

        return fit_fold

    def measure(name: str, grouped: Mapping[str, GroupedPairs], scale: ScoreScale) -> None:
        scaled, drawn = replace(settings, score_scale=scale), isinstance(plan, NamedFaces)
        for attribute, pairs in grouped.items():
            if name != GLOBAL_MAP:
                rates[attribute][name] = draw_rates(pairs, scaled, weights)
            if scale != "similarity":
                errors[attribute][name] = draw_calibration(pairs, scale, weights, drawn)

    measure(RAW, raw, "similarity")
    if any(method.score_scale != "similarity" for method in calibrators.values()):
        measure(GLOBAL_MAP, plan.grouped(fitter(GLOBAL_MAP, Beta())), Beta.score_scale)
    failed = {}
    for name, method in calibrators.items():
        log.info("Cross-validating %s.", name)
        try:
            measure(name, plan.grouped(fitter(name, method)), method.score_scale)
        except InputError as error:
            # One method's fault must not cost the others' hours.
            failed[name] = str(error)
            for attribute in raw:
                rates[attribute].pop(name, None)
                errors[attribute].pop(name, None)
            if len(failed) == len(calibrators):
                raise

    attributes = {
        name: _attribute(name, pairs, rates[name], errors[name], settings)
        for name, pairs in raw.items()
    }
    attribute = title if title in attributes else next(iter(attributes))
    point = _deciding_point(attributes[attribute])
    ranked = sorted(point.methods.keys() - {RAW}, key=lambda x: (_cost(point.methods[x]), x))
    synthetic = isinstance(data, EmbeddedFaces) and data.synthetic
    remarks = {
        "The faces are synthetic: these figures say nothing about real people.": synthetic,
        f"Raw scores, and those that a method other than a fusion reads, are the first of the "
        f"{len(models)} models': list the best one first.": len(models) > 1,
        f"The methods were given the groups of {title}, which is not among the attributes, so the "
        f"verdicts are about {attribute}.": attribute != title,
    }
    return Study(
        results.FORMAT,
        synthetic,
        plan.folds.by,
        len(plan.folds),
        group_by,
        attribute,
        point.target_fmr,
        {
            name: results.Method(
                _verdict(point.methods[name], point.methods[RAW]),
                calibrators[name].settings(),
                asdict(calibrators[name].needs),
                notes[name],
            )
            for name in ranked
        },
        failed,
        [*(text for text, applies in remarks.items() if applies), plan.folds.note, *plan.notes],
        attributes,
    )


def _attribute(
    name: str,
    raw: GroupedPairs,
    rates: Mapping[str, Drawn],
    errors: Mapping[str, Mapping[str, Floats]],
    settings: AuditSettings,
) -> Attribute:
    audit = audit_attribute(name, raw, settings, None, cosines=False)
    groups = {
        group: Counts(one["people"], one["genuine"], one["impostor"])
        for group, one in audit["groups"].items()
    }
    notes = [
        f"In {group}, one person supplies {share:.0%} of the genuine pairs, and so weighs on every "
        "figure and fit: set max_images_per_person=10."
        for group, one in audit["groups"].items()
        if (one["people"] or 0) >= 100 and (share := one["largest_person_share"] or 0) >= 0.1
    ]
    points = []
    for place, target in enumerate(settings.fmr):
        compared = compared_groups(raw, target)
        points.append(compare_rates(rates, place, compared, settings.fmr_weight))
        if not compared.all():
            notes.append(
                f"At a target FMR of {target:g}, the summaries leave out groups with too few "
                f"people or pairs: {', '.join(np.array(raw.names)[~compared])}."
            )
    enough = np.array([(one.people or one.genuine) >= MIN_PEOPLE for one in groups.values()])
    calibration = compare_calibration(errors, raw.names, enough)
    return Attribute(groups, points, calibration, [*raw.notes, *notes])


def _deciding_point(attribute: Attribute) -> results.Point:
    points = sorted(attribute.operating_points, key=lambda point: point.target_fmr)
    for point in points:
        impostors = [attribute.groups[group].impostor for group in point.compared]
        whole = point.compared == points[-1].compared
        if whole and min(impostors, default=0) * point.target_fmr >= FEWEST_FALSE_MATCHES:
            return point
    return points[-1]


def _cost(rates: Rates) -> float:
    value = rates.summary["capped_fnmr"].value
    return math.inf if value is None else value


def _verdict(after: Rates, before: Rates) -> Verdict:
    if after.summary["mean_own_fnmr"].value is None:
        return "not judged"
    moved = {key: one for key, one in after.summary.items() if one.differs(before.summary[key])}
    shown = {moved[key].shown for key in (after.gap, "mean_own_fnmr") if key in moved}
    capped = moved.get("capped_fnmr")
    if "worse" in shown or after.harmed(before) or (capped and capped.shown == "worse"):
        return "trades off" if "better" in shown else "harms"
    # Where noise hides a cost, a narrower gap alone may be everybody served worse.
    costs = capped is not None and _cost(after) > _cost(before)
    return "helps" if "better" in shown and not costs else "no gain shown"
