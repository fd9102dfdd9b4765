"""Group Adaptive Classifier (Gong et al., CVPR 2021): kernels and channel attention per group.

The layers, the rule that merges them and the de-bias loss follow the authors' code in
gongsixue/GAC. Its released settings switch the masks and that loss off; here both are on.
"""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from datamodules.errors import InputError
from mitigate.distributed import gather
from mitigate.models.adapter import Adapter
from mitigate.models.encoder import Encoder, EncoderSpec, Side
from mitigate.models.loading import build_encoder
from mitigate.models.stages import Carrier, convolutional_stages
from mitigate.strategies.base import MAIN_STAGE, Epoch, Needs, Setup, Stage, Step
from mitigate.strategies.graded import Graded
from mitigate.strategies.group_classifiers import group_loss
from mitigate.strategies.group_layers import GroupConvolution, GroupGate, KernelMasks

CLASSIFIER_FEATURES = 64


class GroupAdaptive(Adapter):
    """Where it is not told a face's group, a separate network predicts it."""

    kind = "gac"

    def __init__(
        self, base: Encoder, groups: Sequence[str], gain: float, classifier: str, width: int
    ) -> None:
        super().__init__(base, groups=list(groups), gain=gain, classifier=classifier, width=width)
        self.known_groups = tuple(groups)
        self.group: Carrier[Tensor] = Carrier()
        stages = convolutional_stages(base, "gac")
        self.input_gate = GroupGate(3, len(groups), self.group)
        self.gates = nn.ModuleList()
        for stage in stages:
            self.gates.append(gate := GroupGate(stage.channels, len(groups), self.group))
            stage.layer.register_forward_hook(gate.after)
        backbone = base
        while isinstance(backbone, Adapter):
            backbone = backbone.base
        convolutions = [(name, m) for name, m in backbone.named_modules() if type(m) is nn.Conv2d]
        # The first is the stem's, which all groups share.
        for name, plain in convolutions[1:]:
            if max(plain.kernel_size) > 1 and plain.padding_mode == "zeros":
                backbone.set_submodule(name, GroupConvolution(plain, len(groups), gain, self.group))
        if not self.masks():
            raise InputError(f"gac masks plain convolutions, and {base.spec.name} has none.")
        spec = EncoderSpec(classifier, base.image_size, CLASSIFIER_FEATURES, width=width)
        self.classifier = nn.Sequential(
            build_encoder(spec), nn.ReLU(), nn.Linear(CLASSIFIER_FEATURES, len(groups))
        )

    def masks(self) -> list[KernelMasks]:
        return [layer for layer in self.base.modules() if isinstance(layer, KernelMasks)]

    def guided_trunk(self, images: Tensor, side: Side) -> Tensor:
        logits = side.outputs["gac/logits"] = self.classifier(images)
        with self.group.holding(logits.argmax(1) if side.group is None else side.group):
            return self.base.guided_trunk(self.input_gate(images), side)


class Gac(Graded):
    """`strength` weights the de-bias loss; at 0 the whole method is off. The authors' 0.1 keeps a
    small network with batches of 64 from learning.

    From the share `merge_from` of the main stage on, each epoch merges the layers whose masks are
    more alike than `merge_above`, for good. `merge_above=1` keeps every layer adaptive.
    """

    needs = Needs(groups=True, mates=True, main_stage=True)

    strength: NonNegativeFloat = 0.01
    mask_gain: PositiveFloat = 4.0
    merge_from: Annotated[float, Field(gt=0, le=1)] = 0.25
    merge_above: Annotated[float, Field(ge=-1, le=1)] = -0.1
    classifier: str = "small_cnn"
    classifier_width: PositiveInt = 16

    def adapt(self, setup: Setup) -> Encoder:
        if not self.strength:
            return setup.encoder
        groups = [str(name) for name in setup.faces.group.names]
        return GroupAdaptive(
            setup.encoder, groups, self.mask_gain, self.classifier, self.classifier_width
        )

    def build(self, setup: Setup) -> None:
        self.groups = len(setup.group_sizes)
        # A plain list, so that these stay the encoder's own.
        self.masks = GroupAdaptive.within(setup.encoder).masks() if self.strength else []

    def frozen(self, stage: Stage, setup: Setup) -> list[nn.Module]:
        if not self.strength:
            return []
        adapter = GroupAdaptive.within(setup.encoder)
        if not self.acts_in(stage):
            return [adapter.classifier, adapter.input_gate, adapter.gates, *self.masks]
        # A stage on some of the faces may lack a group, which the classifier would forget.
        return [] if stage.rows is None else [adapter.classifier]

    def start_epoch(self, epoch: Epoch) -> None:
        if epoch.stage.name == MAIN_STAGE and epoch.number >= self.merge_from * epoch.stage.epochs:
            for masks in self.masks:
                masks.merged.logical_or_(masks.similarity().clamp_max(1) > self.merge_above)

    def loss_terms(self, step: Step) -> dict[str, Tensor]:
        columns = (step.embeddings, step.batch.identity, step.batch.group)
        embeddings, identity, group = map(gather, columns)
        return {
            "debias": self.strength * uneven_spread(embeddings, identity, group, self.groups),
            "classifier": group_loss(step.outputs["gac/logits"], step.batch.group),
        }

    def measurements(self) -> dict[str, float]:
        if not self.masks:
            return {}
        return {"adaptive_layers": sum(not masks.merged for masks in self.masks)}


def uneven_spread(embeddings: Tensor, identity: Tensor, group: Tensor, groups: int) -> Tensor:
    """How far the groups in the batch lie, on average, from their mean spread.

    A group's spread is the mean over its people of their faces' squared distance to their centre.
    """
    mates = ((identity[:, None] == identity) & (group[:, None] == group)).to(embeddings.dtype)
    share = 1 / mates.sum(1, keepdim=True)
    distances = (embeddings - share * mates @ embeddings).square().sum(1)
    members = share * (group[:, None] == torch.arange(groups, device=group.device))
    people = members.sum(0)
    present = people > 0
    spread = distances @ members / torch.where(present, people, 1)
    return (present * (spread - spread.sum() / present.sum()).abs()).sum() / present.sum()
