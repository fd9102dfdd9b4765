"""The one training loop. It names no method."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional

from datamodules.augment import DRAWS_PER_FACE
from datamodules.batches import Batch
from datamodules.faces import Benchmark, Faces
from mitigate.distributed import copy_from_first_rank, rank, world_size
from mitigate.models.encoder import Encoder, Side
from mitigate.models.loading import CHECKPOINT_FORMAT
from mitigate.scoring.embed import EmbedSettings, embed
from mitigate.strategies.base import MAIN_STAGE, Epoch, Rehearsal, Setup, Stage, Step, Strategy
from mitigate.strategies.checks import margin_of, terms_of, weights_of
from mitigate.training.progress import Progress
from mitigate.training.settings import Optimizer, Recipe


def encode(
    encoder: Encoder, images: Tensor, group: Tensor | None
) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    """The neck's input, what adapters put aside, and the embeddings."""
    side = Side(group)
    features = encoder.guided_trunk(images, side)
    return features, side.outputs, encoder.neck(features)


class FaceModule(LightningModule):
    def __init__(
        self,
        setup: Setup,
        strategies: Mapping[str, Strategy],
        stages: list[Stage],
        recipe: Recipe,
        workers: int = 0,
    ) -> None:
        super().__init__()
        self.faces, self.encoder, self.head = setup.faces, setup.encoder, setup.head
        self.strategies = nn.ModuleDict(strategies)
        self.stages, self.recipe, self.workers = stages, recipe, workers
        self.feedback, self.notes = setup.feedback, setup.notes
        self.given, self.progress = setup, Progress()
        self.encoder.to(memory_format=torch.channels_last)
        self.encode = encode

    def compile_encoder(self) -> None:
        """For training steps only. Evaluation has other shapes, and D-AM-V looks inside."""
        # The earlier jobs of a sweep would use up the compiler's allowance of graphs.
        torch.compiler.reset()
        self.encode = torch.compile(encode, dynamic=False)

    @property
    def stage(self) -> Stage:
        return self.stages[self.progress.position.stage]

    @property
    def model(self) -> nn.Module:
        return nn.ModuleList([self.encoder, self.head])

    @property
    def epochs(self) -> int:
        return sum(stage.epochs for stage in self.stages)

    def acting(self) -> dict[str, Strategy]:
        return {
            name: strategy
            for name, strategy in self.strategies.items()
            if isinstance(strategy, Strategy) and strategy.acts_in(self.stage)
        }

    def resting(self) -> list[nn.Module]:
        """What this stage does not train."""
        parts: list[nn.Module] = [self.head] if self.stage.task else []
        for name, strategy in self.strategies.items():
            assert isinstance(strategy, Strategy)
            parts += strategy.frozen(self.stage, self.given)
            parts += [] if name in self.acting() else [strategy]
        return parts

    def step(self, images: Tensor, batch: Batch, progress: float) -> Step:
        device = images.device.type
        precision = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)

        def again(other: Tensor) -> Step:
            with torch.autocast(device, *precision):
                return self.step(other, batch, progress)

        head = (self.stage.task or self).head
        # A task's faces have groups of their own, which no adapter knows.
        group = None if self.stage.task else batch.group
        # A loss on the images' gradient needs a second derivative, which compiled code lacks.
        run = encode if images.requires_grad else self.encode
        features, outputs, embeddings = run(self.encoder, images, group)
        unit = functional.normalize(embeddings, dim=1)
        cosines = head.cosines(unit)
        with torch.autocast(device, enabled=False):
            return Step(
                batch=batch,
                images=images,
                encoder=self.encoder,
                features=features,
                outputs=outputs,
                embeddings=embeddings,
                unit=unit,
                target=(unit * head.unit_centres(batch.identity)).sum(1),
                cosines=cosines,
                head=head,
                margin=head.base_margin(embeddings),
                progress=progress,
                again=again,
            )

    def losses(self, images: Tensor, batch: Batch, progress: float) -> dict[str, Tensor]:
        """The identity loss as `loss`, and the strategies' terms. Their sum is minimised."""
        acting = self.acting()
        if any(strategy.needs.image_gradient for strategy in acting.values()):
            images = images.detach().requires_grad_()
        step = self.step(images, batch, progress)
        with torch.autocast(images.device.type, enabled=False):
            margins = [margin_of(name, strategy, step) for name, strategy in acting.items()]
            step = replace(step, margin=sum(margins, step.margin))
            weights = math.prod(weights_of(name, one, step) for name, one in acting.items())
            terms = {"loss": (weights * step.identity_losses()).mean()}
            for name, strategy in acting.items():
                terms |= terms_of(name, strategy, step)
        return terms

    @contextmanager
    def rehearse(self, images: Tensor, batch: Batch, progress: float) -> Iterator[Tensor]:
        buffers = list(self.buffers())
        before = [buffer.clone() for buffer in buffers]
        with torch.compiler.set_stance("force_eager"):
            yield torch.stack(list(self.losses(images, batch, progress).values())).sum()
        for buffer, value in zip(buffers, before, strict=True):
            buffer.detach().copy_(value)

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        seed = self._seed_step(stream=0)
        draws = torch.rand(self.recipe.batch_size, DRAWS_PER_FACE, device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            images = self.recipe.augment(batch.image, draws.chunk(world_size())[rank()])
            progress = self._epochs_done() / self.stage.epochs
            rehearsal = Rehearsal(
                int(self._epochs_done() * self.trainer.num_training_batches),
                seed,
                self.trainer.optimizers[0].param_groups[0]["lr"],
                self.feedback,
                self.encoder,
                partial(self.rehearse, images, batch, progress),
            )
            for strategy in self.acting().values():
                strategy.prepare(rehearsal)
        self._seed_step(stream=1 + rank())
        terms = self.losses(images, batch, progress)
        self.progress.add(terms)
        return torch.stack(list(terms.values())).sum()

    def embed_settings(self, exact: bool) -> EmbedSettings:
        """Also gives every rank the first one's batch-norm statistics, as checkpoints have."""
        copy_from_first_rank(self.encoder.buffers())
        bfloat16 = not exact and self.trainer.precision == "bf16-mixed"
        return EmbedSettings(
            self.encoder.image_size, self.device, workers=self.workers, bfloat16=bfloat16
        )

    def epoch(self) -> Epoch:
        number, data = self.progress.position.epoch, (self.faces, self.feedback)
        return Epoch(
            number, self.stage, *data, self.encoder, self.head, self._embed, self._apply_to
        )

    def start_epoch(self) -> None:
        self._seed_step(stream=0)
        epoch = self.epoch()
        for strategy in self.acting().values():
            strategy.start_epoch(epoch)

    def on_train_batch_start(self, batch: Batch, batch_index: int) -> None:
        # The rate follows from the position, so there is no scheduler state to lose.
        rate = self._optimizer_settings().rate(self._epochs_done(), self.stage.epochs)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.stage.learning_rate_factor * rate

    def configure_optimizers(self) -> torch.optim.Optimizer:
        owners = [self.model, *self.acting().values()]
        trained = ([p for p in owner.parameters() if p.requires_grad] for owner in owners)
        groups = [{"params": parameters} for parameters in trained if parameters]
        settings = self._optimizer_settings()
        shared: dict[str, Any] = {"weight_decay": settings.weight_decay}
        if settings.name == "adamw":
            return torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), **shared)
        return torch.optim.SGD(groups, momentum=settings.momentum, **shared)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Each owner on its own, or a strategy's layers would shrink the encoder's steps."""
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip = nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_
            for group in optimizer.param_groups:
                clip(group["params"], gradient_clip_val)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["mitigate"] = {
            "format": CHECKPOINT_FORMAT,
            "encoder": asdict(self.encoder.spec),
            "stage": self.stage.name,
            "progress": self.progress.state(),
        }

    def _optimizer_settings(self) -> Optimizer:
        if self.stage.optimizer is None and self.stage.name != MAIN_STAGE:
            return replace(self.recipe.optimizer, milestones=None, warmup_epochs=0)
        return self.stage.optimizer or self.recipe.optimizer

    def _epochs_done(self) -> float:
        """Taken at the middle of the batch, so that no step has a rate of zero."""
        position = self.progress.position
        return position.epoch + (position.batch + 0.5) / self.trainer.num_training_batches

    def _seed_step(self, stream: int) -> int:
        """Draws follow from the position alone: neither a resume nor a callback can shift them."""
        position = self.progress.position
        entropy = [self.recipe.seed, self.stage.stream, position.epoch, position.batch, stream]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        return seed

    def _embed(self, faces: Faces) -> Tensor:
        embedded = embed(self.encoder, Benchmark(faces), self.embed_settings(exact=False))
        return functional.normalize(embedded.embeddings, dim=1)

    def _apply_to(self, network: nn.Module, faces: Faces) -> Tensor:
        settings = self.embed_settings(exact=False)
        copy_from_first_rank(network.buffers())
        return embed(network, Benchmark(faces), settings, mirror=False).embeddings
