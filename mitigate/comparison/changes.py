"""Each method against the baseline: which seeds are paired, and whose seeds are pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mitigate.comparison.measures import Measure, Series
from mitigate.comparison.noise import Change, change_from_baseline


@dataclass(frozen=True)
class Entrant:
    """`rows` gives each seed's row in the series."""

    training: str
    calibrator: str
    rows: dict[int, int]


def paired_seeds(method: Entrant, baseline: Entrant) -> list[int]:
    """All the seeds of one, if the other has them too. Otherwise none."""
    shared = sorted(method.rows.keys() & baseline.rows.keys())
    return shared if len(shared) == min(len(method.rows), len(baseline.rows)) else []


def count_tested(methods: Sequence[Entrant], baseline: Entrant) -> int:
    """A method with one seed gets no verdict, and so takes none of the risk."""
    return sum(
        one is not baseline and min(len(one.rows), len(baseline.rows)) > 1 for one in methods
    )


def changes_of(
    method: Entrant, baseline: Entrant, methods: Sequence[Entrant], series: Mapping[Measure, Series]
) -> dict[Measure, Change]:
    seeds, tested = paired_seeds(method, baseline), count_tested(methods, baseline)
    # Rows of one training share their luck, so each training counts once, and a calibrator on
    # the baseline's own runs varies far less than any two trainings do.
    peers = [
        one
        for one in (methods if seeds and method.training != baseline.training else ())
        if one.calibrator == method.calibrator
        and one.training not in (method.training, baseline.training)
        and one.rows.keys() >= set(seeds)
    ]
    rows = [[one.rows[seed] for seed in seeds or one.rows] for one in (method, baseline, *peers)]
    changes = {}
    for measure, one in series.items():
        ours, base, *others = (one.values[chosen] for chosen in rows)
        change = change_from_baseline(
            measure, ours, base, paired=bool(seeds), tested=tested, peers=others
        )
        if change is not None:
            changes[measure] = (
                change if one.enough_people else Change(change.value, None, "too few people")
            )
    return changes
