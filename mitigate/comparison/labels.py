"""A method's name: its strategies and calibrator, and the settings that tell it from the others."""

from collections.abc import Mapping, Sequence
from typing import Any

from mitigate.training.folder import flatten

NO_STRATEGY = "none"
# These change what is measured of a model, and not the model.
NOT_TRAINING = ("seed", "calibrator", "benchmark", "audit", "damv")
DIGESTS, DIGEST_LENGTH = ("data", "weights", "source"), 8

Identity = Mapping[str, Any]


def training_labels(identities: Sequence[Identity]) -> list[str]:
    """Equal only for runs that were trained alike, apart from the seed."""
    heads = [identity["head"] for identity in identities]
    rest = [
        flatten({key: one[key] for key in sorted(one.keys() - {"strategy", "head", *NOT_TRAINING})})
        for one in identities
    ]
    labels = []
    for strategies, head, other in zip(_named(identities, "strategy"), heads, rest, strict=True):
        words = ["+".join(strategies.values()) or NO_STRATEGY]
        words += [f"head.{word}" for word in _differing(head, heads)]
        labels.append(" ".join([*words, *_differing(other, rest)]))
    return labels


def calibrator_labels(identities: Sequence[Identity]) -> list[dict[str, str]]:
    """For each run, the label of each of its calibrators."""
    return _named(identities, "calibrator")


def _named(identities: Sequence[Identity], kind: str) -> list[dict[str, str]]:
    def label(name: str, part: Identity) -> str:
        words = _differing(part, [one[kind][name] for one in identities if name in one[kind]])
        return f"{name}({', '.join(words)})" if words else name

    return [
        {name: label(name, one[kind][name]) for name in sorted(one[kind])} for one in identities
    ]


def _differing(part: Identity, rivals: Sequence[Identity]) -> list[str]:
    """The settings of a class are compared only within that class."""
    alike = [one for one in rivals if one.get("class") == part.get("class")]
    return [
        f"{key}={_text(key, value)}"
        for key, value in sorted(part.items())
        if any(key not in one or one[key] != value for one in (rivals if key == "class" else alike))
    ]


def _text(key: str, value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(_text('', item) for item in value)}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)[: DIGEST_LENGTH if key in DIGESTS else None]
