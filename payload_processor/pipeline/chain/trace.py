"""Watching requests from outside their chain, as OpenTelemetry, `capture` and the test kit do."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from payload_processor.api.contracts.translation import SideReply
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.network.http import HttpCall, Incoming
from payload_processor.api.state import CycleState, Outcome

if TYPE_CHECKING:
    from payload_processor.pipeline.chain.plugin import Step


class Trace:
    """Watches one request. A subclass overrides what it cares about, and raises nothing of its own."""

    def before_hook(self, step: "Step", arguments: tuple[Any, ...]) -> None:
        pass

    def skipped(self, step: "Step", reason: str) -> None:
        """The hook failed under `onError: skip`. `after_hook` follows, as for one that changed nothing."""

    def after_hook(self, step: "Step", result: Any, error: BaseException | None) -> None:
        pass

    def http_call(self, call: HttpCall, reply: Awaitable[Incoming]) -> Awaitable[Incoming]:
        """The processor itself sends a request. Gives what to await in place of `reply`."""
        return reply

    def side_call(self, backend: str, request: InferenceRequest, reply: Awaitable[SideReply]) -> Awaitable[SideReply]:
        """The same for `context.call`, in the API that the plugin calls."""
        return reply

    def finish(self, outcome: Outcome, model: str) -> None:
        pass

    # The next three are called only if a plugin is a `Tracer`.

    def heard(self, message: bytes) -> None:
        """A serialised ext_proc message has come, other than the request's headers."""

    def said(self, replies: Sequence[bytes]) -> None:
        """Serialised ext_proc replies leave. The last ones do so after `finish`."""

    def closed(self) -> None:
        """The gRPC stream is over."""


class Tracer(ABC):
    """A plugin that is one is asked about every request, wherever the config lists it."""

    @abstractmethod
    def begin(self, state: CycleState) -> Trace | None:
        """Before any hook. None leaves this request unwatched."""


# For the calls that plugins make, which know nothing of the request that they serve.
current_trace: ContextVar[Trace | None] = ContextVar("current_trace", default=None)


def begin_trace(tracers: Iterable[Tracer], state: CycleState) -> Trace | None:
    traces = [trace for tracer in tracers if (trace := tracer.begin(state)) is not None]
    trace = _Several(traces[::-1]) if len(traces) > 1 else next(iter(traces), None)
    current_trace.set(trace)
    return trace


class _Several(Trace):
    """They nest. The tracer that began first saw the request as it came, and stands closest to each hook."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self._traces = traces

    def before_hook(self, step: "Step", arguments: tuple[Any, ...]) -> None:
        for trace in self._traces:
            trace.before_hook(step, arguments)

    def skipped(self, step: "Step", reason: str) -> None:
        for trace in self._traces:
            trace.skipped(step, reason)

    def after_hook(self, step: "Step", result: Any, error: BaseException | None) -> None:
        for trace in reversed(self._traces):
            trace.after_hook(step, result, error)

    def http_call(self, call: HttpCall, reply: Awaitable[Incoming]) -> Awaitable[Incoming]:
        for trace in self._traces:
            reply = trace.http_call(call, reply)
        return reply

    def side_call(self, backend: str, request: InferenceRequest, reply: Awaitable[SideReply]) -> Awaitable[SideReply]:
        for trace in self._traces:
            reply = trace.side_call(backend, request, reply)
        return reply

    def finish(self, outcome: Outcome, model: str) -> None:
        for trace in self._traces:
            trace.finish(outcome, model)

    def heard(self, message: bytes) -> None:
        for trace in self._traces:
            trace.heard(message)

    def said(self, replies: Sequence[bytes]) -> None:
        for trace in self._traces:
            trace.said(replies)

    def closed(self) -> None:
        for trace in self._traces:
            trace.closed()
