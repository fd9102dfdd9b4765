"""An audit as flat numbers, for `metrics.csv` and loggers."""

import math

import numpy as np

from mitigate.fairness.schema import AttributeAudit, Audit


def audit_scalars(audit: Audit) -> dict[str, float]:
    """Keys depend on the settings and the groups' names, never on the scores. Undefined is NaN."""
    scalars = {}
    for index, (name, attribute) in enumerate(audit["attributes"].items()):
        for key, value in _attribute_scalars(attribute).items():
            scalars[f"{name}/{key}" if index else key] = math.nan if value is None else float(value)
    return scalars


def _attribute_scalars(attribute: AttributeAudit) -> dict[str, float | None]:
    accuracy = attribute["accuracy"]["values"]
    values = {"accuracy": accuracy["mean"]}
    values |= {f"accuracy/{name}": one["accuracy"] for name, one in attribute["groups"].items()}
    values |= {"std": accuracy["std"], "ser": accuracy["ser"]}
    for point in attribute["operating_points"]:
        target = point["target_fmr"]
        at = "given" if target is None else np.format_float_scientific(target, trim="-")
        for name, rates in point["groups"].items():
            for key in ("fmr", "fnmr", "false_matches", "false_non_matches"):
                values[f"{key}@{at}/{name}"] = rates[key]
        values[f"fnmr@{at}"] = point["pooled"]["fnmr"]
        values[f"threshold@{at}"] = point["threshold"]
        values |= {f"{key}@{at}": point["fairness"][key] for key in ("fdr", "garbe", "ir")}
    return values
