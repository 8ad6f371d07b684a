"""Reading the bodies of a capture in their client's API."""

import os
from contextlib import suppress
from typing import Any

from payload_processor.api.content.reply import Reply
from payload_processor.api.encoding.jsoncodec import load_json
from payload_processor.api.messages.response import EVENT_STREAM
from payload_processor.capture.record import Captured, Message
from payload_processor.dialects import OTHER, dialect_for
from payload_processor.dialects.common.base import WireDialect
from payload_processor.dialects.endpoints import ENDPOINTS
from payload_processor.testing.result import read_reply


def parsed(body: bytes) -> Any:
    """The JSON, or else the text."""
    with suppress(ValueError, RecursionError):
        return load_json(body)
    return body.decode(errors="replace")


def common_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 (these are no paths)


def dialect_of(captured: Captured) -> WireDialect:
    """A plugin may have changed the path, and with it the API."""
    summary = captured.summary
    for dialect in (dialect_for(summary.method, captured.request.headers.get(":path", "")), *ENDPOINTS.values()):
        if dialect.name == summary.api and isinstance(dialect, WireDialect):
            return dialect
    return OTHER


def is_stream(message: Message) -> bool:
    return str(message.headers.get("content-type", "")).startswith(EVENT_STREAM)


def clients_reply(captured: Captured) -> tuple[Reply, str | None]:
    """What the client could read of a model's reply, and the error that ended it."""
    if (response := captured.response) is None:
        return Reply(), None
    return read_reply(dialect_of(captured), response.status or 0, response.body, is_stream=is_stream(response))
