"""What a guard does about a finding: refuse the traffic, or under `action: log` only record it."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any, Literal, TypeAlias

from payload_processor import CycleState, PluginContext, Reject

Direction: TypeAlias = Literal["request", "response"]
Action: TypeAlias = Literal["block", "log"]
_Hook: TypeAlias = Callable[..., Any]


class Finding(Reject):
    """A guard's refusal that has been recorded."""


class Findings:
    """Logs and counts the findings of one guard. A `rule` names a cause, and never holds text of the traffic."""

    def __init__(self, context: PluginContext, action: Action) -> None:
        self._name, self._log, self._action = context.name, context.logger, action
        self._count = context.metrics.counter(
            "payload_processor_guard_findings_total",
            "Requests and replies that a guard blocked, or only logged.",
            ("plugin", "direction", "rule", "action"),
        )

    def record(self, rule: str, direction: Direction, would_be: str = "blocked") -> None:
        self._count.labels(self._name, direction, rule, self._action).inc()
        message = "content blocked" if self._action == "block" else f"content would be {would_be}"
        self._log.info(message, extra={"rule": rule, "direction": direction})

    def denied(self, rule: str, direction: Direction) -> Finding:
        return self.refused(rule, direction, 403, f"The {direction} was blocked by a content policy.", "content_denied")

    def unreadable(self, direction: Direction, problem: str) -> Finding:
        what = "this request" if direction == "request" else "the reply to this request"
        message = f"A guardrail cannot read {what}: {problem}."
        return self.refused("unreadable", direction, 403, message, "unreadable_content")

    def refused(self, rule: str, direction: Direction, status: int, message: str, code: str) -> Finding:
        self.record(rule, direction)
        return Finding(status, message, code=code)

    def on_trial(self, hook: _Hook, direction: Direction) -> _Hook:
        """The hook for `action: log`. Its results are discarded, and its first refusal ends its work on a message."""

        def stop(state: CycleState, refusal: Reject) -> None:
            state[self, direction] = True
            if not isinstance(refusal, Finding):  # a body that cannot be parsed, say
                self.record("unreadable", direction)

        async def finish(state: CycleState, pending: Awaitable[Any]) -> None:
            try:
                await pending
            except Reject as refusal:
                stop(state, refusal)

        def call(state: CycleState, *arguments: Any) -> Awaitable[None] | None:
            if state.get((self, direction)):
                return None
            try:
                result = hook(state, *arguments)
            except Reject as refusal:
                stop(state, refusal)
                return None
            return finish(state, result) if result is not None and isawaitable(result) else None

        return call
