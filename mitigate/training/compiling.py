"""What a failure of torch's compiler means to the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch._dynamo.exc import ShortenTraceback as CompilerFailure

from datamodules.errors import InputError
from mitigate.training.preemption import Preempted, StopRequest


@contextmanager
def explaining_the_compiler(stop: StopRequest) -> Iterator[None]:
    """Compiling comes before the first step of a stage or a resume, so all progress is saved."""
    try:
        yield
    except CompilerFailure as error:
        # A scheduler signals every process of the job, and the C++ compiler dies of that.
        if stop.signal_number:
            raise Preempted(stop.signal_number) from error
        raise InputError(
            "torch.compile failed here. The same command with compile=false goes on without it. "
            f"The cause: {error.args[0]}"
        ) from error
