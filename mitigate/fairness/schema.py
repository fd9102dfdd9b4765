"""The shape of `audit.json`. docs/metrics.md defines each figure.

Rates and accuracies are fractions. Nothing is NaN or infinite, and no individual is named. A value
that the data cannot carry is `None`, and the same object's `undefined[key]` gives the reason.
An interval is `None` along with its value.
Every key is always present. An audit with `full=False` leaves what it skips `None` or empty.
"""

from typing import Literal, TypedDict

FORMAT = 1

# [low, high] at 95%. `high` is None where a ratio has no upper bound.
Interval = list[float | None]
Reasons = dict[str, str]
Policy = Literal["yoked", "global", "reference", "worst", "given"]
Verdict = Literal["shown", "not distinguishable from noise", "too few people", "undefined"]


class Rates(TypedDict):
    """One group, or all of them pooled, at one threshold."""

    false_matches: int | None
    false_non_matches: int | None
    fmr: float | None
    fnmr: float | None
    tmr: float | None
    fmr_interval: Interval | None
    fnmr_interval: Interval | None
    tmr_interval: Interval | None
    # Every person (for FMR, every pair of people) counts once, however many images they have.
    fmr_by_person: float | None
    fnmr_by_person: float | None
    fmr_by_person_interval: Interval | None
    fnmr_by_person_interval: Interval | None
    # At the threshold that gives this group alone the target FMR.
    own_threshold: float | None
    own_fnmr: float | None
    own_fnmr_interval: Interval | None
    # Those of "fmr" and "fnmr" that rest on fewer than 30 errors.
    imprecise: list[str]
    undefined: Reasons


class Comparison(TypedDict):
    """Two groups' rates. The interval and the verdict hold for all comparisons at once."""

    worse: str
    better: str
    ratio: float | None
    ratio_interval: Interval | None
    difference: float
    verdict: Verdict
    undefined: Reasons


class Gap(TypedDict):
    """`headline` is the widest gap that is shown, or else the widest that could be tested."""

    verdict: Verdict
    sentence: str
    headline: Comparison | None
    comparisons: list[Comparison]


class Gaps(TypedDict):
    fmr: Gap
    fnmr: Gap


class FmrMatrix(TypedDict):
    """Symmetric; rows and columns follow `groups`. A cell without impostor pairs has no FMR."""

    groups: list[str]
    impostor: list[list[int]]
    false_matches: list[list[int]]
    fmr: list[list[float | None]]


class Schuckers(TypedDict):
    """Schuckers' test that all groups have one FNMR, and the groups outside its margin."""

    statistic: float | None
    p_value: float | None
    margin: float | None
    outside_margin: list[str]
    undefined: Reasons


class Recentred(TypedDict):
    """Conti and Clémençon's bootstrap of one figure: images resampled within fixed people."""

    value: float | None
    interval: Interval | None
    normalised_uncertainty: float | None
    undefined: Reasons


class OperatingPoint(TypedDict):
    target_fmr: float | None  # None for a given threshold
    policy: Policy
    threshold: float | None
    threshold_interval: Interval | None
    pooled: Rates
    groups: dict[str, Rates]
    # Keys and titles: `mitigate.fairness.outcome.METRICS`. Reasons: `undefined["fairness/<key>"]`.
    fairness: dict[str, float | None]
    fairness_intervals: dict[str, Interval | None]
    gaps: Gaps | None
    fmr_matrix: FmrMatrix | None
    schuckers: Schuckers | None
    # Keys: "fnmr", "max_geomean_fmr", "max_geomean_fnmr", "garbe".
    recentred: dict[str, Recentred] | None
    undefined: Reasons


class Calibration(TypedDict):
    ece: float
    brier: float
    ks: float


class Group(TypedDict):
    genuine: int
    impostor: int
    people: int | None
    # How many people with equal shares of the genuine pairs would carry as much information.
    effective_people: float | None
    largest_person_share: float | None
    accuracy: float | None  # ten-fold, at the group's own thresholds, as RFW papers report it
    accuracy_interval: Interval | None
    accuracy_fold_std: float | None
    accuracy_shared_threshold: float | None
    eer: float | None
    eer_interval: Interval | None
    eer_threshold: float | None
    auc: float | None
    auc_interval: Interval | None
    d_prime: float | None
    d_prime_interval: Interval | None
    # The most that binning the scores can have moved `eer` and `auc`.
    eer_error_bound: float | None
    auc_error_bound: float | None
    calibration: Calibration | None
    undefined: Reasons


class Summary(TypedDict):
    """Figures over all groups, by key. Titles: the `METRICS` of the module that computes them."""

    values: dict[str, float | None]
    intervals: dict[str, Interval | None]
    undefined: Reasons


class DetCurve(TypedDict):
    """In order of rising threshold. Rates may be zero."""

    threshold: list[float]
    fmr: list[float]
    fnmr: list[float]


class Histograms(TypedDict):
    """Per group, the share of its pairs of that kind in each bin. All zero if it has none."""

    edges: list[float]
    genuine: dict[str, list[float]]
    impostor: dict[str, list[float]]


class Sweep(TypedDict):
    """Rates and metrics against a shared threshold. Every list is as long as `threshold`."""

    threshold: list[float]
    pooled_fmr: list[float | None]
    pooled_fnmr: list[float | None]
    fmr: dict[str, list[float | None]]
    fnmr: dict[str, list[float | None]]
    fairness: dict[str, list[float | None]]  # "fdr", "garbe", "ir"


class Curves(TypedDict):
    det: dict[str, DetCurve]  # only groups with both kinds of pair
    histograms: Histograms
    sweep: Sweep


class SearchRates(TypedDict):
    """1:N rates of one group's probes. FNIR is at rank 1."""

    mated_probes: int
    non_mated_probes: int
    false_positives: int
    false_negatives: int
    fpir: float | None
    fnir: float | None
    fpir_interval: Interval | None
    fnir_interval: Interval | None
    undefined: Reasons


class SearchPoint(TypedDict):
    target_fpir: float
    threshold: float | None
    groups: dict[str, SearchRates]  # empty without a threshold
    undefined: Reasons


class Identification(TypedDict):
    gallery_size: int
    operating_points: list[SearchPoint]


class AttributeAudit(TypedDict):
    finding: str
    notes: list[str]
    groups: dict[str, Group]
    operating_points: list[OperatingPoint]  # a given threshold first, then one per target
    # Of the groups' ten-fold accuracies: `mitigate.fairness.accuracy.METRICS`.
    accuracy: Summary
    # Of whole score distributions: `mitigate.fairness.distribution.METRICS`.
    distribution: Summary | None
    curves: Curves | None
    identification: Identification | None
    undefined: Reasons


class Method(TypedDict):
    pairs: Literal["all", "listed"]
    accuracy_pairs: Literal["listed", "drawn"]
    resampled: Literal["people", "pairs"] | None
    draws: int
    seed: int
    confidence: float
    # If so, every score and threshold in the audit is minus the file's distance.
    negated_distances: bool


class Audit(TypedDict):
    format: int
    synthetic: bool
    # One sentence: who is worst served, by what factor, how certain.
    finding: str
    notes: list[str]
    method: Method
    attributes: dict[str, AttributeAudit]
