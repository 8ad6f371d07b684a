"""One request's way through a pipeline: calling hooks, the request phase, and the end."""

import asyncio
import logging
from collections.abc import Awaitable
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Literal

from payload_processor.api.errors import Answer, Fault, Reject
from payload_processor.api.headers import Headers
from payload_processor.api.request import InferenceRequest
from payload_processor.api.state import CycleState, Outcome, Profile
from payload_processor.api.translation import BACKEND_HEADER, Translation
from payload_processor.decoding.errors import StreamError
from payload_processor.dialects import dialect_for
from payload_processor.pipeline.chain import Chain
from payload_processor.pipeline.plugin import BODY, FINISH, HEADERS, POST, PRE, REQUEST, HookMisuse, Plugin, Step
from payload_processor.pipeline.runtime import Runtime

log = logging.getLogger(__name__)
OutcomeKind = Literal["completed", "rejected", "failed", "aborted"]
_EDIT_IN_PLACE = (PRE, REQUEST, HEADERS, BODY, POST)
_background: set[asyncio.Task[None]] = set()  # the loop keeps only weak references


def internal_error() -> Fault:
    return Fault(500, "The gateway failed to process this request.", code="internal_error")


class Exchange:
    """Serves one request. Whoever makes one must call `finish`, which may be called again without harm."""

    __slots__ = (
        "_held",
        "_model",
        "_observers",
        "_trace",
        "chain",
        "deadline",
        "dialect",
        "finished",
        "first_chunk_at",
        "hide_usage",
        "pipeline",
        "runtime",
        "state",
        "translation",
    )

    def __init__(self, runtime: Runtime, headers: Headers) -> None:
        self.runtime = runtime
        self.pipeline = runtime.pipeline
        self.dialect = dialect_for(headers.get(":method", ""), headers.get(":path", ""))
        self.state = CycleState(InferenceRequest(headers, self.dialect, b"", runtime.limits, self.hold))
        self.deadline = self.state.started_at + runtime.limits.hook_timeout
        self.chain: Chain | None = None  # set once the request has passed every request hook
        self.translation: Translation | None = None
        self.hide_usage = False
        self.first_chunk_at = 0.0
        self.finished = False
        self._held = 0
        self._model = ""
        self._observers: dict[Plugin, Step] = {}
        self._trace = runtime.tracer.begin(self.state) if runtime.tracer else None
        self.pipeline.acquire()
        runtime.metrics.in_flight.inc()

    def hold(self, size: int) -> None:
        """Counts body bytes against the worker's limit. A negative size gives them back."""
        runtime = self.runtime
        if self.finished:
            return
        if size > 0 and runtime.held_bytes + size > runtime.limits.max_held_bytes:
            message = f"The gateway is holding too many bodies (--max-held-bytes, {runtime.limits.max_held_bytes})."
            raise Reject(503, message, code="gateway_overloaded", headers={"retry-after": "1"})
        self._held += size
        runtime.held_bytes += size
        runtime.metrics.held_bytes.set(runtime.held_bytes)

    async def run_request(self, raw: bytes) -> tuple[Headers, bytes | None]:
        """Runs the request hooks. Gives the headers to send, and the body unless it is the one that came."""
        state, pipeline = self.state, self.pipeline
        request = state.request
        request._receive(raw)
        if pipeline.upstreams:  # also in a profile that does not translate, a client must not pick a backend
            del request.headers[BACKEND_HEADER]
        for step in pipeline.pre:
            if type(pending := self._start_request_hook(step, request)) is CoroutineType:
                await pending
        chain = pipeline.first_chain if pipeline.picker is None else await self._pick(pipeline.picker)
        state.profile = chain.profile
        for step in chain.sees_on_pick:
            self._observers[step.plugin] = step
        for step in chain.request:
            if type(pending := self._start_request_hook(step, request)) is CoroutineType:
                await pending
        state._wants_usage = state._wants_usage and chain.needs_body
        if state._wants_usage and self.dialect.generates:
            self.hide_usage = self.dialect.ask_for_usage(request.body)
        for step in chain.encoders:
            if self.translation is None:
                self.translation = await self.call(step, request)
        headers, body = self._outgoing(chain, request)
        self.chain = chain
        if raw:
            self.runtime.metrics.successes.inc()
        self._model = request.model if request._body else ""  # a label is not worth parsing a body for
        if not chain.needs_response:
            request._raw, request._body = b"", None
            self.hold(-self._held)
        return headers, body

    def _outgoing(self, chain: Chain, request: InferenceRequest) -> tuple[Headers, bytes | None]:
        headers, body = request.headers, None
        if self.translation is not None:
            headers, body = self.translation.headers, self.translation.body
            self.translation.body = None  # the response has no use for it
            request.headers._take_changes()
        if body is None:
            body = request._new_bytes()
        if body is not None:
            del headers["content-encoding"]
            headers["content-length"] = str(len(body))
        if request._has_lost_edits():
            self.lost_change("request body")
        if (chain.reads_body or self.state._wants_usage) and "accept-encoding" in headers:
            headers["accept-encoding"] = "identity"
        return headers, body

    def _start_request_hook(self, step: Step, *arguments: Any) -> Any:
        if observer := step.plugin.steps.get(FINISH):
            self._observers[step.plugin] = observer
        return self.start_call(step, arguments)

    async def _pick(self, picker: Step) -> Chain:
        picked = self._start_request_hook(picker, self.state.request, self.pipeline.profiles)
        if type(picked) is CoroutineType:
            picked = await picked
        name = picked.name if isinstance(picked, Profile) else picked
        if not isinstance(name, str) or name not in self.pipeline.chains:
            raise self.plugin_failed(picker, HookMisuse("pick must return one of the profiles that it is given"))
        return self.pipeline.chains[name]

    async def call(self, step: Step, *arguments: Any) -> Any:
        """Calls a hook. Raises only `Reject` and `Answer`, and suspends only if the hook does."""
        result = self.start_call(step, arguments)
        return await result if type(result) is CoroutineType else result

    def start_call(self, step: Step, arguments: tuple[Any, ...]) -> Any:
        """As `call`, for the hot paths: gives a coroutine only if the hook has to be awaited."""
        if self._trace:
            self._trace.before_hook(step, arguments)
        started = perf_counter()
        try:
            result = step.method(self.state, *arguments)
        except BaseException as error:
            raise self._hook_raised(step, started, error) from None
        if result is None or type(result) is list:  # what nearly every call gives
            ended = perf_counter()
            if step.seconds is not None and not self._trace and ended <= self.deadline:
                step.seconds.observe(ended - started)
                return result
        elif hasattr(result, "__await__"):
            return self._finish_call(step, started, result)
        return self._hook_returned(step, started, result)

    async def _finish_call(self, step: Step, started: float, pending: Awaitable[Any]) -> Any:
        try:
            result = await self._wait(step, pending)
        except BaseException as error:
            raise self._hook_raised(step, started, error) from None
        return self._hook_returned(step, started, result)

    def _hook_returned(self, step: Step, started: float, result: Any) -> Any:
        ended = perf_counter()
        if step.seconds is not None:
            step.seconds.observe(ended - started)
        if self._trace:
            self._trace.after_hook(step, result, None)
        if ended > self.deadline:
            raise self._timed_out(step)
        if result is not None:
            self._check_result(step, result)
        return result

    def _check_result(self, step: Step, result: Any) -> None:
        """Ignoring these would let a request past a plugin whose author meant to stop or change it."""
        if isinstance(result, Reject | Answer):
            raise result
        if step.hook in _EDIT_IN_PLACE and isinstance(result, dict | GeneratorType | AsyncGeneratorType):
            message = self.state.response or self.state.request
            if result is not message._body:
                raise self.plugin_failed(step, HookMisuse(f"{step.hook} must edit in place, and return nothing"))

    def _hook_raised(self, step: Step, started: float, error: BaseException) -> BaseException:
        if step.seconds is not None:
            step.seconds.observe(perf_counter() - started)
        if self._trace:
            self._trace.after_hook(step, None, error)
        if isinstance(error, Reject | Answer | GeneratorExit | KeyboardInterrupt) or _is_cancellation(error):
            return error
        return self.plugin_failed(step, error)

    async def _wait(self, step: Step, result: Awaitable[Any]) -> Any:
        if asyncio.current_task() is None:
            await asyncio.sleep(0)  # a transport that calls us outside a task moves us into one here
        timer = asyncio.timeout(self.deadline - perf_counter())
        try:
            async with timer:
                return await result
        except TimeoutError:
            if timer.expired():
                raise self._timed_out(step) from None
            raise

    def _timed_out(self, step: Step) -> Fault:
        limit = self.runtime.limits.hook_timeout
        self.runtime.metrics.plugin_errors.labels(step.plugin.name, step.hook).inc()
        log.error("hooks ran past --hook-timeout", extra={"plugin": step.plugin.name, "hook": step.hook})
        return Fault(504, f"The gateway's plugins took longer than --hook-timeout ({limit:g}s).", code="hook_timeout")

    def plugin_failed(self, step: Step, error: BaseException) -> Fault:
        """Logs and counts a plugin's bug. The result tells the client nothing about it."""
        self.runtime.metrics.plugin_errors.labels(step.plugin.name, step.hook).inc()
        where = {"plugin": step.plugin.name, "hook": step.hook, "request_id": self.state.request_id[:128]}
        if isinstance(error, HookMisuse):
            log.error("a plugin failed: %s", error, extra=where)
        else:
            log.error("a plugin failed", extra=where, exc_info=error)
        return internal_error()

    def lost_change(self, target: str, reason: str = "it came too late, or there is none to change") -> None:
        self.runtime.metrics.lost_changes.labels(target.replace(" ", "_")).inc()
        log.warning("a plugin's change to the %s was not applied: %s", target, reason)

    def fail(self, error: Reject, status: int) -> None:
        """Ends the request because of `error`. `status` is what the client got, which is 200 in mid-stream."""
        fields = {"status": error.status, "code": error.code}
        if isinstance(error, StreamError):
            self.runtime.metrics.stream_errors.labels(error.violation).inc()
            where = {"violation": error.violation, "phase": error.phase, "upstream_request_id": error.request_id}
            log.warning("the backend's reply broke", extra={**fields, **where, "event_id": error.event_id})
            log.debug("the frame that broke it", extra={"excerpt": error.excerpt})
        elif isinstance(error, Fault):
            log.warning("request failed: %s", error.message, extra=fields)
        else:
            log.info("request blocked", extra=fields)
        self.finish("failed" if isinstance(error, Fault | StreamError) else "rejected", status, error.code)

    def finish(self, kind: OutcomeKind, status: int | None = None, code: str | None = None) -> None:
        if self.finished:
            return
        state, metrics = self.state, self.runtime.metrics
        if self._held:
            self.hold(-self._held)
        self.finished = True
        metrics.in_flight.dec()
        metrics.requests.labels(state.profile.name if state.profile else "", kind).inc()
        if self.first_chunk_at:
            metrics.ttft_seconds.labels(self._model).observe(self.first_chunk_at - state.started_at)
        if self.chain is not None and state.request.headers._changed:
            self.lost_change("request headers")
        if self._observers or self._trace:
            outcome = Outcome(kind, status, state.response.usage if state.response else None, code)
            for step in reversed(self._observers.values()):
                self._notify(step, outcome)
            if self._trace:
                self._trace.finish(outcome)
        state.request._hold = None  # ends the reference cycle, so that bodies are freed at once
        if state.response is not None:
            state.response._hold = None
        self.pipeline.release()

    def _notify(self, step: Step, outcome: Outcome) -> None:
        try:
            result = step.method(self.state, outcome)
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            self.plugin_failed(step, error)
            return
        if hasattr(result, "__await__"):
            # In a task of its own, since the request's may be the thing that was cancelled.
            self.pipeline.acquire()
            task = asyncio.get_running_loop().create_task(self._await_observer(step, result))
            _background.add(task)
            task.add_done_callback(_background.discard)

    async def _await_observer(self, step: Step, result: Awaitable[Any]) -> None:
        sent = dict(self.state.metadata)
        try:
            async with asyncio.timeout(self.runtime.limits.hook_timeout):
                await result
            if self.state.metadata != sent:
                self.lost_change("metadata", "an async on_finish runs after the last reply to Envoy")
        except (Exception, SystemExit) as error:
            self.plugin_failed(step, error)
        finally:
            self.pipeline.release()


def _is_cancellation(error: BaseException) -> bool:
    """Whether our own task is being cancelled, rather than a plugin having awaited something that was."""
    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    return task is not None and task.cancelling() > 0
