"""The callback that measures fairness and D-AM-V after every epoch."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.faces import Benchmark
from mitigate.explain.run import embed_and_explain
from mitigate.fairness.scalars import audit_scalars
from mitigate.report.damv import damv_figure
from mitigate.report.figures import save_png
from mitigate.report.run import epoch_line, fairness_figure
from mitigate.scoring.audit import audit_embeddings
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.scoring.embedded import EmbeddedFaces
from mitigate.training.checkpointing import require_finite
from mitigate.training.folder import VAL, Row, RunFolder
from mitigate.training.job import Job
from mitigate.training.module import FaceModule
from mitigate.training.probe import probe_groups

log = logging.getLogger(__name__)

# Drawing takes about a second, which matters where an epoch takes five.
REDRAW_SECONDS = 60
# The last epoch's maps are the ones that get published, so their fidelity gets a larger sample.
LAST_CHECK_FACTOR = 4


class Monitoring(Callback):
    """`sets` is the held-out people under `val`, and each benchmark under its name.

    `final` keeps their embeddings from the last epoch, for the final audits.
    """

    def __init__(
        self,
        module: FaceModule,
        job: Job,
        sets: Mapping[str, Benchmark],
        folder: RunFolder,
    ) -> None:
        self.module, self.sets, self.folder = module, sets, folder
        self.audit, self.damv = replace(job.audit, full=False), job.damv
        self.drawn_at = time.monotonic()
        self.final: dict[str, EmbeddedFaces] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require_finite(self.module, weights=True)
        progress = self.module.progress
        epoch = len(progress.history) + 1
        row: Row = {"epoch": epoch, "stage": self.module.stage.name}
        row |= {f"train/{name}": loss for name, loss in progress.mean_losses().items()}
        row["train/learning_rate"] = trainer.optimizers[0].param_groups[0]["lr"]
        whole = progress.position.epoch + 1 == self.module.stage.epochs
        ends_stage = whole or 0 < trainer.max_steps <= trainer.global_step
        for name, strategy in self.module.acting().items():
            strategy.end_epoch(replace(self.module.epoch(), ends_stage=ends_stage))
            row |= {f"strategy/{name}/{key}": x for key, x in strategy.measurements().items()}
        # In float32 at the end, so that the last row is the final audit's.
        last = epoch == self.module.epochs
        settings = self.module.embed_settings(exact=last)
        for name in self.sets:
            embedded, scalars = self._embed(name, epoch, settings)
            if last:
                self.final[name] = embedded
            if name == VAL and len(self.module.feedback):
                feedback = embed(self.module.encoder, Benchmark(self.module.feedback), settings)
                scalars |= probe_groups(feedback, embedded) if trainer.is_global_zero else {}
            if trainer.is_global_zero:
                scalars = audit_scalars(audit_embeddings(embedded, self.audit)) | scalars
            row |= {f"{name}/{key}": float(value) for key, value in scalars.items()}
        progress.finish_epoch(row)
        if trainer.is_global_zero:
            log.info(epoch_line(row, self.module.epochs, list(self.sets)))
            self._draw_curves(last)

    def _draw_curves(self, last: bool) -> None:
        if last or time.monotonic() - self.drawn_at > REDRAW_SECONDS:
            for name in self.sets:
                figure = fairness_figure(self.module.progress.history, name)
                save_png(figure, self.folder.curves(name))
            self.drawn_at = time.monotonic()

    def _embed(
        self, name: str, epoch: int, settings: EmbedSettings
    ) -> tuple[EmbeddedFaces, dict[str, float]]:
        encoder, benchmark = self.module.encoder, self.sets[name]
        if self.damv is None:
            return embed(encoder, benchmark, settings), {}
        damv = self.damv
        if epoch == self.module.epochs:
            damv = replace(damv, fidelity_cost=LAST_CHECK_FACTOR * damv.fidelity_cost)
        embedded, explanation = embed_and_explain(encoder, benchmark, settings, damv)
        if self.module.trainer.is_global_zero:
            path = self.folder.maps(name, epoch)
            explanation.save(path)
            save_png(damv_figure(explanation), path.with_suffix(".png"))
        return embedded, explanation.scalars()
