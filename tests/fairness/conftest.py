import json

import numpy as np
import pytest

from datamodules.labels import Labels
from mitigate.fairness.comparisons import ScoredPairs


@pytest.fixture(scope="session")
def scored():
    """Builds `ScoredPairs` from {group: (genuine scores, impostor scores)}."""

    def build(groups, **more):
        score = np.concatenate([np.concatenate(both) for both in groups.values()])
        genuine = np.concatenate([np.arange(len(g) + len(i)) < len(g) for g, i in groups.values()])
        sizes = [len(g) + len(i) for g, i in groups.values()]
        labels = Labels.from_values(np.repeat(list(groups), sizes))
        return ScoredPairs(score.astype(float), genuine, {"group": (labels, labels)}, **more)

    return build


@pytest.fixture(scope="session")
def normal_scores(scored):
    """Independent normal scores; `shifts` raises each group's impostors."""

    def build(shifts, genuine=400, impostor=4000, seed=0, **more):
        rng = np.random.default_rng(seed)
        groups = {
            name: (rng.normal(0.55, 0.12, genuine), rng.normal(0.1 + shift, 0.1, impostor))
            for name, shift in shifts.items()
        }
        return scored(groups, **more)

    return build


@pytest.fixture(scope="session")
def by_people():
    """Builds `ScoredPairs` from rows of (score, first person, second person, group)."""

    def build(rows):
        score, first, second, group = map(np.array, zip(*rows, strict=True))
        labels = Labels.from_values(group)
        people = Labels.from_values(first), Labels.from_values(second)
        return ScoredPairs(
            score.astype(float), first == second, {"group": (labels, labels)}, people
        )

    return build


@pytest.fixture(scope="session")
def check_audit():
    """Plain JSON, a reason for every missing value, and intervals that hold their estimates."""

    def check(node):
        children = (
            node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        )
        assert type(node) in (dict, list, str, int, float, bool, type(None))
        for child in children:
            check(child)
        if not isinstance(node, dict) or "undefined" not in node:
            return
        figures = (
            node
            | node.get("values", {})
            | {f"fairness/{k}": v for k, v in node.get("fairness", {}).items()}
        )
        bounds = {
            key.removesuffix("_interval"): node[key] for key in node if key.endswith("_interval")
        }
        bounds |= node.get("intervals", {}) | {
            f"fairness/{k}": v for k, v in node.get("fairness_intervals", {}).items()
        }
        for key, value in figures.items():
            if value is None and not key.endswith("interval") and key != "target_fmr":
                assert node["undefined"].get(key, "undefined") != "undefined", key
            elif value is not None and bounds.get(key):
                low, high = bounds[key]
                assert low <= value <= (np.inf if high is None else high), key

    def check_all(audit):
        json.dumps(audit, allow_nan=False)
        check(audit)

    return check_all
