"""Run a job: its stages one after the other, then the final audits."""

import logging
import signal
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from datamodules.datamodule import BatchStream, FaceDataModule, Position
from datamodules.errors import InputError
from datamodules.faces import Benchmark
from datamodules.holdout import split_people
from datamodules.sampling import Sampler
from mitigate.distributed import on_first_rank, rank, world_size
from mitigate.hardware import keep_freed_memory
from mitigate.models.loading import read_checkpoint
from mitigate.scoring.embed import EmbedSettings
from mitigate.scoring.embedded import Cosine
from mitigate.strategies.checks import check_hooks
from mitigate.training import trainers
from mitigate.training.assembly import build_module, centre_head_on_people, check_evaluation
from mitigate.training.checkpointing import AtomicCheckpoints, Checkpointing
from mitigate.training.compiling import explaining_the_compiler
from mitigate.training.display import ProgressBar, WandbLog, wandb_run
from mitigate.training.final import finish_run
from mitigate.training.folder import VAL, RunFolder
from mitigate.training.freezing import frozen
from mitigate.training.job import Job, folder_name
from mitigate.training.module import FaceModule
from mitigate.training.monitoring import Monitoring
from mitigate.training.people import describe_data, describe_tasks, without_tested
from mitigate.training.preemption import Preempted, StopRequest
from mitigate.training.processes import cluster_environment, run_on_devices
from mitigate.training.progress import Progress

log = logging.getLogger(__name__)


def train(job: Job, out: Path | None = None, parent: Path = Path("runs")) -> RunFolder:
    """Start, resume or skip the job: in `out`, or else in a folder of `parent` named after it."""
    if reserved := {VAL, "train"} & job.benchmarks.keys():
        raise InputError(f"a benchmark cannot be called '{reserved.pop()}'.")
    for name, strategy in job.strategies.items():
        check_hooks(name, strategy)
    with trainers.quiet_lightning():
        flags = trainers.resolve_flags(job.recipe.trainer)
    devices, nodes = trainers.local_devices(flags), flags["num_nodes"]
    share, remainder = divmod(job.recipe.batch_size, len(devices) * nodes)
    if remainder or share < 2:
        raise InputError(
            f"batch_size {job.recipe.batch_size} is the global batch, and must give each of the "
            f"{len(devices) * nodes} processes the same number of faces, two or more."
        )
    identity = job.identity()
    folder = RunFolder(out or parent / folder_name(identity))
    if folder.is_finished(identity):
        log.info("%s has already finished.", folder.path)
    else:
        work = partial(_train_on_rank, job, identity, folder, flags)
        run_on_devices(work, devices, nodes)
    return folder


def _train_on_rank(
    job: Job,
    identity: dict[str, Any],
    folder: RunFolder,
    flags: dict[str, Any],
    device: torch.device,
) -> None:
    if device.type == "cpu":
        keep_freed_memory()
    split = split_people(job.faces, job.holdout)
    split = replace(split, feedback=without_tested(split.feedback, job.benchmarks))
    sets = {VAL: Benchmark(split.val), **job.benchmarks}
    workers = job.runtime.workers
    workers = trainers.default_workers(flags) if workers is None else workers
    module = build_module(job, split, flags["max_epochs"], workers)
    if job.runtime.compile:
        module.compile_encoder()
    if job.damv is not None and module.encoder.scorer is not Cosine:
        job = replace(job, damv=None)
        module.notes.append("There is no D-AM-V: this model has no single embedding to explain.")
    on_first_rank(lambda: check_evaluation(job, split, sets, module.encoder, workers))
    notes = [*describe_data(job, split), *describe_tasks(module.stages, sets), *module.notes]
    notes.append(f"Precision: {flags['precision']}.")
    for note in notes:
        log.info(note)
    with ExitStack() as stack:
        stack.enter_context(trainers.quiet_lightning())
        on_first_rank(lambda: stack.enter_context(folder.claimed(identity, job.config or identity)))
        log.info("Run folder: %s", folder.path)
        exact = EmbedSettings(job.backbone.image_size, device, workers=workers)
        if folder.checkpoint.exists():
            checkpoint = read_checkpoint(folder.checkpoint)
            module.load_state_dict(checkpoint["state_dict"])
            module.progress = Progress.from_state(checkpoint["mitigate"]["progress"])
            log.info("Resuming after %d whole epochs.", len(module.progress.history))
        elif job.weights is not None:
            centre_head_on_people(module.to(device), exact)

        stop = StopRequest()
        monitoring = Monitoring(module, job, sets, folder)
        callbacks: list[Callback] = [monitoring]
        if rank() == 0 and flags.get("enable_progress_bar", True):
            callbacks.insert(0, ProgressBar(module))
        if rank() == 0 and job.runtime.wandb is not None:
            run = stack.enter_context(wandb_run(job.runtime.wandb, folder))
            callbacks.append(WandbLog(module, run, folder, list(sets)))
        callbacks.append(Checkpointing(module, folder, job.runtime.checkpoint_minutes, stop))
        with stop.listening(), explaining_the_compiler(stop):
            for index in range(module.progress.position.stage, len(module.stages)):
                if index > module.progress.position.stage:
                    module.progress.position = Position(index)
                with frozen(module, module.resting()):
                    _fit_stage(module, flags, callbacks, folder)
        finish_run(job, module.to(device), sets, monitoring.final, exact, folder, notes)


def _fit_stage(
    module: FaceModule, flags: Mapping[str, Any], callbacks: list[Callback], folder: RunFolder
) -> None:
    stage, position = module.stage, module.progress.position
    if position.epoch == stage.epochs:
        return
    faces = (stage.task or module).faces
    stream = BatchStream(
        faces=faces,
        rows=np.arange(len(faces)) if stage.rows is None else stage.rows,
        sampler=stage.sampler or Sampler(),
        position=position,
        batch_size=module.recipe.batch_size,
        image_size=module.encoder.image_size,
        seed=(module.recipe.seed, stage.stream),
        before_epoch=module.start_epoch,
        workers=module.workers,
        rank=rank(),
        ranks=world_size(),
    )
    plugins: list[Any] = [AtomicCheckpoints(), cluster_environment()]
    if flags.get("sync_batchnorm"):
        plugins.append(trainers.SyncBatchNorm())
    trainer = Trainer(
        **{**flags, **trainers.OURS, "max_epochs": stage.epochs, "sync_batchnorm": False},
        # Strategies keep their buffers equal, and batch-norm statistics are copied when they count.
        strategy=DDPStrategy(forward_sync_buffers=False) if world_size() > 1 else "auto",
        callbacks=list(callbacks),
        plugins=plugins,
    )
    # Lightning would read a SIGTERM flag back from the GPU at every step. Signals are ours.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    begun = position != Position(position.stage)
    try:
        trainer.fit(
            module,
            datamodule=FaceDataModule(stream),
            ckpt_path=folder.checkpoint if begun else None,
        )
    except MisconfigurationException as error:
        raise InputError(f"the trainer settings do not work here: {error}") from error
    except SIGTERMException as error:
        # The signal came in the moment when Lightning's handler was in place.
        raise Preempted(signal.SIGTERM) from error
