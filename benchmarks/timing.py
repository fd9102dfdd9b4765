"""What the benchmarks share: the clock, the memory gauge (Linux only) and the result."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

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


def exhaust(batches: Iterable[object]) -> None:
    deque(batches, maxlen=0)


@dataclass(frozen=True)
class Row:
    """Two costs of the same work, so less is better. The target is for `theirs / ours`."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None
    unit: str = "s"
    note: str = ""


def alternate(*measures: Callable[[], float], rounds: int = 3) -> list[float]:
    """The median of each. Taking turns spreads a machine's slow moments over all of them."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]


def race(*actions: Callable[[], object], rounds: int = 3) -> list[float]:
    return alternate(*(partial(seconds, action) for action in actions), rounds=rounds)


def in_own_process[T](work: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def added_megabytes(action: Callable[[], object], device: torch.device = DEVICE) -> float:
    """The peak above what is held now. Freed memory gets reused, so use a fresh process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        action()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident = process_megabytes("VmRSS")
    action()
    return process_megabytes("VmHWM") - resident


def time_and_memory(action: Callable[[], object]) -> tuple[float, float]:
    """Seconds and added megabytes of one call on the CPU."""
    times = []
    peak = added_megabytes(lambda: times.append(seconds(action)), torch.device("cpu"))
    return times[0], peak


def process_megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
