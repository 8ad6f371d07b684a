"""Which directions a guard covers, and refusing the traffic in them that it cannot read."""

from collections.abc import Collection
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from payload_processor import CycleState, InferenceRequest, InferenceResponse, Reject

Direction: TypeAlias = Literal["request", "response"]
Directions = Annotated[list[Direction], Field(min_length=1)]
Unreadable: TypeAlias = Literal["refuse", "pass"]


class Guard:
    def __init__(self, directions: Collection[Direction], unreadable: Unreadable, *, restores: bool = False) -> None:
        self.reads_requests = "request" in directions
        self.reads_replies = "response" in directions
        self._refuses = unreadable == "refuse"
        edits_replies = self.reads_replies or restores
        self.needs_both_directions = self.reads_requests and edits_replies
        used = {
            "process_request": self.reads_requests or self._refuses,
            "process_response_headers": self._refuses and not self.reads_requests,
            "process_response_event": edits_replies,
        }
        self.unused_hooks = {hook for hook, is_used in used.items() if not is_used}

    def process_response_headers(self, state: CycleState, response: InferenceResponse) -> None:
        """A guard for replies alone may be listed for replies alone, and has then not seen the request."""
        self.refuse_unreadable(state.request)

    def refuse_unreadable(self, request: InferenceRequest) -> None:
        if not self._refuses:
            return
        if self.reads_requests:
            require_readable(request)
        if self.reads_replies and (problem := _reply_problem(request)):
            message = f"A guardrail cannot read the reply to this request: {problem}."
            raise Reject(403, message, code="unreadable_content")


def require_readable(request: InferenceRequest) -> None:
    if problem := request.unreadable:
        raise Reject(403, f"A guardrail cannot read this request: {problem}.", code="unreadable_content")


def blocked(direction: Direction) -> Reject:
    return Reject(403, f"The {direction} was blocked by a content policy.", code="content_denied")


def _reply_problem(request: InferenceRequest) -> str | None:
    if request.is_upgrade:
        return "it upgrades the connection"
    if request.dialect.name == "other":
        return request.dialect.unreadable_reply({}) or request.unreadable
    return request.dialect.unreadable_reply(request.body)
