"""Which faces are mapped, which fit the estimator, and which check it. The same every epoch."""

from dataclasses import dataclass, replace

import numpy as np

from datamodules.errors import InputError
from datamodules.faces import Faces
from datamodules.labels import Indices
from mitigate.explain.settings import ExplainSettings

PAPER_REFERENCES = ("caucasian", "male")
VIEWS = 2
FEWEST_FIDELITY_FACES = 4


def resolve_groups(faces: Faces, settings: ExplainSettings) -> ExplainSettings:
    """Fill in the attribute and the reference, or refuse ones that the faces lack."""
    attribute = next(iter(faces.attributes)) if settings.attribute is None else settings.attribute
    if str(attribute) not in faces.attributes:
        known = ", ".join(faces.attributes)
        raise InputError(f"these faces have no attribute '{attribute}'. Choose from: {known}.")
    labels = faces.attributes[str(attribute)].compact()
    if not labels.names:
        raise InputError(f"no face has a value for '{attribute}': choose another attribute.")
    reference = settings.reference
    if reference is None:
        largest = labels.names[labels.counts().argmax()]
        usual = (name for name in labels.names if name.lower() in PAPER_REFERENCES)
        reference = next(usual, largest)
    if str(reference) not in labels.names:
        known = ", ".join(labels.names[:20])
        raise InputError(f"reference '{reference}' is no group of '{attribute}'. Choose: {known}.")
    return replace(settings, attribute=str(attribute), reference=str(reference))


@dataclass(frozen=True)
class Plan:
    """Rows of the table of faces. `spare` is every mapped row outside `checked`, shuffled."""

    mapped: dict[str, Indices]
    checked: dict[str, Indices]
    spare: Indices


def mapped_rows(faces: Faces, settings: ExplainSettings) -> dict[str, Indices]:
    """Each group's rows in a seeded order. `settings` has been through `resolve_groups`."""
    labels = faces.attributes[str(settings.attribute)].compact()
    order = np.random.default_rng(settings.seed).permutation(len(faces))
    return {
        name: order[labels.codes[order] == code][: settings.most_images]
        for code, name in enumerate(labels.names)
    }


def make_plan(faces: Faces, settings: ExplainSettings, channels: int) -> Plan:
    mapped = mapped_rows(faces, settings)
    every = np.concatenate(list(mapped.values()))
    count = settings.fidelity_faces
    if count is None:
        affordable = int(settings.fidelity_cost * VIEWS * len(every) / channels / len(mapped))
        count = max(affordable, FEWEST_FIDELITY_FACES) if settings.fidelity_cost else 0
    checked = {name: rows[: min(count, len(rows) // 2)] for name, rows in mapped.items()}
    spare = np.setdiff1d(every, np.concatenate(list(checked.values())))
    return Plan(mapped, checked, np.random.default_rng(settings.seed).permutation(spare))
