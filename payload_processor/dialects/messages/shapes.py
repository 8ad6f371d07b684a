"""The events of an Anthropic stream."""

import secrets
from typing import Any

from payload_processor.api.content.events import (
    Completed,
    Delta,
    ReasoningDelta,
    Signature,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from payload_processor.api.content.frames import Frame
from payload_processor.dialects.common.named_events import frame_of
from payload_processor.dialects.messages.normaliser import FINISH_REASONS

MESSAGE_STOP = frame_of({"type": "message_stop"})
NO_USAGE = {"input_tokens": 0, "output_tokens": 0}
_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}


def block_start(index: int, block: dict[str, Any]) -> Frame:
    return frame_of({"type": "content_block_start", "index": index, "content_block": block})


def block_delta(index: int, delta: dict[str, Any]) -> Frame:
    return frame_of({"type": "content_block_delta", "index": index, "delta": delta})


def block_stop(index: int) -> Frame:
    return frame_of({"type": "content_block_stop", "index": index})


def kind_of(event: Delta | Signature) -> type[Delta]:
    if isinstance(event, Signature):
        return event.kind
    return TextDelta if isinstance(event, TextDelta) else type(event)


def delta_of(event: Delta | Signature) -> dict[str, Any]:
    if isinstance(event, Signature):
        return {"type": "signature_delta", "signature": event.value}
    if isinstance(event, ToolCallDelta):
        return {"type": "input_json_delta", "partial_json": event.text}
    if isinstance(event, ReasoningDelta):
        return {"type": "thinking_delta", "thinking": event.text}
    return {"type": "text_delta", "text": event.text}


def empty_block(event: Delta | Signature) -> dict[str, Any]:
    """The block that starts with this event. A redacted one is whole already."""
    if isinstance(event, ToolCallDelta):
        return {"type": "tool_use", "id": event.id or "toolu_" + secrets.token_hex(12), "name": event.name, "input": {}}
    if isinstance(event, Signature) and event.redacted:
        return {"type": "redacted_thinking", "data": event.value}
    if isinstance(event, TextDelta):
        return {"type": "text", "text": ""}
    return {"type": "thinking", "thinking": "", "signature": ""}


def ending(end: Completed, *, has_calls: bool) -> dict[str, Any]:
    """The `delta` of `message_delta`. A provider's own word stands if it is Anthropic's too."""
    reason = end.finish_reason
    if has_calls and reason in (None, "stop"):
        word: str | None = "tool_use"
    elif reason is None or FINISH_REASONS.get(end.provider_reason or "") == reason:
        word = reason and end.provider_reason
    else:
        word = _STOP_REASONS.get(reason, "end_turn")
    if word == "end_turn" and end.stop_sequence:
        word = "stop_sequence"
    return {"stop_reason": word, "stop_sequence": end.stop_sequence if word == "stop_sequence" else None}


def usage_body(usage: Usage | None) -> dict[str, Any]:
    """Anthropic's `input_tokens` leaves out what was read from or written to the cache."""
    if usage is None:
        return dict(NO_USAGE)
    cached = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
    body = {
        "input_tokens": max((usage.input_tokens or 0) - cached, 0),
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens or 0,
        "output_tokens_details": None
        if usage.reasoning_tokens is None
        else {"thinking_tokens": usage.reasoning_tokens},
    }
    return {name: value for name, value in body.items() if value is not None}
