"""Measures how late the event loop runs, and says who is to blame when it stops turning."""

import asyncio
import logging
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType

from payload_processor.api.context import Series
from payload_processor.api.encoding import jsoncodec
from payload_processor.pipeline.chain.plugin import Step

log = logging.getLogger(__name__)
BEAT_SECONDS = 0.05
LOOK_SECONDS = 0.25
# Looks are counted rather than seconds, so that a process which was paused as a whole blames nobody.
LOOKS_TO_REPORT = 8
MAX_STACK_FRAMES = 30


class Stall:
    """One spell in which the loop does not turn. A hook that holds it for `patience` seconds is given up on."""

    def __init__(self, patience: float, give_up: Callable[[], object] | None) -> None:
        self._patience = patience
        self._give_up = give_up
        self._looks = 0
        self._call: FrameType | None = None  # the frame that called the hook last seen
        self._looks_in_call = 0

    def look(self, innermost: FrameType, seconds: float) -> None:
        stack = [(frame, line) for frame, line in traceback.walk_stack(innermost) if frame.f_globals is not globals()]
        call, step = _running_hook([frame for frame, _ in stack])
        self._looks += 1
        if call is not self._call:
            self._call, self._looks_in_call = call, 0
        if step and stack[0][0].f_globals is not vars(jsoncodec):  # a parse ends, and is not the plugin's fault
            self._looks_in_call += 1
        overdue = self._looks_in_call >= LOOKS_TO_REPORT and seconds >= self._patience
        if self._looks == LOOKS_TO_REPORT or (overdue and self._give_up):
            places = [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in stack]
            facts = {"seconds": round(seconds, 1), "stack": places[:MAX_STACK_FRAMES][::-1]}
            if step is None:
                log.warning("the event loop is blocked", extra=facts)
                return
            facts = {"plugin": step.plugin.name, "hook": step.hook, **facts}
            if overdue and self._give_up:
                log.error("a plugin has blocked the event loop past --hook-timeout, so its worker ends", extra=facts)
                self._give_up()
            else:
                log.error("a plugin is blocking the event loop", extra=facts)


def _running_hook(frames: list[FrameType]) -> tuple[FrameType | None, Step | None]:
    """Whatever calls a hook has it in a variable `step`. Finding it there costs requests nothing."""
    for frame in frames:
        if frame.f_globals.get("__name__", "").startswith("payload_processor.pipeline."):
            step = frame.f_locals.get("step")
            if isinstance(step, Step):
                return frame, step
    return None, None


class Watchdog:
    """The loop beats, and a thread looks at the loop's stack whenever a beat is missing."""

    def __init__(self, lag: Series, patience: float, give_up: Callable[[], object] | None) -> None:
        self._lag = lag
        self._new_stall = partial(Stall, patience, give_up)
        self._stopped = threading.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._uses_signal = threading.current_thread() is threading.main_thread()
        self._due = 0.0

    def start(self) -> None:
        if self._uses_signal:
            signal.signal(signal.SIGVTALRM, _let_threads_run)
        self._expect_beat()
        threading.Thread(target=self._watch, args=(threading.get_ident(),), name="watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._timer:
            self._timer.cancel()
        if self._uses_signal:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _beat(self) -> None:
        self._lag.observe(max(0, time.monotonic() - self._due))
        self._expect_beat()

    def _expect_beat(self) -> None:
        self._due = time.monotonic() + BEAT_SECONDS
        self._timer = asyncio.get_running_loop().call_later(BEAT_SECONDS, self._beat)
        if self._uses_signal:
            signal.setitimer(signal.ITIMER_VIRTUAL, 2 * LOOK_SECONDS, LOOK_SECONDS / 4)  # CPU time, which may be scarce

    def _watch(self, loop_thread: int) -> None:
        seen, stall = 0.0, None
        while not self._stopped.wait(LOOK_SECONDS):
            if self._due != seen:
                seen, stall = self._due, None
            elif frame := sys._current_frames().get(loop_thread):  # noqa: SLF001 (a documented function)
                stall = stall or self._new_stall()
                stall.look(frame, time.monotonic() - seen)
                del frame  # it would keep a request's body alive


def _let_threads_run(number: int, frame: FrameType | None) -> None:
    """A regular expression that backtracks never releases the GIL, but it does stop for signal handlers."""
    time.sleep(0.01)
