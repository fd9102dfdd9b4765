"""k-means on unit embeddings."""

import torch
from torch import Tensor

# Fewer faces than this place a centre on a handful of people.
FACES_PER_CLUSTER = 40
# Iterations on a sample of that many faces a centre, and then on all of them.
ROUGH_ITERATIONS, FINE_ITERATIONS = 10, 3


def kmeans(unit: Tensor, count: int, seed: int) -> Tensor:
    """The centres, on the embeddings' device."""
    import faiss

    values, centres = unit.detach().cpu().float().numpy(), None
    for iterations, most in ((ROUGH_ITERATIONS, FACES_PER_CLUSTER), (FINE_ITERATIONS, len(unit))):
        limits = {
            "min_points_per_centroid": 1,
            "max_points_per_centroid": min(most, len(unit) // count + 1),
        }
        model = faiss.Kmeans(unit.shape[1], count, niter=iterations, seed=seed, **limits)
        model.train(values, init_centroids=centres)
        centres = model.centroids
    return torch.from_numpy(centres).to(unit)


def capped_kmeans(unit: Tensor, asked: int, seed: int) -> tuple[Tensor, str]:
    """As many of the centres `asked` for as the faces can place, and their number in words."""
    count = max(min(asked, len(unit) // FACES_PER_CLUSTER), 1)
    words = f"{count} ({asked} asked for, at most one for every {FACES_PER_CLUSTER} faces)"
    return kmeans(unit, count, seed), words


def nearest(unit: Tensor, centres: Tensor) -> Tensor:
    return torch.addmm(centres.square().sum(1), unit, centres.T, alpha=-2).argmin(1)
