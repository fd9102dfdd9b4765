"""Do the audit's intervals hold the truth 95% of the time, and how often is a false gap "shown"?

    python benchmarks/coverage.py [--runs 200] [--seed 0] [--rows 6 7]

Scores are sums of normal effects, so each group's true rates are known. Every run draws new
people and goes through `audit_scores`.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from datamodules.labels import Labels
from mitigate.fairness.audit import audit_scores
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.outcome import outcome_metrics
from mitigate.fairness.settings import AuditSettings

PEOPLE = {4: (90, 60, 40, 25), 8: (70, 60, 50, 40, 35, 30, 25, 20)}
MAX_PHOTOS = 60
# Shares of a score's variance, which is 1. The rest belongs to the single pair.
GENUINE = {"person": 0.5, "photos": 0.3}
IMPOSTOR = {"people": 0.2, "couple": 0.4, "photos": 0.1}
GENUINE_MEAN = 3.8
# Unequal groups' means run evenly between these offsets.
IMPOSTOR_OFFSETS, GENUINE_OFFSETS = (-0.2, 0.3), (0.2, -0.3)
# A pair list has this many times the people, with this many impostor pairs for each.
LIST_PEOPLE, LIST_IMPOSTORS = 4, 50


@dataclass(frozen=True)
class Design:
    groups: int
    all_pairs: bool
    equal: bool

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the groups' impostor and genuine scores."""
        impostor, genuine = (
            np.linspace(*offsets, self.groups) * (not self.equal)
            for offsets in (IMPOSTOR_OFFSETS, GENUINE_OFFSETS)
        )
        return impostor, genuine + GENUINE_MEAN


def simulate_group(people: int, all_pairs: bool, rng: np.random.Generator) -> tuple:
    """Both people of each pair, and its score about a mean of zero."""
    photos = np.minimum(2 * (1 + rng.pareto(1.5, people)), MAX_PHOTOS).astype(int)
    person = np.repeat(np.arange(people), photos)
    if all_pairs:
        first, second = np.triu_indices(len(person), 1)
    else:
        mates = np.nonzero(np.triu(person[:, None] == person, 1))
        drawn = rng.integers(len(person), size=(2, LIST_IMPOSTORS * people))
        first, second = np.hstack([mates, drawn[:, person[drawn[0]] != person[drawn[1]]]])
    one, other = np.sort([person[first], person[second]], axis=0)

    def effect(share: float, *shape: int) -> np.ndarray:
        return np.sqrt(share) * rng.standard_normal(shape)

    quality, likeness = (effect(kind["photos"] / 2, len(person)) for kind in (GENUINE, IMPOSTOR))
    genuine = effect(GENUINE["person"], people)[one] + quality[first] + quality[second]
    typical = effect(IMPOSTOR["people"] / 2, people)
    impostor = typical[one] + typical[other] + likeness[first] + likeness[second]
    impostor += effect(IMPOSTOR["couple"], people, people)[one, other]
    rest = np.where(one == other, 1 - sum(GENUINE.values()), 1 - sum(IMPOSTOR.values()))
    return (
        one,
        other,
        np.where(one == other, genuine, impostor) + np.sqrt(rest) * effect(1, len(one)),
    )


def simulate(design: Design, rng: np.random.Generator) -> ScoredPairs:
    parts, numbered = [], 0
    for group, means in enumerate(zip(*design.means(), strict=True)):
        people = PEOPLE[design.groups][group] * (1 if design.all_pairs else LIST_PEOPLE)
        one, other, score = simulate_group(people, design.all_pairs, rng)
        score += np.where(one == other, means[1], means[0])
        parts.append((one + numbered, other + numbered, np.full(len(one), group), score))
        numbered += people
    one, other, group_codes, score = map(np.concatenate, zip(*parts, strict=True))
    groups = Labels(group_codes.astype(np.int32), tuple("ABCDEFGH"[: design.groups]))
    names = tuple(map(str, range(numbered)))
    identities = Labels(one.astype(np.int32), names), Labels(other.astype(np.int32), names)
    return ScoredPairs(score, one == other, {"group": (groups, groups)}, identities)


def run_once(design: Design, seed: list[int], draws: int) -> dict[str, list[bool]]:
    """Whether each interval holds its truth, and whether any gap is shown."""
    pairs = simulate(design, np.random.default_rng(seed))
    audit = audit_scores(pairs, AuditSettings(draws=draws, seed=seed[-1]))["attributes"]["group"]
    impostor, genuine = design.means()
    mix = [group["impostor"] for group in audit["groups"].values()]
    found = defaultdict(list)

    def check(name: str, interval: list | None, truth: float) -> None:
        if interval:
            found[name].append(interval[0] - 1e-9 <= truth <= (interval[1] or np.inf) + 1e-9)

    def excess(threshold: float, target: float) -> float:
        return np.average(ndtr(impostor - threshold), weights=mix) - target

    for point in audit["operating_points"]:
        target = point["target_fmr"]
        threshold = brentq(excess, 0, 9, args=(target,))
        fmr, fnmr = ndtr(impostor - threshold), ndtr(threshold - genuine)
        for index, rates in enumerate(point["groups"].values()):
            check(f"FMR@{target:g}", rates["fmr_interval"], fmr[index])
            check(f"FNMR@{target:g}", rates["fnmr_interval"], fnmr[index])
            check("FNMR by person", rates["fnmr_by_person_interval"], fnmr[index])
        metrics = outcome_metrics(fmr, fnmr, target)
        for key in ("fdr", "garbe", "ir"):
            check(key.upper(), point["fairness_intervals"][key], metrics[key])
    for distance, group in zip(genuine - impostor, audit["groups"].values(), strict=True):
        check("EER", group["eer_interval"], ndtr(-distance / 2))
        check("AUC", group["auc_interval"], ndtr(distance / np.sqrt(2)))
        check("d′", group["d_prime_interval"], distance)
    if design.equal:
        for key, fair in (("std", 0), ("ser", 1)):
            check(f"accuracy {key}", audit["accuracy"]["intervals"][key], fair)
        for key, interval in audit["distribution"]["intervals"].items():
            check(key, interval, 0 if key.startswith(("ks", "d_prime", "sed")) else 1)
    gaps = [gap for point in audit["operating_points"] for gap in point["gaps"].values()]
    return found | {"gap shown": [any(gap["verdict"] == "shown" for gap in gaps)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200, help="for each row")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=AuditSettings.draws)
    parser.add_argument("--rows", type=int, nargs="+", default=range(8), help="designs, from 0")
    options = parser.parse_args()
    designs = [
        Design(groups, all_pairs, equal)
        for all_pairs in (True, False)
        for groups in PEOPLE
        for equal in (True, False)
    ]
    for row in options.rows:
        design, found = designs[row], defaultdict(list)
        for run in range(options.runs):
            for name, held in run_once(design, [options.seed, row, run], options.draws).items():
                found[name] += held
        shares = ", ".join(f"{name} {100 * np.mean(held):.1f}" for name, held in found.items())
        print(f"{design}: {shares}", flush=True)


if __name__ == "__main__":
    main()
