"""Open-set 1:N error rates per group, from each probe's best matches in one shared gallery."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datamodules.labels import Indices, Labels
from mitigate.fairness.grouped import PairList, group_listed
from mitigate.fairness.replicates import Bootstrap
from mitigate.fairness.schema import Identification, SearchPoint, SearchRates
from mitigate.fairness.settings import AuditSettings
from mitigate.fairness.thresholds import fit_points, unresolved
from mitigate.fairness.values import Floats, explain, finite, interval


@dataclass(frozen=True)
class Searches:
    """One entry per probe. Scores are those of its mate (NaN if not enrolled) and of the rest."""

    gallery_size: int
    face: Indices
    person: Indices
    mate_score: Floats
    best_other_score: Floats

    @property
    def mated(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.mate_score)


def audit_searches(
    searches: Searches, groups: Labels, settings: AuditSettings, weights: Floats
) -> Identification:
    """FPIR and FNIR are the FMR and FNMR of probes, once an outranked mate can never pass."""
    mated, other = searches.mated, searches.best_other_score.astype(np.float64)
    score = np.where(mated, searches.mate_score, other)
    score[mated & (score <= other)] = score.min() - max(np.ptp(score), 1)
    listed = PairList(score, mated, np.stack([searches.person] * 2))
    probes = groups.select(searches.face)
    pairs = group_listed(listed, Labels(np.tile(probes.codes, 2), probes.names), named=True)
    settings = AuditSettings(fmr=settings.fpir, seed=settings.seed, draws=settings.draws)
    points = fit_points(pairs, settings)
    bootstrap = Bootstrap(pairs, points, settings, weights)

    results = []
    for target, point in zip(settings.fmr, points, strict=True):
        result: SearchPoint = {
            "target_fpir": target,
            "threshold": finite(point.threshold),
            "groups": {},
            "undefined": {},
        }
        results.append(result)
        if (draws := bootstrap.draw(point)) is None:
            available = int(pairs.impostor_counts.sum())
            result["undefined"]["threshold"] = unresolved(target, available, "non-mated probes")
            continue
        for group, name in enumerate(pairs.names):
            rates: SearchRates = {
                "mated_probes": pairs.genuine[group].size,
                "non_mated_probes": pairs.impostor[group].size,
                "false_positives": int(point.false_matches[group]),
                "false_negatives": int(point.false_non_matches[group]),
                "fpir": finite(point.fmr[group]),
                "fnir": finite(point.fnmr[group]),
                "fpir_interval": interval(draws.fmr_of(point, group), point.fmr[group]),
                "fnir_interval": interval(draws.fnmr.rates[:, group], point.fnmr[group]),
                "undefined": {},
            }
            reasons = {
                "fpir": unresolved(target, rates["non_mated_probes"], "non-mated probes"),
                "fnir": "the group has no mated probes",
            }
            rates["undefined"] = explain(rates, reasons)
            result["groups"][name] = rates
    return {"gallery_size": searches.gallery_size, "operating_points": results}
