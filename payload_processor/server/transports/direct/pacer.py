"""Keeps a burst of new calls from holding up the open ones whose frames come behind it on a connection."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from time import perf_counter

from payload_processor.server.transports.intake import Intake

# A call is new for this many messages: the request's headers and body, and the response's headers and first bytes.
NEW_CALL_MESSAGES = 4


class Pacer:
    """Serves one connection. Once a read's new calls have had a slice of time, the rest are put off, in order."""

    __slots__ = ("_flush", "_intake", "_loop", "_put_off", "slice_ends")

    def __init__(self, intake: Intake, loop: asyncio.AbstractEventLoop, flush: Callable[[], None]) -> None:
        self._intake = intake
        self._loop = loop
        self._flush = flush
        self._put_off: deque[Callable[[], None]] = deque()
        self.slice_ends = 0.0  # 0 from the start of a read until its first new call

    def has_time(self) -> bool:
        now = perf_counter()
        if not self.slice_ends:
            self.slice_ends = now + self._intake.slice_seconds
        return now < self.slice_ends and not self._put_off

    def put_off(self, go_on: Callable[[], None]) -> None:
        if not self._put_off:
            self._loop.call_soon(self._catch_up, context=Context())
        self._put_off.append(go_on)

    def _catch_up(self) -> None:
        self.slice_ends = perf_counter() + self._intake.slice_seconds
        while self._put_off:
            self._put_off.popleft()()
            if self._put_off and perf_counter() >= self.slice_ends:
                self._intake.note_arrival()
                self._loop.call_soon(self._catch_up)
                break
        self._flush()
