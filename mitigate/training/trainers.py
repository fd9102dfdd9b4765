"""Lightning's Trainer with the tuned defaults."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities import suggested_max_num_workers

from datamodules.errors import InputError
from mitigate.hardware import has_native_bfloat16

DEFAULTS = {"max_epochs": 20, "devices": 1, "precision": "auto", "log_every_n_steps": 50}
OURS = {
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "logger": False,
    "use_distributed_sampler": False,
}
# Evaluation is a callback's, after every epoch, so Lightning's validation flags would do nothing.
VALIDATION = ("check_val_every_n_epoch", "limit_val_batches", "val_check_interval")
NOT_FOR_USERS = {*OURS, *VALIDATION, "callbacks", "plugins", "strategy"} - {"enable_progress_bar"}
PRECISIONS = ("auto", "32", "32-true", "bf16-mixed", "16-mixed")


def resolve_flags(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a user's flags, and settle the device and the precision."""
    for flag in given:
        if flag in NOT_FOR_USERS:
            raise InputError(f"trainer.{flag} is set by mitigate and cannot be changed.")
        if flag not in inspect.signature(Trainer).parameters:
            raise InputError(f"trainer.{flag} is not a flag of Lightning's Trainer.")
    flags: dict[str, Any] = DEFAULTS | dict(given)
    if not isinstance(flags["max_epochs"], int) or flags["max_epochs"] < 0:
        raise InputError("trainer.max_epochs must be a whole number, 0 or more.")
    if 0 in (flags.get("limit_train_batches"), flags.get("max_steps")):
        raise InputError("nothing to train: trainer.limit_train_batches or trainer.max_steps is 0.")
    if str(flags["precision"]) not in PRECISIONS:
        raise InputError(f"trainer.precision must be one of {', '.join(PRECISIONS)}.")
    in_float32: dict[str, Any] = {**flags, **OURS, "precision": 32}
    try:
        trial = Trainer(**in_float32, plugins=[LightningEnvironment()])
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"the trainer settings do not work here: {error}") from error
    cuda = isinstance(trial.accelerator, CUDAAccelerator)
    if flags["precision"] == "auto":
        fallback = "16-mixed" if cuda else "32-true"
        native = has_native_bfloat16(trial.strategy.root_device)
        flags["precision"] = "bf16-mixed" if native else fallback
    flags.setdefault("benchmark", cuda and not flags.get("deterministic"))
    return flags | {
        "accelerator": trial.strategy.root_device.type,
        "devices": trial.device_ids if cuda else trial.num_devices,
        "num_nodes": trial.num_nodes,
    }


def local_devices(flags: Mapping[str, Any]) -> list[torch.device]:
    if flags["accelerator"] == "cuda":
        return [torch.device("cuda", index) for index in flags["devices"]]
    return [torch.device(flags["accelerator"])] * flags["devices"]


def default_workers(flags: Mapping[str, Any]) -> int:
    """On a CPU, loader workers would only take cores from the network."""
    if flags["accelerator"] == "cpu":
        return 0
    return min(suggested_max_num_workers(len(local_devices(flags))), 8)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Drop its banners, and its advice about parts that mitigate replaces."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for advice in ("dataloader is not resumable", "`srun` command is available", "LeafSpec"):
            warnings.filterwarnings("ignore", message=f".*{advice}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
