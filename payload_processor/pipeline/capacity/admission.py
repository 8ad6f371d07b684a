"""Sharing one core between new requests and everything else.

Request hooks get a slice of each turn of the event loop, so open streams and probes never wait for a whole burst.
Requests that find the slice spent queue by size, and the queues take turns, so a small request does not wait for a
large one. Within a queue the oldest goes first, also after it has paused: long scans finish one after another,
rather than all running out of time together. A request whose turn would come too late is refused.
"""

import asyncio
import types
from bisect import bisect
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from itertools import count
from time import perf_counter
from typing import Any, Protocol, TypeVar, cast

from payload_processor.api.context import Series
from payload_processor.api.limits import Limits
from payload_processor.pipeline.capacity.backlog import Backlog, Ticket
from payload_processor.pipeline.capacity.overload import Overloaded

_T = TypeVar("_T")
SLICE_SECONDS = 0.005
# When the rest of a turn is long, as on a throttled node, the slice grows with it, or new requests would starve.
_SLICE_PER_OTHER_SECOND = 0.5
_LONGEST_SLICE_SECONDS = 0.1
# Seeing a turn end costs a callback, so less than this may be carried over to the next.
_CARRIED_SECONDS = SLICE_SECONDS / 5
SIZE_CLASSES = (32 * 1024, 512 * 1024, 4 * 1024 * 1024)
_SHED_EVERY_SECONDS = 0.1
# Requests that wait inside a transport cannot be seen or refused. So after this much work, hooks stand back until
# the transport has been quiet for a moment, or for the longest pause.
_WORK_BETWEEN_INTAKES = 0.02
_LONGEST_INTAKE_SECONDS = 0.1
_QUIET_SECONDS = 0.001
_QUIET_TURNS = 3  # grpcio needs as many to take in one call
# Envoy waits two seconds longer than `--hook-timeout`. One of them may make up for time in the queue.
_ENVOYS_GRACE_SECONDS = 2
_MOST_CREDIT_SECONDS = 1


class Timed(Protocol):
    deadline: float


class Admission:
    """Serves all requests of a worker. While it has no queue, a request costs it two readings of the clock."""

    def __init__(self, limits: Limits, queue_seconds: Series, clock: Callable[[], float] = perf_counter) -> None:
        self._limit = min(limits.max_queue_time, (limits.hook_timeout + _ENVOYS_GRACE_SECONDS) / 2)
        self._queue_seconds = queue_seconds
        self._clock = clock
        self._backlogs = [Backlog(self._limit) for _ in range(len(SIZE_CLASSES) + 1)]
        self._numbers = count()
        self._dispatcher: asyncio.Task[None] | None = None  # there from a spent slice until nobody waits
        self._slice = SLICE_SECONDS
        self._spent = 0.0  # of this slice
        self._steps = 0  # taken in this slice
        self._taking_in = False
        self._since_intake = 0.0
        self.spare_turns = 0  # that a transport needs at each intake, unless they take longer than a quiet moment

    def note_intake(self) -> None:
        """A transport has taken something in, and may have more waiting behind it."""
        self._taking_in = True

    def check(self, size: int) -> None:
        """Raises a 503 if a request with a body of `size` bytes would wait too long."""
        if self._dispatcher and self._backlog_for(size).is_full(self._clock()):
            raise self._refusal()

    @types.coroutine
    def run(self, work: Coroutine[Any, Any, _T], size: int, hooks: Timed) -> Generator[Any, None, _T]:
        """Awaits `work`, giving it a turn for each stretch between two of its waits."""
        clock, ticket, seconds = self._clock, None, 0.0
        error: BaseException | None = None
        cancelled: asyncio.Task[Any] | None = None
        if self._dispatcher:
            ticket = Ticket(next(self._numbers), size)
            try:
                yield from self._first_turn(ticket, hooks)
            except BaseException:
                work.close()
                raise
        while True:
            began = clock()
            try:
                awaited = work.send(None) if error is None else work.throw(error)
            except StopIteration as finished:
                result: _T = finished.value
                break
            except (Exception, asyncio.CancelledError):
                if not cancelled:
                    raise
                break
            finally:
                error = None
                seconds += (step := clock() - began)
                self._spend(step)
            ticket = ticket or Ticket(next(self._numbers), size)
            ticket.seconds = seconds
            try:
                # A hook that only lets others run would lose its place if it left the queue to do so.
                if cancelled or not (awaited is None and self._dispatcher and asyncio.current_task()):
                    yield awaited
                if not (cancelled or (yield from self._turn(ticket))):
                    # As when a client leaves. A guard that fails open might catch a 503 that was raised inside it.
                    cancelled = cast(asyncio.Task[Any], asyncio.current_task())
                    cancelled.cancel()
                    yield
            except BaseException as raised:
                error = raised
        if cancelled:
            raise asyncio.CancelledError if cancelled.uncancel() else self._refusal()
        if ticket and self._dispatcher:
            ticket.seconds = seconds
            self._backlog_for(size).learn_from(ticket)
        return result

    def _first_turn(self, ticket: Ticket, hooks: Timed) -> Generator[Any, None, None]:
        self.check(ticket.size)
        arrived = self._clock()
        if asyncio.current_task() is None:
            yield  # a transport that calls us outside a task moves us into one here
        if not (yield from self._turn(ticket)):
            raise self._refusal()
        waited = self._clock() - arrived
        self._queue_seconds.observe(waited)
        hooks.deadline += min(waited, _MOST_CREDIT_SECONDS)

    def _turn(self, ticket: Ticket) -> Generator[Any, None, bool]:
        """Waits for the ticket's turn, or gives False if that would come too late."""
        backlog, ticket.since = self._backlog_for(ticket.size), self._clock()
        while self._dispatcher:
            called = ticket.called = asyncio.get_running_loop().create_future()
            backlog.add(ticket)
            try:
                if not (yield from called.__await__()):
                    return False
            except BaseException:
                with suppress(ValueError):  # it had been called already
                    backlog.remove(ticket)
                raise
            if self._spent < self._slice:  # or those called with it have used the slice up
                break
        return True

    def _spend(self, seconds: float) -> None:
        before, self._spent = self._spent, self._spent + seconds
        self._steps += 1
        if self._spent < _CARRIED_SECONDS or self._dispatcher:
            return
        # In a context of their own, or they would keep the one of this request.
        if self._spent >= SLICE_SECONDS:
            self._dispatcher = asyncio.get_running_loop().create_task(self._dispatch(), context=Context())
        elif before < _CARRIED_SECONDS:
            asyncio.get_running_loop().call_soon(self._end_turn, context=Context())

    def _end_turn(self) -> None:
        """The next turn has a whole slice, unless requests may be waiting out of sight: a queue brings those in."""
        if not (self._dispatcher or self._taking_in):
            self._spent, self._steps = 0.0, 0

    async def _dispatch(self) -> None:
        """Gives a slice to each queue in turn, until all are empty."""
        batches = dict.fromkeys(self._backlogs, 1)  # how many tickets are likely to fill a slice
        shed_at = self._clock()
        try:
            while True:
                await self._begin_slice()
                if not any(backlog.tickets for backlog in batches):
                    return
                if (now := self._clock()) - shed_at >= _SHED_EVERY_SECONDS:
                    shed_at = now
                    for backlog in batches:
                        _call(backlog.shed(now), has_turn=False)
                for backlog, batch in batches.items():
                    if backlog.tickets:
                        batches[backlog] = await self._give_slice(backlog, batch)
        finally:
            self._dispatcher, self._slice = None, SLICE_SECONDS
            for backlog in batches:
                backlog.forget()

    async def _give_slice(self, backlog: Backlog, batch: int) -> int:
        """Calls `batch` tickets, and gives how many to call next time."""
        await self._begin_slice()
        began = self._clock()
        _call(backlog.take(batch), has_turn=True)
        await asyncio.sleep(0)  # those called run just before we do again
        was_filled, others = self._spent >= self._slice, self._clock() - began - self._spent
        self._slice = min(max(SLICE_SECONDS, others * _SLICE_PER_OTHER_SECOND), _LONGEST_SLICE_SECONDS)
        # Halved at most, since one step that the system interrupted can fill a slice.
        return max(1, self._steps, batch // 2) if was_filled else max(1, 2 * self._steps)

    async def _begin_slice(self) -> None:
        self._since_intake += self._spent
        if self._since_intake >= _WORK_BETWEEN_INTAKES:
            self._since_intake, until = 0.0, self._clock() + _LONGEST_INTAKE_SECONDS
            await self._give_spare_turns()
            while self._taking_in and self._clock() < until:
                self._taking_in = False
                await asyncio.sleep(_QUIET_SECONDS)
                for _ in range(_QUIET_TURNS):
                    await asyncio.sleep(0)
        self._spent, self._steps = 0.0, 0

    async def _give_spare_turns(self) -> None:
        until = self._clock() + _QUIET_SECONDS
        for _ in range(self.spare_turns):
            await asyncio.sleep(0)
            if self._clock() >= until:
                return

    def _backlog_for(self, size: int) -> Backlog:
        return self._backlogs[bisect(SIZE_CLASSES, size)]

    def _refusal(self) -> Overloaded:
        message = f"The gateway has more requests than it can start within --max-queue-time ({self._limit:g}s)."
        return Overloaded("queue", message)


def _call(tickets: list[Ticket], *, has_turn: bool) -> None:
    for ticket in tickets:
        if ticket.called and not ticket.called.done():
            ticket.called.set_result(has_turn)
