"""The time between optimiser steps, which takes in the loader and all else that a loop does."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.timing import DEVICE
from mitigate.commands.main import main
from mitigate.training.trainers import default_workers

# No evaluation is reached, and few people are held out.
ONLY_TRAINING = ["holdout.max_people_per_group=2", "damv=null"]
WORKERS = default_workers({"accelerator": DEVICE.type, "devices": [0]})


class _EnoughStepsError(Exception):
    pass


def seconds_a_step(loop: Callable[[], object], warm_up: int, steps: int) -> float:
    """Stops the loop when it has seen enough. The device is waited for only at both ends."""
    marks, taken = [], 0

    def count(*_: object) -> None:
        nonlocal taken
        taken += 1
        if taken in (warm_up, warm_up + steps):
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            marks.append(time.perf_counter())
        if len(marks) == 2:
            raise _EnoughStepsError

    with register_optimizer_step_post_hook(count), contextlib.suppress(_EnoughStepsError):
        loop()
    start, end = marks
    return (end - start) / steps


def command_step(words: list[str], warm_up: int, steps: int) -> float:
    """Of `mitigate train`."""
    with tempfile.TemporaryDirectory() as out:
        command = ["train", *words, *ONLY_TRAINING, f"out={out}/run"]
        return seconds_a_step(partial(main, command), warm_up, steps)
