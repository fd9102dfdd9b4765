"""Predict Score-CAM's weights for any face, from masked passes on a few.

A weight is the cosine between the embeddings of a masked face and of the whole one. The first
regression predicts the masked embedding from the mask and a thumbnail of the masked face, so every
pass teaches it a whole vector. The second turns that vector's cosine into the weight.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from mitigate.explain.score_cam import enlarge, stretch_

MOST_MASK_SIDE = 8
THUMBNAIL_SIDE = 12
# The features are scaled so that one penalty suits them all.
RIDGE = 4.0
THUMBNAIL_SCALE = 14 / THUMBNAIL_SIDE
SUMMARY_SCALE = 10.0
FOLDS = 4


class Inputs(NamedTuple):
    """All that comes free with the embedding pass. `masks` is (faces, masks, rows, columns)."""

    masks: Tensor
    thumbnails: Tensor
    directions: Tensor

    @classmethod
    def of(cls, images: Tensor, embeddings: Tensor, activations: Tensor) -> Self:
        masks = stretch_(activations.clone(memory_format=torch.contiguous_format))
        thumbnails = functional.adaptive_avg_pool2d(images, THUMBNAIL_SIDE)
        return cls(shrink(masks), thumbnails, unit(embeddings))


def shrink(maps: Tensor) -> Tensor:
    if max(maps.shape[2:]) <= MOST_MASK_SIDE:
        return maps
    return functional.adaptive_avg_pool2d(maps, MOST_MASK_SIDE)


def unit(embeddings: Tensor) -> Tensor:
    # The squares of an untrained network's outputs can overflow float32.
    return functional.normalize(embeddings.double(), dim=-1).float()


@dataclass(frozen=True)
class WeightModel:
    to_embedding: Tensor
    to_weight: Tensor

    @classmethod
    def fit(cls, inputs: Inputs, masked_embeddings: Tensor) -> Self:
        """`masked_embeddings` is (faces, masks, size): the network's output under each mask."""
        targets = unit(masked_embeddings)
        flat = inputs.masks.flatten(2)
        plain = torch.cat([_centred(flat), _summary(inputs)], dim=2)
        masks = enlarge(inputs.masks.flatten(0, 1), THUMBNAIL_SIDE).unflatten(0, plain.shape[:2])
        content = (masks[:, :, None] * inputs.thumbnails[:, None]).flatten(2) * THUMBNAIL_SCALE
        features = torch.cat([plain, content], dim=2)

        folds = [_products(features[i::FOLDS], targets[i::FOLDS]) for i in range(FOLDS)]
        gram, cross = (torch.stack(parts).sum(dim=0) for parts in zip(*folds, strict=True))
        # The second regression must see the first as it does on faces outside its fit.
        cosines = torch.empty_like(plain[..., :1])
        for i, (fold_gram, fold_cross) in enumerate(folds):
            predicted = features[i::FOLDS] @ _ridge(gram - fold_gram, cross - fold_cross)
            cosines[i::FOLDS] = predicted @ inputs.directions[i::FOLDS, :, None]

        to_embedding = _ridge(gram, cross)
        weights = targets @ inputs.directions[:, :, None]
        second = torch.cat([plain, _cosine_features(inputs, cosines)], dim=2)
        return cls(to_embedding, _ridge(*_products(second, weights)))

    def predict(self, inputs: Inputs) -> Tensor:
        """The weights, (faces, masks)."""
        masks, summary = inputs.masks.flatten(2), _summary(inputs)
        sizes = masks.shape[2], summary.shape[2]
        slopes = inputs.directions @ self.to_embedding.T
        of_shape, of_summary, of_content = slopes.tensor_split([sizes[0], sum(sizes)], dim=1)
        # Shape and masked thumbnail are linear in the mask, so neither need be formed.
        of_pixels = (of_content.view_as(inputs.thumbnails) * inputs.thumbnails).sum(dim=1)
        of_cells = of_pixels.flatten(1) @ _cells(inputs.masks).T * THUMBNAIL_SCALE
        cosines = masks @ (of_cells + _centred(of_shape))[..., None]
        cosines += summary @ of_summary[..., None]
        rest = torch.cat([summary, _cosine_features(inputs, cosines)], dim=2)
        to_shape, to_rest = self.to_weight[:, 0].tensor_split([sizes[0]])
        return masks @ _centred(to_shape) + rest @ to_rest


def _cells(masks: Tensor) -> Tensor:
    """How much each cell of a mask covers each pixel of a thumbnail: (cells, pixels)."""
    rows, columns = masks.shape[2:]
    single_cells = torch.eye(rows * columns, device=masks.device).view(-1, rows, columns)
    return enlarge(single_cells, THUMBNAIL_SIDE).flatten(1)


def _centred(cells: Tensor) -> Tensor:
    """A mask's shape, whatever its area and its number of cells."""
    return (cells - cells.mean(dim=-1, keepdim=True)) * (MOST_MASK_SIDE / cells.shape[-1] ** 0.5)


def _summary(inputs: Inputs) -> Tensor:
    """A mask's area and contrast, and the brightness and energy that it lets through."""
    masks, cells = inputs.masks.flatten(2), _cells(inputs.masks)
    grey = inputs.thumbnails.mean(dim=1).flatten(1)
    even = torch.ones_like(grey)
    light = masks @ (torch.stack([even, grey], dim=1) @ cells.T).mT / grey.shape[1]
    power = masks.square() @ (torch.stack([even, grey**2], dim=1) @ cells.T).mT / grey.shape[1]
    area, energy = light[..., :1], power[..., 1:].sqrt()
    contrast = (power[..., :1] - area.square()).clamp_min(0).sqrt()
    summary = [torch.ones_like(area), light, area.square(), contrast, energy]
    summary += [contrast * area, energy * area]
    return SUMMARY_SCALE * torch.cat(summary, dim=2)


def _cosine_features(inputs: Inputs, cosines: Tensor) -> Tensor:
    area = inputs.masks.flatten(2).mean(dim=2, keepdim=True)
    face_mean = cosines.mean(dim=1, keepdim=True).expand_as(cosines)
    return SUMMARY_SCALE * torch.cat([cosines, cosines * area, face_mean, face_mean * area], dim=2)


def _products(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    rows = features.flatten(0, 1).double()
    return rows.T @ rows, rows.T @ targets.flatten(0, 1).double()


def _ridge(gram: Tensor, cross: Tensor) -> Tensor:
    penalty = RIDGE * torch.eye(len(gram), device=gram.device)
    return torch.linalg.solve_ex(gram + penalty, cross).result.float()
