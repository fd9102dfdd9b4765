"""A method's name: its strategies and calibrator, and the settings that tell it from the others."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mitigate.training.folder import flatten

NO_STRATEGY = "none"
# These change what is measured of a model, and not the model.
NOT_TRAINING = ("seed", "calibrator", "benchmark", "audit", "damv")
DIGESTS, DIGEST_LENGTH = ("data", "weights", "source"), 8

Identity = Mapping[str, Any]


def training_labels(identities: Sequence[Identity]) -> list[str]:
    """Equal only for runs that were trained alike, apart from the seed."""
    settings = _differing([list(_training_parts(identity)) for identity in identities])
    return [
        " ".join(["+".join(sorted(identity["strategy"])) or NO_STRATEGY, *words])
        for identity, words in zip(identities, settings, strict=True)
    ]


def calibrator_labels(identities: Sequence[Identity]) -> list[dict[str, str]]:
    """For each run, the label of each of its calibrators."""
    parts = [[part] for identity in identities for part in identity["calibrator"].items()]
    settings = iter(_differing(parts))
    return [
        {name: " ".join([name, *next(settings)]) for name in identity["calibrator"]}
        for identity in identities
    ]


def _training_parts(identity: Identity) -> Iterator[tuple[str, Identity]]:
    yield from sorted(identity["strategy"].items())
    yield "head", identity["head"]
    others = identity.keys() - {"strategy", "head", *NOT_TRAINING}
    yield "", {key: identity[key] for key in sorted(others)}


def _differing(runs: Sequence[Sequence[tuple[str, Identity]]]) -> list[list[str]]:
    """A part's class is compared among parts of its name, and its settings within its class."""
    rivals = defaultdict(list)
    for parts in runs:
        for name, part in parts:
            rivals[name].append(flatten(part))

    def words(name: str, part: Identity) -> Iterator[str]:
        alike = [one for one in rivals[name] if one.get("class") == part.get("class")]
        for key, value in part.items():
            among = rivals[name] if key == "class" else alike
            if any(key not in one or one[key] != value for one in among):
                yield f"{name}{'.' * bool(name)}{key}={_text(key, value)}"

    return [[w for name, part in parts for w in words(name, flatten(part))] for parts in runs]


def _text(key: str, value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(_text('', item) for item in value)}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)[: DIGEST_LENGTH if key in DIGESTS else None]
