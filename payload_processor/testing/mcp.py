"""Writing the two sides of an MCP exchange for a test, and reading what its client gets."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.errors import Reject
from payload_processor.api.messages.mcp import object_at
from payload_processor.decoding.framing import SseDecoder
from payload_processor.dialects.common.base import join
from payload_processor.dialects.common.texts import objects
from payload_processor.testing.replies import BackendReply


def mcp_request(method: str, params: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def mcp_reply(
    result: str | dict[str, Any], *, first: Sequence[dict[str, Any]] = (), stream: bool = False, id: Any = 1
) -> BackendReply:
    """An MCP server's answer: a tool's text, or any result. Messages that come `first` make it a stream."""
    whole = {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result
    messages = [{"jsonrpc": "2.0", **message} for message in (*first, {"id": id, "result": whole})]
    return BackendReply(join(Frame.of(message, "message") for message in messages) if stream or first else messages[0])


def messages_in(raw: bytes, *, is_stream: bool) -> list[Any]:
    messages = []
    with suppress(ValueError, Reject):  # a client reads no further either
        for payload in (frame.payload for frame in SseDecoder().feed(raw)) if is_stream else [raw]:
            if payload and payload.strip():
                messages.append(load_json(payload))
    return messages


def result_text(messages: list[Any]) -> str:
    blocks = objects(object_at(_last(messages), "result").get("content"))
    return "".join(str(block.get("text", "")) for block in blocks)


def error_text(messages: list[Any]) -> str | None:
    if error := object_at(_last(messages), "error"):
        return str(error.get("message"))
    return result_text(messages) if object_at(_last(messages), "result").get("isError") else None


def listed_tools(messages: list[Any]) -> list[Any]:
    return [tool.get("name") for tool in objects(object_at(_last(messages), "result").get("tools"))]


def _last(messages: list[Any]) -> dict[str, Any]:
    return (objects(messages) or [{}])[-1]
