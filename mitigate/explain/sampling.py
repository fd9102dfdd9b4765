"""Which faces are mapped, which fit the estimator, and which check it. The same every epoch."""

from dataclasses import dataclass, replace

import numpy as np

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.labels import Indices
from mitigate.explain.settings import MANY_FACES_PROBES, ExplainSettings

PAPER_REFERENCES = ("caucasian", "male")
VIEWS = 2
MOST_GROUPS = 200
FEWEST_FIDELITY_FACES = 4
FIT_MASKS_PER_FACE = 8
# With fewer passes the fit is poor, and with more it stops improving.
FEWEST_FIT_PASSES, MOST_FIT_PASSES = 512, 20_000
# Over many faces, much of the estimate's error averages out, and few probes are needed.
MOST_PROBED_FACES = 1000
# On 100 faces a group, these keep the whole cost to a tenth of the exact one.
CHANNELS_PER_PROBE, SPARED_PROBES, PROBES_PER_FIT_PASS = 16, 2, 10


def resolve_groups(faces: Faces, settings: ExplainSettings) -> ExplainSettings:
    """Fill in the attribute and the reference, or refuse ones that the faces lack."""
    attribute = next(iter(faces.attributes)) if settings.attribute is None else settings.attribute
    if attribute not in faces.attributes:
        known = ", ".join(faces.attributes)
        raise InputError(f"these faces have no attribute '{attribute}'. Choose from: {known}.")
    labels = faces.attributes[attribute].compact()
    if not 1 <= len(labels.names) <= MOST_GROUPS:
        raise InputError(
            f"'{attribute}' has {len(labels.names):,} values, and D-AM-V takes 1 to {MOST_GROUPS} "
            "groups: choose another attribute."
        )
    reference = settings.reference
    if reference is None:
        largest = labels.names[labels.counts().argmax()]
        usual = (name for name in labels.names if name.lower() in PAPER_REFERENCES)
        reference = next(usual, largest)
    if reference not in labels.names:
        known = ", ".join(labels.names[:20])
        raise InputError(f"reference '{reference}' is no group of '{attribute}'. Choose: {known}.")
    return replace(settings, attribute=attribute, reference=reference)


def mapped_rows(faces: Faces, settings: ExplainSettings) -> dict[str, Indices]:
    """Each group's rows in a seeded order. `settings` has been through `resolve_groups`."""
    labels = faces.attributes[str(settings.attribute)].compact()
    order = np.random.default_rng(settings.seed).permutation(len(faces))
    return {
        name: order[labels.codes[order] == code][: settings.most_images]
        for code, name in enumerate(labels.names)
    }


@dataclass(frozen=True)
class Plan:
    """How the fast method spends its passes. No row is both `fitted` and `checked`."""

    fitted: Indices
    fit_masks: int
    probes: float
    checked: dict[str, Indices]


def make_plan(mapped: dict[str, Indices], settings: ExplainSettings, channels: int) -> Plan:
    every = np.concatenate(list(mapped.values()))
    maps = VIEWS * len(every)
    probes = settings.probes
    if probes is None:
        many_probes = max(channels // CHANNELS_PER_PROBE - SPARED_PROBES, 1)
        probes = many_probes if len(every) <= MOST_PROBED_FACES else MANY_FACES_PROBES

    count = settings.fidelity_faces
    if count is None:
        affordable = int(settings.fidelity_cost * maps / (1 + channels) / len(mapped))
        count = max(affordable, FEWEST_FIDELITY_FACES) if settings.checks_fidelity else 0
    # The check and the fit keep to their own halves, so a larger check leaves the maps unchanged.
    checked = {name: rows[: min(count, len(rows) // 2)] for name, rows in mapped.items()}
    checked = {name: rows for name, rows in checked.items() if len(rows) > 1}

    spare = np.concatenate([rows[len(rows) // 2 :] for rows in mapped.values()])
    # Beside the probes, a better fit for them to start from costs little.
    fit_cost = max(settings.fit_cost, probes / PROBES_PER_FIT_PASS)
    passes = np.clip(fit_cost * maps, FEWEST_FIT_PASSES, MOST_FIT_PASSES)
    fitted = np.random.default_rng(settings.seed).permutation(spare)
    fitted = fitted[: int(passes / (1 + FIT_MASKS_PER_FACE))]
    fit_masks = min(int(passes / len(fitted)) - 1, channels)
    return Plan(fitted, fit_masks, min(probes, channels), checked)
