import os
import signal

import pytest

from mitigate.training.preemption import Preempted, StopRequest


def test_a_launchers_own_handler_runs_after_the_checkpoint_and_is_put_back():
    events, stop = [], StopRequest()

    def requeue(number, frame):
        events.append("requeued")

    def job():
        with stop.listening():
            os.kill(os.getpid(), signal.SIGUSR2)
            events.append("saved")
            raise Preempted(stop.signal_number)

    earlier = signal.signal(signal.SIGUSR2, requeue)
    with pytest.raises(Preempted, match="SIGUSR2"):
        job()
    assert signal.signal(signal.SIGUSR2, earlier) is requeue
    assert events == ["saved", "requeued"]
