"""A fitted calibrator as a folder of plain data: `calibrator.json` and `state.safetensors`."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from torch import Tensor

from datamodules.errors import InputError
from datamodules.files import atomic_file, one_path, write_text
from mitigate.calibration.fitted import Fitted
from mitigate.calibration.grouping import Grouping
from mitigate.calibration.origin import Scale, Space
from mitigate.calibration.people import Digests
from mitigate.calibration.results import STUDY
from mitigate.calibrators.base import Calibrator, Shape

FORMAT = 1
RECORD, STATE = "calibrator.json", "state.safetensors"
# Kept apart, so that it can be left out of what is shipped.
SEEN = "fitted_on.safetensors"
FILES = RECORD, STATE, SEEN
RUN_CALIBRATORS = "calibrators"
OUR_METHODS = "mitigate.calibrators"
METHOD, DIRECTIONS, SIGNATURE = "method.", "origin.directions", "origin.signature"


@dataclass(frozen=True)
class _Record:
    """`needs` and `score_scale` are for readers without mitigate."""

    format: int
    name: str
    method: str
    settings: dict[str, Any]
    needs: dict[str, Any]
    score_scale: str
    shape: Shape
    grouping: Grouping
    scales: tuple[Scale, ...]
    space: tuple[float, float] | None
    notes: tuple[str, ...]
    state_sha256: str


def save(fitted: Fitted, folder: str | Path) -> None:
    method, space = fitted.method, fitted.space
    tensors = method.state_dict(prefix=METHOD) | ({DIRECTIONS: space.directions} if space else {})
    if fitted.signature is not None:
        tensors[SIGNATURE] = fitted.signature
    state = safetensors.torch.save({k: v.cpu().contiguous().clone() for k, v in tensors.items()})
    record = _Record(
        FORMAT,
        fitted.name,
        _path_of(type(method)),
        method.settings(),
        asdict(method.needs),
        method.score_scale,
        fitted.shape,
        fitted.grouping,
        fitted.scales,
        (space.share, space.spread) if space else None,
        fitted.notes,
        hashlib.sha256(state).hexdigest(),
    )
    text = json.dumps(asdict(record), indent=1, allow_nan=False) + "\n"
    for name, content in ((STATE, state), (SEEN, safetensors.numpy.save({"digests": fitted.seen}))):
        with atomic_file(Path(folder, name)) as file:
            file.write(content)
    write_text(Path(folder, RECORD), text)


def load(folder: str | Path) -> Fitted:
    """From its own folder, or from that of a `calibrate` or of a run that has only this one.

    A method of your own must have been imported: a file never chooses what code runs.
    """
    folder = _locate(one_path(folder))
    state = (folder / STATE).read_bytes()
    try:
        # `int` refuses NaN and Infinity.
        stored = json.loads((folder / RECORD).read_bytes(), parse_constant=int)
        if stored["format"] > FORMAT:
            raise InputError(f"{folder} was written by a later release of mitigate: upgrade.")
        record = TypeAdapter(_Record).validate_python(stored)
        if hashlib.sha256(state).hexdigest() != record.state_sha256:
            raise InputError(f"{folder / STATE} is damaged, or is another fit's. Restore it.")
        tensors = safetensors.torch.load(state)
        method = _find_method(record)(**record.settings)
        method.build(record.shape)
        space = record.space and Space(tensors.pop(DIRECTIONS), *record.space)
        signature = tensors.pop(SIGNATURE, None)
        _restore(method, {key.removeprefix(METHOD): value for key, value in tensors.items()})
    except InputError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RuntimeError,
        SafetensorError,
    ) as error:
        raise InputError(f"{folder / RECORD} is damaged, or is not mitigate's.") from error
    method.eval().requires_grad_(False)
    origin = record.shape, record.grouping, record.scales, space
    return Fitted(record.name, method, *origin, record.notes, _seen(folder / SEEN), signature)


def _locate(folder: Path) -> Path:
    if (folder / RECORD).is_file():
        return folder
    found = sorted(path.parent for path in (folder / RUN_CALIBRATORS).glob(f"*/{RECORD}"))
    try:
        # An earlier `calibrate` may have left other calibrators here.
        names = json.loads((folder / STUDY).read_bytes())["calibrators"]
        found = [path.parent for path in folder.glob(f"*/{RECORD}") if path.parent.name in names]
    except OSError, ValueError, KeyError, TypeError:
        found += [path.parent for path in folder.glob(f"*/{RECORD}")]
    if not found:
        raise InputError(f"{folder} has no {RECORD}: give a folder that mitigate calibrate wrote.")
    if len(found) > 1:
        choices = ", ".join(sorted(map(str, found)))
        raise InputError(f"{folder} holds several calibrators. Choose from: {choices}.")
    return found[0]


def _seen(path: Path) -> Digests:
    if not path.exists():
        return np.empty(0, dtype=np.uint64)
    try:
        return safetensors.numpy.load(path.read_bytes())["digests"]
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{path} is damaged. Restore or delete it.") from error


def _restore(method: Calibrator, tensors: dict[str, Tensor]) -> None:
    """Buffers take the stored sizes, which a fit may have chosen."""
    parameters = dict(method.named_parameters(remove_duplicate=False))
    for key in tensors.keys() - parameters.keys():
        owner, _, name = key.rpartition(".")
        method.get_submodule(owner).register_buffer(name, tensors[key])
    method.load_state_dict(tensors, assign=True)


def _find_method(record: _Record) -> type[Calibrator]:
    module = record.method.rpartition(".")[0]
    if module.rpartition(".")[0] == OUR_METHODS:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"this release of mitigate has no {record.method}.") from error
    known = {_path_of(one): one for one in _descendants(Calibrator)}
    if record.method not in known:
        raise InputError(
            f"{record.method} is not part of mitigate, and a saved calibrator runs no code. "
            f"Import it first, or add calibrator={record.name} --config-dir DIR."
        )
    return known[record.method]


def _descendants(parent: type[Calibrator]) -> Iterator[type[Calibrator]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)


def _path_of(method: type) -> str:
    return f"{method.__module__}.{method.__qualname__}"
