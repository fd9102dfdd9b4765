"""The clock that the benchmarks share."""

import time
from collections.abc import Callable

import torch

from mitigate.hardware import default_device

DEVICE = default_device()


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of `repeats` calls, each until the device has finished."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)
