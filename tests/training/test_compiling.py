import os
import signal
from dataclasses import replace
from functools import partial

import pytest
import torch

from datamodules.errors import InputError
from mitigate.training.preemption import Preempted
from mitigate.training.run import train
from mitigate.training.settings import Runtime
from tests import tiny

pytestmark = pytest.mark.usefixtures("no_final_audit")


@pytest.mark.parametrize(
    ("signals", "outcome", "message"),
    [
        ([], InputError, "(?s)compile=false.*the compiler ended"),
        ([signal.SIGUSR1], Preempted, "SIGUSR1"),
    ],
    ids=["broken", "killed by a scheduler"],
)
def test_a_failing_compiler_is_explained_and_the_run_goes_on_without_it(
    signals, outcome, message, tmp_path, monkeypatch
):
    def backend(graph, inputs):
        for number in signals:
            os.kill(os.getpid(), number)
        raise RuntimeError("the compiler ended")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    with pytest.raises(outcome, match=message):
        train(replace(tiny.job(), runtime=Runtime(compile=True)), tmp_path / "stopped")
    resumed, unbroken = (train(tiny.job(), tmp_path / name) for name in ("stopped", "unbroken"))
    assert tiny.same(tiny.weights(resumed), tiny.weights(unbroken))
