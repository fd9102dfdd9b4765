"""What to tell a user who names a setting or a choice that does not exist."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from datamodules.errors import InputError

EXAMPLES = {
    "train": "experiment=cpu_small data=folder data.root=DIR strategy=[balanced,cifp]",
    "audit": "model=model.onnx benchmark=folder benchmark.folder.root=DIR",
    "calibrate": "embeddings=faces.npz calibrator=[recommended,faircal]",
    "explain": "model=RUN_DIR benchmark=folder benchmark.folder.root=DIR",
    "compare": "runs=DIR",
    "export": "model=RUN_DIR",
    "inspect": "data=folder data.root=DIR",
}
OWN_FILE = "Your own goes in DIR/{group}/NAME.yaml, with --config-dir DIR."
OTHER_CHOICES = {
    "data": "For a folder of faces, write data=folder data.root=DIR.",
    "benchmark": "For a folder of faces, write benchmark=folder benchmark.folder.root=DIR.",
    "backbone": "For one of timm's, write backbone=timm backbone.name=NAME.",
}
# What other trainers call our settings, where the spelling gives no clue.
OUR_NAMES = {
    "data": ("benchmark",),
    "dataset": ("data", "benchmark"),
    "device": ("accelerator",),
    "epochs": ("max_epochs",),
    "gpus": ("devices",),
    "lr": ("learning_rate",),
    "model": ("backbone",),
    "output": ("out",),
    "path": ("root",),
    "root": ("path",),
}
MOST_GUESSES = 3


def no_setting(verb: str, word: str) -> InputError:
    return InputError(
        f"'{word}' is not key=value, as in `mitigate {verb} {EXAMPLES[verb]}`. Put quotes around "
        "a value with spaces."
    )


def unknown_choice(group: str, name: str, choices: Sequence[str]) -> InputError:
    other = OTHER_CHOICES.get(group, OWN_FILE.format(group=group))
    return InputError(f"unknown {group} '{name}'. Choose from: {', '.join(choices)}. {other}")


def unknown_setting(
    verb: str, key: str, known: Collection[str], choices: dict[str, list[str]]
) -> InputError:
    """`known` has the settings of what was selected, and `choices` the options of each group."""
    group, name, *_ = [*key.split("."), ""]
    if name in choices.get(group, ()) and f"{group}.{name}" not in known:
        return not_selected(key, group, name)
    parts = [f"there is no setting '{key}'."]
    if guesses := _similar(key, known)[:MOST_GUESSES]:
        parts.append(f"Did you mean {' or '.join(guesses)}?")
    elif key.count(".") == 2 and f"{group}.{name}" in known:
        parts.append(f"If its class has that field, list it in {group}/{name}.yaml.")
    elif group in choices:
        parts.append(f"Choose first with {group}=NAME: {', '.join(choices[group])}.")
    return InputError(" ".join([*parts, f"`mitigate {verb} --help` lists the settings."]))


def not_selected(key: str, group: str, name: str) -> InputError:
    return InputError(f"{key} tunes {name}, which is not selected: add {group}={name}.")


def _similar(key: str, known: Collection[str]) -> list[str]:
    """A slip in the whole key, or else those that end alike, within the part that it names."""
    if slips := get_close_matches(key, known, 1, 0.9):
        return slips
    inside = [other for other in known if other.startswith(key.partition(".")[0] + ".")]
    ends = {other: other.rpartition(".")[2] for other in (inside if "." in key else ()) or known}
    end = key.rpartition(".")[2]
    for names in ([end], OUR_NAMES.get(end, ()), get_close_matches(end, ends.values(), 1, 0.75)):
        if found := [other for other in ends if ends[other] in names]:
            return found
    return []
