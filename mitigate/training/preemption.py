"""Turn a scheduler's signal into a request that the loop can honour between two steps."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from datamodules.signals import STOP_SIGNALS


class Preempted(BaseException):
    """No `Exception`, so that it ends a whole sweep and not just one of its jobs."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        name = signal.Signals(self.signal_number).name
        return f"stopped by {name}, with its progress saved. The same command resumes it."


class StopRequest:
    """`signal_number` is 0 until a signal comes."""

    def __init__(self, on_signal: Callable[[int], None] = lambda number: None) -> None:
        self.signal_number = 0
        self.on_signal = on_signal

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._record)

    @contextmanager
    def listening(self) -> Iterator[None]:
        earlier = {int(number): signal.getsignal(number) for number in STOP_SIGNALS}
        self.listen()
        try:
            yield
        except Preempted as stop:
            # A more telling signal may have come while the checkpoint was written.
            raise Preempted(self.signal_number or stop.signal_number) from None
        finally:
            if threading.current_thread() is threading.main_thread():
                for number, handler in earlier.items():
                    signal.signal(number, handler)

    def _record(self, number: int, frame: object) -> None:
        # A launcher requeues on its own signal, which a SIGTERM must not hide.
        if number != signal.SIGTERM or not self.signal_number:
            self.signal_number = number
        self.on_signal(number)
