import multiprocessing
import os
import signal
from contextlib import closing

import numpy as np
import pytest

from datamodules.batches import load_batches
from mitigate.training.preemption import Preempted, StopRequest
from tests import tiny


@pytest.mark.parametrize("order", [1, -1])
def test_a_launchers_signal_outranks_sigterm_and_its_handler_is_put_back(order):
    stop, earlier = StopRequest(), signal.getsignal(signal.SIGUSR2)

    def job():
        with stop.listening():
            for number in (signal.SIGTERM, signal.SIGUSR2)[::order]:
                os.kill(os.getpid(), number)
            raise Preempted(signal.SIGTERM)

    with pytest.raises(Preempted, match="SIGUSR2"):
        job()
    assert signal.getsignal(signal.SIGUSR2) is earlier


def test_a_killed_loader_worker_leaves_no_other_to_wait_for():
    before = set(multiprocessing.active_children())
    batches = load_batches(tiny.faces(), [np.arange(4)] * 100, 16, workers=2)
    next(batches)
    workers = list(set(multiprocessing.active_children()) - before)

    def lose_one():
        with closing(batches):
            workers[0].kill()
            list(batches)

    # Which error comes depends on whether the worker was handing over a batch.
    with pytest.raises((RuntimeError, OSError, EOFError)):
        lose_one()
    workers[1].join(10)
    assert not workers[1].is_alive()
