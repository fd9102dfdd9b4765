"""How often does `compare` flag methods that are equal, and how often does it find a real change?

    python benchmarks/verdicts.py [--samples 100] [--seed 0]

Each sample draws new people, on whom five methods are scored with three seeds each. Scores are
sums of normal effects. Equal methods suit different people, and are equal only on average.
"""

import argparse
from collections import defaultdict

import numpy as np

from datamodules.labels import Labels
from mitigate.comparison.changes import Entrant, changes_of
from mitigate.comparison.draws import Figures, collect
from mitigate.comparison.measures import Measure, measure_runs
from mitigate.fairness.accuracy import measure_accuracy
from mitigate.fairness.audit import group_scores
from mitigate.fairness.comparisons import ScoredPairs
from mitigate.fairness.replicates import AttributeDraws, replicate
from mitigate.fairness.resampling import person_weights
from mitigate.fairness.settings import AuditSettings

METHODS, SEEDS = 5, 3
PEOPLE, GENUINE_EACH, IMPOSTORS_EACH = (130, 360), 3, 30
SETTINGS = AuditSettings(fmr=(0.01, 0.001), draws=200)
WEIGHTS = person_weights(SETTINGS.draws, SETTINGS.seed)
# Shares of a score's variance, which is 1: the same in all runs, in a method's runs, in one run.
COMMON, METHOD, RUN = 0.7, 0.1, 0.2
# Rows are impostor and genuine scores, columns the groups.
MEANS = np.array([[0.35, 0], [2.6, 2.6]])
PLANTED = np.array([[-0.35, 0], [0.3, 0.3]])
# The standard deviation by which a seed moves each of those means.
SEED_NOISE, ERRATIC_NOISE = 0.05, 0.25
# The last rests on about eight errors.
FIGURES = {
    "accuracy": (0.01, Measure("accuracy_mean")),
    "FMR ratio": (0.01, Measure("fmr_ratio")),
    "own FNMR of A": (0.01, Measure("own_fnmr", "A")),
    "rare FMR of A": (0.001, Measure("fmr", "A")),
}


class Sample:
    """People, and the pairs that every run scores."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        group = np.repeat([0, 1], PEOPLE)
        self.first = np.tile(np.arange(len(group)), GENUINE_EACH + IMPOSTORS_EACH)
        self.genuine = np.arange(len(self.first)) < GENUINE_EACH * len(group)
        self.group = group[self.first]
        start, size = np.array([0, PEOPLE[0]])[self.group], np.array(PEOPLE)[self.group]
        other = start + (self.first - start + rng.integers(1, size)) % size
        self.second = np.where(self.genuine, self.first, other)
        self.common = self.effect(COMMON)

    def effect(self, share: float) -> np.ndarray:
        quality, typical = self.rng.standard_normal((2, sum(PEOPLE)))
        alone = self.rng.standard_normal(len(self.first))
        genuine = np.sqrt(0.5) * (quality[self.first] + alone)
        impostor = np.sqrt(0.1) * (typical[self.first] + typical[self.second] + np.sqrt(8) * alone)
        return np.sqrt(share) * np.where(self.genuine, genuine, impostor)

    def method(self, seed_noise: float, means: np.ndarray = MEANS) -> list[Figures]:
        lasting = self.common + self.effect(METHOD)
        kind = self.genuine.astype(int), self.group
        return [
            self.figures(lasting + self.effect(RUN) + self.rng.normal(means, seed_noise)[kind])
            for _ in range(SEEDS)
        ]

    def figures(self, score: np.ndarray) -> Figures:
        groups = Labels(self.group.astype(np.int32), ("A", "B"))
        names = tuple(map(str, range(sum(PEOPLE))))
        people = tuple(Labels(side.astype(np.int32), names) for side in (self.first, self.second))
        scored = ScoredPairs(score, self.genuine, {"group": (groups, groups)}, people)
        pairs = group_scores(scored, SETTINGS)[0]["group"]
        accuracies = measure_accuracy(pairs, False, WEIGHTS, SETTINGS.seed)
        return collect(AttributeDraws(pairs.names, accuracies, replicate(pairs, SETTINGS)))


def verdicts(methods: list[list[Figures]]) -> list[list[str]]:
    """Of each method after the first, which is the baseline, on each of `FIGURES`."""
    runs = [run for seeds in methods for run in seeds]
    at = {target: measure_runs(runs, target, SETTINGS.fmr_weight) for target in SETTINGS.fmr}
    series = {measure: at[target][measure] for target, measure in FIGURES.values()}
    entrants = [
        Entrant(str(place), "", {seed: place * SEEDS + seed for seed in range(SEEDS)})
        for place in range(len(methods))
    ]
    changes = (changes_of(one, entrants[0], entrants, series) for one in entrants[1:])
    return [[change[measure].verdict for measure in series] for change in changes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rates = defaultdict(list)
    for number in range(options.samples):
        sample = Sample(np.random.default_rng([options.seed, number]))
        calm, noisy = ([sample.method(sd) for _ in range(METHODS)] for sd in (0, SEED_NOISE))
        erratic, planted = sample.method(ERRATIC_NOISE), sample.method(SEED_NOISE, MEANS + PLANTED)
        for turn in range(METHODS):
            steady, usual = (methods[turn:] + methods[:turn] for methods in (calm, noisy))
            for case, methods in {
                "False verdict: seeds differ only in whom they suit": steady,
                "False verdict: seeds also move the means": usual,
                "False verdict: one method besides the baseline": usual[:2],
                "False verdict: one erratic method": [*usual[:-1], erratic],
                "False verdict: an erratic baseline": [erratic, *usual[:-1]],
            }.items():
                rates[case].append(np.isin(verdicts(methods), ("better", "worse")).any(axis=0))
            found = np.array(verdicts([*usual[:-1], planted])[-1]) == "better"
            rates["Planted change found"].append(found)
    print(f"{'':52}", *(f"{name:>14}" for name in FIGURES))
    for case, outcomes in rates.items():
        print(f"{case:52}", *(f"{rate:14.1%}" for rate in np.mean(outcomes, axis=0)))


if __name__ == "__main__":
    main()
