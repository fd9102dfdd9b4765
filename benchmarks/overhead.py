"""What Lightning, logging and the hooks add to a bare loop over the same model and loader.

The cost is fixed for each step, so the smallest recipes for real faces show it at its worst.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.generated import scratch, write_folders
from benchmarks.steps import ONLY_TRAINING, WORKERS, command_step, seconds_a_step
from benchmarks.timing import DEVICE, Row, alternate
from datamodules.augment import DRAWS_PER_FACE
from datamodules.batches import Batch, load_batches
from datamodules.holdout import split_people
from datamodules.sampling import Sampler
from mitigate.commands.config import compose_settings
from mitigate.commands.train import build_job
from mitigate.hardware import has_native_bfloat16
from mitigate.strategies.base import Step, Strategy
from mitigate.training.assembly import build_module
from mitigate.training.module import FaceModule

WARM_UP, STEPS = 5, 50
RECIPES = (
    ["backbone=iresnet34", "experiment=cpu_small"]
    if DEVICE.type == "cuda"
    else ["experiment=cpu_small", "experiment=study"]
)
BFLOAT16 = has_native_bfloat16(DEVICE)
IDLE_STRATEGY = "+strategy.idle._target_=benchmarks.overhead.Idle"
autocast = partial(torch.autocast, DEVICE.type, torch.bfloat16, enabled=BFLOAT16)


class Idle(Strategy):
    """Every hook is called, and changes nothing. A strategy without any would be refused."""

    def weights(self, step: Step) -> float:
        return 1.0


def built(words: list[str]) -> FaceModule:
    job = build_job(compose_settings("train", words + ONLY_TRAINING))
    return build_module(job, split_people(job.faces, job.holdout), 1, 0).to(DEVICE)


def augmented(module: FaceModule) -> Iterator[tuple[Tensor, Batch]]:
    rows = Sampler().draw(module.faces, module.recipe.batch_size, np.random.default_rng(0))
    for loaded in load_batches(module.faces, rows, module.encoder.image_size, WORKERS):
        batch = Batch(*(part.to(DEVICE, non_blocking=True) for part in loaded))
        draws = torch.rand(len(batch.image), DRAWS_PER_FACE, device=DEVICE)
        yield module.recipe.augment(batch.image, draws), batch


def bare_loss(module: FaceModule, images: Tensor, people: Tensor) -> Tensor:
    head = module.head
    with autocast():
        unit = functional.normalize(module.encoder(images), dim=1)
        cosines = head.cosines(unit)
    target = (unit * head.unit_centres(people)).sum(1)
    return head.losses(cosines, head.apply_margin(target, head.base_margin(unit)), people).mean()


def bare_loop(words: list[str]) -> None:
    module = built(words)
    optimizer = module.configure_optimizers()
    for images, batch in augmented(module):
        bare_loss(module, images, batch.identity).backward()
        optimizer.step()
        optimizer.zero_grad()


def check_agreement(words: list[str]) -> None:
    module = built(words).eval()
    images, batch = next(augmented(module))
    with autocast():
        hooked = module.losses(images, batch, progress=0)
    torch.testing.assert_close(hooked, {"loss": bare_loss(module, images, batch.identity)})


def rows() -> Iterator[Row]:
    with scratch() as root:
        faces = write_folders(root / "faces", 1000, 12)
        for recipe in RECIPES:
            words = [recipe, "data=folder", f"data.root={faces}", IDLE_STRATEGY]
            words.append(f"trainer.precision={'bf16-mixed' if BFLOAT16 else 32}")
            check_agreement(words)
            ours, bare = alternate(
                partial(command_step, words, WARM_UP, STEPS),
                partial(seconds_a_step, partial(bare_loop, words), WARM_UP, STEPS),
                rounds=7,
            )
            note = f"{1000 * (ours - bare):+.1f} ms, {ours / bare - 1:+.1%}"
            yield Row(f"Step of {recipe}", ours, "a bare loop", bare, 1 / 1.03, note=note)
