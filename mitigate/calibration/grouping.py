"""The groups of a fit, and the labels that a method is shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from datamodules.errors import InputError
from datamodules.labels import UNKNOWN, Labels
from datamodules.spelling import plain_number
from mitigate.calibrators.base import GROUP, Calibrator
from mitigate.fairness.attributes import CROSS, choose_groups, find_group
from mitigate.fairness.settings import AuditSettings


@dataclass(frozen=True)
class Grouping:
    """The groups of a fit: the attributes that are crossed, their bins, and the groups' names."""

    attributes: tuple[str, ...] = ()
    bins: dict[str, tuple[float, ...]] = field(default_factory=dict)
    names: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return CROSS.join(self.attributes)

    def read(self, labels: Mapping[str, Labels]) -> Labels:
        """Under the data's own names."""
        chosen, notes = choose_groups(
            labels, AuditSettings(attributes=self.attributes, bins=self.bins)
        )
        if self.title not in chosen:
            raise InputError(f"{notes[-1]} Choose fewer attributes for group_by.")
        return chosen[self.title]

    def find(self, labels: Mapping[str, Labels]) -> Mapping[str, Labels]:
        """One data set's `group` is another's `gender`: the groups' names tell."""
        if all(name in labels for name in self.attributes):
            return labels
        # Groups called 0 and 1 would be found in any column of codes.
        alike = [
            title
            for title, one in labels.items()
            if any(
                find_group(name, self.names) is not None and any(map(str.isalpha, name))
                for name in one.names
            )
        ]
        if len(self.attributes) > 1 or len(alike) != 1:
            raise _lacking(self.title, labels)
        return {self.title: labels[alike[0]]}

    def coded(self, labels: Mapping[str, Labels]) -> Labels:
        """Under the fit's codes. A group that the fit did not see is `UNKNOWN`."""
        groups = self.read(self.find(labels))
        found = [find_group(name, self.names) for name in groups.names]
        return groups.recoded([UNKNOWN if code is None else code for code in found], self.names)


def default_groups(attributes: Iterable[str], methods: Iterable[Calibrator]) -> tuple[str, ...]:
    """The first attribute, passing over those that a method reads as numbers."""
    numbers = {name for method in methods for name in method.needs.numbers}
    return tuple(sorted(attributes, key=lambda name: name in numbers)[:1])


def choose_grouping(
    method: Calibrator,
    labels: Mapping[str, Labels],
    group_by: Sequence[str] = (),
    bins: Mapping[str, Sequence[float]] | None = None,
) -> Grouping:
    if not labels:
        return Grouping()
    attributes = tuple(group_by) or default_groups(labels, [method])
    edges = {name: tuple(bins[name]) for name in attributes if bins and name in bins}
    for name in attributes if method.needs.groups_at_inference else ():
        if name not in edges and Grouping((name,)).read(labels).names[0] not in labels[name].names:
            raise InputError(
                f"{name} would be cut at its quartiles, which new data does not share. Give the "
                f"edges, as in ++bins.{name}=[30,50]."
            )
    grouping = Grouping(attributes, edges)
    return replace(grouping, names=grouping.read(labels).names)


def visible_labels(
    labels: Mapping[str, Labels], grouping: Grouping | None, numbers: Sequence[str]
) -> dict[str, Labels]:
    if absent := [name for name in numbers if name not in labels]:
        raise _lacking(absent[0], labels)
    groups = {GROUP: grouping.coded(labels)} if grouping else {}
    return groups | {name: _numeric(name, labels[name].compact()) for name in numbers}


def _lacking(name: str, labels: Mapping[str, Labels]) -> InputError:
    present = ", ".join(labels) or "no attribute"
    return InputError(f"the calibrator needs each face's {name}, and the data has {present}.")


def _numeric(name: str, labels: Labels) -> Labels:
    plain = tuple(map(plain_number, labels.names))
    for text in plain:
        try:
            float(text)
        except ValueError as error:
            raise InputError(f"the {name} {text!r} is not a number. Mend or blank it.") from error
    return Labels(labels.codes, plain)
