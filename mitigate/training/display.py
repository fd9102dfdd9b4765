"""What a user sees while a run trains: a progress bar, and W&B if they chose it."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from datamodules.errors import InputError
from mitigate.training.folder import RunFolder
from mitigate.training.job import folder_name
from mitigate.training.module import FaceModule
from mitigate.training.settings import Wandb


class ProgressBar(Callback):
    """Counts epochs across stages, and never reads a value from the device."""

    def __init__(self, module: FaceModule) -> None:
        self.module = module
        self.bar: tqdm[Any] | None = None

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self.bar is None:
            progress = self.module.progress
            self.bar = tqdm(
                desc=f"epoch {len(progress.history) + 1}/{self.module.epochs}",
                initial=progress.position.batch,
                total=trainer.num_training_batches,
                unit="batch",
                leave=False,
                # In a log file, every refresh is a new line.
                mininterval=0.2 if sys.stderr.isatty() else 30,
                maxinterval=math.inf,
            )

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        assert self.bar is not None
        self.bar.update()

    def on_train_epoch_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_epoch_end()


class WandbLog(Callback):
    def __init__(
        self, module: FaceModule, run: Any, folder: RunFolder, sets: Sequence[str]
    ) -> None:
        self.module, self.run, self.folder, self.sets = module, run, folder, sets

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        import wandb

        row = self.module.progress.history[-1]
        files = {
            name: self.folder.maps(name, row["epoch"]).with_suffix(".png") for name in self.sets
        }
        images = {
            f"{name}/damv_maps": wandb.Image(str(file))
            for name, file in files.items()
            if file.exists()
        }
        self.run.log(row | images)


@contextmanager
def wandb_run(settings: Wandb, folder: RunFolder) -> Iterator[Any]:
    """One W&B run per run folder, across resumes, and finished even when the job fails."""
    import wandb

    record = folder.record()
    assert record is not None
    try:
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            group=settings.group,
            tags=settings.tags,
            mode="offline" if settings.offline else None,
            id=record["id"],
            name=folder_name(record["identity"]),
            resume="allow",
            config=record["identity"],
            dir=folder.path,
            # The console can name a person's file, and that must not leave the machine.
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B did not start: {error} logger.offline=true needs no login."
        ) from error
    with run:
        run.define_metric("*", step_metric="epoch")
        yield run
