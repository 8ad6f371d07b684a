"""A built plugin, and its hooks ready to call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from payload_processor.api.context import Series
from payload_processor.observability.metrics import CoreMetrics

ARRIVAL = "process_request_headers"
PRE, PICK, REQUEST, ENCODE = "pre_process", "pick", "process_request", "encode_request"
HEADERS, BODY = "process_response_headers", "process_response"
EVENT, CHUNK, POST, FINISH = "process_response_event", "process_response_chunk", "post_process", "on_finish"
REQUEST_HOOKS = (ARRIVAL, PRE, REQUEST, ENCODE)
RESPONSE_HOOKS = (HEADERS, BODY, EVENT, CHUNK, POST)
HOOKS = (ARRIVAL, PRE, PICK, REQUEST, ENCODE, *RESPONSE_HOOKS, FINISH)


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    plugin: "Plugin"
    hook: str
    method: Callable[..., Any]
    seconds: Series | None  # as in llm-d, the picker is not timed


@dataclass(eq=False)
class Plugin:
    name: str
    type: str
    instance: Any
    metrics: CoreMetrics
    steps: dict[str, Step] = field(init=False)

    def __post_init__(self) -> None:
        unused = getattr(self.instance, "unused_hooks", ())
        self.steps = {}
        for hook in HOOKS:
            method = getattr(self.instance, hook, None)
            if callable(method) and hook not in unused:
                point = "request" if hook in REQUEST_HOOKS else "response" if hook in RESPONSE_HOOKS else None
                seconds = self.metrics.hook_seconds.labels(point, self.type, self.name) if point else None
                self.steps[hook] = Step(self, hook, method, seconds)

    def has(self, *hooks: str) -> bool:
        return any(hook in self.steps for hook in hooks)

    def declares(self, attribute: str) -> bool:
        return bool(getattr(self.instance, attribute, False))

    @property
    def streams(self) -> bool:
        """Whether it takes a stream as it comes, although it has `process_response`."""
        return self.declares("streaming") and self.has(EVENT, CHUNK)


class HookMisuse(TypeError):
    """A hook returned something that its contract forbids. The message is ours, so it is safe to log."""
