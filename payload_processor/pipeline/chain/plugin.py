"""A built plugin, and its hooks ready to call."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from inspect import iscoroutinefunction
from math import inf
from typing import Any

from payload_processor.api.context import Series
from payload_processor.api.contracts.following import PartFollower
from payload_processor.observability.metrics import CoreMetrics
from payload_processor.pipeline.capacity.threads import ThreadPool

ARRIVAL = "process_request_headers"
PRE, PICK, REQUEST, ENCODE = "pre_process", "pick", "process_request", "encode_request"
HEADERS, BODY = "process_response_headers", "process_response"
EVENT, CHUNK, POST, FINISH = "process_response_event", "process_response_chunk", "post_process", "on_finish"
MESSAGE = "process_mcp_message"
RECALL, REMEMBER = CACHE_HOOKS = "recall_reply", "remember_reply"
REQUEST_HOOKS = (ARRIVAL, PRE, REQUEST, RECALL, ENCODE)
RESPONSE_HOOKS = (HEADERS, BODY, EVENT, CHUNK, MESSAGE, POST)
HOOKS = (ARRIVAL, PRE, PICK, REQUEST, RECALL, ENCODE, *RESPONSE_HOOKS, FINISH, REMEMBER)


@dataclass(slots=True, eq=False)
class Step:
    plugin: "Plugin"
    hook: str
    method: Callable[..., Any]
    seconds: Series | None  # as in llm-d, the picker is not timed
    in_thread: bool
    supervised: bool  # its calls go through a `Supervision`
    follows: bool  # it is an event hook that can take a part's later deltas as bare text


@dataclass(eq=False)
class Plugin:
    name: str
    type: str
    instance: Any
    metrics: CoreMetrics
    threads: ThreadPool
    timeout: float = inf  # for one call of a hook
    skips: bool = False  # `onError: skip`
    settings: Any = None  # its parameters, as the config has them
    steps: dict[str, Step] = field(init=False)

    def __post_init__(self) -> None:
        unused = getattr(self.instance, "unused_hooks", ())
        self.steps = {}
        for hook in HOOKS:
            method = getattr(self.instance, hook, None)
            if callable(method) and hook not in unused:
                point = "request" if hook in REQUEST_HOOKS else "response" if hook in RESPONSE_HOOKS else None
                seconds = self.metrics.hook_seconds.labels(point, self.type, self.name) if point else None
                in_thread = self.runs_in_thread(method)
                supervised = in_thread or self.skips or self.timeout < inf
                follows = (
                    hook == EVENT and not supervised and self.is_built_in and isinstance(self.instance, PartFollower)
                )
                self.steps[hook] = Step(self, hook, method, seconds, in_thread, supervised, follows)

    def runs_in_thread(self, method: Callable[..., Any]) -> bool:
        return getattr(self.instance, "blocking", False) is True and not iscoroutinefunction(method)

    @property
    def is_built_in(self) -> bool:
        """Another's subclass is not: the shortcuts that it inherits would stand in for its own hooks."""
        return is_built_in_class(type(self.instance))

    def has(self, *hooks: str) -> bool:
        return any(hook in self.steps for hook in hooks)

    def declares(self, attribute: str) -> bool:
        return bool(getattr(self.instance, attribute, False))

    @cached_property
    def digest(self) -> str:
        """Equal for two loads of the same type with the same parameters."""
        settings = json.dumps(self.settings, default=str, skipkeys=True)
        return hashlib.sha256(f"{self.type} {settings}".encode()).hexdigest()[:16]

    @property
    def streams(self) -> bool:
        """Whether it takes a stream as it comes, although it has `process_response`."""
        return self.declares("streaming") and self.has(EVENT, CHUNK)


class HookMisuse(TypeError):
    """A hook returned something that its contract forbids. The message is ours, so it is safe to log."""


def is_built_in_class(kind: type) -> bool:
    return kind.__module__.startswith("payload_plugins.")
