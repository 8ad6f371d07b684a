"""The threads on which one plugin's blocking code runs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar, cast

from payload_processor.api.errors import Fault

_T = TypeVar("_T")
_Ending = tuple[Any, BaseException | None]
_Job = tuple[Callable[[], Any], asyncio.Future[_Ending]]


class QueueFull(Fault):
    def __init__(self, limit: int) -> None:
        message = f"Too many requests are waiting for a plugin (--max-blocking-queue, {limit})."
        super().__init__(503, message, code="gateway_overloaded", headers={"retry-after": "1"})


class ThreadPool:
    """Threads start when first needed. A call that is cancelled while it waits for one never runs.

    `ThreadPoolExecutor` would keep cancelled calls queued, with their bodies, behind a thread that hangs, and would
    keep the process from exiting until that thread returned.
    """

    def __init__(self, name: str, max_threads: int, max_waiting: int) -> None:
        self._name = name
        self._max_threads = max_threads
        self._max_waiting = max_waiting
        self._free = asyncio.Semaphore(max_threads)
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads = self._busy = self._waiting = 0

    def narrow_to(self, max_threads: int) -> None:
        """Before the first call."""
        self._free = asyncio.Semaphore(min(max_threads, self._max_threads))

    async def run(self, call: Callable[[], _T], *, may_refuse: bool = True) -> _T:
        if may_refuse and self._free.locked() and self._waiting >= self._max_waiting:
            raise QueueFull(self._max_waiting)
        self._waiting += 1
        try:
            await self._free.acquire()
        finally:
            self._waiting -= 1
        if self._busy >= self._threads:
            try:
                Thread(target=self._work, name=f"plugin {self._name}", daemon=True).start()
            except RuntimeError:  # the system has no thread to give
                self._free.release()
                raise
            self._threads += 1
        self._busy += 1
        ending: asyncio.Future[_Ending] = asyncio.get_running_loop().create_future()
        self._jobs.put((partial(copy_context().run, call), ending))  # the context has the request's id, for logs
        result, error = await ending
        if error is not None:
            raise error
        return cast(_T, result)

    def close(self) -> None:
        """Each thread ends once its call has."""
        for _ in range(self._threads):
            self._jobs.put(None)
        self._threads = 0

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job  # an idle thread must not keep a request alive

    def _do(self, call: Callable[[], Any], ending: asyncio.Future[_Ending]) -> None:
        result, error = None, None
        try:
            result = call()
        except BaseException as raised:
            error = raised
        with suppress(RuntimeError):  # the loop has closed
            ending.get_loop().call_soon_threadsafe(self._ended, ending, (result, error))

    def _ended(self, ending: asyncio.Future[_Ending], outcome: _Ending) -> None:
        self._busy -= 1
        self._free.release()
        if not ending.cancelled():
            ending.set_result(outcome)
