"""When a run is saved: after each epoch, by time and on a signal, and never once it diverged."""

import io
import math
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins import CheckpointIO

from datamodules.errors import InputError
from datamodules.files import atomic_file
from mitigate.distributed import world_size
from mitigate.models.loading import read_checkpoint
from mitigate.training.folder import RunFolder
from mitigate.training.module import FaceModule
from mitigate.training.preemption import Preempted, StopRequest

AT_RISK_SECONDS = 60


class AtomicCheckpoints(CheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        # torch reports a full disk as an internal error; a plain write reports it as what it is.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with atomic_file(Path(path)) as file:
            file.write(content.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink()


def require_finite(module: FaceModule, weights: bool) -> None:
    finite = all(map(math.isfinite, module.progress.mean_losses().values()))
    if finite and weights:
        finite = all(tensor.isfinite().all() for tensor in module.state_dict().values())
    if not finite:
        raise InputError(
            f"training diverged (a NaN or infinite loss or weight) in epoch "
            f"{len(module.progress.history) + 1}; no checkpoint holds that state. Lower "
            "optimizer.learning_rate or a strategy's strength, or set trainer.gradient_clip_val."
        )


class Checkpointing(Callback):
    def __init__(
        self, module: FaceModule, folder: RunFolder, minutes: float, stop: StopRequest
    ) -> None:
        self.module, self.folder, self.interval, self.stop = module, folder, 60 * minutes, stop
        self.saved_at = self.clock = time.monotonic()
        # Ranks agree through the host's memory, so that asking never stalls a GPU.
        self.host_group: Any = dist.new_group(backend="gloo") if world_size() > 1 else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning has just put in its own handlers, which exit with 0 and save nothing.
        self.stop.listen()
        self.clock = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        progress = self.module.progress
        now = time.monotonic()
        progress.seconds, self.clock = progress.seconds + now - self.clock, now
        done = progress.position.batch
        if done % max(trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            require_finite(self.module, weights=False)
        # Gradients that are still accumulating are in no checkpoint.
        left = trainer.num_training_batches - done
        if done % trainer.accumulate_grad_batches == 0 and left > 0:
            # The evaluation that follows the last step can be neither interrupted nor saved.
            last_chance = left <= trainer.accumulate_grad_batches
            interval = min(self.interval, AT_RISK_SECONDS) if last_chance else self.interval
            self._save(trainer, due=now - self.saved_at >= interval)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer, due=True)
        self.clock = time.monotonic()

    def _save(self, trainer: Trainer, due: bool) -> None:
        votes = torch.tensor([self.stop.signal_number, due])
        if self.host_group is not None:
            dist.all_reduce(votes, dist.ReduceOp.MAX, self.host_group)
        signal_number, agreed = votes.tolist()
        if not (signal_number or agreed):
            return
        require_finite(self.module, weights=True)
        trainer.save_checkpoint(self.folder.checkpoint, weights_only=False)
        if trainer.is_global_zero and self.module.progress.history:
            self.folder.write_metrics(self.module.progress.history)
        self.saved_at = time.monotonic()
        if signal_number:
            raise Preempted(signal_number)
