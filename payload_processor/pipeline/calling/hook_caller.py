"""Calling the hooks of one request: timing them, bounding them, and turning their bugs into safe errors."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine, Generator, Sequence
from functools import partial
from inspect import isawaitable, iscoroutine
from time import perf_counter
from typing import Any, TypeVar

from payload_processor.api.attempts import Route
from payload_processor.api.content.events import PartKey
from payload_processor.api.context import Series
from payload_processor.api.contracts.following import Follow, PartFollower
from payload_processor.api.errors import Answer, Fault, Reject
from payload_processor.api.messages.response import InferenceResponse
from payload_processor.pipeline.calling.awaiting import is_cancellation, settled
from payload_processor.pipeline.calling.misuse import EDIT_IN_PLACE, result_problem
from payload_processor.pipeline.calling.served import ServedState
from payload_processor.pipeline.calling.supervised import Supervision
from payload_processor.pipeline.capacity.threads import QueueFull
from payload_processor.pipeline.chain.plugin import ENCODE, RESPONSE_HOOKS, HookMisuse, Plugin, Step
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.chain.trace import Trace

log = logging.getLogger(__name__)
_TIMEOUT_CODE = "hook_timeout"
_Error = TypeVar("_Error", bound=BaseException)
# With the series that times it, unless it only counts: that edits nothing, and takes less time than timing it would.
Follower = tuple[Step, Follow, Series | None]


def internal_error() -> Fault:
    return Fault(500, "The gateway failed to process this request.", code="internal_error")


class _PastOwnTimeout(Exception):
    pass


class Pending:
    """A call that has not finished. It has a type of its own, so that no result of a hook is mistaken for one."""

    __slots__ = ("_call",)

    def __init__(self, call: Coroutine[Any, Any, Any]) -> None:
        self._call = call

    def __await__(self) -> Generator[Any, None, Any]:
        return self._call.__await__()


class HookCaller:
    """Serves one request. A call raises only `Reject` and `Answer`, and suspends only if the hook does."""

    __slots__ = ("_runtime", "_state", "_supervised", "_trace", "deadline")

    def __init__(self, runtime: Runtime, state: ServedState, trace: Trace | None) -> None:
        self._runtime = runtime
        self._state = state
        self._trace = trace
        self._supervised: dict[Plugin, Supervision] | None = None
        self.deadline = state.started_at + runtime.limits.hook_timeout

    def renew_deadline(self) -> None:
        """All hooks that answer one Envoy message share one `--hook-timeout`."""
        self.deadline = perf_counter() + self._runtime.limits.hook_timeout

    async def call(self, step: Step, *arguments: Any) -> Any:
        result = self.start(step, arguments)
        return await result if type(result) is Pending else result

    def start(self, step: Step, arguments: tuple[Any, ...]) -> Any:
        """As `call`, for the hot paths: gives the hook's result, or a `Pending` to await for it."""
        if self._trace:
            self._trace.before_hook(step, arguments)
        started, own = perf_counter(), None
        try:
            if step.supervised:
                result = self._start_supervised(step, arguments, own := self._supervision_of(step.plugin), started)
            else:
                result = step.method(self._state, *arguments)
        except BaseException as error:
            return self._raised(step, started, arguments, own, error)
        if result is None or type(result) is list or (step.hook == ENCODE and isinstance(result, Route)):  # the usual
            ended = perf_counter()
            if step.seconds is not None and own is None and not self._trace and ended <= self.deadline:
                step.seconds.observe(ended - started)
                return result
        elif isawaitable(result):
            return Pending(self._finish(step, started, arguments, own, result))
        return self._returned(step, started, arguments, own, result)

    def failed(self, step: Step, error: BaseException) -> Fault:
        """Logs and counts a plugin's bug. The result tells the client nothing about it."""
        self._runtime.metrics.plugin_errors.labels(step.plugin.name, step.hook).inc()
        where = {"plugin": step.plugin.name, "hook": step.hook, "request_id": self._state.request_id[:128]}
        if isinstance(error, HookMisuse):
            log.error("a plugin failed: %s", error, extra=where)
        else:
            log.error("a plugin failed", extra=where, exc_info=error)
        return _blame(step, internal_error())

    def blamed(self, step: Step, error: Exception) -> Reject:
        """What ends the reply when a step's follower raises."""
        return _blame(step, error) if isinstance(error, Reject) else self.failed(step, error)

    def followers(self, steps: Sequence[Step], response: InferenceResponse, key: PartKey) -> list[Follower] | None:
        """For steps that each `follows`. None unless all are ready to take the part's next deltas as bare text."""
        found = []
        for step in steps:
            plugin: PartFollower = step.plugin.instance
            if (follow := plugin.follow_part(self._state, response, key)) is None:
                return None
            if self._trace:
                follow = partial(_traced, self._trace, step, response, key, follow)
            found.append((step, follow, None if step.plugin.declares("counts_only") else step.seconds))
        return found

    def _supervision_of(self, plugin: Plugin) -> Supervision:
        if self._supervised is None:
            self._supervised = {}
        if plugin not in self._supervised:
            self._supervised[plugin] = Supervision(self._state)
        return self._supervised[plugin]

    def _start_supervised(self, step: Step, arguments: tuple[Any, ...], own: Supervision, now: float) -> Any:
        if own.is_skipped:
            return own.unchanged(step, arguments)
        call = partial(step.method, *own.prepare(step, arguments, now, self.deadline))
        if not step.in_thread:
            return call()
        # A reply that is under way waits for a thread, however long the queue.
        seconds_left = min(own.deadline, self.deadline) - now
        return step.plugin.threads.run(call, may_refuse=step.hook not in RESPONSE_HOOKS, seconds_left=seconds_left)

    async def _finish(
        self, step: Step, started: float, arguments: tuple[Any, ...], own: Supervision | None, pending: Awaitable[Any]
    ) -> Any:
        try:
            result = await self._wait(step, own, pending)
        except BaseException as error:
            return self._raised(step, started, arguments, own, error)
        return self._returned(step, started, arguments, own, result)

    async def _wait(self, step: Step, own: Supervision | None, pending: Awaitable[Any]) -> Any:
        if asyncio.current_task() is None:
            try:
                await asyncio.sleep(0)  # a transport that calls us outside a task moves us into one here
            except BaseException:  # the client has left meanwhile
                if iscoroutine(pending):
                    pending.close()
                raise
        deadline = self.deadline if own is None else min(own.deadline, self.deadline)
        timer = asyncio.timeout(deadline - perf_counter())
        try:
            async with timer:
                return await settled(pending)
        except TimeoutError:
            if not timer.expired():
                raise
            raise _PastOwnTimeout if own and deadline == own.deadline else self._past_hook_timeout(step) from None

    def _returned(
        self, step: Step, started: float, arguments: tuple[Any, ...], own: Supervision | None, result: Any
    ) -> Any:
        if isinstance(result, Reject | Answer):  # its author meant to stop the request
            return self._raised(step, started, arguments, own, result)
        if own is not None and not own.is_skipped:
            try:
                if perf_counter() > own.deadline:
                    raise _PastOwnTimeout
                result = own.accept(step, result)
            except Exception as error:
                return self._raised(step, started, arguments, own, error)
        if self._note_end(step, started, result, None) > self.deadline:
            raise self._past_hook_timeout(step)
        if step.hook in EDIT_IN_PLACE and (problem := result_problem(step, arguments, result)):
            raise self.failed(step, HookMisuse(problem))
        return result

    def _raised(
        self, step: Step, started: float, arguments: tuple[Any, ...], own: Supervision | None, error: BaseException
    ) -> Any:
        """Raises what ends the request, unless the plugin is skipped."""
        is_stop = isinstance(error, GeneratorExit | KeyboardInterrupt) or is_cancellation(error)
        if own is not None:
            is_verdict = isinstance(error, Reject | Answer) and not isinstance(error, QueueFull)
            is_ours = isinstance(error, Fault) and error.code == _TIMEOUT_CODE
            own.abandon(step, is_verdict=is_verdict and not is_ours)
            if step.plugin.skips and not (is_verdict or is_stop or own.would_lose_text):
                self._skip(step, own, error)
                return self._returned(step, started, arguments, own, own.unchanged(step, arguments))
            if isinstance(error, _PastOwnTimeout):
                message = f"One of the gateway's plugins took longer than its timeout ({step.plugin.timeout:g}s)."
                error = self._timed_out(step, "a plugin ran past its timeout", message)
        self._note_end(step, started, None, error)
        is_bug = not (is_stop or isinstance(error, Reject | Answer))
        raise (self.failed(step, error) if is_bug else _blame(step, error)) from None

    def _note_end(self, step: Step, started: float, result: Any, error: BaseException | None) -> float:
        ended = perf_counter()
        if step.seconds is not None:
            step.seconds.observe(ended - started)
        if self._trace:
            self._trace.after_hook(step, result, error)
        return ended

    def _skip(self, step: Step, own: Supervision, error: BaseException) -> None:
        own.is_skipped, metrics = True, self._runtime.metrics
        is_late = isinstance(error, _PastOwnTimeout)
        reason = "timeout" if is_late else "overloaded" if isinstance(error, QueueFull) else "error"
        metrics.plugin_skips.labels(step.plugin.name, step.hook, reason).inc()
        if reason != "overloaded":
            metrics.plugin_errors.labels(step.plugin.name, step.hook).inc()
        if self._trace:
            self._trace.skipped(step, reason)
        where = {"plugin": step.plugin.name, "hook": step.hook, "reason": reason}
        if isinstance(error, HookMisuse):
            log.warning("a plugin was skipped: %s", error, extra=where)
        else:
            log.warning("a plugin was skipped", extra=where, exc_info=error if reason == "error" else None)

    def _past_hook_timeout(self, step: Step) -> Fault:
        message = f"The gateway's plugins took longer than --hook-timeout ({self._runtime.limits.hook_timeout:g}s)."
        return self._timed_out(step, "hooks ran past --hook-timeout", message)

    def _timed_out(self, step: Step, for_log: str, message: str) -> Fault:
        self._runtime.metrics.plugin_errors.labels(step.plugin.name, step.hook).inc()
        log.error(for_log, extra={"plugin": step.plugin.name, "hook": step.hook})
        return _blame(step, Fault(504, message, code=_TIMEOUT_CODE))


def _traced(
    trace: Trace, step: Step, response: InferenceResponse, key: PartKey, follow: Follow, text: str
) -> str | None:
    """A trace is shown the call of the hook that its follower stands for."""
    kind, part, choice = key
    trace.before_hook(step, (response, delta := kind(text, part, choice)))
    try:
        kept = follow(text)
    except Exception as error:
        trace.after_hook(step, None, error)
        raise
    trace.after_hook(step, None if kept is None or kept == text else [delta.with_text(kept)] if kept else [], None)
    return kept


def _blame(step: Step, error: _Error) -> _Error:
    if isinstance(error, Reject):
        error.plugin = step.plugin.name
    return error
