"""Lightning's Trainer with the tuned defaults."""

import inspect
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, get_args

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.plugins import LayerSync
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment
from pytorch_lightning.utilities import suggested_max_num_workers
from torch import nn

from datamodules.errors import InputError
from mitigate.hardware import default_device, has_native_bfloat16
from mitigate.training.processes import outside_launcher

DEFAULTS = {"max_epochs": 20, "devices": 1, "precision": "auto", "log_every_n_steps": 50}
OURS = {
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "logger": False,
    "use_distributed_sampler": False,
}
REFUSED = {
    **dict.fromkeys(
        {*OURS, "barebones", "callbacks", "plugins", "strategy"} - {"enable_progress_bar"},
        "mitigate sets it",
    ),
    **dict.fromkeys(
        ("check_val_every_n_epoch", "limit_val_batches", "val_check_interval"),
        "every epoch is evaluated whole",
    ),
    **dict.fromkeys(
        ("fast_dev_run", "min_epochs", "min_steps", "overfit_batches"),
        "use trainer.max_epochs and trainer.limit_train_batches",
    ),
    "max_time": "a run cut short would count as finished. Stop it with a signal, as `timeout` does",
}
PRECISIONS = ("auto", "32", "32-true", "bf16-mixed", "16-mixed")
NEEDLESS_ADVICE = (
    "dataloader is not resumable",
    "`srun` command is available",
    "LeafSpec",
    "in eval mode at the start of training",
)


def resolve_flags(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a user's flags, and settle the device and the precision."""
    known = inspect.signature(Trainer).parameters
    for flag, value in given.items():
        if flag in REFUSED:
            raise InputError(f"trainer.{flag} is not supported: {REFUSED[flag]}.")
        if flag not in known:
            guesses = (f" Did you mean trainer.{one}?" for one in get_close_matches(flag, known, 1))
            raise InputError(
                f"trainer.{flag} is not a flag of Lightning's Trainer.{''.join(guesses)}"
            )
        kind = known[flag].annotation
        # Hydra reads `no` and `off` as text, which Lightning would take for true.
        if bool in (kind, *get_args(kind)) and isinstance(value, str) and value != "warn":
            raise InputError(f"trainer.{flag}={value} must be true or false.")
    flags: dict[str, Any] = DEFAULTS | dict(given)
    if not isinstance(flags["max_epochs"], int) or flags["max_epochs"] < 0:
        raise InputError("trainer.max_epochs must be a whole number, 0 or more.")
    for flag in ("accumulate_grad_batches", "limit_train_batches", "max_steps"):
        if flags.get(flag) == 0:
            raise InputError(f"nothing to train: trainer.{flag} is 0.")
    if flags.get("accelerator", "auto") == "auto":
        # Lightning would pick Apple's GPU, which lacks the float64 that evaluation uses.
        flags["accelerator"] = default_device().type
    if str(flags["precision"]) not in PRECISIONS:
        raise InputError(f"trainer.precision must be one of {', '.join(PRECISIONS)}.")
    in_float32: dict[str, Any] = {**flags, **OURS, "precision": 32}
    try:
        trial = Trainer(**in_float32, plugins=[LightningEnvironment()])
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"the trainer settings do not work here: {error}") from error
    cuda = isinstance(trial.accelerator, CUDAAccelerator)
    if not cuda and trial.strategy.root_device.type != "cpu":
        raise InputError("trainer.accelerator must be auto, cpu or a CUDA GPU.")
    if flags.get("sync_batchnorm") and not cuda:
        raise InputError("trainer.sync_batchnorm works on GPUs only.")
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
    if isinstance(outside_launcher(), SLURMEnvironment) and "SLURM_CPUS_PER_TASK" in os.environ:
        # These cores are this task's own, not to be divided among the node's devices.
        return min(max(int(os.environ["SLURM_CPUS_PER_TASK"]) - 1, 1), 8)
    return min(suggested_max_num_workers(len(local_devices(flags))), 8)


class SyncBatchNorm(LayerSync):
    """Lightning's own conversion drops the activations that timm fuses into its norm layers."""

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        """The converted layers store the same weights, and act alike in evaluation."""
        return model


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Drop its banners, and its advice about parts that mitigate replaces."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for advice in NEEDLESS_ADVICE:
            warnings.filterwarnings("ignore", message=f".*{advice}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
