"""Collectives that do nothing in a single process. Every rank must enter each call."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from datamodules.errors import InputError
from datamodules.labels import Indices


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def own_batches(rows: Indices, size: int) -> list[Indices]:
    """Ranks take whole batches, so a face has the same neighbours on any number of them."""
    batches = np.split(rows, range(size, len(rows), size))
    return [batches[i] for i in np.array_split(range(len(batches)), world_size())[rank()]]


def sum_over_ranks(values: Tensor) -> Tensor:
    """The sum, without gradient."""
    total = values.detach().clone()
    if world_size() > 1:
        dist.all_reduce(total)
    return total


def gather(rows: Tensor) -> Tensor:
    """All ranks' rows in rank order. Each rank must bring equally many.

    The gradient is right for a loss term that every rank computes alike from the result.
    """
    ranks = world_size()
    if ranks == 1:
        return rows
    values = rows.detach().contiguous()
    parts = [torch.empty_like(values) for _ in range(ranks)]
    dist.all_gather(parts, values)
    if rows.requires_grad:
        # Only this rank sends gradient to these rows, and DDP then divides it by `ranks`.
        parts[rank()] = values + ranks * (rows - values)
    return torch.cat(parts)


def gather_objects[T](value: T) -> list[T]:
    """One picklable value from each rank, in rank order."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def copy_from_first_rank(tensors: Iterable[Tensor]) -> None:
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, src=0)


def on_first_rank(action: Callable[[], object]) -> None:
    """The others wait for it, and share its error if the fault is the user's."""
    failure: Exception | None = None
    if rank() == 0:
        try:
            action()
        except (InputError, OSError) as error:
            failure = error
    if (failure := gather_objects(failure)[0]) is not None:
        raise failure
