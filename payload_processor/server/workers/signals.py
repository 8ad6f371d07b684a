"""What the operator asks of a running process."""

import asyncio
import itertools
import signal
from types import FrameType


class Stop(asyncio.Event):
    """Set by SIGTERM and Ctrl-C. After `cut_short`, Ctrl-C need not wait for a graceful end."""

    def __init__(self) -> None:
        super().__init__()
        self.announced = False  # whether load balancers need time to notice
        self.status = 0
        self.starting = False
        self._task: asyncio.Task[object] | None = None

    def cut_short(self) -> None:
        """The calling task is cancelled by any stop signal while `starting`, and by Ctrl-C while it is stopping."""
        self._task, self.starting = asyncio.current_task(), True

    def fail(self) -> None:
        self.status = 1
        self.set()

    def on_signal(self, number: signal.Signals) -> None:
        # Wrappers often pass SIGTERM on twice, so a second one changes nothing.
        if self._task is not None and (self.starting or (self.is_set() and number == signal.SIGINT)):
            self._task.cancel()
            self._task = None
        if not self.is_set():
            self.announced = number == signal.SIGTERM
            self.set()


def stop_requested() -> Stop:
    stop = Stop()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.on_signal, number)
    _let_third_ctrl_c_kill()
    return stop


def _let_third_ctrl_c_kill() -> None:
    """The first two act through the event loop, which a plugin may have blocked."""
    wake_loop, presses = signal.getsignal(signal.SIGINT), itertools.count(1)

    def count(number: int, frame: FrameType | None) -> None:
        if next(presses) == 2:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if callable(wake_loop):
            wake_loop(number, frame)

    signal.signal(signal.SIGINT, count)


def reload_requested() -> asyncio.Event:
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    return hangup
